"""The PrologSlurmctld of fast_start: its text, and waking the runs of it that wait."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import UsageError
from slurm_gcp.slurm import generated, hostlist, output, site_conf
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.version import Version

# A job that waits longer, as for flex-start capacity, can wait for the tick too.
_LONGEST_WAIT = 900
# Slurm fails the job of a prolog that outlasts its timeout.
_MARGIN = 10


def text(config: Config, site: SlurmConf, *, python: str, slurm_bin: Path) -> str:
    timeout = site.get("PrologTimeout") or site.get("PrologEpilogTimeout") or ""
    allowed = int(timeout) - _MARGIN if timeout.isdecimal() else _LONGEST_WAIT
    words = {
        "site_prolog": config.site_prolog_slurmctld,
        "prefix": f"{config.slurm_cluster_name}-",
        "folder": pipes_folder(config),
        "conf": site.path,
        "slurm": slurm_bin,
        "python": python,
    }
    quoted = {key: shlex.quote(str(word)) if word else "" for key, word in words.items()}
    return generated.render(generated.PROLOG, longest_wait=min(allowed, _LONGEST_WAIT), **quoted)


def pipes_folder(config: Config) -> Path:
    """The first prolog that has to wait makes it."""
    return Path(config.slurm_state_dir, "prologs")


def setting(config: Config, site: SlurmConf, version: Version) -> dict[str, str]:
    """Return the line for cloud.conf, if it needs one."""
    ours = generated.folder(config, site.path) / generated.PROLOG
    if not config.fast_start:
        own = config.site_prolog_slurmctld
        return {"PrologSlurmctld": own} if own and not site.find("PrologSlurmctld") else {}
    for theirs in site.find("PrologSlurmctld"):
        if site_conf.same_file(theirs.value, ours):
            return {}
        if version < (24, 5):
            raise UsageError(
                f"{site_conf.where(theirs)}: fast_start needs PrologSlurmctld, and before 24.05 "
                "Slurm has only one. Remove that line. To keep running its program, set "
                f"`site_prolog_slurmctld: {theirs.value}` in config.yaml."
            )
    return {"PrologSlurmctld": str(ours)}


def waiting(folder: Path) -> list[Path]:
    """Return the pipes of the prologs that wait. Each is named JOB_RESTARTS.PROCESS."""
    return list(folder.glob("*_*.*"))


def booting_runs(ask: Callable[..., str]) -> dict[str, list[str]]:
    """Return by JOB_RESTARTS the nodes of each job that waits for one to come up."""
    listing = ask("squeue", "-hat", "CF", "-O", "JobID:_,RestartCnt: ,NodeList:")
    rows = (line.split() for line in listing.splitlines())
    runs = {row[0]: hostlist.expand(row[1]) for row in rows if len(row) == 2}
    if not runs:
        return {}
    hosts = hostlist.fold({node for nodes in runs.values() for node in nodes})
    states = output.nodes(ask("scontrol", "-ao", "show", "node", hosts))
    absent = {name for name, node in states.items() if node.state & {"powering_up", "powered_down"}}
    return {run: nodes for run, nodes in runs.items() if not absent.isdisjoint(nodes)}


def wake(pipe: Path) -> None:
    try:
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        # Nobody reads it: the prolog is about to, or Slurm has killed it.
        if Path("/proc", pipe.suffix[1:]).exists():
            return
    else:
        try:
            os.write(descriptor, b"\n")
        except BrokenPipeError:
            pass
        finally:
            os.close(descriptor)
    pipe.unlink(missing_ok=True)
