"""Seconds from sbatch to the job's start on real Slurm, with instant boots."""

import statistics
import time

from tests.benchmarks.rig import new_world, verdict
from tests.harness import A


def plain(world):
    world.setup()


def first_zone_exhausted(world):
    world.cloud.exhaust(A)


def no_spot_anywhere(world):
    world.setup(template={"spot": True}, fallback=[{"provisioning_model": "STANDARD"}])
    world.cloud.exhaust(model="SPOT")


def nodeset_exhausted(world):
    world.setup({"n": world.nodeset(), "o": world.nodeset("o", "n2-standard-8")})
    world.cloud.exhaust(machine_type="c2-standard-8")


def stockout_passes_in_a_10_s_cooldown(world):
    world.setup(capacity_cooldown=10)
    world.cloud.exhaust()
    return world.cloud.restock


def quota_raised_and_reopened(world):
    world.cloud.set_quota("C2_CPUS", 8)
    return lambda: (world.cloud.set_quota("C2_CPUS", 64), time.sleep(0.5), world.cli("reopen"))


BOUNDS = {first_zone_exhausted: 3, no_spot_anywhere: 3, nodeset_exhausted: 6}


def seconds_to_start(arrange, in_operation):
    with new_world() as world:
        world.cloud.switches.errors_in_operation = in_operation
        world.cloud.switches.regional_tries_one_zone = True
        relieve = arrange(world)
        world.start()
        submitted, job = time.perf_counter(), world.submit("-N2")
        if relieve:
            world.until(lambda: world.field(job, "RestartCnt") != "0")
            relieve()
        world.until_job(job, "RUNNING", timeout=200)
        return time.perf_counter() - submitted


def main(rounds=3):
    print("Situation: seconds to start (error in the HTTP answer, in the operation)")
    base = None
    for arrange in (plain, *BOUNDS, stockout_passes_in_a_10_s_cooldown, quota_raised_and_reopened):
        both = [
            statistics.median(
                seconds_to_start(arrange, path)
                for _ in range(rounds if arrange in (plain, *BOUNDS) else 1)
            )
            for path in (False, True)
        ]
        base = base or min(both)
        added = max(both) - base
        bound = (
            f", adds {added:.1f} of {BOUNDS[arrange]} {verdict(added <= BOUNDS[arrange])}"
            if arrange in BOUNDS
            else ""
        )
        print(f"{arrange.__name__.replace('_', ' '):36} {both[0]:5.1f} {both[1]:5.1f}{bound}")
