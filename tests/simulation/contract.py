"""One handle on either Slurm, real or in memory, with hooks that only write their calls down."""

import json
import subprocess
import time
from contextlib import ExitStack, contextmanager

from slurm_gcp.sandbox.cluster import Nodes, Partition, PrivateCluster
from slurm_gcp.slurm import hostlist
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.controller import Slurm
from tests.simulation.clock import Clock
from tests.simulation.races import Steps
from tests.simulation.slurm.cluster import Cluster, SimulatedCommands

# No timer runs out by itself unless a test shortens it, and the schedulers are quick.
SETTINGS = {
    "ResumeTimeout": 600,
    "SuspendTimeout": 600,
    "SuspendTime": 600,
    "ReturnToService": 0,
    "SlurmctldParameters": "cloud_reg_addrs,power_save_interval=1",
    "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,bf_interval=1",
    "PrologSlurmctld": None,
}
HOOKS = ("resumeprogram", "suspendprogram", "resumefailprogram")
RECORDER = """#!/bin/sh
file=null
[ -z "$SLURM_RESUME_FILE" ] || file=$(/bin/cat "$SLURM_RESUME_FILE")
echo "[\\"{key}\\", \\"$1\\", $file]" >> {calls}
"""


FAILS_ONCE = """#!/bin/sh
! /bin/rm {marker} 2>/dev/null
"""


class Either:
    """Nodes are n0, n1 and so on, all in partition `main`."""

    def start(self, count=4, *, cpus=1, weights=None, **settings):
        self.names = [f"n{index}" for index in range(count)]
        weights = weights or {}
        nodes = [Nodes(name, {"CPUs": cpus, "Weight": weights.get(name, 1)}) for name in self.names]
        self._start(nodes, [Partition("main", self.names)], SETTINGS | settings)

    def until(self, predicate, what="the condition", timeout=25):
        deadline = self.time.monotonic() + timeout
        while not (value := predicate()):
            assert self.time.monotonic() < deadline, f"Never: {what}\n{self.cluster.describe()}"
            self.time.sleep(0.2)
        return value

    def scontrol(self, *argv):
        return self.cluster.run("scontrol", *argv)

    def set_state(self, hosts, state, reason=None):
        self.slurm.set_state(hostlist.expand(hosts), state, reason)

    def states(self):
        """Return each node's state, less the flags that say nothing to the program."""
        return {
            name: "+".join(sorted(node.state - {"cloud", "planned"}))
            for name, node in self.slurm.nodes().items()
        }

    def until_state(self, hosts, state, **options):
        wanted, names = "+".join(sorted(state.split("+"))), hostlist.expand(hosts)
        self.until(
            lambda: {*map(self.states().get, names)} == {wanted}, f"{hosts} is {state}", **options
        )

    def bring_up(self, hosts):
        self.set_state(hosts, "POWER_UP")
        self.until_state(hosts, "idle+not_responding+powering_up")
        for name in hostlist.expand(hosts):
            self.cluster.boot(name)
        self.until_state(hosts, "idle")

    def submit(self, *options, script="sleep 600"):
        return self.cluster.sbatch(*options, "--wrap", script)

    def jobs(self, name):
        return sorted(self.slurm.jobs(states="all", ids=[name]), key=lambda job: job.id)

    def job(self, name):
        (job,) = self.jobs(name)
        return job

    def field(self, name, field):
        return self.slurm.queue((field,), "--states=all", f"--jobs={name}")[0][field]

    def excluded(self, name):
        return self.cluster.run("squeue", "-h", "-t", "all", "-j", str(name), "-o", "%x").strip()

    def until_job(self, name, state, reason=None, **options):
        def arrived():
            job = self.job(name)
            return job.state == state and reason in (None, job.reason) and job

        return self.until(arrived, f"job {name} is {state} {reason or ''}", **options)

    def hooked(self, key):
        """Return the nodes that a hook has been called for, once for each call."""
        called = (hostlist.expand(hosts) for hook, hosts, _ in self.calls() if hook == key)
        return sorted(name for names in called for name in names)


class InMemory(Either):
    def __init__(self, folder, clock, version):
        self._folder, self.time, self._version = folder, clock, version
        self.version = tuple(map(int, version.split(".")))
        self._calls, self._failing = [], set()

    def _start(self, nodes, partitions, settings):
        self.cluster = Cluster(self._folder / "slurm.conf", self.time, print, self._version)
        programs = {key: key for key in HOOKS}
        self.cluster.write_conf(nodes, partitions, programs | settings)
        self.cluster.on_hook = lambda program, *call: self._calls.append((program.name, *call))
        self.cluster.failing_once = self._failing
        self.cluster.start_controller()
        self.slurm = Slurm(SimulatedCommands(self.cluster, Steps(self.time)))

    def calls(self):
        return [(key, hosts, file and json.loads(file)) for key, hosts, file in self._calls]

    def script_that_fails_once(self, key):
        self._failing.add(key.lower())
        return {key: key}

    def srun(self, *options):
        self.cluster.srun(*options, "sleep", "600")

    def recorded_states(self, job):
        return [run.state for run in self.cluster.runs_of(job)]


class Real(Either):
    time = time

    def __init__(self, folder, install, monkeypatch, cleanup):
        self._folder, self._install = folder, install
        self._monkeypatch, self._cleanup = monkeypatch, cleanup
        self.version = install.version[:2]
        self._calls, self._completions = folder / "calls", folder / "completions"
        self._calls.touch()

    def _start(self, nodes, partitions, settings):
        programs = {key: self._folder / key for key in HOOKS}
        for key, path in programs.items():
            path.write_text(RECORDER.format(key=key, calls=self._calls))
            path.chmod(0o700)
        completions = {"JobCompType": "jobcomp/filetxt", "JobCompLoc": self._completions}
        self.cluster = PrivateCluster(
            self._folder / "slurm",
            self._install,
            nodes=nodes,
            partitions=partitions,
            resume_program=programs["resumeprogram"],
            suspend_program=programs["suspendprogram"],
            settings=programs | completions | settings,
        )
        self._cleanup.enter_context(self.cluster)
        self._monkeypatch.setenv("SLURM_CONF", str(self.cluster.conf))
        self.slurm = Slurm(Commands(str(self._install.bin_dir)))

    def calls(self):
        return [json.loads(line) for line in self._calls.read_text().splitlines()]

    def script_that_fails_once(self, key):
        script, marker = self._folder / key, self._folder / f"{key}.fails"
        marker.touch()
        script.write_text(FAILS_ONCE.format(marker=marker))
        script.chmod(0o700)
        return {key: script}

    def srun(self, *options):
        argv = [self.cluster.bin_dir / "srun", *options, "sleep", "600"]
        process = subprocess.Popen(argv, env=self.cluster.env, stdin=subprocess.DEVNULL)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)

    def recorded_states(self, job):
        """The completion log needs no database. It says PENDING where sacct says REQUEUED."""
        lines = self._completions.read_text().splitlines()
        ours = (line for line in lines if line.startswith(f"JobId={job} "))
        return [
            line.partition(" JobState=")[2].split()[0].replace("PENDING", "REQUEUED")
            for line in ours
        ]


@contextmanager
def in_memory(folder, monkeypatch, version):
    clock = Clock()
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    try:
        yield InMemory(folder, clock, version)
    finally:
        clock.close()


@contextmanager
def real(folder, monkeypatch, install):
    with ExitStack() as cleanup:
        yield Real(folder, install, monkeypatch, cleanup)
