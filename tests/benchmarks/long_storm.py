"""The simulated storm, for 10,000 faults.

`python -m tests.benchmarks.long_storm SEED` tells the whole story of one seed.
"""

import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.benchmarks.rig import verdict
from tests.simulation.clock import EPOCH
from tests.simulation.storm.weather import Storm
from tests.simulation.world import simulation

FAULTS_A_SEED = 100


@contextmanager
def storm_of(seed):
    with (
        tempfile.TemporaryDirectory() as folder,
        pytest.MonkeyPatch.context() as patch,
        simulation(Path(folder), patch, seed) as sim,
    ):
        yield Storm(sim, seed)


def main(seeds=range(100)):
    faults, totals, longest_wait = Counter(), Counter(), 0
    for seed in seeds:
        with storm_of(seed) as storm:
            storm.blow(FAULTS_A_SEED)
            wrong = storm.calm()
        print(f"seed {seed}: {verdict(not wrong)}", *wrong, sep="\n  ", flush=True)
        faults += storm.faults
        longest_wait = max(longest_wait, storm.referee.longest_wait)
        totals.update(jobs=len(storm.referee.jobs), vms=len(storm.cloud.created), wrong=len(wrong))
        totals.update(hours=(storm.sim.now - EPOCH) / 3600)
    print(
        *(f"{count:6} {name.replace('_', ' ')}" for name, count in faults.most_common()), sep="\n"
    )
    print(
        f"{totals['jobs']} jobs on {totals['vms']} VMs, through {faults.total()} faults in"
        f" {totals['hours']:.0f} simulated hours and {time.process_time():.0f} s of CPU."
        f" The longest wait beside free capacity was {longest_wait} s.",
        verdict(not totals["wrong"]),
    )


def tell(seed):
    with storm_of(seed) as storm:
        try:
            storm.blow(FAULTS_A_SEED)
            print(*storm.calm(), storm.cluster.describe(), sep="\n")
        finally:
            print(storm.sim.story())


if __name__ == "__main__":
    tell(int(sys.argv[1]))
