"""slurmctld: the life of nodes and of jobs."""

import itertools
import json
import math
from ipaddress import IPv4Address
from pathlib import Path

from slurm_gcp.slurm import hostlist
from tests.simulation.slurm import scheduler
from tests.simulation.slurm.conf import Conf, seconds
from tests.simulation.slurm.records import ACTIVE, Node, Refused, Run

# CONFIGURING ends, and time limits are enforced, only this often.
TICK = 30
TOP_PRIORITY = 4_294_901_759
_NOT_UP = {"POWERED_DOWN", "POWERING_UP"}


class Controller:
    def __init__(self, conf_path, clock, tell, version):
        self.conf_path = conf_path
        self.version = tuple(map(int, version.split(".")))
        self.is_up = False
        # As a job_submit plugin may.
        self.refuses_job_updates = False
        # "prolog" or "epilog": the next one to run fails.
        self.failing_once = set()
        self.nodes, self.jobs, self.reservations = {}, [], {}
        self.runs = []
        # Each is the key of slurm.conf, and the nodes.
        self.hook_calls = []
        self.on_hook = None
        # Each is called with a job that starts to run, or with the record of a run that ends.
        self.on_run_start, self.on_run_end = [], []
        self.job_ids = itertools.count(1)
        self._clock, self._tell = clock, tell
        self._ranks, self._addresses = itertools.count(), itertools.count(1)
        self._due = {}
        self._nodes_changed = self._jobs_changed = False

    @property
    def now(self):
        return int(self._clock.time())

    def tell(self, what):
        self._tell("slurm", what)

    # The daemon

    def start(self):
        self.read_conf()
        self.is_up, self.started = True, self.now
        self._due = {}
        for node in self.nodes.values():
            node.last_response = self.now

    def read_conf(self):
        conf = self.conf = Conf(self.conf_path)
        self.partitions = {
            name: conf.members(keys.get("nodes", "")) for name, keys in conf.partitions.items()
        }
        self.nodes = {name: self._configured(name, keys) for name, keys in conf.nodes.items()}
        self.never_suspended = set(conf.members(conf.settings.get("suspendexcnodes", "")))
        for name in conf.words("suspendexcparts"):
            self.never_suspended.update(self.partitions.get(name, ()))
        self.changed()

    def _configured(self, name, keys):
        is_cloud = keys.get("state", "").upper() == "CLOUD"
        node = self.nodes.get(name)
        if not node:
            node = Node(name, flags={"CLOUD", "POWERED_DOWN"} if is_cloud else set())
            if not is_cloud:
                node.booted, node.last_busy = self.now, self.now
        node.cpus, node.memory = int(keys.get("cpus", 1)), int(keys.get("realmemory", 1))
        node.weight = int(keys.get("weight", 1))
        features = keys.get("features") or keys.get("feature") or ""
        node.features = tuple(filter(None, features.split(",")))
        node.partitions = tuple(p for p, members in self.partitions.items() if name in members)
        own = [self.conf.partitions[p].get("suspendtime") for p in node.partitions]
        general = self.conf.seconds("suspendtime")
        node.suspend_time = max((seconds(text) for text in own if text), default=general)
        if "POWERED_DOWN" in node.flags:
            node.address = None
        # Slurm works out afresh which nodes can take jobs, and leaves out all that do not respond.
        if "NOT_RESPONDING" in node.flags and "POWERING_UP" not in node.flags:
            node.flags.add("_UNAVAILABLE")
        return node

    def changed(self):
        self._nodes_changed = self._jobs_changed = True

    def step(self):
        """Do one second's work."""
        conf = self.conf
        self._watch_nodes()
        self._watch_jobs(is_tick=self._is_due("tick", TICK))
        full = self._is_due("main", conf.option("schedulerparameters", "sched_interval", 60))
        delay = conf.option("schedulerparameters", "batch_sched_delay", 3)
        if full or (self._jobs_changed and self._is_due("event", delay)):
            self._jobs_changed = False
            scheduler.main_pass(self)
        interval = conf.option("schedulerparameters", "bf_interval", 30)
        if interval > 0 and self._is_due("backfill", interval):
            scheduler.backfill(self)
        interval = conf.option("slurmctldparameters", "power_save_interval", 10)
        if self._is_due("power", interval) or self._nodes_changed:
            self._nodes_changed = False
            self._save_power()

    def _is_due(self, name, interval):
        if self.now < self._due.get(name, 0):
            return False
        self._due[name] = self.now + interval
        return True

    # Nodes

    def _watch_nodes(self):
        now, timeout = self.now, self.conf.seconds("slurmdtimeout")
        for node in self.nodes.values():
            if node.booted is not None and node.booted != node.registered:
                self._register(node)
            elif node.booted is not None:
                node.last_response = now
            elif timeout and not node.flags & {"POWERED_DOWN", "POWERING_UP", "POWERING_DOWN"}:
                # A node is pinged after a third of SlurmdTimeout.
                if now - node.last_response > timeout / 3:
                    node.flags |= {"NOT_RESPONDING", "_UNAVAILABLE"}
                if now - node.last_response > timeout and not node.is_down:
                    self.set_down(node, "Not responding")

    def _register(self, node):
        if "POWERING_UP" in node.flags and node.booted < node.power_time:
            return
        expected = node.flags & {"POWERING_UP", "POWERED_DOWN"} or node.registered is None
        node.registered, node.last_response = node.booted, self.now
        node.address = str(IPv4Address("10.0.0.0") + next(self._addresses))
        if "POWERING_DOWN" in node.flags:
            return
        node.flags -= {"POWERING_UP", "POWERED_DOWN", "NOT_RESPONDING", "_UNAVAILABLE"}
        node.last_busy = self.now
        policy = int(self.conf.settings["returntoservice"])
        if node.is_down and (policy == 2 or (policy == 1 and node.reason == "Not responding")):
            node.is_down, node.reason = False, ""
        elif not expected and not node.is_down:
            self.end_jobs_on(node)
            if policy != 2:
                self.set_down(node, "Node unexpectedly rebooted")
        self.tell(f"{node.name} registered")
        self.changed()

    def set_down(self, node, reason):
        self.tell(f"{node.name} is down: {reason}")
        node.is_down = True
        if not node.reason or node.reason.startswith("Not responding") or self.version < (23, 11):
            self.set_reason(node, node.reason or reason)
        elif reason not in node.reason:
            self.set_reason(node, f"{node.reason} : {reason}")
        self.end_jobs_on(node)
        self.changed()

    def set_reason(self, node, reason):
        node.reason, node.reason_time = reason, self.now

    def finish_power_down(self, node):
        node.flags -= {"POWERING_DOWN", "INVALID_REG", "_UNAVAILABLE"}
        node.flags.add("POWERED_DOWN")
        node.address, node.last_busy = None, 0
        node.texts = {key: text for key, text in node.texts.items() if "Instance" not in key}
        self.changed()

    def _save_power(self):
        now, calls = self.now, {"resumeprogram": [], "suspendprogram": [], "resumefailprogram": []}
        for node in self.nodes.values():
            flags = node.flags
            if "POWERING_DOWN" in flags:
                if now > node.power_time + self._timeout(node, "suspendtimeout"):
                    self.finish_power_down(node)
            elif "POWER_UP" in flags or ("POWERED_DOWN" in flags and node.jobs):
                flags -= {"POWERED_DOWN", "POWER_UP"}
                flags |= {"POWERING_UP", "NOT_RESPONDING"}
                node.power_time = now
                if self.version < (23, 11):
                    node.reason = ""
                calls["resumeprogram"].append(node)
            elif "POWERING_UP" in flags:
                if now > node.power_time + self._timeout(node, "resumetimeout"):
                    self._time_out(node)
                    calls["resumefailprogram"].append(node)
            elif self._is_to_be_suspended(node):
                if "POWER_DOWN" in flags:
                    flags.discard("DRAIN")
                flags -= {"POWER_DOWN", "POWERED_DOWN", "NOT_RESPONDING"}
                flags.add("POWERING_DOWN")
                node.power_time = now
                if "idle_on_node_suspend" in self.conf.words("slurmctldparameters"):
                    node.is_down = False
                    flags.discard("DRAIN")
                calls["suspendprogram"].append(node)
        for key, nodes in calls.items():
            if nodes:
                self._call(key, nodes)

    def _timeout(self, node, key):
        own = (self.conf.partitions[name].get(key) for name in node.partitions)
        return max((seconds(text) for text in own if text), default=self.conf.seconds(key))

    def _time_out(self, node):
        node.flags -= {"POWERING_UP", "POWER_DOWN", "DRAIN"}
        node.flags.add("POWERED_DOWN")
        if self.version >= (23, 2):
            node.flags.discard("NOT_RESPONDING")
        node.last_busy = 0
        self.set_down(node, "ResumeTimeout reached")

    def _is_to_be_suspended(self, node):
        if node.jobs or "COMPLETING" in node.flags:
            return False
        if "POWER_DOWN" in node.flags:
            return True
        spared = "POWERED_DOWN" in node.flags or node.name in self.never_suspended
        return not spared and node.last_busy and self.now > node.last_busy + node.suspend_time

    def _call(self, key, nodes):
        hosts = hostlist.compress([node.name for node in nodes])
        self.hook_calls.append((key, hosts))
        self.tell(f"{key} {hosts}")
        if self.on_hook and key in self.conf.settings:
            file = self._resume_file(hosts, nodes) if key == "resumeprogram" else None
            self.on_hook(Path(self.conf.settings[key]), hosts, file)

    def _resume_file(self, hosts, woken):
        entries = []
        for job in dict.fromkeys(job for node in woken for job in node.jobs):
            now = hostlist.compress([node.name for node in job.nodes if node in woken])
            entry = {
                "nodes_alloc": hostlist.compress([node.name for node in job.nodes]),
                "nodes_resume": now,
                "partition": job.partition,
                "oversubscribe": "NO" if job.exclusive else "OK",
            }
            entries.append(
                {"job_id": job.id} | (entry if self.version >= (23, 2) else {"nodes": now})
            )
        top = "all_nodes_resume" if self.version >= (23, 2) else "all_nodes"
        return json.dumps({top: hosts, "jobs": entries}).encode()

    # Jobs

    def submit(self, jobs):
        priority = self._next_priority()
        for job in jobs:
            job.submitted = self.now
            job.begin = max(job.begin, self.now)
            if not job.fixed_priority:
                job.priority = max(1, priority - job.nice)
        self.jobs += jobs
        self._jobs_changed = True

    def rank_afresh(self, job):
        job.priority, job.fixed_priority = max(1, self._next_priority() - job.nice), False

    def _next_priority(self):
        """The default was priority/basic. Now it is multifactor, in which every weight is 0."""
        usual = "priority/basic" if self.version < (23, 11) else "priority/multifactor"
        is_basic = self.conf.settings.get("prioritytype", usual) == "priority/basic"
        return TOP_PRIORITY - next(self._ranks) if is_basic else 1

    def give_own_record(self, job):
        """The last task to leave an array's shared record keeps the array's id."""
        if not job.has_own_record:
            job.has_own_record = True
            if any(other.id == job.id and not other.has_own_record for other in self.jobs):
                job.id = next(self.job_ids)

    def place(self, job, nodes):
        self.give_own_record(job)
        job.stale_nodes = []
        job.nodes, job.started, job.reason, job.state = nodes, self.now, "None", "CONFIGURING"
        for node in nodes:
            node.jobs[job] = node.cpus if job.exclusive else job.cpus_per_node
            node.reason = ""
        self.tell(f"job {job.handle} is placed on {hostlist.fold(node.name for node in nodes)}")
        self._nodes_changed = True
        self._run_if_ready(job)

    def _run_if_ready(self, job):
        if not any(node.flags & _NOT_UP for node in job.nodes):
            if self._fails("prolog", job):
                self.end(job, "REQUEUED", requeue=job.batch and job.may_requeue)
                if "nohold_on_prolog_fail" not in self.conf.words("schedulerparameters"):
                    job.priority, job.reason = 0, "launch failed requeued held"
                return
            job.state, job.running_since = "RUNNING", self.now
            self.tell(f"job {job.handle} runs")
            for listener in self.on_run_start:
                listener(job)

    def _fails(self, script, job):
        if script not in self.failing_once:
            return False
        self.failing_once.remove(script)
        node = job.nodes[0]
        self.tell(f"the {script} of job {job.handle} fails on {node.name}")
        if "DRAIN" not in node.flags:
            node.flags.add("DRAIN")
            self.set_reason(node, f"{script.title()} error")
        return True

    def _watch_jobs(self, is_tick):
        now = self.now
        for job in self.jobs:
            if job.state == "RUNNING":
                if now >= job.running_since + job.seconds and self._is_alive(job):
                    self._fails("epilog", job)
                    self.end(job, "COMPLETED")
                elif is_tick and now >= job.running_since + job.time_limit:
                    self.end(job, "TIMEOUT")
            elif job.state == "CONFIGURING" and (is_tick or not job.batch):
                self._run_if_ready(job)
            elif job.state == "COMPLETING":
                self._complete(job)
        if is_tick:
            oldest = now - self.conf.seconds("minjobage")
            self.jobs = [job for job in self.jobs if job.next_state or (job.ended or now) >= oldest]
            ended = [name for name, held in self.reservations.items() if held.end < now - TICK]
            for name in ended:
                del self.reservations[name]

    def _is_alive(self, job):
        return all(n.booted is not None and n.booted <= job.running_since for n in job.nodes)

    def end_jobs_on(self, node):
        for job in self.jobs:
            if node in job.completing:
                node.flags.discard("COMPLETING")
                job.completing.remove(node)
        for job in list(node.jobs):
            forgiven = "requeue_on_resume_failure" in self.conf.words("schedulerparameters")
            can_requeue = job.batch and (job.may_requeue or (forgiven and not job.running_since))
            parts = job.components if job.state == "RUNNING" and job.components else [job]
            for part in parts:
                if part.state in ACTIVE:
                    self.end(part, "NODE_FAIL", requeue=can_requeue, failed=node)

    def requeue(self, job, *, hold=False, only_unfinished=False):
        if only_unfinished and job.state not in ACTIVE:
            return
        if not job.may_requeue:
            raise Refused("Requested operation is presently disabled")
        if not job.batch:
            raise Refused("Only batch jobs are accepted or processed")
        if job.state == "PENDING" and not hold:
            raise Refused("Job is pending execution")
        if job.state in ACTIVE:
            had_no_node_up = all(node.flags & _NOT_UP for node in job.nodes)
            nodes = job.nodes
            self.end(job, "REQUEUED", requeue=True)
            if had_no_node_up and self.version < (23, 2):
                job.begin, job.stale_nodes = self.now, nodes
        elif job.state == "COMPLETING":
            job.next_state = "PENDING"
        elif job.state != "PENDING":
            self._queue_again(job)
        if hold:
            job.priority, job.fixed_priority, job.reason = 0, True, "job requeued in held state"

    def end(self, job, state, *, requeue=False, failed=None):
        self.tell(f"job {job.handle} ends: {state}")
        if job.state in ACTIVE:
            names = tuple(node.name for node in job.nodes)
            self.runs.append(Run(job, state, names, job.started, job.running_since, self.now))
            for listener in self.on_run_end:
                listener(self.runs[-1])
        job.completing = [n for n in job.nodes if n is not failed and not n.flags & _NOT_UP]
        for node in job.nodes:
            del node.jobs[job]
            node.last_busy = self.now
        job.state, job.next_state = "COMPLETING", "PENDING" if requeue else state
        job.ended, job.lost_a_node = self.now, state == "NODE_FAIL"
        job.restarts += requeue
        self._complete(job)
        self.changed()

    def _complete(self, job):
        """A job ends once each of its nodes has answered, or has been given up."""
        for node in job.completing:
            node.flags.discard("COMPLETING")
        job.completing = [
            node
            for node in job.completing
            if node.booted is None
            and not node.is_down
            and not node.flags & {"POWERING_DOWN", "POWERED_DOWN"}
        ]
        for node in job.completing:
            node.flags.add("COMPLETING")
        if not job.completing:
            job.state, job.next_state = job.next_state, ""
            if job.state == "PENDING":
                self._queue_again(job)
            self.changed()

    def _queue_again(self, job):
        delay = self.conf.option("authinfo", "cred_expire", 120)
        delay = self.conf.option("schedulerparameters", "requeue_delay", delay)
        job.state, job.submitted, job.begin = "PENDING", self.now, self.now + int(delay) + 1
        if job.expedite:
            job.begin = self.now
        job.nodes, job.started, job.running_since, job.ended = [], None, None, None

    def is_reserved(self, node, start, end=math.inf):
        return any(
            node.name in held.nodes and held.start < end and start < held.end
            for held in self.reservations.values()
        )
