"""With the emulator enforcing Google's documented limits on rate and concurrency."""

import re
import subprocess
import time

from tests.benchmarks import hooks
from tests.benchmarks.rig import new_world, verdict


def crowd(count=200):
    with new_world() as world:
        world.setup(node_count_dynamic_max=count)
        world.cloud.enforce_limits()
        world.cloud.switches.latency, world.cloud.switches.operation_seconds = 0.05, 1
        started, quiet = (
            time.perf_counter(),
            {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL},
        )
        processes = [world.spawn("resume.py", f"c-n-{n}", **quiet) for n in range(count)]
        succeeded = sum(each.wait() == 0 for each in processes)
        made, seconds = len(world.cloud.names()), time.perf_counter() - started
        print(
            f"{count} resumes at once: {succeeded} succeeded, {made} VMs in {seconds:.0f} s, "
            f"at most {world.cloud.peak_bulk_operations} inserts at a time "
            f"{verdict(succeeded == made == count)}"
        )
        for line in world.log("resume").splitlines():
            if re.search(" (ERROR|CRITICAL): ", line):
                print(line)


def placed_jobs():
    work = hooks.WORKLOADS[2]
    with new_world() as world:
        hooks.prepare(world, work, 5000, max_inserts=10)
        world.cloud.enforce_limits()
        run = hooks.run_once(world, work, "ours")
    # A second for the policies, then ten rounds of ten one-second inserts.
    allowed = 1 + 100 / 10
    ratio = run.wall / allowed
    print(
        f"{work.name}: {run.wall:.1f} s, {ratio:.2f} times the {allowed:.0f} s that the limits "
        f"allow {verdict(ratio <= 1.3)}"
    )


def main():
    placed_jobs()
    crowd()
