"""Running Slurm's commands."""

import logging
import os
import re
import shlex
import shutil
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from slurm_gcp.model.errors import SlurmError, SlurmMissing
from slurm_gcp.model.text import one_line

log = logging.getLogger(__name__)

TIMEOUT = 30
_CONNECT_SECONDS = 2
# A hook has no PATH.
USUAL_FOLDERS = ("/usr/local/bin", "/usr/bin")
# A person's own defaults would filter or reshape the answers.
_PERSONAL = ("SACCT_", "SBATCH_", "SQUEUE_", "SINFO_", "SCONTROL_", "SLURM_CLUSTERS")
_FIXED = {
    "SLURM_TIME_FORMAT": "%s",
    # Without this, the list of an array's pending tasks is cut at 31 characters.
    "SLURM_BITSTR_LEN": "0",
    # In a federation, a sibling's jobs may be shown too, and its nodes may be named as ours are.
    "SQUEUE_LOCAL": "1",
    "SCONTROL_LOCAL": "1",
    "SINFO_LOCAL": "1",
}


class Commands:
    """Slurm's real programs. A simulation stands in for them by overriding two methods."""

    def __init__(self, bin_dir: str | None) -> None:
        self.timeout: float = TIMEOUT
        usual = [*os.environ.get("PATH", "").split(os.pathsep), *USUAL_FOLDERS]
        self._path = bin_dir or os.pathsep.join(filter(None, usual))
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith(_PERSONAL)}
        self._environment |= _FIXED

    def run(
        self, program: str, *arguments: str, harmless: str | None = None, conf: Path | None = None
    ) -> str:
        """Return what the command printed. `harmless` is a pattern for complaints to pass over."""
        done = self.execute(program, arguments, conf)
        output = done.stdout.decode(errors="replace")
        if done.returncode:
            errors = done.stderr.decode(errors="replace")
            if not (harmless and _is_all_that_failed(harmless, program, output, errors)):
                words = one_line(errors or output, 300) or f"exit status {done.returncode}"
                raise SlurmError(f"{program} failed: {words}")
        return output

    def find(self, program: str) -> Path | None:
        found = shutil.which(program, path=self._path)
        return Path(found) if found else None

    def reaches(self, address: str, port: int) -> bool:
        """Whether a daemon listens there. No command of Slurm's asks a slurmd just that."""
        try:
            socket.create_connection((address, port), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError):
            return False
        return True

    def execute(
        self, program: str, arguments: Sequence[str], conf: Path | None
    ) -> "subprocess.CompletedProcess[bytes]":
        executable = self.find(program)
        if not executable:
            raise SlurmMissing(f"{program} is not in {self._path}. Set slurm_bin_dir.")
        log.debug("Running %.500s", shlex.join([program, *arguments]))
        try:
            return subprocess.run(
                [executable, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self._environment | ({"SLURM_CONF": str(conf)} if conf else {}),
                timeout=self.timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{program} gave no answer in {self.timeout:g} s.") from None
        except OSError as error:
            raise SlurmError(f"Cannot run {executable}: {error.strerror}.") from None


def _is_all_that_failed(harmless: str, program: str, output: str, errors: str) -> bool:
    says = re.compile(harmless, re.MULTILINE).search
    # Each job has its own line. One with the program's name is its log, as of an outdated setting.
    complaints = (line for line in errors.splitlines() if not line.startswith(f"{program}: "))
    return bool(says(errors) or says(output)) and all(map(says, filter(None, complaints)))
