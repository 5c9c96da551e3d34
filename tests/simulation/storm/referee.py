"""Watches a storm. It sees Slurm and the cloud as they are, and none of the program's records."""

import math
from collections import Counter

from tests.simulation.storm.faults import PARTITIONS, RESUME_TIMEOUT, ZONES

LOOK_EVERY = 5
# Two passes of sync and one of Slurm's scheduler, with a backfill pass to spare.
LONG_WAIT = 30 + 30 + 60 + 30
# Whatever the faults excuse.
ENDLESS_WAIT = 900
AT_REST = {"IDLE", "CLOUD", "POWERED_DOWN"}


class Referee:
    def __init__(self, storm):
        self._storm, self._sim, self._cluster = storm, storm.sim, storm.cluster
        # By subject, so that a lasting fault is told once.
        self._wrong = {}
        # Each job, with the nodes that its owner excluded.
        self.jobs = {}
        self.longest_wait = 0
        self._waits, self._unexcused_waits = Counter(), Counter()
        self._waits_excused = dict.fromkeys(PARTITIONS.values(), 0)
        self.paused, self._closed = set(), dict.fromkeys(PARTITIONS.values(), 0)
        self._node_failures_excused = self._excess_excused = 0
        self._excused_runs = set()
        self._counts = Counter()
        self._cluster.on_run_start.append(self._check_start)
        self._cluster.on_run_end.append(self._check_end)
        self._sim.clock.spawn(self._watch)

    def follow(self, number):
        for job in self._cluster.jobs:
            if number in (job.id, job.array_id):
                self.jobs[job] = job.excluded

    def waiting(self):
        return [job for job in self._cluster.jobs if job.state == "PENDING"]

    def _blame(self, subject, what):
        if subject not in self._wrong:
            self._wrong[subject] = what
            self._sim.tell("referee", f"{what}\n{self._cluster.describe()}")

    # What the faults excuse

    def excuse_waits(self, seconds, partition=None):
        for name in [partition] if partition else PARTITIONS.values():
            self._waits_excused[name] = max(self._waits_excused[name], self._sim.now + seconds)

    def close(self, partition, until):
        """Until then, no new VM of the partition counts as capacity."""
        self._closed[partition] = max(self._closed[partition], until)

    def excuse_node_failures(self, seconds):
        """Slurm itself fails a launch that we could not give back within ResumeTimeout."""
        until = self._sim.now + seconds + RESUME_TIMEOUT
        self._node_failures_excused = max(self._node_failures_excused, until)

    def excuse_runs_on(self, name):
        """Its jobs may end, and so may one that Slurm puts there before anybody knows."""
        self._excused_runs.add((name, self._sim.now))

    def excuse_excess(self):
        """Requests that are in flight when the ledger is lost count only from the next sync."""
        self._excess_excused = self._sim.now + 120

    # Jobs

    def _check_start(self, job):
        self._waits.pop(job, None)
        self._unexcused_waits.pop(job, None)
        if self.jobs[job] & {node.name for node in job.nodes}:
            self._blame(job, f"job {job.handle} runs on a node that its owner excluded")

    def _check_end(self, run):
        job = run.job
        was_struck = any(
            name in run.nodes and moment >= run.started - 90 for name, moment in self._excused_runs
        )
        if run.state in ("COMPLETED", "CANCELLED") or was_struck:
            return
        if run.running_since:
            self._blame(job, f"job {job.handle} was cut short on {run.nodes}")
        elif run.state == "NODE_FAIL" and self._sim.now > self._node_failures_excused:
            self._blame(job, f"job {job.handle} is recorded as NODE_FAIL for a failed launch")

    # Limits and waits

    def _watch(self):
        made_before = ()
        while True:
            self._sim.advance(LOOK_EVERY)
            vms = {vm["name"]: vm for vm in self._storm.cloud.instances()}
            counts = Counter(scope for vm in vms.values() for scope in _scopes_of_vm(vm))
            # A call's VMs have one payer's labels until they are made, so count those seen twice.
            made = {vm["id"]: vm for vm in vms.values() if vm["status"] != "PROVISIONING"}
            settled = (made[key] for key in made.keys() & made_before)
            self._check_limits(Counter(scope for vm in settled for scope in _scopes_of_vm(vm)))
            made_before = made.keys()
            self._check_waits(vms, counts)

    def _limit(self, scope):
        limits = self._sim.config["limits"]
        for key in scope:
            limits = limits.get(key, {})
        return limits.get("max_nodes", math.inf)

    def _check_limits(self, counts):
        for scope, count in (counts - self._counts).items():
            if counts[scope] > self._limit(scope) and self._sim.now > self._excess_excused:
                self._blame(scope, f"{count} more VMs made {counts[scope]} under limits {scope}")
        self._counts = counts

    def _check_waits(self, vms, counts):
        waiting = self.waiting()
        full = {
            job: {s for s in _scopes_of_job(job) if counts[s] + job.node_count > self._limit(s)}
            for job in waiting
        }
        # Room, and idle VMs too, may be kept for a job that waits for room for several nodes.
        large = [job for job in waiting if full[job] and job.node_count > 1]
        for job in waiting:
            ahead = [
                other
                for other in large
                if other is not job and (other.priority >= job.priority or _is_held(other))
            ]
            spoken_for = Counter()
            for other in ahead:
                spoken_for.update(dict.fromkeys(_scopes_of_job(other), other.node_count))
            kept = any(
                counts[scope] + spoken_for[scope] + job.node_count > self._limit(scope)
                for scope in _scopes_of_job(job) & spoken_for.keys()
            )
            has_room = not full[job] and self._could_get_vms(job, vms)
            if not kept and (has_room or self._has_nodes_up(job, vms)):
                self._count_wait(job)
            else:
                self._waits.pop(job, None)
                self._unexcused_waits.pop(job, None)

    def _count_wait(self, job):
        self._waits[job] += LOOK_EVERY
        if self._sim.now > self._waits_excused[job.partition]:
            self._unexcused_waits[job] += LOOK_EVERY
        self.longest_wait = max(self.longest_wait, self._unexcused_waits[job])
        if self._unexcused_waits[job] > LONG_WAIT or self._waits[job] > ENDLESS_WAIT:
            self._blame(
                job.array_id or job,
                f"job {job.handle} has waited {self._waits[job]} s beside free capacity"
                f" ({job.reason}; {job.admin_comment})",
            )

    def _free_nodes(self, job):
        nodes = (self._cluster.nodes[name] for name in self._cluster.partitions[job.partition])
        return [node for node in nodes if not node.jobs and node.name not in self.jobs[job]]

    def _has_nodes_up(self, job, vms):
        """An account with a limit may be kept off the VMs that others pay for."""
        limited = {scope for scope in _scopes_of_job(job) if self._limit(scope) < math.inf}
        up = [
            node
            for node in self._free_nodes(job)
            if node.name in vms and node.booted and node.flags == {"CLOUD"} and not node.is_down
            if limited <= _scopes_of_vm(vms[node.name])
        ]
        return len(up) >= job.node_count

    def _could_get_vms(self, job, vms):
        storm = self._storm
        if job.partition in self.paused or self._sim.now < self._closed[job.partition]:
            return False
        in_use = sum(name.startswith("c-o-") for name in vms)
        if job.partition == "whole" and in_use + job.node_count > (storm.quota or math.inf):
            return False
        without_vms = [node for node in self._free_nodes(job) if node.name not in vms]
        return len(without_vms) >= job.node_count and len(storm.dry_zones) < len(ZONES)

    # The end

    def unsettled(self):
        cluster, cloud = self._cluster, self._storm.cloud
        states = {name: cluster.node_state(name) for name in cluster.nodes}
        return [
            *(
                f"job {job.handle} is {job.state} ({job.reason}; {job.admin_comment})"
                for job in self.jobs
                if job.state not in ("COMPLETED", "CANCELLED")
            ),
            *(f"VM {name} is left" for name in cloud.names()),
            *(f"policy {policy['name']} is left" for policy in cloud.policies()),
            *(
                f"node {name} is {sorted(state)}: {cluster.nodes[name].reason}"
                for name, state in states.items()
                if state != AT_REST
            ),
        ]

    def verdict(self):
        wrong = [*self._wrong.values(), *self.unsettled()]
        wrong += [
            f"job {job.handle} has lost its owner's exclusions"
            for job, excluded in self.jobs.items()
            if job.state == "COMPLETED" and not excluded <= job.excluded
        ]
        if not wrong and (status := self._sim.cli("status")).status:
            wrong.append(f"all is well, but status says:\n{status.out}")
        return wrong


def _is_held(job):
    """Slurm shows no priority for a job that is kept off too many nodes."""
    return job.reason == "BadConstraints"


def _scopes_of_job(job):
    return {(), ("partitions", job.partition), ("accounts", job.account)}


def _scopes_of_vm(vm):
    labels = vm["labels"]
    account = labels.get("slurm_account") or labels.get("slurm_charged_account", "")
    return {(), ("partitions", PARTITIONS[vm["name"].split("-")[1]]), ("accounts", account)}
