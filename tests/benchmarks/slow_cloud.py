"""Many jobs at once, against slow operations and Google's limits."""

import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tests.benchmarks.rig import measure, new_world, verdict

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def jobs_of(world, count, size):
    hosts = f"c-n-[0-{count * size - 1}]"
    jobs = {n + 1: f"c-n-[{n * size}-{n * size + size - 1}]" for n in range(count)}
    return hosts, {"SLURM_RESUME_FILE": str(world.resume_file(hosts, jobs))}


def exclusive_jobs(count, size, seconds, bound):
    with new_world() as world:
        world.setup(exclusive=True, enable_placement=size > 1, node_count_dynamic_max=count * size)
        world.cloud.enforce_limits()
        world.cloud.switches.latency, world.cloud.switches.operation_seconds = 0.05, seconds
        hosts, file = jobs_of(world, count, size)
        run = measure(world, world.bin / "resume.py", hosts, **file)
        labelled = {vm["labels"]["slurm_job_id"] for vm in world.cloud.instances()}
        holds = len(labelled) == count and run.wall <= bound
        print(
            f"{count} exclusive jobs of {size}, {seconds} s an operation: {len(labelled)} have VMs "
            f"after {run.wall:.0f} s of {bound} ({run.megabytes:.0f} MB) {verdict(holds)}",
            flush=True,
        )


def under_a_small_address_space():
    with new_world() as world:
        world.setup(exclusive=True, enable_placement=True, node_count_dynamic_max=400)
        world.cloud.switches.operation_seconds = 1
        hosts, file = jobs_of(world, 100, 4)
        measure(world, "prlimit", f"--as={2**30}", world.bin / "resume.py", hosts, **file)
        made = len(world.cloud.names())
        print(f"100 jobs under ulimit -v of 1 GB: {made} VMs {verdict(made == 400)}", flush=True)


def resumes(world):
    """Return the resident megabytes of each of this world's resume processes."""
    sizes = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, TypeError):
            if os.fsencode(world.bin / "resume.py") in (process / "cmdline").read_bytes():
                sizes.append(int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]))
    return [size / 1024 for size in sizes]


def piling_up(count=300):
    """Slurm calls once a second at most. Here it is three times, in Slurm's bare environment."""
    with new_world() as world:
        world.setup(node_count_dynamic_max=count)
        world.cloud.enforce_limits()
        world.cloud.switches.operation_seconds = 28
        environment = {key: os.environ[key] for key in ("SLURM_CONF", "no_proxy")}
        most = []
        for number in range(count):
            started = time.monotonic()
            world.spawn("resume.py", f"c-n-{number}", env=environment, **QUIET).wait()
            most = max(most, resumes(world), key=sum)
            time.sleep(max(0, started + 1 / 3 - time.monotonic()))
        while running := resumes(world):
            most = max(most, running, key=sum)
            time.sleep(1)
        made = len(world.cloud.names())
        print(
            f"{count} resumes, 28 s an operation: {made} VMs; at most {len(most)} processes with "
            f"{sum(most):.0f} MB {verdict(made == count and sum(most) <= 2048)}",
            flush=True,
        )


def why_on_an_array():
    for tasks in (300, 3000):
        with new_world() as world:
            world.setup(node_count_dynamic_max=tasks)
            world.cloud.exhaust()
            world.start(MaxArraySize=tasks + 1, PrologSlurmctld=None, ResumeTimeout=900)
            world.cloud.on_start = None
            world.cloud.restock()
            array = world.submit(f"--array=1-{tasks}")
            world.until(lambda: len(world.cloud.names()) == tasks, "VMs", timeout=600)  # noqa: B023
            time.sleep(3)
            run = measure(world, world.bin / "slurm-gcp", "why", array)
            print(f"why on {tasks} booting tasks: {run.cpu:.1f} s of CPU {verdict(run.cpu <= 2)}")


def main():
    exclusive_jobs(300, 1, 8, bound=3 * 8)
    # Ten rounds of 500.
    exclusive_jobs(5000, 1, 8, bound=1.25 * 10 * 8)
    # One operation for the policies, and one for the VMs.
    exclusive_jobs(100, 4, 28, bound=3 * 28)
    under_a_small_address_space()
    piling_up()
    why_on_an_array()
