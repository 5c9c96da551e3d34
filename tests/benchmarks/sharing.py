"""What a limit or a quota costs the jobs around it, on real Slurm with real timers."""

import sys
import time
from functools import partial

from slurm_gcp.sandbox.timers import REAL
from tests.benchmarks.situations import (
    PATIENCE,
    GaveUp,
    Outcome,
    Situation,
    a_quarter_more,
    compare,
    wait,
    wait_for_start,
)

X_MAY_HAVE_TWO = {"limits": {"accounts": {"x": {"max_nodes": 2}}}}


def small_jobs(world):
    """Time two one-node jobs in turn: one meets the trouble as it begins, and one once settled."""
    waits = []
    for _ in range(2):
        submitted, job = time.monotonic(), world.submit("--account=y", script="sleep 3600")
        waits.append(wait_for_start(world, job) - submitted)
    return Outcome(max(waits), f"the slower of {waits[0]:.0f} s and {waits[1]:.0f} s")


def empty_cluster(world):
    world.start(timers=REAL)
    return small_jobs(world)


def small_job_beside_an_array_over_its_limit(world):
    world.setup(node_count_dynamic_max=20, top=X_MAY_HAVE_TWO)
    world.start(timers=REAL)
    world.submit("--account=x", "--array=1-200", script="sleep 60")
    return small_jobs(world)


def small_job_behind_one_that_exceeds_the_quota(world):
    world.setup(node_count_dynamic_max=16)
    world.cloud.set_quota("C2_CPUS", 8 * 8)
    world.start(timers=REAL)
    large = world.submit("--account=x", "-N16")
    outcome = small_jobs(world)
    if "C2_CPUS" not in world.cli("why", large).out:
        return Outcome(outcome.seconds, "`why` does not name the quota", sound=False)
    return outcome


def run_array(world, **keys):
    world.setup(node_conf={"CPUs": 4}, **keys)
    world.start(timers=REAL, MinJobAge=3600)
    submitted = time.monotonic()
    world.submit("--account=x", "--array=1-120", script="sleep 4")
    ended = wait(lambda: not world.cluster.run("squeue", "-h"), "the array to end")
    completed = len(world.cluster.run("squeue", "-hrt", "CD").splitlines())
    note = f"tasks completed: {completed}, VMs: {len(world.cloud.created)}"
    return Outcome(
        ended - submitted, note, sound=completed == 120 and len(world.cloud.names()) <= 2
    )


def array_on_two_nodes(world):
    return run_array(world, node_count_dynamic_max=2)


def array_under_a_limit_of_two_nodes(world):
    return run_array(world, node_count_dynamic_max=20, top=X_MAY_HAVE_TWO)


def large_job_among_small_ones(world):
    """A small job comes every 45 s. After the second comes one of four nodes and top priority."""
    # Without time limits, backfill would starve the large job on any cluster.
    small_job = partial(world.submit, "--time=2", script="sleep 100")
    world.start(timers=REAL, MinJobAge=3600)
    small_job()
    time.sleep(45)
    small_job()
    time.sleep(20)
    submitted, large = time.monotonic(), world.submit("-N4", "--time=2", "--priority=TOP")
    later = []
    while world.cluster.job_state(large) != "RUNNING":
        waited = time.monotonic() - submitted
        if waited > PATIENCE:
            raise GaveUp(f"waited {PATIENCE} s in vain for job {large} to start")
        if waited > 25 + 45 * len(later):
            later.append(small_job())
        time.sleep(1)
    seconds = time.monotonic() - submitted
    ahead = sum(world.cluster.job_state(job) in ("RUNNING", "COMPLETED") for job in later)
    return Outcome(seconds, f"{ahead} of {len(later)} later jobs went first")


def large_job_on_four_nodes(world):
    world.setup(node_count_dynamic_max=4)
    return large_job_among_small_ones(world)


def large_job_under_a_limit_of_four_nodes(world):
    world.setup(node_count_dynamic_max=16, top={"limits": {"max_nodes": 4}})
    return large_job_among_small_ones(world)


SITUATIONS = (
    Situation(small_job_beside_an_array_over_its_limit, empty_cluster),
    Situation(small_job_behind_one_that_exceeds_the_quota, empty_cluster),
    Situation(array_under_a_limit_of_two_nodes, array_on_two_nodes, bound=a_quarter_more),
    Situation(large_job_under_a_limit_of_four_nodes, large_job_on_four_nodes),
)


def main(only=()):
    compare(SITUATIONS, only)


if __name__ == "__main__":
    main(sys.argv[1:])
