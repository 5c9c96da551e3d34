"""Each hook as a whole process, beside the bare client, and then at ten times the size."""

import json
import os
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from slurm_gcp.gce import methods
from tests.benchmarks.rig import Run, measure, new_world, verdict
from tests.harness import OURS, A, B, C, F

ZONES = [A, B, C, F]
SCRIPTS = {"resume": "resume.py", "suspend": "suspend.py", "sync": "slurmsync.py"}
BARE_METHODS = [
    *(f"instances.{verb}" for verb in ("get", "list", "delete")),
    *(f"resourcePolicies.{verb}" for verb in ("insert", "list")),
    "instanceTemplates.get",
    "regionInstances.bulkInsert",
    "regionOperations.wait",
]
MOST_MEGABYTES = 75
# For the two ratios that lie close to their goals.
ROUNDS = 31


class Workload(NamedTuple):
    name: str
    action: str
    nodes: int
    running: int
    bound: float
    job_size: int = 0

    def tenfold(self):
        return self._replace(
            nodes=self.nodes * (10 if self.nodes > 1 else 1), running=self.running * 10
        )


WORKLOADS = [
    Workload("Resume 1 node", "resume", 1, 0, 1.1),
    Workload("Resume 5,000 nodes", "resume", 5000, 0, 1.15),
    Workload("Resume 100 four-node jobs", "resume", 400, 0, 1.25, job_size=4),
    Workload("Suspend 1 node among 5,000", "suspend", 1, 5000, 1.2),
    Workload("Suspend 2,000 nodes", "suspend", 2000, 2000, 1.2),
    Workload("Sync 5,000 nodes, nothing to do", "sync", 0, 5000, 1.25),
]


def prepare(world, work, size, max_inserts=100):
    script = {"metadata": {"items": [{"key": "startup-script", "value": "true"}]}}
    placed = bool(work.job_size)
    top = {"max_concurrent_inserts": max_inserts} if placed else {}
    world.setup(
        template=script,
        node_count_dynamic_max=size,
        enable_placement=placed,
        exclusive=placed,
        top=top,
    )
    world.start(
        resume_program="/bin/true",
        suspend_program="/bin/true",
        SuspendTime=36000,
        SlurmdTimeout=0,
        PrologSlurmctld=None,
    )
    world.cloud.on_start = world.cloud.on_stop = None
    for number in range(work.running):
        world.cloud.add_instance(f"c-n-{number}", ZONES[number % 4], labels=OURS, age=3600)
    if work.action == "sync":
        bring_up(world, size)
    # A controller in service has its caches, and has compiled its modules.
    world.program("resume.py", f"c-n-{size - 1}")
    if work.running < size:
        world.program("suspend.py", f"c-n-{size - 1}")
    else:
        world.program("slurmsync.py", "--dry-run")


def bring_up(world, size):
    """Have Slurm hold every node as up, which thousands of slurmds on one machine could not."""
    cluster = world.cluster
    cluster.stop_controller()
    text = cluster.conf.read_text().replace("State=CLOUD", "State=FUTURE")
    cluster.conf.write_text(text + "\nSuspendTime=-1\n")
    for saved in Path(text.partition("StateSaveLocation=")[2].split()[0]).glob("node_state*"):
        saved.unlink()
    cluster.start_controller()
    # As it starts, slurmctld would call each node that is up, from a thread of its own.
    time.sleep(5)
    for state in ("DOWN", "IDLE"):
        world.scontrol("update", f"nodename=c-n-[0-{size - 1}]", f"state={state}", "reason=none")
    assert cluster.node_state(f"c-n-{size - 1}") == {"IDLE"}


def run_once(world, work, who):
    cloud, switches, hosts = world.cloud, world.cloud.switches, f"c-n-[0-{work.nodes - 1}]"
    switches.latency, switches.operation_seconds = 0.05, 1
    os.environ["SLURM_CONF"] = str(world.cluster.conf)
    if who == "bare":
        run = measure(
            world,
            sys.executable,
            Path(__file__).with_name("bare_client.py"),
            settings(world, work),
            work.action,
            hosts,
        )
    else:
        step = work.job_size or work.nodes or 1
        jobs = {
            n // step + 1: f"c-n-[{n}-{min(n + step, work.nodes) - 1}]"
            for n in range(0, work.nodes, step)
        }
        file = (
            {"SLURM_RESUME_FILE": str(world.resume_file(hosts, jobs))}
            if work.action == "resume"
            else {}
        )
        run = measure(
            world, world.bin / SCRIPTS[work.action], *([hosts] if work.nodes else []), **file
        )
    # Check that the work was done, and undo it.
    time.sleep(1.2 if work.action == "suspend" else 0)
    switches.latency = switches.operation_seconds = 0
    change = {"resume": work.nodes, "suspend": -work.nodes, "sync": 0}[work.action]
    assert len(cloud.names()) == work.running + change, (work, who)
    for number in range(work.nodes):
        if work.action == "resume":
            cloud.vanish(f"c-n-{number}")
        else:
            cloud.add_instance(f"c-n-{number}", ZONES[number % 4], labels=OURS, age=3600)
    if work.action == "resume":
        world.program("slurmsync.py")
    return run


def settings(world, work):
    documents = [methods.document(each, "v1", f"{world.cloud.url}/") for each in BARE_METHODS]
    resources = {}
    for document in documents:
        for name, resource in document["resources"].items():
            resources.setdefault(name, {"methods": {}})["methods"].update(resource["methods"])
    path = world.folder / "bare.json"
    values = {
        "document": documents[0] | {"resources": resources},
        "key": str(world.folder / "key.json"),
        "slurm": str(world.cluster.bin_dir),
        "zones": ZONES,
        "job_size": work.job_size,
    }
    path.write_text(json.dumps(values))
    return path


@contextmanager
def prepared(work, size):
    with new_world() as world:
        prepare(world, work, size)
        if work.action == "sync":
            world.program("slurmsync.py")
        yield world


def take_turns(rounds, *runs):
    """Return each one's results. They alternate, so that all meet the same noise."""
    return zip(*([run_once(*each) for each in runs] for _ in range(rounds)), strict=True)


def median(runs):
    return Run(*map(statistics.median, zip(*runs, strict=True)))


def against_bare_client(work):
    with prepared(work, 5000) as world:
        rounds = ROUNDS if work.action == "sync" else 15
        bare, ours = take_turns(rounds, (world, work, "bare"), (world, work, "ours"))
    ratios = [mine.wall / theirs.wall for mine, theirs in zip(ours, bare, strict=True)]
    low, ratio, high = statistics.quantiles(ratios)
    figures = " | ".join(
        f"{r.wall:5.2f} {r.cpu:5.2f} {r.megabytes:4.0f} {r.calls:5.0f}"
        for r in map(median, (ours, bare))
    )
    return (
        f"{figures}  {ratio:.2f} ({low:.2f} to {high:.2f}) of {work.bound} "
        f"{verdict(ratio <= work.bound)}, "
        f"memory {verdict(max(each.megabytes for each in ours) < MOST_MEGABYTES)}"
    )


def at_ten_times(work):
    more, rounds, bound = work.tenfold(), *((15, 1.15) if work.nodes == 1 else (3, 12))
    with prepared(work, 5000) as small, prepared(more, 50_000) as large:
        before, after = take_turns(rounds, (small, work, "ours"), (large, more, "ours"))
    pairs = list(zip(after, before, strict=True))
    cpu = statistics.median(big.cpu / little.cpu for big, little in pairs)
    memory = statistics.median(big.megabytes / little.megabytes for big, little in pairs)
    return (
        f"{median(after).cpu:5.2f} {median(after).megabytes:4.0f}  x{cpu:.2f} x{memory:.2f} "
        f"{verdict(max(cpu, memory) <= bound)}"
    )


def many_nodes_against_one():
    one, many = WORKLOADS[:2]
    with prepared(one, 5000) as first, prepared(many, 5000) as second:
        ones, manys = take_turns(ROUNDS, (first, one, "ours"), (second, many, "ours"))
    pairs = zip(manys, ones, strict=True)
    low, ratio, high = statistics.quantiles(large.wall / small.wall for large, small in pairs)
    return (
        f"{many.name} against one: {ratio:.2f} ({low:.2f} to {high:.2f}) of 1.1 "
        f"{verdict(ratio <= 1.1)}; one takes {median(ones).calls} calls of 4 "
        f"{verdict(median(ones).calls <= 4)}"
    )


def main(only=""):
    if only in WORKLOADS[1].name:
        print(many_nodes_against_one(), flush=True)
    for heading, row in (
        ("Wall s, CPU s, MB, calls (ours | bare client), ratio (quartiles)", against_bare_client),
        ("At ten times the size, on 50,000 nodes: CPU s, MB, and their growth", at_ten_times),
    ):
        print(heading)
        for work in (each for each in WORKLOADS if only in each.name):
            print(f"{work.name:32} {row(work)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:2])
