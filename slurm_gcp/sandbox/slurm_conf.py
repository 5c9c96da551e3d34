"""The private cluster's slurm.conf."""

import os
import pwd
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slurm_gcp.model.errors import UsageError
from slurm_gcp.sandbox.install import SlurmInstall
from slurm_gcp.sandbox.network import LOOPBACK
from slurm_gcp.slurm import hostlist

Settings = Mapping[str, str | int | Path | None]
"""Keys of slurm.conf, in any case, and their values. None leaves a key out."""

_LISTS = {"SchedulerParameters", "SuspendExcNodes"}
_NODE_LINE = re.compile(r"^[ \t]*NodeName=(?!DEFAULT\b)\"?([^\s\"#]+)[^#\n]*", re.I | re.M)


@dataclass(frozen=True)
class Nodes:
    """Nodes that are alike, named by a host list or one by one.

    Those that are not `cloud` are up from the start and are never powered down. Each `bootable`
    node takes a port, so turn that off for tens of thousands.
    """

    names: str | Sequence[str]
    settings: Settings = field(default_factory=dict)
    cloud: bool = True
    bootable: bool = True

    @property
    def hostlist(self) -> str:
        return _as_hostlist(self.names)

    def line(self) -> str:
        defaults: Settings = {
            "NodeName": self.hostlist,
            "CPUs": 1,
            "RealMemory": 1000,
            "State": "CLOUD" if self.cloud else None,
        }
        return " ".join(assignments(defaults, self.settings))


@dataclass(frozen=True)
class Partition:
    name: str
    nodes: str | Sequence[str] = "ALL"
    settings: Settings = field(default_factory=dict)

    def line(self, *, is_default: bool) -> str:
        defaults: Settings = {
            "PartitionName": self.name,
            "Nodes": _as_hostlist(self.nodes),
            "Default": "YES" if is_default else None,
        }
        return " ".join(assignments(defaults, self.settings))


def base_settings(
    install: SlurmInstall, *, runtime_dir: Path, log_dir: Path, ports: Sequence[int], loopback: bool
) -> Settings:
    """All that a private cluster needs but its nodes, partitions, power saving and munge."""
    user = user_name()
    return {
        "ClusterName": "sandbox",
        "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}({LOOPBACK})",
        "SlurmctldPort": ports[0],
        "SlurmdPort": ports[1],
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny" if loopback else None,
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthType": "auth/munge",
        "CredType": "cred/munge",
        "PluginDir": install.plugin_dir,
        "StateSaveLocation": runtime_dir / "slurmctld.state",
        "SlurmctldPidFile": runtime_dir / "slurmctld.pid",
        "SlurmctldLogFile": log_dir / "slurmctld.log",
        "SlurmdSpoolDir": runtime_dir / "%n",
        "SlurmdPidFile": runtime_dir / "%n/slurmd.pid",
        "SlurmdLogFile": log_dir / "%n.log",
        # Many nodes on one machine, with no privileges.
        "ProctrackType": "proctrack/pgid",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "MailProg": "/bin/true",
        "SlurmdParameters": "config_overrides",
        # A node with a munged of its own has its own copy of this file.
        "DebugFlags": None if install.multiple_slurmd else "NO_CONF_HASH",
        # As at a real site.
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
    }


def cgroup_conf(install: SlurmInstall) -> str:
    # Before "disabled" existed: the v1 plugin does nothing until it is used, whereas the v2
    # plugin asks systemd for a scope as soon as slurmd starts.
    return f"CgroupPlugin={'disabled' if install.version >= (24, 11) else 'cgroup/v1'}\n"


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        raise UsageError(
            f"Slurm needs a user with a name, and user {os.getuid()} is not in /etc/passwd."
        ) from None


def assignments(*layers: Settings) -> list[str]:
    """Return Key=value for each key. Later layers win.

    >>> assignments({"CPUs": 1, "State": "CLOUD"}, {"cpus": 4, "State": None, "Reason": "a #1"})
    ['cpus=4', 'Reason="a \\\\#1"']
    """
    latest = {key.lower(): (key, value) for layer in layers for key, value in layer.items()}
    return [f"{key}={_quoted(key, str(v))}" for key, v in latest.values() if v is not None]


def combined(*layers: Settings) -> Settings:
    """Join the lists that several layers give. Of other keys, the last layer's value wins.

    >>> combined({"SuspendExcNodes": "a", "SuspendTime": 9}, {"SuspendExcNodes": "b"})
    {'SuspendExcNodes': 'a,b', 'SuspendTime': 9}
    """
    settings = {key: value for layer in layers for key, value in layer.items()}
    for key in settings.keys() & _LISTS:
        settings[key] = ",".join(str(layer[key]) for layer in layers if layer.get(key)) or None
    return settings


def lookup(settings: Settings, key: str) -> str | int | Path | None:
    return next((value for name, value in settings.items() if name.lower() == key.lower()), None)


def node_names(text: str) -> list[str]:
    """Return the nodes that the lines of `text` define."""
    return [name for line in _NODE_LINE.finditer(text) for name in hostlist.expand(line[1])]


def with_addresses(text: str, ports: Mapping[str, int]) -> str:
    """Give each node that `text` defines its own port on loopback.

    >>> with_addresses("NodeName=n[1-2] CPUs=2", {"n1": 7001, "n2": 7002})
    'NodeName=n[1-2] CPUs=2 NodeAddr=127.0.0.1,127.0.0.1 Port=[7001,7002]'
    """

    def addressed(line: re.Match[str]) -> str:
        own = [str(ports[name]) for name in hostlist.expand(line[1])]
        # One address for all would need a Slurm built with --enable-multiple-slurmd.
        addresses = ",".join([LOOPBACK] * len(own))
        return f"{line[0].rstrip()} NodeAddr={addresses} Port=[{','.join(own)}]"

    return _NODE_LINE.sub(addressed, text)


def _as_hostlist(names: str | Iterable[str]) -> str:
    return names if isinstance(names, str) else hostlist.compress(names)


def _quoted(key: str, value: str) -> str:
    if re.search(r'["\\\r\n]', value):
        raise UsageError(f"{key}={value!r}: slurm.conf cannot hold quotes, backslashes or breaks.")
    value = value.replace("#", r"\#")
    return f'"{value}"' if re.search(r"\s|^$", value) else value
