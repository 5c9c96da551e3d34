"""Everything in the cloud."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from more_itertools import map_reduce, partition

from slurm_gcp.config.names import managed_nodesets, nodeset_of
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Instance, Listing
from slurm_gcp.model.errors import CloudError, Transient
from slurm_gcp.provision import vms
from slurm_gcp.report.doctor import allowances, credentials, money, permissions
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.nodeset import NodesetExam
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist

_NODESETS_AT_ONCE = 8


def examine_project(site: Site) -> tuple[list[Finding], list[NodesetExam]]:
    config, nodesets = site.config, managed_nodesets(site.config)
    if not nodesets:
        return [], []
    findings = [credentials.first_call(site, nodesets[0].region)]
    if findings[0].status != "ok":
        return findings, []
    findings += credentials.borrowed_roots(config)

    listing = site.cloud.instances.in_zones(_zones(site), None)
    others, ours = partition(lambda vm: vms.is_ours(site, vm), listing.instances)
    silent = {zone: why for zone, why in listing.unreachable.items() if isinstance(why, Transient)}
    running = Listing(list(ours), silent)
    exams = [NodesetExam(site, nodeset, running) for nodeset in nodesets if not nodeset.is_tpu]
    with ThreadPoolExecutor(_NODESETS_AT_ONCE) as pool:
        for found in pool.map(lambda exam: list(exam.findings()), exams):
            findings += found
    if read := [(exam.nodeset, exam.template) for exam in exams if exam.template]:
        needed = {name for result in read for name in permissions.in_project(*result)}
        findings += permissions.on_project(site, needed, (template.link for _, template in read))
    findings += allowances.quota(site, exams)
    findings += money.priced(site, exams)
    if listing.unreachable or any(exam.machine for exam in exams):
        findings += _other_vms(site, Listing(list(others), listing.unreachable))
    return permissions.merged(findings, config.project), exams


def _zones(site: Site) -> set[str]:
    zones: set[str] = set()
    for nodeset in managed_nodesets(site.config):
        try:
            zones.update(site.cloud.catalog.region(nodeset.region).zones)
        except CloudError:
            with suppress(CloudError):  # The nodeset's own checks say why.
                zones.update(site.allowed_zones(nodeset))
    return zones


def _other_vms(site: Site, others: Listing) -> Iterator[Finding]:
    in_the_way = [vm for vm in others.instances if nodeset_of(site.config, vm.name)]
    for controller, theirs in map_reduce(in_the_way, lambda vm: _controller_of(site, vm)).items():
        check = Check("other-vms", hostlist.fold({vm.name for vm in theirs}))
        if controller:
            yield check.failed(
                f"These VMs belong to the controller {controller}, and this is {site.controller}. "
                "Nodes of the same names cannot be launched.",
                "Give this cluster its own slurm_cluster_name. If the controller was only "
                f"renamed, remove the VMs' {labels.CONTROLLER} label.",
            )
        else:
            yield check.failed(
                "These VMs have our nodes' names but not our labels, and are in their way.",
                "Delete or rename them, or choose another slurm_cluster_name.",
            )
    if others.unreachable:
        error = next(iter(others.unreachable.values()))
        check = Check("other-vms", ", ".join(others.unreachable))
        yield permissions.refusal(check, error, "Correct the zone.")
    elif not in_the_way:
        yield Check("other-vms", site.config.slurm_cluster_name).ok("none has a node's name")


def _controller_of(site: Site, vm: Instance) -> str | None:
    named = vm.labels.get(labels.CONTROLLER)
    return None if named == labels.label_value(site.controller) else named
