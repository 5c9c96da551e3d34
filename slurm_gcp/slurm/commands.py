"""Running Slurm's commands."""

import logging
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from slurm_gcp.model.errors import SlurmError, SlurmMissing
from slurm_gcp.model.text import one_line

log = logging.getLogger(__name__)

TIMEOUT = 30
# A person's own defaults would filter or reshape the answers.
_PERSONAL = ("SQUEUE_", "SINFO_", "SCONTROL_", "SBATCH_", "SLURM_CLUSTERS", "SLURM_BITSTR_LEN")


class Commands:
    def __init__(self, bin_dir: str | None) -> None:
        self.timeout: float = TIMEOUT
        usual = [*os.environ.get("PATH", "").split(os.pathsep), "/usr/local/bin", "/usr/bin"]
        self._path = bin_dir or os.pathsep.join(filter(None, usual))
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith(_PERSONAL)}
        self._environment["SLURM_TIME_FORMAT"] = "%s"

    def run(
        self, program: str, *arguments: str, harmless: str | None = None, conf: Path | None = None
    ) -> str:
        """Return what the command printed. A failure that says `harmless` counts as success."""
        executable = shutil.which(program, path=self._path)
        if not executable:
            raise SlurmMissing(f"{program} is not in {self._path}. Set slurm_bin_dir.")
        log.debug("Running %.500s", shlex.join([program, *arguments]))
        try:
            done = subprocess.run(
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
        output = done.stdout.decode(errors="replace")
        if done.returncode:
            complaint = done.stderr.decode(errors="replace") or output
            if not (harmless and harmless in complaint):
                words = one_line(complaint, 300) or f"exit status {done.returncode}"
                raise SlurmError(f"{program} failed: {words}")
        return output
