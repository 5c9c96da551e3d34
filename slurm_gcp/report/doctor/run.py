"""Every check, with the slow parts side by side."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from more_itertools import unique_everseen

from slurm_gcp import clock
from slurm_gcp.config.problem import IgnoredLimit
from slurm_gcp.config.tpu_nodesets import UNUSABLE
from slurm_gcp.nodes import disagreements
from slurm_gcp.report.doctor import (
    address,
    controller,
    credentials,
    files,
    hooks,
    memory,
    money,
    nodes,
    tpus,
)
from slurm_gcp.report.doctor.finding import Check, Finding, any_failed
from slurm_gcp.report.doctor.project import examine_project
from slurm_gcp.report.doctor.slurm_user import CannotTell, SlurmUser
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist

_NEED_STATE = ("state", "sync", "pauses")
_NEED_USER = ("config-file", "key-file", "folders", "hooks", "hook-python", "hook-config")


def examine(site: Site, config_file: Path, warnings: Sequence[str]) -> list[Finding]:
    config, conf = site.config, site.slurm.conf
    findings = [*_configuration(site, config_file, warnings), controller.slurm_conf(conf)]
    conf_is_sound = findings[-1].status == "ok"
    slurm = controller.Controller(site)
    with ThreadPoolExecutor(2) as pool:
        in_slurm = pool.submit(lambda: list(slurm.findings()) if conf_is_sound else [])
        in_cloud = pool.submit(examine_project, site)
        on_disk = list(_as_slurm_user(site, config_file, with_hooks=conf_is_sound))
        cloud_findings, exams = in_cloud.result()
    unusable = [
        finding
        for finding in on_disk
        if (finding.subject, finding.status) == ("slurm_state_dir", "failed")
    ]
    # One closed folder may hide several files, which then have the same fix.
    on_disk = list(unique_everseen(on_disk, lambda finding: finding.fix or finding))
    findings += [
        replace(finding, not_checked=_NEED_STATE) if finding in unusable else finding
        for finding in on_disk
    ]
    if not unusable:
        findings += memory.memory(site, clock.now())
    findings += [*in_slurm.result(), *address.controller_address(config, conf)]
    findings += [*money.budgets(site), *money.named_accounts(site)] if conf_is_sound else []
    findings += [*cloud_findings, *tpus.findings(site)]
    if slurm.held and (left := disagreements.left(site, slurm.held.states.values())):
        check = Check("nodes", hostlist.fold([node.name for node in left]))
        words = "Slurm has these nodes, and the configuration does not."
        findings.append(check.failed(words, disagreements.REGENERATE))
    for exam in exams:
        if slurm.held and exam.machine and exam.template:
            findings += nodes.node_size(
                config, exam.nodeset, exam.machine, exam.template, slurm.held
            )
    return _each_fault_once(findings)


def _each_fault_once(findings: Sequence[Finding]) -> list[Finding]:
    # A key that cannot be read fails the first call too, which says more.
    no_credentials = any_failed(finding for finding in findings if finding.check == "credentials")
    kept = (finding for finding in findings if not (no_credentials and finding.check == "key-file"))
    # Nodesets share templates, subnetworks, reservations and boot scripts.
    return list(
        unique_everseen(
            kept, lambda finding: finding.check if finding.check == "boot-scripts" else finding
        )
    )


def _configuration(site: Site, config_file: Path, warnings: Sequence[str]) -> Iterator[Finding]:
    check = Check("config", config_file.name)
    # The check of the TPUs fails over those.
    warnings = [warning for warning in warnings if f": {UNUSABLE}: " not in warning]
    for warning in warnings:
        finding = check.failed if isinstance(warning, IgnoredLimit) else check.warning
        yield finding(warning, "Correct that line; docs/configuration.md has every key.")
    if not warnings:
        yield check.ok(str(config_file))


def _as_slurm_user(site: Site, config_file: Path, *, with_hooks: bool) -> Iterator[Finding]:
    config, conf = site.config, site.slurm.conf
    name = conf.get("SlurmUser") or "root"
    check, user = Check("slurm-user", name), None
    try:
        user = SlurmUser(name) if conf.settings else None
    except KeyError:
        fix = "Run doctor on the controller, or correct SlurmUser."
        yield check.failed("This host has no such user.", fix, _NEED_USER)
    yield from credentials.borrowed_environment(config, user)
    yield from hooks.commands_on_a_bare_path(config)
    if user is None:
        return
    try:
        yield files.readable(Check("config-file", config_file.name), user, config_file)
        if config.google_app_cred_path:
            yield files.key_file(user, Path(config.google_app_cred_path))
            if token := credentials.token_source(Path(config.google_app_cred_path)).get("file"):
                yield files.key_file(user, Path(token))
        if config.ca_bundle:
            yield files.readable(Check("key-file", "ca_bundle"), user, Path(config.ca_bundle))
        if config.slurm_scripts_dir:
            yield from files.boot_scripts(user, Path(config.slurm_scripts_dir))
        yield from files.folders(config, conf.path, user)
        if with_hooks:
            yield from hooks.hooks(conf, user, config_file)
    except CannotTell as error:
        yield check.unknown(str(error), f"Run doctor as {user.name}, or as root.", _NEED_USER)
