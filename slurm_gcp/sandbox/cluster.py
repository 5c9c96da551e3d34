"""A real Slurm cluster on this machine, for this user alone. Each booted node is a slurmd."""

import fcntl
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import SlurmError, UsageError
from slurm_gcp.sandbox import network, power_saving, slurm_conf
from slurm_gcp.sandbox.install import SlurmInstall
from slurm_gcp.sandbox.job_gate import JobGate
from slurm_gcp.sandbox.slurm_conf import Nodes, Partition, Settings
from slurm_gcp.sandbox.supervisor import Supervisor, munged_argv, start_munged, tail
from slurm_gcp.sandbox.timers import SHORT, Timers
from slurm_gcp.slurm import hostlist

__all__ = ["Nodes", "Partition", "PrivateCluster"]

T = TypeVar("T")

# A job step's socket has the node's name twice in its path, which ends at 107 bytes.
LONGEST_NODE_NAME = 36
# How the variables start that lead to another cluster, or change what Slurm's commands do.
SLURM_VARIABLES = (
    "SLURM_", "SBATCH_", "SRUN_", "SALLOC_", "SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_",
)  # fmt: skip
# munged goes into the background once it is ready.
_AFTER_MUNGED = '{} && SLURM_CONF=$0 exec "$@"'


class PrivateCluster:
    """A context manager. No process of the cluster outlives it, even if its owner is killed.

    It saves power as `conf` would have it for `config`, apart from what `timers` shortens.
    `settings` replaces keys of slurm.conf, and `extra_conf` is added at the end. Nodes that
    `extra_conf` itself defines can boot. Those in files that it includes cannot, as they have
    no port of their own. The first partition is the default one.
    """

    def __init__(
        self,
        folder: Path,
        install: SlurmInstall,
        *,
        nodes: Sequence[Nodes] = (),
        partitions: Sequence[Partition] = (),
        resume_program: Path | str,
        suspend_program: Path | str,
        config: Config = power_saving.NO_NODESETS,
        timers: Timers = SHORT,
        settings: Settings | None = None,
        extra_conf: str = "",
    ) -> None:
        self.folder = folder.resolve()
        self.install = install
        self.bin_dir = install.bin_dir
        self.conf = self.folder / "slurm.conf"
        self.log_dir = self.folder / "log"
        self.controller_log = self.log_dir / "slurmctld.log"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(SLURM_VARIABLES)}
        self.env["SLURM_CONF"] = str(self.conf)
        self.env["PATH"] = f"{self.bin_dir}:{os.environ.get('PATH', os.defpath)}"

        self._daemon_env = {"SLURM_CONF": str(self.conf), "PATH": os.defpath}
        self._nodes = nodes
        self._partitions = partitions
        self._config = config
        self._timers = timers
        self._resume_program = Path(resume_program).absolute()
        self._settings = settings or {}
        self._extra_conf = extra_conf
        self._on_premises = [
            name
            for n in nodes
            if n.bootable and not n.cloud
            for name in hostlist.expand(n.hostlist)
        ]
        self._hooks: Settings = {
            "ResumeProgram": self._resume_program,
            "SuspendProgram": Path(suspend_program).absolute(),
            "ResumeFailProgram": Path(suspend_program).absolute(),
            "SuspendExcNodes": ",".join(n.hostlist for n in nodes if not n.cloud) or None,
        }
        self._loopback = network.can_bind_to_loopback()
        self._ports: dict[str, int] = {}
        self._booted: set[str] = set()
        self._broken: set[str] = set()
        self._boot_lock = threading.Lock()
        self._controller_starts = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> "PrivateCluster":
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._boot_lock:
            self._ports.clear()
            self._booted.clear()
        self._cleanup.close()

    @property
    def exposure(self) -> str:
        """A sentence for the user if other machines can reach Slurm's ports, else nothing."""
        if self._loopback:
            return ""
        return (
            f"This machine's name does not resolve to {network.LOOPBACK}, so Slurm listens on "
            "every interface; it obeys only holders of a key that nobody else can read."
        )

    def boot(self, name: str) -> None:
        """Start the node's slurmd within a second, unless it is unknown or already booted."""
        with self._boot_lock:
            if name not in self._ports or name in self._booted:
                return
            self._booted.add(name)
            if name in self._broken:
                return
            sbin = self.install.sbin_dir
            argv: list[str | Path]
            argv = [sbin / "slurmd", "-D", "-b", "-N", name, "-d", sbin / "slurmstepd"]
            if not self.install.multiple_slurmd:
                argv = [*self._with_own_munged(name), *argv]
            self._supervisor.start(
                f"{name}.slurmd",
                argv,
                self._daemon_env,
                # Slurm believes only in a boot (-b) of a later second than its resume request.
                not_before=int(time.time()) + 1.05,
                scratch=self._supervisor.runtime_dir / name,
            )

    def halt(self, name: str) -> None:
        """Make the node vanish with all that runs on it, or cancel its boot. Does not wait."""
        with self._boot_lock:
            if name in self._booted:
                self._booted.remove(name)
                self._supervisor.kill(f"{name}.slurmd")

    def break_boot(self, nodes: str) -> None:
        """From now on, the nodes of this host list boot but never register.

        For INVALID_REG instead, declare more RealMemory than this machine has and set
        SlurmdParameters to None: slurmd always reports the true memory, and Slurm then checks it.
        """
        self._broken.update(hostlist.expand(nodes))

    def repair_boot(self, nodes: str) -> None:
        """Let later boots of these nodes register again."""
        self._broken.difference_update(hostlist.expand(nodes))

    def is_broken(self, name: str) -> bool:
        return name in self._broken

    def start_daemon(self, name: str, argv: Sequence[str | Path]) -> None:
        """Run a program beside the controller, with its environment, until the cluster ends."""
        self._supervisor.start(name, argv, self._daemon_env)

    def stop_daemon(self, name: str) -> None:
        """Ask a daemon to end, and wait until it has."""
        next_signal = time.monotonic()

        def has_ended() -> bool:
            nonlocal next_signal
            # Slurm 24.11 can miss a signal that comes while it reconfigures.
            if time.monotonic() >= next_signal:
                self._supervisor.stop(name)
                next_signal = time.monotonic() + 5
            return self._supervisor.has_exited(name)

        self.wait_until(has_ended, f"{name} ends")

    def run(self, *argv: str | Path, check: bool = True, timeout: float = 60) -> str:
        """Run a command, Slurm's or any other, in the cluster's folder, and return its output."""
        command = " ".join(map(str, argv))
        try:
            done = subprocess.run(
                argv,
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SlurmError(f"{command}: {error}") from error
        if check and done.returncode:
            complaint = (done.stderr or done.stdout).strip()
            raise SlurmError(f"{command} exited with {done.returncode}: {complaint}")
        return done.stdout

    def sbatch(self, *args: str | Path) -> int:
        """Submit a job and return its id. Its output goes to the cluster's folder."""
        return int(self.run("sbatch", "--parsable", *args).partition(";")[0])

    def job_state(self, job: int | str) -> str:
        """Return a state such as RUNNING. Name an array's task as "7_3"."""
        return self.run("squeue", "-hat", "all", "-j", str(job), "-o", "%T").strip()

    def node_state(self, name: str) -> set[str]:
        """Return the base state and its flags, such as {"IDLE", "CLOUD", "POWERED_DOWN"}."""
        record = self.run("scontrol", "-ao", "show", "node", name)
        return set(record.partition(" State=")[2].split()[0].split("+"))

    def wait_until(self, predicate: Callable[[], T | None], what: str, timeout: float = 60) -> T:
        """Return the predicate's first true value, or fail with a picture of the cluster."""
        deadline = time.monotonic() + timeout
        while not (value := predicate()):
            if time.monotonic() > deadline:
                raise SlurmError(f"Waited {timeout:g} s in vain for: {what}\n{self.describe()}")
            time.sleep(0.2)
        return value

    def describe(self) -> str:
        sections = []
        for argv in (
            ("sinfo", "-a", "-O", "Partition:16,StateComplete:56,NodeList: ,Reason:"),
            ("squeue", "-at", "all", "-O", "JobArrayID:10,State:13,RestartCnt:12,ReasonList:"),
        ):
            try:
                sections.append(f"--- {argv[0]}\n{self.run(*argv, timeout=5).rstrip()}")
            except SlurmError as error:
                sections.append(f"--- {argv[0]}\n{error}")
        return "\n".join([*sections, f"--- {self.controller_log}", tail(self.controller_log)])

    def start_controller(self) -> None:
        """Start slurmctld with the state that it saved, and wait until it answers."""
        if self._controller_starts and not self._supervisor.has_exited(self._controller):
            return
        # A new name each time, so that hooks which the last controller left running live on.
        self._controller_starts += 1
        self._supervisor.start(
            self._controller,
            [self.install.sbin_dir / "slurmctld", "-D"],
            self._daemon_env,
        )
        self._supervisor.wait_until_ready(
            self._controller, lambda: " is UP" in self.run("scontrol", "ping", check=False)
        )

    def stop_controller(self) -> None:
        """Shut slurmctld down in good order. Nodes, jobs and detached hooks go on."""
        self._gate.is_bypassed = True
        self.stop_daemon(self._controller)
        self._gate.is_bypassed = False

    @property
    def _controller(self) -> str:
        return f"slurmctld.start{self._controller_starts}"

    def _start(self) -> None:
        network.require_addresses()
        bootable = "".join(f"{n.line()}\n" for n in self._nodes if n.bootable)
        names = slurm_conf.node_names(bootable + self._extra_conf)
        if too_long := [name for name in names if len(name) > LONGEST_NODE_NAME]:
            raise UsageError(
                f"{too_long[0]}: a node of the private cluster can have a name of at most "
                f"{LONGEST_NODE_NAME} characters. Shorten it."
            )
        folder_lock = self._lock_folder()
        claim = network.PortClaim(2 + len(names))
        self._cleanup.callback(claim.close)
        self._supervisor = Supervisor(self.log_dir, [folder_lock, *claim.locks])
        self._cleanup.callback(self._supervisor.close)
        self._gate = JobGate(
            self._supervisor.runtime_dir / "job.gate",
            lambda *argv: self.run(*argv, timeout=5),
            self._ports,
        )
        self._cleanup.callback(self._gate.close)
        munge_socket = start_munged(self._supervisor, self.install.munged)
        self._write_conf(
            claim.ports[:2], dict(zip(names, claim.ports[2:], strict=True)), munge_socket
        )
        self.start_controller()
        for name in self._on_premises:
            self.boot(name)
        for name in self._on_premises:
            self._supervisor.wait_until_ready(f"{name}.slurmd", partial(self._has_registered, name))

    def _with_own_munged(self, name: str) -> list[str]:
        """Return a prefix for the command that starts the node's slurmd.

        A job's nodes all present the same credential, and a munged accepts it only once. Only a
        Slurm built with --enable-multiple-slurmd overlooks that.
        """
        shared = self._supervisor.runtime_dir
        conf = self.folder / f"{name}.conf"
        conf.write_text(
            self.conf.read_text().replace(f"socket={shared}/", f"socket={shared / name}/")
        )
        munged = munged_argv(self.install.munged, shared / "munge.key", shared / name)
        munged.append(f"--log-file={self.log_dir / name}.munged.log")
        return ["/bin/sh", "-c", _AFTER_MUNGED.format(shlex.join(munged)), str(conf)]

    def _has_registered(self, name: str) -> bool:
        return not self.node_state(name) & {"UNKNOWN", "NOT_RESPONDING"}

    def _lock_folder(self) -> int:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.log_dir.mkdir(exist_ok=True)
            lock = self._cleanup.enter_context((self.folder / "cluster.lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"A cluster already runs in {self.folder}. Use another.") from None
        except OSError as error:
            raise UsageError(f"Cannot keep a cluster in {self.folder}: {error.strerror}.") from None
        return lock.fileno()

    def _write_conf(self, own_ports: Sequence[int], ports: dict[str, int], munge: Path) -> None:
        base = slurm_conf.base_settings(
            self.install,
            runtime_dir=self._supervisor.runtime_dir,
            log_dir=self.log_dir,
            ports=own_ports,
            loopback=self._loopback,
        )
        # AuthInfo also holds cred_expire, and setting that must not lose our munged.
        auth_info = [f"socket={munge}", slurm_conf.lookup(self._settings, "AuthInfo")]
        from_conf = power_saving.written_by_conf(
            self._config,
            self.install.version[:2],
            self._resume_program.parent,
            self._supervisor.runtime_dir / "cloud.conf",
            slurm_conf.lookup(self._settings, "GresTypes"),
        )
        lines = slurm_conf.assignments(
            base,
            {"PrologSlurmctld": self._gate.prolog if self._timers.skips_tick else None},
            slurm_conf.combined(from_conf.settings, self._hooks, self._timers.slurm),
            self._settings,
            {"AuthInfo": ",".join(str(part) for part in auth_info if part)},
        )
        for nodes in self._nodes:
            line = nodes.line()
            lines.append(slurm_conf.with_addresses(line, ports) if nodes.bootable else line)
        # A partition's own timer would outrank the one that was asked for.
        replaced = {key.lower() for key in (*self._timers.slurm, *self._settings)}
        for partition in self._partitions:
            written = from_conf.partitions.get(partition.name, {})
            kept = {key: value for key, value in written.items() if key.lower() not in replaced}
            whole = replace(partition, settings={**kept, **partition.settings})
            lines.append(whole.line(is_default=partition is self._partitions[0]))
        lines.append(slurm_conf.with_addresses(self._extra_conf, ports))
        self.conf.write_text("\n".join(lines) + "\n")
        (self.folder / "cgroup.conf").write_text(slurm_conf.cgroup_conf(self.install))
        self._ports.update(ports)
