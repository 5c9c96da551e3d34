"""Seconds until a job starts when capacity runs out, on real Slurm with real timers."""

import sys
import time
from dataclasses import replace

from slurm_gcp.sandbox.timers import REAL
from tests.benchmarks.situations import (
    Outcome,
    Situation,
    a_quarter_and_a_pass_more,
    compare,
    requeues,
    wait,
    wait_for_start,
)
from tests.harness import A, B, C

STANDARD = {"provisioning_model": "STANDARD"}
COOLDOWN = 300


def allocated_nodes_are_up(world):
    states = world.cluster.run("sinfo", "-ht", "alloc,mix", "-O", "StateComplete:")
    return states and "powering_up" not in states and "powered_down" not in states


def start_job(world, nodes=2, *, most_requeues=0, **durations):
    world.start(timers=replace(REAL, durations=REAL.durations._replace(**durations)))
    submitted, job = time.monotonic(), world.submit(f"-N{nodes}")
    up = wait(lambda: allocated_nodes_are_up(world), "the nodes to come up") - submitted
    seconds = wait_for_start(world, job) - submitted
    times, made = requeues(world, job), len(world.cloud.created)
    note = f"nodes up: {up:.0f} s, requeues: {times}, inserts: {len(world.inserts())}, VMs: {made}"
    return Outcome(seconds, note, sound=times <= most_requeues)


def refused_job(world, nodes):
    world.start(timers=REAL)
    job = world.submit(f"-N{nodes}")
    wait(lambda: requeues(world, job), "a requeue")
    return job


def start_after_reopen(world, job):
    reopened = time.monotonic()
    world.cli("reopen")
    return Outcome(wait_for_start(world, job) - reopened, "from reopen")


def nothing_wrong(world):
    return start_job(world)


def first_zone_exhausted(world):
    world.cloud.exhaust(A)
    return start_job(world)


def no_spot_anywhere(world):
    world.setup(template={"spot": True}, fallback=[STANDARD])
    world.cloud.exhaust(model="SPOT")
    return start_job(world)


def four_spot_types_fail_at_12_s_an_insert(world):
    types = [{"machine_type": f"{family}-standard-8"} for family in ("n2", "n2d", "c2d")]
    world.setup(template={"spot": True}, fallback=[*types, STANDARD])
    world.cloud.exhaust(model="SPOT")
    return start_job(world, insert=12)


def two_spot_types_fail_at_25_s_an_insert(world):
    world.setup(template={"spot": True}, fallback=[{"machine_type": "c2d-standard-8"}, STANDARD])
    world.cloud.exhaust(model="SPOT")
    return start_job(world, insert=25)


def nodeset_exhausted(world):
    world.setup({"n": world.nodeset(), "o": world.nodeset("o", "n2-standard-8")})
    world.cloud.exhaust(machine_type="c2-standard-8")
    return start_job(world, most_requeues=1)


def compact_job(world, **options):
    world.setup(
        exclusive=True,
        node_count_dynamic_max=24,
        enable_placement=True,
        placement_max_distance=1,
        zone_policy_allow=[A, B, C],
    )
    return start_job(world, 24, delete=100, **options)


def compact_job_fits_only_the_third_zone(world):
    world.cloud.exhaust(A, remaining=22)
    world.cloud.exhaust(B, remaining=22)
    outcome = compact_job(world, most_requeues=1)
    # No failure is repeated: the two short zones are filled once at most.
    return outcome._replace(sound=outcome.sound and len(world.cloud.created) <= 22 + 22 + 24)


def stockout_passes_unaided(world):
    world.cloud.exhaust()
    job = refused_job(world, 2)
    refused = time.monotonic()
    world.cloud.restock()
    return Outcome(wait_for_start(world, job) - refused, "from the requeue")


def whole_nodeset_restocked_and_reopened(world):
    world.setup(node_count_dynamic_max=4)
    world.cloud.exhaust()
    job = refused_job(world, 4)
    time.sleep(10)
    world.cloud.restock()
    return start_after_reopen(world, job)


def quota_raised_and_reopened(world):
    world.cloud.set_quota("C2_CPUS", 8)
    job = refused_job(world, 2)
    time.sleep(10)
    world.cloud.set_quota("C2_CPUS", 64)
    return start_after_reopen(world, job)


def every_vm_preempted(world):
    world.setup(template={"spot": True}, node_count_dynamic_max=12)
    world.start(timers=REAL)
    for _ in range(12):
        world.submit(script="sleep 3600")

    def all_running(*, again):
        restarts = world.cluster.run("squeue", "-ht", "R", "-O", "RestartCnt:").split()
        return [count != "0" for count in restarts] == [again] * 12

    preempted = wait(lambda: all_running(again=False), "the jobs to start")
    old = {vm["id"] for vm in world.cloud.instances()}
    for name in world.cloud.names():
        world.cloud.preempt(name)
    gone = wait(lambda: old.isdisjoint(vm["id"] for vm in world.cloud.instances()), "the deletes")
    running = wait(lambda: all_running(again=True), "the jobs to start again")
    return Outcome(running - gone, f"from the last delete, which took {gone - preempted:.0f} s")


SITUATIONS = (
    Situation(first_zone_exhausted, nothing_wrong),
    Situation(no_spot_anywhere, nothing_wrong),
    Situation(nodeset_exhausted, nothing_wrong),
    # These three are judged by the round in which the job starts.
    Situation(four_spot_types_fail_at_12_s_an_insert, nothing_wrong, bound=None),
    Situation(two_spot_types_fail_at_25_s_an_insert, nothing_wrong, bound=None),
    Situation(compact_job_fits_only_the_third_zone, compact_job, bound=None),
    Situation(whole_nodeset_restocked_and_reopened, nothing_wrong),
    Situation(quota_raised_and_reopened, nothing_wrong),
    Situation(every_vm_preempted, nothing_wrong),
    Situation(
        stockout_passes_unaided,
        nothing_wrong,
        bound=lambda baseline: COOLDOWN + a_quarter_and_a_pass_more(baseline),
    ),
)


def main(only=()):
    compare(SITUATIONS, only)


if __name__ == "__main__":
    main(sys.argv[1:])
