"""Quota, which nodesets share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from more_itertools import map_reduce

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import Quota
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.text import some_of
from slurm_gcp.report import quotas
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.nodeset import NodesetExam
from slurm_gcp.site import Site

_RAISE = "Ask for more under IAM & Admin > Quotas"


class _Draw(NamedTuple):
    metric: str
    nodeset: Nodeset
    per_node: int
    # What the nodeset's VMs take now, which the quota's usage includes.
    taken: int


def quota(site: Site, exams: Sequence[NodesetExam]) -> Iterator[Finding]:
    known = [exam for exam in exams if exam.offerings]
    for region, there in map_reduce(known, lambda exam: exam.nodeset.region).items():
        check = Check("quota", region)
        try:
            limits = site.cloud.catalog.region(region).quotas
        except CloudError as error:
            yield check.unknown(f"It could not be read: {error}", "See IAM & Admin > Quotas.")
            continue
        problems = list(_in_region(check, there, limits))
        yield from problems or [check.ok("the region's quota covers every node at once")]
    if known:
        yield from _in_project(site, known)


def _in_project(site: Site, exams: Sequence[NodesetExam]) -> Iterator[Finding]:
    try:
        yield from _against("all regions", exams, site.cloud.catalog.project_quotas())
    except CloudError as error:
        yield Check("quota", "all regions").unknown(
            f"CPUS_ALL_REGIONS and GPUS_ALL_REGIONS could not be read: {error}",
            "See IAM & Admin > Quotas. Launches do not need to read them.",
        )


def _against(
    place: str, exams: Sequence[NodesetExam], limits: Mapping[str, Quota]
) -> Iterator[Finding]:
    draws = [
        _Draw(metric, exam.nodeset, amount, amount * exam.running(exam.offerings[0]))
        for exam in exams
        for metric, amount in quotas.metrics_of(exam.offerings[0], limits).items()
    ]
    for metric, sharing in map_reduce(draws, lambda draw: draw.metric).items():
        dependent = {
            exam.nodeset.nodeset_name
            for exam in exams
            if all(metric in quotas.metrics_of(offering, limits) for offering in exam.offerings)
        }
        check = Check("quota", f"{metric} in {place}")
        yield from _shortfall(check, limits[metric], sharing, dependent)
    shared = {draw.metric for draw in draws}
    for exam in exams:
        for offering in exam.offerings[1:]:
            for metric, amount in quotas.metrics_of(offering, limits).items():
                if amount > limits[metric].limit and metric not in shared:
                    yield Check("quota", f"{metric} in {place}").warning(
                        f"One {offering.kind} VM needs {amount:,}, and the limit is "
                        f"{limits[metric].limit:,.0f}, so fallback {offering.entry} of "
                        f"{exam.nodeset.nodeset_name} cannot get it.",
                        f"{_RAISE}.",
                    )


def _in_region(
    check: Check, exams: Sequence[NodesetExam], limits: Mapping[str, Quota]
) -> Iterator[Finding]:
    yield from _against(check.subject, exams, limits)
    firsts = (exam.offerings[0] for exam in exams)
    unreadable = {first.machine_type for first in firsts if quotas.is_unreadable(first, limits)}
    if unreadable:
        yield check.unknown(
            f"Compute Engine does not show the quota for {some_of(sorted(unreadable))}.",
            "Look up the CPUs or GPUs per family under IAM & Admin > Quotas.",
        )


def _shortfall(
    check: Check, quota: Quota, draws: Sequence[_Draw], dependent: set[str]
) -> Iterator[Finding]:
    """`dependent` are the nodesets in which every fallback draws on this quota too."""
    room = max(0, int(quota.limit - quota.usage) + sum(draw.taken for draw in draws))
    needed = sum(draw.per_node * draw.nodeset.size for draw in draws)
    if needed <= room:
        return
    names = some_of([draw.nodeset.nodeset_name for draw in draws])
    problem = f"All the nodes of {names} need {needed:,}. The limit is {quota.limit:,.0f}"
    problem += "." if room == quota.limit else f", and other VMs leave {room:,}."
    too_large = (draw.nodeset.nodeset_name for draw in draws if draw.per_node > room)
    starved = [name for name in too_large if name in dependent]
    if starved:
        yield check.failed(f"{problem} Not one VM of {some_of(starved)} fits.", f"{_RAISE}.")
    else:
        yield check.warning(problem, f"{_RAISE}, or lower node_count_dynamic_max.")
