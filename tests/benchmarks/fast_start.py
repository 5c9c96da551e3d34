"""What fast_start saves a cloud job, and what it costs any other."""

import statistics
import subprocess
import time
from dataclasses import replace

from slurm_gcp.sandbox.install import find_slurm
from slurm_gcp.sandbox.timers import REAL
from tests.benchmarks.rig import new_world, verdict
from tests.cluster.test_fast_start import point_at_the_private_cluster, written_prolog

TIMERS = replace(REAL, durations=REAL.durations._replace(boot=5))


def on_the_sites_nodes():
    with new_world() as world:
        _, script = written_prolog(world)
        times = []
        for _ in range(200):
            started = time.perf_counter()
            subprocess.run([script], env={"SLURM_JOB_NODELIST": "prem[1-9]"}, check=True)
            times.append(1000 * (time.perf_counter() - started))
    median = statistics.median(times)
    print(f"A job on the site's nodes: {median:.1f} ms {verdict(median < 20)}", flush=True)


def from_registration_to_start(others_booting):
    with new_world() as world:
        world.use_slurm_programs(find_slurm())
        _, script = written_prolog(world)
        slow = world.nodeset("slow", node_count_dynamic_max=max(101, others_booting))
        partitions = {name: {"partition_nodeset": [name]} for name in ("n", "slow")}
        world.setup({"n": world.nodeset(), "slow": slow}, top={"partitions": partitions})
        cluster = world.start(timers=TIMERS, PrologSlurmctld=script, ResumeTimeout=900)
        point_at_the_private_cluster(world, script)
        if others_booting:
            world.submit("-p", "slow", f"--array=1-{others_booting}")
            pipes = world.state_dir / "prologs"
            world.until(lambda: len([*pipes.glob("*_*")]) == others_booting, "all", timeout=400)
        delays = [_delay(world, f"c-n-{number}") for number in range(5)]
        failed = cluster.run("squeue", "-hat", "all", "-O", "RestartCnt:").split()
        print(
            f"From registration to start, with {others_booting} other jobs booting: at most "
            f"{max(delays):.1f} s {verdict(max(delays) < 2 and set(failed) == {'0'})}",
            flush=True,
        )


def _delay(world, node):
    stamp = world.folder / f"started-{node}"
    world.submit("-p", "n", "-w", node, script=f"touch {stamp}")
    while world.cluster.node_state(node) & {"POWERED_DOWN", "POWERING_UP"}:
        time.sleep(0.05)
    registered = time.time()
    world.until(stamp.exists, "the job")
    return stamp.stat().st_mtime - registered


def main():
    on_the_sites_nodes()
    from_registration_to_start(0)
    from_registration_to_start(1000)
