"""Asking the ledger for room, before any VM is asked for."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset, price_key
from slurm_gcp.limits import accounts, charging, kept_room, prices, reconcile
from slurm_gcp.limits.budget_gate import LaunchGate
from slurm_gcp.limits.reservations import resize_pool
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError, SlurmError, StateError, Stockout
from slurm_gcp.model.launch import Failure
from slurm_gcp.model.limit_scopes import LimitScope, ancestors
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import charges
from slurm_gcp.policy.launch_plan import JobNodes, jobs_of, nodes_of
from slurm_gcp.policy.refusal import over_limit
from slurm_gcp.site import Site
from slurm_gcp.state.ledger import Entry, Ledger, Refusal


@dataclass(slots=True)
class Admission:
    # By admitted node, the job that is charged. Of jobs that share one, the first with room.
    payers: dict[str, Job | None] = field(default_factory=dict)
    refusals: dict[str, Failure] = field(default_factory=dict)
    full_reservation: Stockout | None = None
    # The refused nodes for which no other machine type or price would have room either.
    too_many: set[str] = field(default_factory=set)


def admit(site: Site, nodeset: str, wanted: Sequence[JobNodes], offering: Offering) -> Admission:
    """Charge the nodes at this offering's size, a job's all or none, in one transaction."""
    gate = LaunchGate(site, jobs_of(wanted), offering)
    try:
        elsewhere, kept = {}, []
        if site.config.has_limits:
            accounts.refresh_for_limits(site, (job.account for job in jobs_of(wanted)))
            reconcile.rebuild_if_new(site)
            elsewhere = {job.id: _other_parts(site, nodeset, job) for job in jobs_of(wanted)}
            kept = kept_room.read(site, jobs_of(wanted))
        admission = _admit(site, nodeset, wanted, offering, gate, elsewhere, kept)
    except (StateError, CloudError) as error:
        if not site.config.has_limits:
            return _without_ledger(wanted, gate, error)
        failure = Failure(Cause.TRANSIENT, f"limits are set and cannot be checked: {error}")
        return Admission(refusals=dict.fromkeys(nodes_of(wanted), failure))
    if admission.refusals or admission.full_reservation:
        with suppress(StateError, CloudError):
            reconcile.forget_deleted(site)
            return _admit(site, nodeset, wanted, offering, gate, elsewhere, kept)
    return admission


def refuse_at_once(
    site: Site, nodeset: Nodeset, wanted: Sequence[JobNodes], offering: Offering
) -> dict[str, Failure]:
    """Admit a nodeset's jobs by priority, and return the refusals that no fallback can undo.

    Those jobs give their nodes back without waiting for the others' launches.
    """
    by_rank = sorted(wanted, key=lambda part: part.job.rank if part.job else (1, 0))
    admission = admit(site, nodeset.nodeset_name, by_rank, offering)
    return {
        node: why
        for node, why in admission.refusals.items()
        if why.cause.kind == "limit" and (node in admission.too_many or not nodeset.fallback)
    }


def give_back(site: Site, nodes: Collection[str]) -> None:
    """Take out of the ledger nodes that are known to have no VM."""
    if nodes:
        with suppress(StateError), site.state.ledger({}) as ledger:
            ledger.remove_keys(nodes)
            site.state.commitments.drop_nodes(nodes)


def drop_placeholders(site: Site, nodes: Collection[str]) -> None:
    """Give up the room of a failed job's nodes for which no VM was ever asked."""
    if site.config.has_limits:
        with suppress(StateError), site.state.ledger({}) as ledger:
            ledger.remove_placeholders(nodes)


def _without_ledger(wanted: Sequence[JobNodes], gate: LaunchGate, error: Exception) -> Admission:
    result = Admission()
    unsure = Failure(Cause.TRANSIENT, f"a budget with `safe: true` cannot be checked: {error}")
    for part in wanted:
        if why := gate.refusal(part.job) or (unsure if gate.is_safe(part.job) else None):
            result.refusals |= dict.fromkeys(part.nodes, why)
        else:
            result.payers |= {node: part.job for node in part.nodes if node not in result.payers}
    result.refusals = {n: why for n, why in result.refusals.items() if n not in result.payers}
    return result


def _admit(
    site: Site,
    nodeset: str,
    wanted: Sequence[JobNodes],
    offering: Offering,
    gate: LaunchGate,
    elsewhere: Mapping[int, Sequence[Entry]],
    kept: Sequence[kept_room.KeptCharge],
) -> Admission:
    state, result = site.state, Admission()
    hourly = prices.of_offering(site, offering).hourly
    with state.ledger(charges.maxima(site.config)) as ledger:
        if offering.reservation:
            resize_pool(ledger, offering.reservation, offering.zones[0])
        for part in wanted:
            nodes = [node for node in part.nodes if node not in result.payers]
            held = (*part.nodes, *part.nodes_already_up)
            if over_budget := gate.refusal(part.job) or gate.unaffordable(part.job, held):
                result.refusals |= dict.fromkeys(nodes, over_budget)
                continue
            others = elsewhere.get(part.job.id, ()) if part.job else ()
            for_jobs_ahead = kept_room.placeholders(ledger, kept, part.job)
            ledger.add_placeholders(for_jobs_ahead)
            fitting, why = _admit_job(site, ledger, nodeset, part, nodes, offering, hourly, others)
            ledger.remove_placeholders([entry.key for entry in for_jobs_ahead])
            result.payers |= dict.fromkeys(nodes[:fitting], part.job)
            if not why:
                gate.commit(part.job, held)
            elif isinstance(why, Stockout):
                result.full_reservation = why
            else:
                failure = (
                    why if isinstance(why, Failure) else _words(site, why, for_jobs_ahead, offering)
                )
                result.refusals |= dict.fromkeys(nodes[fitting:], failure)
                if isinstance(why, Refusal) and why.resource == "nodes":
                    result.too_many.update(nodes[fitting:])
        # These names were free, and their entries no longer stand for the VMs that had them.
        state.usage.supersede(result.payers, clock.now())
    result.refusals = {n: why for n, why in result.refusals.items() if n not in result.payers}
    return result


def _other_parts(site: Site, nodeset: str, job: Job) -> list[Entry]:
    """Return the job's nodes in other nodesets, and those of its heterogeneous siblings."""
    jobs = {job.id: job}
    if job.het_id:
        with suppress(SlurmError):  # Each part is still held to the limits by itself.
            jobs = {part.id: part for part in site.slurm.jobs(ids=[job.het_id])} | jobs
    entries = []
    for part in jobs.values():
        for node in part.nodes:
            name = site.nodeset_name(node)
            if (name != nodeset or part is not job) and (settings := site.config.nodeset.get(name)):
                scope, charge = (
                    charging.scope_for(site, name, part),
                    charging.usual_charge(site, settings),
                )
                owner = charging.owner_of(part.handle, scope)
                entries.append(Entry(node, owner, scope, charges.ON_DEMAND, charge))
    return entries


def _admit_job(
    site: Site,
    ledger: Ledger,
    nodeset: str,
    part: JobNodes,
    nodes: list[str],
    offering: Offering,
    hourly: float | None,
    others: Sequence[Entry],
) -> tuple[int, Refusal | Failure | Stockout | None]:
    """Return how many of the nodes were admitted, and why the rest were not."""
    config, job = site.config, part.job
    scope = charging.scope_for(site, nodeset, job)
    if config.has_limits and (unknown := _cannot_be_charged(site, scope, job, offering, hourly)):
        return 0, unknown
    charge = charges.charge(hourly, offering.vcpus, offering.gpus)
    reservation = offering.reservation
    pool = charges.pool_of(reservation.name if reservation else "", offering.zones[0])
    owner = charging.owner_of(job.handle if job else "", scope)
    own = [Entry(node, owner, scope, pool, charge) for node in nodes] if others else []
    known = ledger.known_keys(entry.key for entry in (*own, *others)) if others else set()
    new = [entry for entry in (*own, *others) if entry.key not in known]
    if whole := _refusal_of_whole(ledger, new):
        return 0, whole
    count, first = len(nodes), None
    while count and (refusal := ledger.admit_all(owner, scope, nodes[:count], charge, pool)):
        first = first or refusal
        room = max(0, refusal.maximum - refusal.used) // charge[refusal.resource]
        count = 0 if job or part.all_or_nothing else min(room, count - 1)
    if first is None:
        # The job is charged whole, so that no other takes the room that its other parts need.
        ledger.add_placeholders(entry for entry in others if entry.key not in known)
    elif first.scope is None:
        free = max(0, first.maximum - first.used)
        message = f"reservation {pool} has {free} of {first.maximum} free."
        return count, Stockout(message, code="RESERVATION_FULL")
    return count, first


def _refusal_of_whole(ledger: Ledger, entries: Sequence[Entry]) -> Refusal | None:
    """Check all of a job that takes several launches."""
    for level in dict.fromkeys(level for entry in entries for level in ancestors(entry.scope)):
        asked = charges.total(
            entry.resources for entry in entries if level in ancestors(entry.scope)
        )
        if (refusal := ledger.would_refuse(level, asked)) and refusal.scope == level:
            return refusal
    return None


def _cannot_be_charged(
    site: Site, scope: LimitScope, job: Job | None, offering: Offering, hourly: float | None
) -> Failure | None:
    config = site.config
    limited = charges.limited_resources(config, scope)
    if "cost" in limited and hourly is None:
        key = price_key(offering.machine_type, offering.model)
        return Failure(
            Cause.INVALID,
            f"max_hourly_cost is set, but {key} is missing. "
            "Add it to the configuration, or run `slurm-gcp prices --update`.",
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


def _words(
    site: Site, refusal: Refusal, for_jobs_ahead: Sequence[Entry], offering: Offering
) -> Failure:
    level, resource = refusal.scope or (), refusal.resource
    kept = sum(
        entry.resources.get(resource, 0)
        for entry in for_jobs_ahead
        if level in ancestors(entry.scope)
    )
    failure = over_limit(
        level,
        resource,
        refusal.maximum,
        refusal.used - kept,
        refusal.asked,
        kept=kept,
        currency=site.config.currency,
    )
    if not offering.entry:
        return failure
    # The nodeset's first choice may come back, and may fit.
    message = f"for {offering.kind}, {failure.message.partition('. ')[0].rstrip('.')}."
    return replace(failure, message=message, retryable=True, never_fits=False)
