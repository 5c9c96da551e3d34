"""Find a Slurm to run the private cluster with, or fetch the distribution's."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from slurm_gcp.model.errors import SlurmGcpError
from slurm_gcp.sandbox import packages
from slurm_gcp.slurm.version import OLDEST

ROOT_VARIABLE = "SLURM_GCP_SLURM_ROOT"
PACKAGES = ("slurmctld", "slurmd", "slurmdbd", "slurm-client", "slurm-wlm-basic-plugins", "munge")

_PROGRAMS = (
    *(f"sbin/{name}" for name in ("slurmctld", "slurmd", "slurmstepd")),
    *(f"bin/{name}" for name in ("sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")),
)
_REMEDY = (
    "Install Slurm 22.05 or later (slurmctld, slurmd and the commands) and munge, "
    f"or set {ROOT_VARIABLE} to the folder that holds their bin and sbin."
)


class SlurmUnavailable(SlurmGcpError):
    """No private cluster can run here. The message says why, and what to install."""


@dataclass(frozen=True)
class SlurmInstall:
    """Slurm and munge. Their programs need no environment but SLURM_CONF."""

    bin_dir: Path
    sbin_dir: Path
    munged: Path
    version: tuple[int, int, int]
    plugin_dir: Path | None = None  # None where Slurm knows it
    # Whether it is known to be built with --enable-multiple-slurmd. SchedMD's RPMs are not.
    multiple_slurmd: bool = False

    @property
    def version_text(self) -> str:
        return "{}.{:02}.{}".format(*self.version)


def find_slurm() -> SlurmInstall:
    """Return the Slurm in $SLURM_GCP_SLURM_ROOT, else the system's, else a fetched one.

    The first fetch downloads the distribution's packages into the user's cache folder.
    """
    if sys.platform != "linux":
        raise SlurmUnavailable(
            "Slurm's daemons run only on Linux. Use a Debian or Ubuntu machine or container."
        )
    if root := os.environ.get(ROOT_VARIABLE):
        try:
            return _inspect(Path(root).resolve())
        except SlurmUnavailable as error:
            raise SlurmUnavailable(f"{ROOT_VARIABLE}={root}: {error}. {_REMEDY}") from None
    reasons = []
    if slurmctld := _which("slurmctld"):
        try:
            return _inspect(slurmctld.resolve().parent.parent)
        except SlurmUnavailable as error:
            reasons.append(f"The installed Slurm will not do: {error}.")
    try:
        return _inspect(packages.cached("slurm", PACKAGES))
    except (packages.PackageError, SlurmUnavailable) as error:
        reasons.append(f"Could not fetch a usable Slurm: {str(error).rstrip('.')}.")
    raise SlurmUnavailable(" ".join([*reasons, _REMEDY]))


def _which(daemon: str) -> Path | None:
    # An ordinary user's PATH has no sbin folders.
    found = shutil.which(daemon) or shutil.which(daemon, path="/usr/local/sbin:/usr/sbin")
    return Path(found) if found else None


def _inspect(root: Path) -> SlurmInstall:
    prefix = root / "usr" if (root / "usr/sbin").is_dir() else root
    for program in _PROGRAMS:
        if not os.access(prefix / program, os.X_OK):
            raise SlurmUnavailable(f"{prefix / program} is missing")
    munged = prefix / "sbin/munged" if (prefix / "sbin/munged").exists() else _which("munged")
    if munged is None:
        raise SlurmUnavailable("munged is missing")
    debians_plugins = next(prefix.glob("lib/*/slurm-wlm"), None)
    install = SlurmInstall(
        bin_dir=prefix / "bin",
        sbin_dir=prefix / "sbin",
        munged=munged,
        version=_version(prefix / "sbin/slurmd"),
        plugin_dir=debians_plugins,
        multiple_slurmd=debians_plugins is not None,
    )
    if install.version < OLDEST:
        raise SlurmUnavailable(f"Slurm {install.version_text} is too old")
    return install


def _version(slurmd: Path) -> tuple[int, int, int]:
    # With no file of its own, Slurm would read the site's or ask DNS for a controller.
    with tempfile.NamedTemporaryFile() as conf:
        try:
            done = subprocess.run(
                [slurmd, "-V"], env={"SLURM_CONF": conf.name}, capture_output=True, text=True
            )
        except OSError as error:
            raise SlurmUnavailable(f"{slurmd} does not run: {error.strerror}") from error
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", done.stdout)
    if not found:
        raise SlurmUnavailable(f"{slurmd} does not run: {done.stderr.strip()}")
    return int(found[1]), int(found[2]), int(found[3])
