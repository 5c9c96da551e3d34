"""Jobs keep arriving while things go wrong at random. Then it goes quiet, and all must be well."""

import contextlib
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.slurm import hostlist
from tests.harness import A, B, C, F

ZONES = (A, B, C, F)
JOB_SECONDS = 4
# BatchStartTimeout and MessageTimeout: Slurm takes a script that is this late for missing.
LAUNCH_SECONDS = 20
# Each run of a job leaves a mark when it starts and when it ends, so one that is cut short shows.
PAYLOAD = (
    'run="$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}"; '
    'echo "$(date +%s) $SLURM_JOB_NODELIST" > "$run.started"; '
    f'sleep {JOB_SECONDS} && touch "$run.ended"'
)


class Chaos:
    def __init__(self, world, seed):
        self.world, self.cloud, self.random = world, world.cloud, random.Random(seed)
        self.jobs, self.faults, self.preemptions = [], Counter(), []
        self.launches_in_doubt = {}
        spot = world.nodeset(template={"spot": True}, capacity_cooldown=5, enable_placement=True)
        spot["fallback"] = [{"provisioning_model": "STANDARD", "zones": [F]}]
        other = world.nodeset("o", "n2-standard-8", capacity_cooldown=5, enable_placement=True)
        partitions = {
            "main": {"partition_nodeset": ["n"]},
            "whole": {"partition_nodeset": ["o"], "enable_job_exclusive": True},
        }
        world.setup({"n": spot, "o": other}, top={"orphan_grace": 3, "partitions": partitions})
        self.cloud.switches.operation_seconds = 0.3
        self.cloud.switches.regional_tries_one_zone = True
        self.cluster = world.start(AuthInfo="cred_expire=5", ResumeTimeout=60, MinJobAge=3600)

    def storm(self, rounds, strikes=None):
        """Deal out every kind of fault in turn, in a shuffled order."""
        strikes, deck = strikes or STRIKES, []
        for _ in range(rounds):
            self.submit()
            for _ in range(2):
                deck = deck or self.random.sample(strikes, len(strikes))
                strike = deck.pop()
                time.sleep(self.random.uniform(0.2, 1))
                if strike(self):
                    self.faults[strike.__name__] += 1
            self.world.sync()

    def submit(self):
        partition, nodes = self.random.choice(["main", "whole"]), self.random.randint(1, 3)
        self.jobs.append(self.world.submit("-p", partition, f"-N{nodes}", script=PAYLOAD))

    def calm(self, timeout=200):
        """Let it go quiet, and return everything that is wrong by then."""
        self.cloud.restock()
        self.cloud.clear_faults()

        def is_quiet():
            self.requeue_lost_launches()
            return not self.unsettled() or time.sleep(1)

        with contextlib.suppress(SlurmError):
            self.world.until(is_quiet, syncing=True, timeout=timeout)
        return self.unsettled() + self.harmed()

    def unstarted_runs(self):
        """Return the nodes of each run that Slurm calls RUNNING and whose script has not begun."""
        listing = self.cluster.run("squeue", "-hat", "R", "-O", "JobID:|,RestartCnt:|,NodeList:")
        rows = (line.strip().split("|") for line in listing.splitlines())
        return {
            (job, restarts): hostlist.expand(nodes)
            for job, restarts, nodes in rows
            if not (self.cluster.folder / f"{job}.{restarts}.started").exists()
        }

    def running_vms(self):
        return {vm["name"]: vm["id"] for vm in self.cloud.instances() if vm["status"] == "RUNNING"}

    def note_launches_in_doubt(self):
        vms = self.running_vms()
        for run, nodes in self.unstarted_runs().items():
            if vms.keys() >= set(nodes):
                its_vms = {node: vms[node] for node in nodes}
                self.launches_in_doubt.setdefault(run, (time.monotonic(), its_vms))

    def requeue_lost_launches(self):
        """Do now what Slurm does when the node next registers, up to half an hour later.

        A job that stops CONFIGURING while slurmctld shuts down is saved as RUNNING, and its
        launch is dropped (tests/benchmarks/lost_launch.py). A job that has lost a VM is left
        alone, because sync must requeue that one.
        """
        for run in self.launches_in_doubt.keys() & self.unstarted_runs().keys():
            restarted, its_vms = self.launches_in_doubt[run]
            is_late = time.monotonic() - restarted > LAUNCH_SECONDS
            if is_late and its_vms.items() <= self.running_vms().items():
                self.cluster.run("scontrol", "requeue", run[0])
                self.faults["lost_launch"] += 1

    def unsettled(self):
        states = self.cluster.run("squeue", "-hat", "all", "-o", "%i %T %r").splitlines()
        completed = {int(line.split()[0]) for line in states if " COMPLETED " in line}
        return [
            *(f"job {line}" for line in states if " COMPLETED " not in line),
            *(f"job {job} did not complete" for job in self.jobs if job not in completed),
            *(f"VM {name} is left" for name in self.cloud.names()),
            *(f"policy {each['name']} is left" for each in self.cloud.policies()),
            *(f"down: {line}" for line in self.cluster.run("sinfo", "-hR").splitlines()),
        ]

    def harmed(self):
        """Return the runs that were cut short, though none of their VMs was preempted."""
        harmed = []
        for mark in self.cluster.folder.glob("*.started"):
            if not mark.with_suffix(".ended").exists() and mark.stat().st_size:
                started, hosts = mark.read_text().split()
                nodes = hostlist.expand(hosts)
                if not any(n in nodes and abs(t - int(started)) < 20 for n, t in self.preemptions):
                    harmed.append(f"run {mark.stem} on {hosts} was cut short")
        return harmed

    def our_hooks(self):
        """Return the resumes and suspends that this cluster has started."""
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if f"\0{self.world.bin}/".encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return found


def stockout(chaos):
    chaos.cloud.restock()
    for zone in chaos.random.sample(ZONES, chaos.random.randint(1, 4)):
        chaos.cloud.exhaust(zone, remaining=chaos.random.randint(0, 1))
    chaos.cloud.switches.errors_in_operation = chaos.random.random() < 0.5
    return True


def throttling(chaos):
    method = chaos.random.choice(["*.bulkInsert", "instances.delete", "instances.list"])
    chaos.cloud.inject(method, "rate_limit", "503")
    return True


def lost_answer(chaos):
    method = chaos.random.choice(["*.bulkInsert", "instances.delete", "resourcePolicies.insert"])
    chaos.cloud.inject(method, "lost_answer")
    return True


def failed_delete(chaos):
    chaos.cloud.inject("instances.delete", "operation_error")
    return True


def preemption(chaos):
    for vm in chaos.cloud.instances():
        if vm["status"] == "RUNNING" and vm["scheduling"].get("provisioningModel") == "SPOT":
            chaos.preemptions.append((vm["name"], time.time()))
            with contextlib.suppress(LookupError):  # It has just been deleted.
                chaos.cloud.preempt(vm["name"])
                return True
    return False


def unreachable_zones(chaos):
    for zone in ZONES:
        chaos.cloud.make_unreachable(zone)
    chaos.world.sync()
    for zone in ZONES:
        chaos.cloud.make_reachable(zone)
    return True


def killed_hook(chaos):
    chaos.submit()
    deadline = time.monotonic() + 3
    while not chaos.our_hooks() and time.monotonic() < deadline:
        time.sleep(0.05)
    time.sleep(chaos.random.uniform(0, 0.8))
    killed = False
    for pid in chaos.our_hooks():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
            killed = True
    return killed


def killed_sync(chaos):
    process = chaos.world.spawn("slurmsync.py")
    time.sleep(chaos.random.uniform(0.3, 0.8))
    process.kill()
    process.communicate()
    return process.returncode == -signal.SIGKILL


def controller_restart(chaos):
    chaos.cluster.stop_controller()
    chaos.cluster.start_controller()
    chaos.note_launches_in_doubt()
    return True


STRIKES = [
    stockout,
    throttling,
    lost_answer,
    failed_delete,
    preemption,
    unreachable_zones,
    killed_hook,
    killed_sync,
    controller_restart,
]
