"""Asking the ledger for room, before any VM is asked for."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from slurm_gcp import clock
from slurm_gcp.config.schema import price_key
from slurm_gcp.limits import charging, reconcile
from slurm_gcp.limits.reservations import resize_pool
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError, SlurmError, StateError, Stockout
from slurm_gcp.model.history import Need
from slurm_gcp.model.launch import Failure
from slurm_gcp.model.limit_scopes import LimitScope, ancestors
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.slurm_texts import NEVER_FITS
from slurm_gcp.policy import charges
from slurm_gcp.policy.launch_plan import JobNodes, jobs_of, nodes_of
from slurm_gcp.site import Site
from slurm_gcp.state.ledger import Ledger, Refusal


@dataclass(slots=True)
class Admission:
    admitted: list[str] = field(default_factory=list)
    # By node: a limit's refusal, or a full reservation.
    refused: dict[str, Failure | Stockout] = field(default_factory=dict)
    # By admitted node. Where jobs share a node, it is the first for which there was room.
    payers: dict[str, Job | None] = field(default_factory=dict)


class _Part(NamedTuple):
    """A node that a job also needs, and that another launch will ask for."""

    node: str
    queue: LimitScope
    charge: Mapping[str, int]


def admit(site: Site, nodeset: str, shares: Sequence[JobNodes], offering: Offering) -> Admission:
    """Charge the nodes at this offering's size, a job's all or none, in one transaction."""
    try:
        elsewhere = {}
        if site.config.has_limits:
            reconcile.rebuild_if_new(site)
            elsewhere = {job.id: _other_parts(site, nodeset, job) for job in jobs_of(shares)}
        admission = _admit(site, nodeset, shares, offering, elsewhere)
    except (StateError, CloudError) as error:
        if not site.config.has_limits:
            payers = {node: each.job for each in reversed(shares) for node in each.nodes}
            return Admission(nodes_of(shares), payers=payers)
        failure = Failure(Cause.TRANSIENT, f"limits are set and cannot be checked: {error}")
        return Admission(refused=dict.fromkeys(nodes_of(shares), failure))
    if admission.refused:
        with suppress(StateError, CloudError):
            reconcile.forget_deleted(site)
            return _admit(site, nodeset, shares, offering, elsewhere)
    return admission


def give_back(site: Site, nodes: Collection[str]) -> None:
    """Take out of the ledger nodes that are known to have no VM."""
    if nodes:
        with suppress(StateError), site.state.ledger({}) as ledger:
            ledger.remove_keys(nodes)


def _admit(
    site: Site,
    nodeset: str,
    shares: Sequence[JobNodes],
    offering: Offering,
    elsewhere: Mapping[int, Sequence[_Part]],
) -> Admission:
    state = site.state
    payers: dict[str, Job | None] = {}
    refused: dict[str, Failure | Stockout] = {}
    with state.ledger(charges.maxima(site.config)) as ledger:
        if offering.reservation:
            resize_pool(ledger, offering.reservation, offering.zones[0])
        for share in shares:
            nodes = [node for node in share.nodes if node not in payers]
            others = elsewhere.get(share.job.id, ()) if share.job else ()
            fitting, why = _admit_share(site, ledger, nodeset, share, nodes, offering, others)
            payers |= dict.fromkeys(nodes[:fitting], share.job)
            refused |= dict.fromkeys(nodes[fitting:], why) if why else {}
        # These names were free, and their entries no longer stand for the VMs that had them.
        state.usage.supersede(payers, clock.now())
    return Admission(
        [node for node in nodes_of(shares) if node in payers],
        {node: why for node, why in refused.items() if node not in payers},
        payers,
    )


def _other_parts(site: Site, nodeset: str, job: Job) -> list[_Part]:
    """Return the job's nodes in other nodesets, and those of its heterogeneous siblings."""
    jobs = {job.id: job}
    if job.het_id:
        with suppress(SlurmError):  # Each part is still held to the limits by itself.
            jobs = {each.id: each for each in site.slurm.jobs(ids=[job.het_id])} | jobs
    return [
        _Part(node, charging.scope_for(site, name, each), charging.usual_charge(site, settings))
        for each in jobs.values()
        for node in each.nodes
        if (name := site.nodeset_name(node)) != nodeset or each is not job
        if (settings := site.config.nodeset.get(name))
    ]


def _admit_share(
    site: Site,
    ledger: Ledger,
    nodeset: str,
    share: JobNodes,
    nodes: list[str],
    offering: Offering,
    others: Sequence[_Part],
) -> tuple[int, Failure | Stockout | None]:
    """Return how many of the nodes were admitted, and why the rest were not."""
    config, job = site.config, share.job
    queue = charging.scope_for(site, nodeset, job)
    if config.has_limits and (unknown := _cannot_be_charged(site, queue, job, offering)):
        return 0, unknown
    each = charges.charge(
        config, offering.machine_type, offering.model, offering.vcpus, offering.gpus
    )
    reservation = offering.reservation
    pool = charges.pool_of(reservation.name if reservation else "", offering.zones[0])
    # A requeued job starts from nothing, so what it needs includes the nodes that are up now.
    own = [_Part(node, queue, each) for node in (*share.nodes, *share.peers)]
    if others and (whole := _refusal_of_whole(ledger, queue, [*own, *others])):
        return 0, _over_limit(*whole, offering)
    owner = charging.owner_of(job.handle if job else "", queue)
    count, first = len(nodes), None
    while count and (refusal := ledger.admit_all(owner, queue, nodes[:count], each, pool)):
        first = first or refusal
        room = max(0, refusal.maximum - refusal.used) // each[refusal.resource]
        count = 0 if job else min(room, count - 1)
    if first is None:
        return count, None
    if first.queue is None:
        return count, Stockout(
            f"reservation {pool} has {max(0, first.maximum - first.used)} of {first.maximum} free.",
            code="RESERVATION_FULL",
        )
    need = Need(queue, charges.total(part.charge for part in own), pool)
    return count, _over_limit(first, need, offering)


def _refusal_of_whole(
    ledger: Ledger, queue: LimitScope, parts: Sequence[_Part]
) -> tuple[Refusal, Need] | None:
    """Check all of a job that takes several launches. Each launch charges only its own part."""
    charged = ledger.known_keys(part.node for part in parts)
    for level in ancestors(queue):
        inside = [part for part in parts if level in ancestors(part.queue)]
        asked = charges.total(part.charge for part in inside if part.node not in charged)
        if (refusal := ledger.would_refuse(level, asked)) and refusal.queue == level:
            whole = charges.total(part.charge for part in inside)
            return refusal, Need(level, whole, charges.ON_DEMAND)
    return None


def _cannot_be_charged(
    site: Site, queue: LimitScope, job: Job | None, offering: Offering
) -> Failure | None:
    config = site.config
    limited = charges.limited_resources(config, queue)
    if "cost" in limited and config.price(offering.machine_type, offering.model) is None:
        key = price_key(offering.machine_type, offering.model)
        return Failure(
            Cause.INVALID,
            f"max_hourly_cost is set, but {key} is missing. Add it to the configuration.",
            # Jobs that no cost limit covers can still use the nodeset.
            "nodeset" if config.limits.max_hourly_cost is not None else "job",
        )
    if limited - {"nodes", "cost"} and offering.machine is None:
        why = f"the size of machine type {offering.machine_type} cannot be read"
        return Failure(Cause.TRANSIENT, f"limits are set, and {why}.")
    by_account = any(len(level) > 2 for level in charges.maxima(config))
    if by_account and job and not job.user:
        return Failure(Cause.TRANSIENT, "accounts have limits, and squeue did not name this job's.")
    return None


def _over_limit(refusal: Refusal, need: Need, offering: Offering) -> Failure:
    key = charges.limit_key(refusal.queue or (), refusal.resource)
    maximum, used, asked, excess = (
        charges.amount(refusal.resource, each)
        for each in (refusal.maximum, refusal.used, refusal.asked, refusal.excess)
    )
    message = f"over {key} by {excess}: the limit is {maximum}, {used} in use, {asked} more needed."
    if offering.entry:
        # The nodeset's first choice may come back, and may fit.
        return Failure(
            Cause.LIMIT, f"{offering.kind} is {message}", "job", retryable=True, need=need
        )
    if refusal.asked > refusal.maximum:
        return Failure(Cause.LIMIT, f"{message} {NEVER_FITS}.", "job", need=need, never_fits=True)
    return Failure(Cause.LIMIT, message, "job", need=need)
