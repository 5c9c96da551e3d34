"""Ask a controller whether it would take a job, without submitting one."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from slurm_gcp.config.names import managed_nodesets, node_names
from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import SlurmError, SlurmMissing
from slurm_gcp.model.text import counted
from slurm_gcp.slurm import hostlist, site_conf
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.conf_file import SlurmConf

# Slurm's answers that fault the files, and not the user who asks or the site's rules.
_ABOUT_THE_FILES = re.compile(
    r"configuration is not available|Memory specification|generic resource|Invalid partition"
    r"|Invalid node name|More processors requested|CPU count|Node count specification",
    re.IGNORECASE,
)
_BEFORE_THE_CAUSE = re.compile(r"sbatch failed: |sbatch: (error: )?|allocation failure: ")


class TrialJob(NamedTuple):
    partition: str
    nodes: int = 1
    # For a job that must run in the cloud: its nodeset, and the partition's other nodes.
    nodeset: str = ""
    exclude: str = ""
    gpu: bool = False

    def __str__(self) -> str:
        on = f" on nodeset {self.nodeset}" if self.nodeset else ""
        gpu = " and a GPU" if self.gpu else ""
        return f"a job for {counted(self.nodes, 'node')}{gpu}{on} in partition {self.partition}"

    @property
    def options(self) -> list[str]:
        options = [f"--partition={self.partition}"]
        # With --nodes=1, Slurm 26.05 skips the topology, which a plain job must still fit.
        options += [f"--nodes={self.nodes}"] if self.nodes > 1 else []
        options += [f"--exclude={self.exclude}"] if self.exclude else []
        return options + (["--gres=gpu:1"] if self.gpu else [])


def for_cloud_nodes(
    config: Config, conf: SlurmConf, usable: Collection[str] | None = None
) -> Iterator[TrialJob]:
    """Yield the smallest job for each nodeset of each of our partitions.

    Slurm rejects a trial job for nodes that are out of service or reserved, so a running
    controller is asked only where enough are `usable`.
    """
    defined = site_conf.nodes(conf)
    members = site_conf.partition_members(conf, defined)
    for nodeset in managed_nodesets(config):
        names = set(node_names(config, nodeset))
        for name in (
            partition.partition_name for partition in config.partitions_of(nodeset.nodeset_name)
        ):
            count, everyone = _least_nodes(conf.partitions.get(name, {})), members.get(name, [])
            ours = [
                node for node in everyone if node in names and (usable is None or node in usable)
            ]
            if len(ours) >= count:
                gpu = bool(re.search(r"(^|,)gpu\b(?!:0$)", defined[ours[0]].get("gres", "")))
                others = hostlist.fold(node for node in everyone if node not in names)
                yield TrialJob(name, count, nodeset.nodeset_name, others, gpu)


def for_other_partitions(config: Config, conf: SlurmConf) -> Iterator[TrialJob]:
    for name, line in conf.partitions.items():
        if name not in config.partitions:
            yield TrialJob(name, nodes=_least_nodes(line))


def rejection(commands: Commands, job: TrialJob, conf: Path | None = None) -> str | None:
    """Return Slurm's words if it would not take the job."""
    try:
        commands.run("sbatch", "--test-only", *job.options, "--chdir=/", "--wrap=true", conf=conf)
    except SlurmMissing:
        raise
    except SlurmError as error:
        return _BEFORE_THE_CAUSE.sub("", str(error)).rstrip(".")
    return None


def faults_the_files(words: str) -> bool:
    return bool(_ABOUT_THE_FILES.search(words))


def _least_nodes(partition: dict[str, str]) -> int:
    least = partition.get("minnodes", "")
    return max(int(least), 1) if least.isdecimal() and len(least) < 10 else 1
