"""`cost` and `report` over a million VMs in one month."""

import sqlite3
import time
from contextlib import closing

from slurm_gcp.config.load import load
from slurm_gcp.limits.spending import sum_days
from slurm_gcp.state.files import Files
from slurm_gcp.state.migrations import migrate
from slurm_gcp.state.store import State
from tests.benchmarks.rig import measure, new_world, verdict

VMS = 1_000_000
_VMS = f"""
    WITH RECURSIVE counted(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counted LIMIT {VMS})
    INSERT INTO usage (instance_id, node, nodeset, zone, machine_type, model, created, job, user,
        account, partition, exclusive, registered, boot_failed, busy_seconds, ended, gone, asked)
    SELECT 1000000000000000000 + n * 2654435761 % 4294967296, 'c-s' || (n % 4) || '-' || (n % 5000),
        's' || (n % 4), 'us-central1-' || char(97 + n % 3), 'c2-standard-8',
        iif(n % 5, 'SPOT', 'STANDARD'), :start + n * 2.5, n, 'user' || (n % 199),
        'account' || (n % 199 % 31), 'main', 0, :start + n * 2.5 + 50 + n % 47, 0, 1000,
        :start + n * 2.5 + 2000, 1, :start + n * 2.5 - 5 FROM counted"""
_SHARES = """
    UPDATE usage SET split = 1, ready = registered, hourly = 0.4, preempted = job % 50 = 1;
    INSERT INTO shares SELECT ended - 300, instance_id, job, user, account, partition, ready, 0.5,
        0.5, hourly, nodeset, 0 FROM usage ORDER BY 1;
    INSERT INTO lulls SELECT ended + job % 4000, node, nodeset, instance_id, ended - 300, hourly,
        ended FROM usage ORDER BY 1"""


def main():
    with new_world() as world:
        world.setup(top={"prices": {"c2-standard-8": {"STANDARD": 0.4, "SPOT": 0.1}}})
        world.state_dir.mkdir()
        path = world.state_dir / "state.db"
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("PRAGMA cache_size = -400000")
            migrate(database)
            database.execute(_VMS, {"start": time.time() - 29.5 * 86400})
            _run(world, "as an earlier release left them")
            database.executescript(_SHARES)
            # Sync would have summed each day as it went by.
            config = load(world.config_path)[0]
            state = State(config, Files(None))
            state.shares.settle(time.time(), after_gap=False)
            for _ in range(10):
                sum_days(config, state)
            state.database.close()
            _run(world, "each with a share and an idle spell")
        world.start()
        world.sync()
        for command in ("status", "why c-n-0"):
            run = measure(world, world.bin / "slurm-gcp", *command.split())
            figures = f"{run.cpu:4.1f} s of CPU {run.megabytes:4.0f} MB"
            print(f"{command:60}{figures}  {verdict(run.megabytes < 100)}", flush=True)


def _run(world, records):
    for command in ("cost", "cost --by account,user", "report"):
        run = measure(world, world.bin / "slurm-gcp", *command.split(), "--json")
        figures = f"{run.cpu:4.1f} s of CPU {run.megabytes:4.0f} MB"
        holds = run.cpu < 5 and run.megabytes < 200
        print(f"{command:23}{records:37}{figures}  {verdict(holds)}", flush=True)
