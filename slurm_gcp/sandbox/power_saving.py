"""The power-saving settings that `slurm-gcp conf` writes, taken from its own draft.

The private cluster cannot simply include cloud.conf, because each of its nodes needs a port.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from slurm_gcp.config.schema import Config
from slurm_gcp.sandbox.slurm_conf import Settings
from slurm_gcp.slurm import cloud_conf, conf_file
from slurm_gcp.slurm.conf_file import Setting, SlurmConf
from slurm_gcp.slurm.version import Version

# What a cluster with no configuration of its own is given.
NO_NODESETS = Config(project="sandbox", slurm_cluster_name="sandbox")
_PARTITION_KEYS = ("SuspendTime", "SuspendTimeout", "ResumeTimeout", "PowerDownOnIdle")


class PowerSaving(NamedTuple):
    settings: Settings
    partitions: Mapping[str, Settings]


def written_by_conf(
    config: Config, version: Version, hooks: Path, draft: Path, gres_types: object = None
) -> PowerSaving:
    """Ask for the cloud.conf of a site that has set at most GresTypes, and keep it in `draft`."""
    path = draft.with_name("slurm.conf")
    own = (Setting("GresTypes", str(gres_types), path, 0, ""),) if gres_types else ()
    around = cloud_conf.Surroundings(SlurmConf(path, own), None, version, hooks)
    draft.write_text(cloud_conf.draft(config, {}, around).cloud_conf)
    written = conf_file.read(draft)
    return PowerSaving(
        {
            setting.key: setting.value
            for setting in written.settings
            # A topology plugin would want a topology.conf.
            if not setting.rest and not setting.key.startswith("Topology")
        },
        {
            name: {key: line.get(key.lower()) for key in _PARTITION_KEYS}
            for name, line in written.partitions.items()
        },
    )
