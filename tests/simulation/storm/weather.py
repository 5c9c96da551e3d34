"""Jobs keep arriving while faults strike, in simulated time. Then it goes quiet.

One seed decides all: the version of Slurm, the limits, the jobs, the pace, and which kinds of fault
take part. Leaving kinds out lets the others meet more often.
"""

import random
from collections import Counter

from tests.harness import F
from tests.simulation.storm.faults import FAULTS
from tests.simulation.storm.referee import Referee

VERSIONS = ("22.05", "24.11", "26.05")
NODES = 12
TEMPLATES = {
    "n": {"machine_type": "c2-standard-8", "spot": True},
    "o": {"machine_type": "n2-standard-8"},
}
SECONDS_BETWEEN_FAULTS = (2, 6, 20)


class Storm:
    def __init__(self, sim, seed, kinds=None):
        self.sim, self.cloud, self.random = sim, sim.cloud, random.Random(seed)
        self.kinds = kinds or self.random.sample(FAULTS, self.random.randint(3, len(FAULTS)))
        self._mean_gap = self.random.choice(SECONDS_BETWEEN_FAULTS)
        self.faults = Counter()
        # The faults that last a while, and have not ended yet.
        self.lasting = set()
        self.dry_zones, self.quota = set(), None
        self._configure()
        self.cluster = sim.start(version=VERSIONS[seed % len(VERSIONS)])
        self.referee = Referee(self)

    def _configure(self):
        sim, chance = self.sim, self.random
        both = {"node_count_dynamic_max": NODES, "enable_placement": chance.random() < 0.5}
        fallback = [{"provisioning_model": "STANDARD", "zones": [F]}]
        nodesets = {
            "n": sim.nodeset(template={"spot": True}, fallback=fallback, **both),
            "o": sim.nodeset("o", "n2-standard-8", **both),
        }
        nodesets["n"]["node_conf"] = {"CPUs": chance.choice([1, 2])}
        partitions = {
            "main": {"partition_nodeset": ["n"]},
            "whole": {"partition_nodeset": ["o"], "enable_job_exclusive": True},
        }
        limits = {"accounts": {"x": {"max_nodes": 3}, "y": {"max_nodes": 6}}}
        limits |= chance.choice([{}, {"max_nodes": 14}, {"partitions": {"main": {"max_nodes": 7}}}])
        sim.setup(nodesets, top={"partitions": partitions, "limits": limits})
        for switch in ("regional_tries_one_zone", "boots_before_rollback", "refuses_second_delete"):
            setattr(self.cloud.switches, switch, chance.random() < 0.5)

    def blow(self, faults):
        """Strike until so many faults have hit something."""
        while self.faults.total() < faults:
            if len(self.referee.waiting()) < 12 and self.random.random() < 0.6:
                self.submit()
            self.sim.advance(self.random.expovariate(1 / self._mean_gap))
            fault = self.random.choice(self.kinds)
            if fault not in self.lasting and fault(self) is not False:
                self.faults[fault.__name__] += 1

    def submit(self):
        chance = self.random
        if not self.cluster.is_up:
            return
        partition, account = chance.choice(["main", "whole"]), chance.choice("xyz")
        shape = chance.choice(["-N1", "-N1", "-N2", "-N3", f"--array=1-{chance.randint(2, 10)}"])
        options = ["-p", partition, "-A", account, shape]
        if chance.random() < 0.15:
            options.append(f"--exclude=c-{'n' if partition == 'main' else 'o'}-[0-1]")
        job = self.sim.submit(*options, script=f"sleep {chance.choice([4, 30, 100, 250])}")
        self.referee.follow(job)

    def renew_template(self, name):
        nodeset = self.sim.config["nodeset"][name]
        fresh = f"{name}-{len(self.cloud.templates())}"
        nodeset["instance_template"] = self.cloud.add_template(fresh, **TEMPLATES[name])
        self.sim.configure(self.sim.config)

    def for_a_while(self, fault, seconds, end):
        self.lasting.add(fault)
        self.sim.clock.later(seconds, lambda: (end(), self.lasting.remove(fault)))

    def calm(self, timeout=2 * 3600):
        """Let it go quiet, and return everything that went wrong."""
        sim = self.sim
        sim.clock.wait(lambda: not self.lasting)
        self.cloud.clear_faults()
        sim.tell("storm", "it goes quiet")
        deadline = sim.now + timeout
        while self.referee.unsettled() and sim.now < deadline:
            sim.advance(30)
        return self.referee.verdict()
