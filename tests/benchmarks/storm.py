"""The chaos test, at length."""

from tests.benchmarks.rig import new_world, verdict
from tests.cluster.chaos import Chaos


def main(seed=7, rounds=45):
    with new_world() as world:
        chaos = Chaos(world, seed)
        chaos.storm(rounds)
        wrong = chaos.calm(timeout=400)
        faults = ", ".join(
            f"{n} {name.replace('_', ' ')}" for name, n in sorted(chaos.faults.items())
        )
        print(f"{len(chaos.jobs)} jobs on {len(world.cloud.created)} VMs, through {faults}")
        print(*wrong, verdict(not wrong), sep="\n")
