"""What a site wrote in slurm.conf itself, as opposed to what it includes from us."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from slurm_gcp.model.errors import UsageError
from slurm_gcp.slurm import conf_file, hostlist
from slurm_gcp.slurm.conf_file import Include, Setting, SlurmConf
from slurm_gcp.slurm.generated import Line

_BY_FEATURE = re.compile(r"feature\{([^{}]*)\}")


def without(conf: SlurmConf, generated: Path) -> SlurmConf:
    """Return the settings that do not come from the generated file."""
    files = {setting.file for setting in conf.settings}
    ours = {file for file in files if same_file(file, generated)}
    return SlurmConf(
        conf.path,
        tuple(setting for setting in conf.settings if setting.file not in ours),
        tuple(note for note in conf.skipped if f"{os.sep}{generated.name}" not in note),
        tuple(include for include in conf.included if not same_file(include.path, generated)),
    )


def includes(conf: SlurmConf, generated: Path) -> bool:
    """Whether Slurm reads the generated file as part of `conf`, or will once it is there."""
    files = (conf.path, *(include.path for include in conf.included))
    return any(same_file(file, generated) for file in files)


def same_file(one: Path | str, other: Path | str) -> bool:
    return "\0" not in f"{one}{other}" and os.path.realpath(one) == os.path.realpath(other)


def where(setting: Setting | Include | conf_file.Line) -> str:
    return f"{setting.file}:{setting.line}"


def check_hostlists(conf: SlurmConf) -> None:
    """Raise UsageError, with its file and line, for the first list of nodes that is not one."""
    for setting in conf.find("NodeName") + conf.find("SuspendExcParts"):
        _hosts(setting, setting.value)
    for setting in conf.find("NodeSet") + conf.find("PartitionName"):
        _hosts(setting, setting.attributes.get("nodes", ""))
    for setting in conf.find("SuspendExcNodes"):
        _hosts(setting, re.sub(r":\d+", "", setting.value))


def _hosts(setting: Setting, expression: str) -> list[str]:
    try:
        return hostlist.expand(expression)
    except UsageError as error:
        raise UsageError(f"{where(setting)}: {error}") from None


def defaults(conf: SlurmConf, key: str) -> Line:
    """Return all that the DEFAULT lines for nodes or for partitions set, by lower-case key."""
    lines = (setting.attributes for setting in conf.find(key) if setting.value.upper() == "DEFAULT")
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


def keeps_partition_states(conf: SlurmConf) -> bool:
    """Whether a state that was set with scontrol outlasts a reconfigure."""
    flags = (conf.get("ReconfigFlags") or "").lower().split(",")
    return "keeppartstate" in flags or "keeppartinfo" in flags


def program(conf: SlurmConf, key: str) -> str | None:
    """Return the path that a setting such as ResumeProgram gives, itself or by a PowerAction."""
    value = conf.get(key)
    for action in conf.find("PowerAction"):
        if action.value == value:
            return action.attributes.get("program", "").strip().partition(" ")[0]
    return value


def members(conf: SlurmConf, among: Mapping[str, Line], expression: str) -> Iterator[str]:
    """Yield the nodes that a list of hosts, nodesets and features names, some perhaps twice."""
    nodesets = {setting.value: setting.attributes for setting in conf.find("NodeSet")}
    for name in hostlist.expand(expression):
        if nodeset := nodesets.get(name):
            for listed in hostlist.expand(nodeset.get("nodes", "")):
                yield from _named(among, listed)
            if feature := nodeset.get("feature"):
                yield from _named(among, f"feature{{{feature}}}")
        else:
            yield from _named(among, name)


def _named(among: Mapping[str, Line], name: str) -> Iterator[str]:
    if name in among:
        yield name
    elif name.upper() == "ALL":
        yield from among
    elif feature := _BY_FEATURE.fullmatch(name):
        yield from (node for node, line in among.items() if feature[1] in _features(line))


def partition_members(conf: SlurmConf, among: Mapping[str, Line]) -> dict[str, list[str]]:
    return {
        name: list(dict.fromkeys(members(conf, among, line.get("nodes", ""))))
        for name, line in conf.partitions.items()
    }


def partition_line(conf: SlurmConf, name: str) -> Setting | None:
    return next((line for line in conf.find("PartitionName") if line.value == name), None)


def weight(node: Line) -> int:
    value = node.get("weight", "1")
    return int(value) if value.isdecimal() and len(value) < 11 else 2**32 - 1


def _features(line: Line) -> list[str]:
    return line.get("feature", line.get("features", "")).split(",")
