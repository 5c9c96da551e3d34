"""A site's Slurm files, made harmless for a throwaway controller.

Only settings that are listed here are copied. So a program, host, port or folder of the site's
cannot reach that controller, even through a key that a later Slurm adds.
"""

import os
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path

from slurm_gcp.sandbox.network import LOOPBACK, can_bind_to_loopback
from slurm_gcp.sandbox.slurm_conf import user_name
from slurm_gcp.slurm import conf_file, hostlist
from slurm_gcp.slurm.conf_file import Setting, SlurmConf, Texts

# What decides whether the nodes and partitions load, and whether a job fits them.
_COPIED = frozenset(
    """
    AllowSpecResourcesUsage DefCpuPerGPU DefMemPerCPU DefMemPerGPU DefMemPerNode EnforcePartLimits
    GresTypes LaunchParameters MaxMemPerCPU MaxMemPerNode MaxNodeCount MaxTasksPerNode PluginDir
    PreemptMode PreemptType PrivateData ProctrackType PrologFlags ReconfigFlags ResumeRate
    ResumeTimeout ReturnToService RoutePlugin SchedulerParameters SchedulerType SelectType
    SelectTypeParameters SlurmctldParameters SlurmdParameters SlurmdTimeout SuspendExcNodes
    SuspendExcParts SuspendExcStates SuspendRate SuspendTime SuspendTimeout TaskPlugin
    TopologyParam TopologyPlugin TreeWidth UnkillableStepTimeout
    """.lower().split()
)
# These need the accounting database, or decide who may submit and when.
_ACCESS_RULES = frozenset(
    """
    AllocNodes AllowAccounts AllowGroups AllowQos Alternate DenyAccounts DenyQos DisableRootJobs
    QOS ReqResv RootOnly State TRESBillingWeights
    """.lower().split()
)
_ADDRESSES = frozenset({"nodeaddr", "bcastaddr", "port"})
_NOTHING = "/bin/true"


def write(folder: Path, path: Path, planned: Texts, ports: list[int], munge: Path) -> SlurmConf:
    """Copy the files around `path` into `folder`, and return the site's slurm.conf as read.

    The controller gets the first port. Every node gets the second, on which nothing listens.
    """
    conf = conf_file.read(path, planned)
    own = {
        "ClusterName": "trial",
        "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}({LOOPBACK})",
        "SlurmctldPort": ports[0],
        "SlurmdPort": ports[1],
        "CommunicationParameters": "NoCtldInAddrAny" if can_bind_to_loopback() else "",
        "SlurmUser": user_name(),
        "AuthType": "auth/munge",
        "AuthInfo": f"socket={munge}",
        "StateSaveLocation": folder,
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmctldLogFile": folder / "slurmctld.file.log",
        "SlurmctldSyslogDebug": "quiet",
        "MailProg": _NOTHING,
    }
    own |= {key: _NOTHING for key in ("ResumeProgram", "SuspendProgram") if conf.get(key)}
    lines = [_line({key: str(value)}) for key, value in own.items() if value]
    lines += [_line(values) for setting in conf.settings for values in _harmless(setting)]
    (folder / "slurm.conf").write_text("".join(lines), "utf-8")
    for name in ("gres.conf", "topology.conf"):
        if (theirs := conf_file.read_if_there(path.with_name(name), planned)).settings:
            text = "".join(_line(line.values) for line in theirs.lines)
            (folder / name).write_text(text, "utf-8")
    yaml = path.with_name("topology.yaml")
    if planned.get(yaml):
        (folder / yaml.name).write_text(planned[yaml], "utf-8")
    elif yaml not in planned and os.access(yaml, os.R_OK):
        (folder / yaml.name).write_bytes(yaml.read_bytes())
    return conf


def _harmless(setting: Setting) -> Iterator[dict[str, str]]:
    key, values = setting.key.lower(), {setting.key: setting.value} | setting.attributes
    if key == "nodename":
        values = {name: value for name, value in values.items() if name not in _ADDRESSES}
        if setting.value.upper() != "DEFAULT":
            # One each, since a Slurm that was built for one slurmd a host wants as many.
            values["nodeaddr"] = ",".join([LOOPBACK] * len(hostlist.expand(setting.value)))
            # No slurmd will register, and Slurm takes no trial job for a node that has not.
            if values.get("state", "").upper() not in ("CLOUD", "FUTURE"):
                values["state"] = "IDLE"
        yield values
    elif key == "partitionname":
        yield {name: value for name, value in values.items() if name not in _ACCESS_RULES}
    elif key == "nodeset" or key in _COPIED:
        yield values


def _line(values: Mapping[str, str]) -> str:
    def quoted(value: str) -> str:
        escaped = value.replace("\\", "\\\\").replace("#", "\\#")
        return escaped if escaped.split() == [escaped] else f'"{escaped}"'

    return " ".join(f"{key}={quoted(value)}" for key, value in values.items()) + "\n"
