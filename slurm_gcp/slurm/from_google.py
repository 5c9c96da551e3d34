"""What becomes of the settings in a cloud.conf that Google's scripts wrote."""

from collections.abc import Iterator

from slurm_gcp.config.schema import Config
from slurm_gcp.slurm import conf_file
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.generated import Line

# Google's scripts set these whatever the configuration says, and jobs may rely on them.
_KEPT = (
    "LaunchParameters",
    "SchedulerParameters",
    "JobSubmitPlugins",
    "SlurmdTimeout",
    "UnkillableStepTimeout",
    "PrologFlags",
    "SwitchType",
)
# We work these out afresh, or advise on them elsewhere.
_REPLACED = frozenset(
    """
    Epilog GresTypes PrivateData Prolog ResumeTimeout SuspendExcNodes SuspendExcParts
    SuspendTimeout TaskEpilog TaskProlog TreeWidth
    """.lower().split()
)


def kept(google: SlurmConf, *, under_a_tree: bool) -> Line:
    keys = (*_KEPT, "TopologyParam") if under_a_tree else _KEPT
    return {key: value for key in keys if (value := google.get(key))}


def dropped(
    config: Config, google: SlurmConf, now: SlurmConf, *, writes_yaml: bool
) -> Iterator[str]:
    """Name each setting that `now`, the whole of slurm.conf, no longer makes."""
    skipped = _REPLACED | conf_file.RECORDS | ({"topologyplugin"} if writes_yaml else set())
    for setting in google.settings:
        if setting.key.lower() not in skipped and not now.find(setting.key):
            about_topology = setting.key.lower().startswith("topology")
            remedy = "Set enable_topology" if about_topology else f"Add it to {now.path}"
            yield (
                f"Google's cloud.conf had {setting.key}={setting.value}, and ours does not. "
                f"{remedy} if you need it."
            )
    for name, line in () if writes_yaml else google.partitions.items():
        if name in config.partitions and "topology" in line.keys() - now.partitions[name].keys():
            yield (
                f"Google's cloud.conf gave partition {name} Topology={line['topology']}, and ours "
                "does not. If topology.yaml still defines it, set Topology in partition_conf."
            )
