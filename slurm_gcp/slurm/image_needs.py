"""What slurm.conf asks of every node, and so of a VM's image."""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.site_conf import where
from slurm_gcp.slurm.version import Version

_JOB_SCRIPTS = ("Prolog", "Epilog", "TaskProlog", "TaskEpilog")
_OTHER_PROGRAMS = ("SrunProlog", "SrunEpilog", "HealthCheckProgram", "UnkillableStepProgram")
# Plugins that slurmd loads, and that want a library, a device or files of their own.
_PLUGINS = (
    "AcctGatherEnergyType",
    "AcctGatherFilesystemType",
    "AcctGatherInterconnectType",
    "AcctGatherProfileType",
    "CertmgrType",
    "JobContainerType",
    "MpiDefault",
    "NamespaceType",
    "NodeFeaturesPlugins",
    "SwitchType",
    "TLSType",
)
_SENDS_SCRIPTS: Version = (23, 11)
_PLUGSTACK_LINE = re.compile(r"\s*(required|include)\s+([^\s#]+)", re.IGNORECASE)
_LONGEST_PLUGSTACK = 2**20


def special(conf: SlurmConf, version: Version) -> Iterator[str]:
    """Yield what an image with a plain Slurm lacks, each with the line that asks for it."""
    for key in _JOB_SCRIPTS:
        for setting in conf.find(key):
            sent = version >= _SENDS_SCRIPTS and "/" not in setting.value
            if setting.value and not sent:
                yield f"{key} {setting.value} ({where(setting)})"
    for key in (*_OTHER_PROGRAMS, *_PLUGINS):
        if conf.plugin(key) not in ("", "none", "pmi2"):
            setting = conf.find(key)[-1]
            yield f"{key} {setting.value} ({where(setting)})"
    plugstack = conf.path.parent / (conf.get("PlugStackConfig") or "plugstack.conf")
    yield from _required_plugins(plugstack, seen=set())


def ordinary(conf: SlurmConf) -> Iterator[str]:
    yield f"the user {conf.get('SlurmUser') or 'root'} with this host's uid"
    if folders := conf.get("PluginDir"):
        yield f"Slurm's plugins in {folders}"
    if log := conf.get("SlurmdLogFile"):
        yield f"the folder {Path(log).parent}"


def _required_plugins(path: Path, seen: set[Path]) -> Iterator[str]:
    lines = []
    with suppress(OSError, ValueError, RuntimeError):
        if path.is_file() and path.resolve() not in seen:
            seen.add(path.resolve())
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                lines = file.read(_LONGEST_PLUGSTACK).splitlines()
    for number, line in enumerate(lines, start=1):
        if not (found := _PLUGSTACK_LINE.match(line)) or "\0" in line:
            continue
        if found[1].lower() == "required":
            yield f"SPANK plugin {found[2]} ({path}:{number})"
        else:
            for name in sorted(glob.glob(str(path.parent / found[2]))):  # noqa: PTH207 (it may be absolute)
                yield from _required_plugins(Path(name), seen)
