"""Which idle nodes Slurm powers down, by the rules of each release."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from slurm_gcp.slurm import generated, hostlist, site_conf
from slurm_gcp.slurm.conf_file import Setting, SlurmConf
from slurm_gcp.slurm.generated import Line
from slurm_gcp.slurm.version import Version

# From here SuspendExcNodes takes nodesets, and a count applies only to the item before it.
_COUNT_PER_ITEM: Version = (23, 2)
_ITEM = re.compile(r"(?:[^,\[]|\[[^\[\]]*\])+")
_COUNTED_GROUP = re.compile(r"([^:]*):(\d{0,9}),?|([^:]+)")
_CHANGED_BY_SCONTROL = ("SuspendExcNodes", "SuspendExcParts", "SuspendExcStates")


class Keeper(NamedTuple):
    """What keeps idle nodes from being powered down, and how to end that."""

    subject: str
    fix: str
    source: Setting | None = None
    partition: str | None = None


NO_PARTITION = Keeper("Being in no partition", "Put them in one that has a SuspendTime.")


def suspends(suspend_time: str | None) -> bool:
    """Whatever is not a number means "never"."""
    return suspend_time is not None and suspend_time.isdecimal()


def suspended(conf: SlurmConf, nodes: Mapping[str, Line], version: Version) -> list[str]:
    """Return those of the nodes that Slurm powers down when idle, given a SuspendProgram."""
    spared = {node for found in kept(conf, nodes, version).values() for node in found}
    return [node for node in nodes if node not in spared]


def kept(conf: SlurmConf, nodes: Mapping[str, Line], version: Version) -> dict[Keeper, list[str]]:
    """Return all that keeps any of the nodes up for ever, each with its nodes."""
    members = site_conf.partition_members(conf, nodes)
    found = [*_by_exception(conf, nodes, members, version), *_by_suspend_time(conf, nodes, members)]
    return {keeper: names for keeper, names in found if names}


def excepted(conf: SlurmConf, nodes: Mapping[str, Line], version: Version) -> set[str]:
    """Return the nodes that SuspendExcNodes always spares. "nodes:2" spares only some two."""
    spared: set[str] = set()
    for names, count in exceptions(conf, version):
        if count is None:
            spared.update(_resolved(conf, nodes, names, version))
        else:
            known = {**site_conf.nodes(conf), **nodes}
            group = set(_resolved(conf, known, names, version))
            unknown = (name for name in hostlist.expand(names) if name not in known)
            whole = all(any(_resolved(conf, known, name, version)) for name in unknown)
            # A name that is not known here may stand for any number of nodes.
            if whole and count >= len(group):
                spared |= group & nodes.keys()
    return spared


def listed(conf: SlurmConf, nodes: Mapping[str, Line], version: Version) -> set[str]:
    """Return the nodes that SuspendExcNodes names, with a count or without."""
    groups = (names for names, _ in exceptions(conf, version))
    return {node for names in groups for node in _resolved(conf, nodes, names, version)}


def exceptions(conf: SlurmConf, version: Version) -> Iterator[tuple[str, int | None]]:
    """Yield each list of SuspendExcNodes, with how many of its nodes are spared if not all."""
    value = conf.get("SuspendExcNodes") or ""
    for item in _ITEM.findall(value) if version >= _COUNT_PER_ITEM else [value]:
        for counted, count, plain in _COUNTED_GROUP.findall(item):
            yield (plain, None) if plain else (counted, int(count or 0))


def as_running(
    conf: SlurmConf, settings: Mapping[str, str], partitions: Mapping[str, Mapping[str, str]]
) -> SlurmConf:
    """Return slurm.conf with what a running controller says of what scontrol can change."""
    source = Path("slurmctld")
    changed = [
        Setting(key, settings[key.lower()], source, 0)
        for key in _CHANGED_BY_SCONTROL
        if key.lower() in settings
    ]
    for name, shown in partitions.items():
        line = {
            key: shown.get(key, "GLOBAL") for key in ("Nodes", "SuspendTime", "PowerDownOnIdle")
        }
        line = {key: value for key, value in line.items() if value not in ("GLOBAL", "(null)")}
        changed.append(Setting("PartitionName", name, source, 0, generated.assignments(line)))
    replaced = {"partitionname"} if partitions else set()
    rest = (setting for setting in conf.settings if setting.key.lower() not in replaced)
    return SlurmConf(conf.path, (*rest, *changed))


def _resolved(
    conf: SlurmConf, nodes: Mapping[str, Line], names: str, version: Version
) -> Iterator[str]:
    if version >= _COUNT_PER_ITEM:
        return site_conf.members(conf, nodes, names)
    return filter(nodes.__contains__, hostlist.expand(names))


def _partition(name: str, source: Setting | None) -> Keeper:
    return Keeper(
        f"Partition {name}",
        "Take those nodes out of it, or give it a SuspendTime in seconds and keep it out of "
        "SuspendExcParts.",
        source,
        name,
    )


def _by_exception(
    conf: SlurmConf, nodes: Mapping[str, Line], members: Mapping[str, list[str]], version: Version
) -> Iterator[tuple[Keeper, list[str]]]:
    spared = excepted(conf, nodes, version)
    for source in conf.find("SuspendExcNodes")[-1:]:
        keeper = Keeper("SuspendExcNodes", "Take them out of it, or make them static.", source)
        yield keeper, [node for node in nodes if node in spared]
    for source in conf.find("SuspendExcParts")[-1:]:
        for name in source.value.split(","):
            yield _partition(name, source), members.get(name, [])
    if "cloud" in conf.words("SuspendExcStates"):
        cloud = [name for name, line in nodes.items() if line.get("state", "").upper() == "CLOUD"]
        yield (
            Keeper("SuspendExcStates", "Take CLOUD out of it.", conf.find("SuspendExcStates")[-1]),
            cloud,
        )


def _by_suspend_time(
    conf: SlurmConf, nodes: Mapping[str, Line], members: Mapping[str, list[str]]
) -> Iterator[tuple[Keeper, list[str]]]:
    """A node's own time counts, else the longest of its partitions', else the global one."""
    own = {name: line["suspendtime"] for name, line in nodes.items() if "suspendtime" in line}
    yield (
        Keeper("The SuspendTime of their node line", "Remove it, or give it in seconds."),
        [name for name, time in own.items() if not suspends(time)],
    )
    times = {name: line.get("suspendtime") for name, line in conf.partitions.items()}
    timed = {node for name, time in times.items() if time is not None for node in members[name]}
    general = suspends(conf.get("SuspendTime"))
    for name, time in times.items():
        keeper = _partition(name, site_conf.partition_line(conf, name))
        if time is not None and not suspends(time):
            yield keeper, [node for node in members[name] if node not in own]
        elif not general:
            yield keeper, [n for n in members[name] if n not in timed and n not in own]
    if not general:
        placed = {node for names in members.values() for node in names}
        yield NO_PARTITION, [node for node in nodes if node not in placed and node not in own]
