"""An hour of mixed work on real Slurm with real timers: `cost` against sacct."""

import random
import time

from slurm_gcp.sandbox.timers import REAL
from tests.benchmarks.rig import new_world, verdict
from tests.cluster import mixed_work

SECONDS = 3600


def main(seconds=SECONDS):
    with new_world() as world:
        mixed_work.start(world, timers=REAL, SuspendTime=60)
        chance, end = random.Random(2), time.monotonic() + seconds
        for options, script in mixed_work.submissions(longest=90):
            if time.monotonic() > end:
                break
            world.submit(*options, script=script)
            # Now and then the nodes have time to power down.
            time.sleep(240 if chance.random() < 0.08 else chance.uniform(2, 40))
        expected, found = mixed_work.compare(world, timeout=900)
        jobs = world.cli("cost", "--by", "job", "--json").json
        print(f"{len(jobs['rows']) - 1} jobs on {jobs['total']['vms']} VMs, in node-seconds:")
        for account, wanted in sorted(expected.items()):
            error = found.get(account, 0) / wanted - 1
            figures = f"sacct {wanted:8.1f}  cost {found.get(account, 0):8.1f}  {error:+.2%}"
            print(f"{account:8} {figures}  {verdict(abs(error) <= 0.02)}")
