"""Try Slurm's files on a throwaway slurmctld, before the real one is given them."""

import os
import re
import shutil
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from more_itertools import takewhile_inclusive

from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.text import one_line
from slurm_gcp.sandbox import network, trial_files
from slurm_gcp.sandbox.install import SlurmUnavailable
from slurm_gcp.sandbox.supervisor import Supervisor, start_munged
from slurm_gcp.slurm import trial_jobs
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.conf_file import Texts
from slurm_gcp.slurm.trial_jobs import TrialJob

_COMPLAINT = re.compile(r"\b(error|fatal): (.*)")
# What a controller says on every first start, with no node that answers, on a busy host, or of
# our own attempts to connect.
_ROUTINE = re.compile(
    r"(?i)state (save )?file|_state|may be lost|mpi|pmix|default partition not set|not responding"
    r"|switches lack access|no switch can reach|high latency|missing socket|zero bytes were"
)


@dataclass(frozen=True)
class Result:
    # Why slurmctld ended, in its own words.
    crash: str | None = None
    rejected: dict[TrialJob, str] = field(default_factory=dict)
    accepted: frozenset[TrialJob] = frozenset()

    @property
    def last_words(self) -> str | None:
        """Return what ended it. Earlier errors may come of our own attempts to connect."""
        return self.crash and self.crash.rpartition("; ")[2]


class Trial:
    def __init__(self, config: Config, commands: Commands, slurm_conf: Path) -> None:
        """Raise SlurmUnavailable if this host lacks a program."""
        self._config, self._commands, self._slurm_conf = config, commands, slurm_conf
        # Only the slurmctld that belongs to these commands is sure to be the site's version.
        sbatch = commands.find("sbatch")
        prefix = sbatch.resolve().parent.parent if sbatch else None
        beside = f"{prefix}/sbin:{prefix}/bin" if prefix else ""
        slurmctld = shutil.which("slurmctld", path=beside) if prefix else None
        munged = shutil.which("munged", path=f"{beside}:/usr/local/sbin:/usr/sbin".lstrip(":"))
        if not slurmctld:
            raise SlurmUnavailable("there is no slurmctld beside Slurm's commands")
        if not munged:
            raise SlurmUnavailable("a private controller needs munged, which is not installed")
        self._slurmctld, self._munged = Path(slurmctld), Path(munged)

    def run(self, planned: Texts) -> Result:
        """Start a controller on the site's files, with `planned` texts in place of some."""
        network.require_addresses()
        with ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-gcp-")))
            claim = cleanup.enter_context(closing(network.PortClaim(2)))
            supervisor = cleanup.enter_context(closing(Supervisor(folder, claim.locks)))
            munge = start_munged(supervisor, self._munged)
            conf = trial_files.write(folder, self._slurm_conf, planned, claim.ports, munge)
            copy = folder / "slurm.conf"
            environment = {"SLURM_CONF": str(copy), "PATH": os.defpath}
            supervisor.start("slurmctld", [self._slurmctld, "-D"], environment)
            try:
                supervisor.wait_until_ready(
                    "slurmctld", lambda: self._answers(claim.ports[0], copy)
                )
            except SlurmError:
                if not supervisor.has_exited("slurmctld"):
                    raise
                return Result(_cause(supervisor.log("slurmctld"), folder))
            jobs = [
                *trial_jobs.for_cloud_nodes(self._config, conf),
                *trial_jobs.for_other_partitions(self._config, conf),
            ]
            with ThreadPoolExecutor(4) as pool:
                answers = pool.map(
                    lambda job: trial_jobs.rejection(self._commands, job, copy), jobs
                )
                rejected = {job: words for job, words in zip(jobs, answers, strict=True) if words}
            if supervisor.has_exited("slurmctld"):
                return Result(_cause(supervisor.log("slurmctld"), folder))
            return Result(None, rejected, frozenset(jobs).difference(rejected))

    def _answers(self, port: int, conf: Path) -> bool:
        # scontrol would retry a closed port for ten seconds.
        with socket.socket() as probe:
            if probe.connect_ex((network.LOOPBACK, port)):
                return False
        try:
            return " is UP" in self._commands.run("scontrol", "ping", conf=conf)
        except SlurmError:
            return False


def _cause(log: Path, folder: Path) -> str:
    complaints = _COMPLAINT.findall(log.read_text(errors="replace"))
    # What other threads say as it ends differs from run to run.
    complaints = list(takewhile_inclusive(lambda found: found[0] != "fatal", complaints))
    telling = [
        words for level, words in complaints if level == "fatal" or not _ROUTINE.search(words)
    ]
    cause = "; ".join(dict.fromkeys(telling[-3:])) or "it ended with no message"
    # The copies are laid out differently, so their line numbers would mislead.
    cause = re.sub(r" line \d+", "", cause.replace(f"{folder}/", ""))
    return one_line(cause, 600).rstrip(".")
