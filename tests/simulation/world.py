"""The site of tests/harness.py, in simulated time and with a real site's timers."""

import itertools
import math
from contextlib import contextmanager

import yaml

from slurm_gcp import clock as program_clock
from slurm_gcp.cli.main import execute
from slurm_gcp.cli.start import Start
from slurm_gcp.sandbox.cluster import Nodes, Partition
from slurm_gcp.slurm import hostlist
from tests.harness import World, members, over_subscribe
from tests.simulation import host
from tests.simulation.clock import EPOCH, Clock
from tests.simulation.network import Network
from tests.simulation.races import Steps
from tests.simulation.slurm.cluster import Cluster, SimulatedCommands

SCRIPTS = {"resume": "resume.py", "suspend": "suspend.py", "sync": "slurmsync.py"}
LOGS = {"slurmsync": "sync"}
# The longest that a job takes to start: scheduling, an insert, a boot, and Slurm's tick.
ON_AN_EMPTY_CLUSTER = 5 + 8 + 60 + 30
SCHEDULER_PASS = 60


@contextmanager
def simulation(folder, monkeypatch, seed=0):
    clock = Clock()
    with monkeypatch.context() as patch, program_clock.use(clock):
        try:
            with Simulation(folder, patch, clock, seed) as sim:
                yield sim
            missed = [trap.pattern.pattern for trap in sim.steps.traps if not trap.sprung]
            assert not missed, f"The program never reached these steps: {missed}"
        finally:
            clock.close()


class Simulation(World):
    """Nothing happens but inside `advance`, `until...` and the program's own commands."""

    def __init__(self, folder, patch, clock, seed):
        self.clock = clock
        self.steps = Steps(clock)
        self.processes = []
        self.lines = []
        self.sync_interval = None
        self._numbers = itertools.count(1)
        host.install(clock, patch, seed, self.tell)
        Network(clock, self.steps, patch)
        super().__init__(folder, patch, None)
        clock.sleep(0)
        self.cloud.set_durations(insert=8, boot=60, delete=120)

    def configure(self, config):
        """As the lab does, but with no key: to load one takes longer than a whole pass of sync."""
        super().configure(config)
        written = yaml.safe_load(self.config_path.read_text())
        del written["google_app_cred_path"]
        self.config_path.write_text(yaml.safe_dump(written, sort_keys=False))

    def start(self, *, more_nodes=(), sync_every=30, version="24.11", hooks=True, **settings):
        """Start the in-memory Slurm with the configured nodes. `settings` go to slurm.conf.

        With `sync_every=None`, sync runs only when the test says. With `hooks=False`, Slurm's
        calls are only written down, in `cluster.hook_calls`.
        """
        nodes, hosts, static = list(more_nodes), {}, []
        for weight, (name, nodeset) in enumerate(self.nodesets().items(), 1):
            fixed = nodeset.get("node_count_static", 0)
            count = fixed + nodeset["node_count_dynamic_max"]
            hosts[name] = [f"c-{name}-{index}" for index in range(count)]
            nodes.append(Nodes(hosts[name], {"Weight": weight, **nodeset.get("node_conf", {})}))
            static += hosts[name][:fixed]
        partitions = [
            Partition(
                name,
                [node for nodeset in members(partition) for node in hosts[nodeset]],
                {"OverSubscribe": over_subscribe(partition)} | partition.get("partition_conf", {}),
            )
            for name, partition in self.config["partitions"].items()
        ]
        settings.setdefault("SuspendExcNodes", hostlist.compress(static) or None)
        saved = self.folder / "slurmctld.state"
        saved.mkdir()
        settings.setdefault("StateSaveLocation", saved)
        programs = {"Resume": "resume.py", "Suspend": "suspend.py", "ResumeFail": "suspend.py"}
        settings = {f"{key}Program": self.bin / name for key, name in programs.items()} | settings
        self.cluster = Cluster(self.folder / "slurm.conf", self.clock, self.tell, version)
        self.cluster.write_conf(nodes, partitions, settings)
        self.cluster.on_hook = self._hook if hooks else None
        self.cluster.start_controller()
        self.cloud.on_start = lambda vm: self.cluster.boot(vm["name"])
        self.cloud.on_stop = lambda vm: self._halt(self.cluster, vm["name"])
        self.sync_interval = sync_every
        self.clock.spawn(self._sync_timer)
        return self.cluster

    # Time

    @property
    def now(self):
        return self.clock.time()

    def advance(self, seconds):
        self.clock.sleep(seconds)

    def until(self, predicate, what="the condition", *, syncing=False, timeout=1800):
        """Look once a simulated second. `syncing` runs sync too, if no timer does."""
        deadline, seconds = self.now + timeout, itertools.count()
        while not (value := predicate()):
            if self.now >= deadline:
                picture = self.cluster.describe() if self.cluster else ""
                raise AssertionError(f"Waited {timeout:g} s in vain for: {what}\n{picture}")
            if syncing and not self.sync_interval and next(seconds) % 30 == 0:
                self.sync()
            self.advance(1)
        return value

    # Races

    def before(self, pattern, action, *, by=None, skip=0, times=1):
        """Call `action` just before a step that matches the regular expression.

        The thread that took the step stands still meanwhile. The action may wait, and run
        commands. `by` names the command to stop, such as "sync". The test fails if no step matches.
        """
        return self.steps.add("before", pattern, action, by=by, skip=skip, times=times)

    def after(self, pattern, action, *, by=None, skip=0, times=1):
        """As `before`, but once the step is done and before the program has its answer."""
        return self.steps.add("after", pattern, action, by=by, skip=skip, times=times)

    def always_before(self, pattern, action, *, by=None):
        return self.before(pattern, action, by=by, times=math.inf)

    def kill_caller(self):
        """An action that kills the process which took the step."""
        self.clock.current.process.kill()

    # The program

    def cli(self, *argv, stdin=""):
        return self.launch(*argv, stdin=stdin).wait()

    def launch(self, *argv, stdin="", as_script=False, by_slurm=False, resume_file=None):
        """Start a command. Return its process, to `wait` for or to `kill`."""
        argv = [str(word) for word in argv]
        commands = SimulatedCommands(self.cluster, self.steps) if self.cluster else None
        script = self.bin / (SCRIPTS[argv[0]] if as_script else "slurm-gcp")
        start = Start(argv[0] if as_script else None, script, by_slurm, resume_file, commands)
        process = host.Process(self.clock, argv, f"{argv[0]}#{next(self._numbers)}")
        process.stdin.write(stdin)
        process.stdin.seek(0)

        def run():
            host.redirect_streams(self.clock, self._monkeypatch)
            try:
                status = execute(argv[as_script:], start)
            except SystemExit as stop:
                status = stop.code
            self.processes.remove(process)
            process.end(status)
            assert "Traceback" not in process.stderr.getvalue(), process.stderr.getvalue()

        self.processes = [*self.running(), process]
        self.clock.spawn(run, process)
        return process

    def running(self, *commands):
        """Return the processes that have not ended: all of them, or those of these commands."""
        alive = (process for process in self.processes if process.status is None)
        return [process for process in alive if not commands or process.command in commands]

    def lose_database(self):
        for path in self.state_dir.glob("state.db*"):
            path.unlink()

    def _hook(self, program, hosts, resume_file):
        command = {script: command for command, script in SCRIPTS.items()}[program.name]
        self.launch(command, hosts, as_script=True, by_slurm=True, resume_file=resume_file)

    def _sync_timer(self):
        while True:
            self.clock.wait(lambda: self.sync_interval)
            self.advance(self.sync_interval)
            if self.sync_interval:
                self.launch("sync", as_script=True)

    # What happened

    def tell(self, who, what):
        self.lines.append((self.now, who, what))

    def log(self, name):
        command = LOGS.get(name, name)
        return "".join(f"{what}\n" for _, who, what in self.lines if who.startswith(f"{command}#"))

    def story(self, last=None):
        """Return what Slurm and the program did, with the seconds since the start."""
        lines = self.lines[-last:] if last else self.lines
        return "\n".join(f"{moment - EPOCH:9.2f} {who}: {what}" for moment, who, what in lines)
