"""What a site wrote in slurm.conf itself, as opposed to what it includes from us."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from slurm_gcp.model.errors import UsageError
from slurm_gcp.slurm import hostlist
from slurm_gcp.slurm.conf_file import Setting, SlurmConf
from slurm_gcp.slurm.generated import Line


def without(conf: SlurmConf, generated: Path) -> SlurmConf:
    """Return the settings that do not come from the generated file."""
    files = {each.file for each in conf.settings}
    ours = {file for file in files if same_file(file, generated)}
    return SlurmConf(
        conf.path,
        tuple(each for each in conf.settings if each.file not in ours),
        tuple(each for each in conf.skipped if f"{os.sep}{generated.name}" not in each),
    )


def includes(conf: SlurmConf, generated: Path) -> bool:
    """Whether Slurm reads the generated file as part of `conf`, or will once it is there."""
    return any(same_file(file, generated) for file in (conf.path, *conf.included))


def same_file(one: Path | str, other: Path | str) -> bool:
    return "\0" not in f"{one}{other}" and os.path.realpath(one) == os.path.realpath(other)


def where(setting: Setting) -> str:
    return f"{setting.file}:{setting.line}"


def check_hostlists(conf: SlurmConf) -> None:
    """Raise UsageError, with its file and line, for the first list of nodes that is not one."""
    for setting in conf.find("NodeName") + conf.find("SuspendExcParts"):
        _hosts(setting, setting.value)
    for setting in conf.find("NodeSet") + conf.find("PartitionName"):
        _hosts(setting, setting.attributes.get("nodes", ""))
    for setting in conf.find("SuspendExcNodes"):
        _hosts(setting, always_spared(setting.value))


def _hosts(setting: Setting, expression: str) -> list[str]:
    try:
        return hostlist.expand(expression)
    except UsageError as error:
        raise UsageError(f"{where(setting)}: {error}") from None


def defaults(conf: SlurmConf, key: str) -> Line:
    """Return all that the DEFAULT lines for nodes or for partitions set, by lower-case key."""
    lines = (each.attributes for each in conf.find(key) if each.value.upper() == "DEFAULT")
    return {name: value for line in lines for name, value in line.items()}


def nodes(conf: SlurmConf) -> dict[str, Line]:
    """Return each node's settings by lower-case key, with the defaults before it."""
    inherited: Line = {}
    found: dict[str, Line] = {}
    for setting in conf.find("NodeName"):
        if setting.value.upper() == "DEFAULT":
            inherited |= setting.attributes
        else:
            found |= dict.fromkeys(_hosts(setting, setting.value), inherited | setting.attributes)
        if len(found) > hostlist.MAX_NAMES:
            raise UsageError(f"{where(setting)}: there are over {hostlist.MAX_NAMES:,} nodes.")
    return found


def default_partition(conf: SlurmConf) -> str | None:
    marked = [name for name, line in conf.partitions.items() if is_yes(line.get("default", ""))]
    return marked[-1] if marked else None


def is_yes(value: str) -> bool:
    return value.lower() in ("yes", "true", "up", "1")


def suspendable(conf: SlurmConf, our_partitions: Iterable[Line]) -> list[str]:
    """Return the site's fixed nodes that Slurm would power down, once it has a SuspendProgram."""
    fixed = {n: line for n, line in nodes(conf).items() if line.get("state", "").upper() != "CLOUD"}
    times: dict[str, list[str]] = {name: [] for name in fixed}
    for line in (*conf.partitions.values(), *our_partitions):
        if "suspendtime" in line:
            for name in _members(conf, fixed, line.get("nodes", "")):
                times[name].append(line["suspendtime"])
    spared = set(_members(conf, fixed, always_spared(conf.get("SuspendExcNodes") or "")))
    for partition in (conf.get("SuspendExcParts") or "").split(","):
        spared.update(_members(conf, fixed, conf.partitions.get(partition, {}).get("nodes", "")))
    general = [conf.get("SuspendTime") or "INFINITE"]
    # The longest of a node's partitions counts, and whatever is not a number means "never".
    timed = (name for name, own in times.items() if all(map(str.isdecimal, own or general)))
    return [name for name in timed if name not in spared]


def never_suspending(conf: SlurmConf, names: Collection[str]) -> dict[str, list[str]]:
    """Return each partition that keeps any of these nodes up for ever, with the nodes."""
    defined = nodes(conf)
    among = {name: defined.get(name, {}) for name in names}
    members = {
        name: list(dict.fromkeys(_members(conf, among, line.get("nodes", ""))))
        for name, line in conf.partitions.items()
    }
    times = {name: line.get("suspendtime") for name, line in conf.partitions.items()}
    # The global SuspendTime counts only for a node none of whose partitions has its own.
    timed = {node for name, time in times.items() if time is not None for node in members[name]}
    general = (conf.get("SuspendTime") or "").isdecimal()
    excepted = (conf.get("SuspendExcParts") or "").split(",")
    kept = {}
    for name, time in times.items():
        if name in excepted or (time is not None and not time.isdecimal()):
            kept[name] = members[name]
        elif not general:
            kept[name] = [node for node in members[name] if node not in timed]
    return {name: found for name, found in kept.items() if found}


def keeps_partition_states(conf: SlurmConf) -> bool:
    """Whether a state that was set with scontrol outlasts a reconfigure."""
    flags = (conf.get("ReconfigFlags") or "").lower().split(",")
    return "keeppartstate" in flags or "keeppartinfo" in flags


def always_spared(excluded: str) -> str:
    """Drop from SuspendExcNodes the groups that spare only so many of their nodes.

    >>> always_spared("a[1-9]:2,b[1-2],c")
    'b[1-2],c'
    """
    return excluded.rpartition(":")[2].partition(",")[2] if ":" in excluded else excluded


def _members(conf: SlurmConf, among: Mapping[str, Line], expression: str) -> Iterator[str]:
    """Yield the nodes that a list of hosts and nodesets names, some perhaps twice."""
    nodesets = {each.value: each.attributes for each in conf.find("NodeSet")}
    for name in hostlist.expand(expression):
        if name.upper() == "ALL":
            yield from among
        elif name in among:
            yield name
        elif nodeset := nodesets.get(name):
            listed = hostlist.expand(nodeset.get("nodes", ""))
            yield from among if "ALL" in listed else (node for node in listed if node in among)
            if feature := nodeset.get("feature"):
                yield from (node for node, line in among.items() if feature in _features(line))


def _features(line: Line) -> list[str]:
    return line.get("feature", line.get("features", "")).split(",")
