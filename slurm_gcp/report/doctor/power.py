"""The settings of slurm.conf on which power saving depends."""

import os
from collections.abc import Iterator, Mapping

from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.config.schema import Config
from slurm_gcp.model.text import some_of
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.slurm import generated, output, prolog
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.suspension import suspends
from slurm_gcp.slurm.version import Version

_SHOWS_POWERED_DOWN_NODES: Version = (23, 2)
_PASSES_ADDRESSES_ON: Version = (23, 11)
_RELOADS_PROLOG: Version = (23, 11)
_OLD_TREE_WIDTH = "50"
_LEAST_RESUME_TIMEOUT = 120


def power_settings(
    config: Config, conf: SlurmConf, version: Version | None, timeouts: Mapping[str, int]
) -> list[Finding]:
    """`timeouts` holds each nodeset's ResumeTimeout."""
    problems = [*_for_any_version(conf), *_suspend_time(conf), *_resume_timeout(timeouts)]
    if version:
        problems += _for_old_versions(config, conf, version)
    if problems or not version:
        return problems
    return [Check("power-settings", "slurm.conf").ok("they suit this version of Slurm")]


def fast_start(
    config: Config, conf: SlurmConf, running: Mapping[str, str], version: Version
) -> Iterator[Finding]:
    """`running` has the settings of the running controller."""
    if not config.fast_start:
        return
    check, script = _setting("fast_start"), generated.folder(config, conf.path) / generated.PROLOG
    prologs = (value for key, value in running.items() if key.startswith("prologslurmctld"))
    if not (script.exists() and any(generated.PROLOG in value for value in prologs)):
        yield check.warning(
            f"slurmctld does not run {script}, so jobs wait for its 30 s tick.",
            "Run `slurm-gcp conf`, and apply the files as it says.",
        )
        return
    is_newer = script.stat().st_mtime > output.whole(running.get("boot_time", "")) + 1
    has_run = os.access(prolog.pipes_folder(config), os.F_OK)
    if version < _RELOADS_PROLOG and is_newer and not has_run:
        yield check.warning(
            "Before 23.11 a new PrologSlurmctld is shown after a reconfigure, but is not run.",
            "Restart slurmctld.",
        )


def hides_cloud_nodes(conf: SlurmConf, version: Version) -> bool:
    return version < _SHOWS_POWERED_DOWN_NODES and "cloud" not in conf.words("PrivateData")


def _setting(key: str) -> Check:
    return Check("power-settings", key)


def _for_any_version(conf: SlurmConf) -> Iterator[Finding]:
    parameters = conf.words("SlurmctldParameters")
    if conf.get("ResumeRate") != "0":
        yield _setting("ResumeRate").warning(
            "With a rate, Slurm may split a job's nodes over several resumes, and then the job "
            "cannot get all of its VMs or none.",
            "Set ResumeRate=0.",
        )
    if "idle_on_node_suspend" in parameters:
        yield _setting("idle_on_node_suspend").warning(
            "Every power-down clears DOWN and DRAIN, an administrator's included.",
            "Remove it from SlurmctldParameters. Sync puts failed nodes back by itself.",
        )
    if "enable_configless" not in parameters:
        yield _setting("enable_configless").warning(
            "A VM cannot fetch slurm.conf from the controller, as the boot script expects to.",
            "Add enable_configless to SlurmctldParameters, unless your image brings slurm.conf.",
        )


def _for_old_versions(config: Config, conf: SlurmConf, version: Version) -> Iterator[Finding]:
    if hides_cloud_nodes(conf, version):
        yield _setting("PrivateData").failed(
            "Before 23.02 Slurm hides powered-down cloud nodes, from sync too.",
            "Add cloud to PrivateData, and run `scontrol reconfigure`.",
            ("nodes", "node-size"),
        )
    parameters = conf.words("SlurmctldParameters")
    if version >= _PASSES_ADDRESSES_ON or "cloud_dns" in parameters:
        return
    if "cloud_reg_addrs" not in parameters:
        yield _setting("cloud_reg_addrs").failed(
            "Before 23.11 Slurm does not learn a VM's address unless told to. The node looks "
            "healthy, and its job cannot start.",
            "Add cloud_reg_addrs to SlurmctldParameters; or cloud_dns, if VMs' names resolve here.",
        )
    width = conf.get("TreeWidth") or _OLD_TREE_WIDTH
    nodes = sum(nodeset.size for nodeset in managed_nodesets(config))
    if width.isdecimal() and int(width) < nodes:
        yield _setting("TreeWidth").warning(
            f"Past {width} nodes, Slurm has nodes forward messages to one another by name, and "
            f"there are {nodes:,} cloud nodes with no DNS.",
            "Set TreeWidth=65533.",
        )


def saves_power(conf: SlurmConf) -> bool:
    lines = [*conf.partitions.values(), *(node.attributes for node in conf.find("NodeName"))]
    return any(
        map(suspends, (conf.get("SuspendTime"), *(line.get("suspendtime") for line in lines)))
    )


def _suspend_time(conf: SlurmConf) -> Iterator[Finding]:
    fix = "Set SuspendTime on the cloud partitions, as `slurm-gcp conf` does."
    if not saves_power(conf):
        yield _setting("SuspendTime").failed("It is set nowhere, so power saving is off.", fix)


def _resume_timeout(timeouts: Mapping[str, int]) -> Iterator[Finding]:
    if short := [name for name, seconds in timeouts.items() if seconds < _LEAST_RESUME_TIMEOUT]:
        yield _setting("ResumeTimeout").warning(
            f"{min(timeouts.values())} s is too little for a VM of {some_of(short)} to be created "
            "and boot, and leaves no time to fail over.",
            "Set ResumeTimeout=300 or more on the partition.",
        )
