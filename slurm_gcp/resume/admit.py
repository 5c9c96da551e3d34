"""Asking the ledger for room, before any VM is asked for."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from slurm_gcp.capacity import charges
from slurm_gcp.fleet import accounts
from slurm_gcp.fleet.site import Site
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError, StateError, Stockout
from slurm_gcp.model.history import Need
from slurm_gcp.model.offering import Offering
from slurm_gcp.resume.outcome import Failure
from slurm_gcp.resume.plan import Share, nodes_of
from slurm_gcp.state.ledger import Ledger, Refusal


@dataclass(slots=True)
class Admission:
    admitted: list[str] = field(default_factory=list)
    # By node: a limit's refusal, or a full reservation.
    refused: dict[str, Failure | Stockout] = field(default_factory=dict)


def queue_for(site: Site, nodeset: str, job: Job | None) -> charges.Queue:
    partition = (job and job.partition) or accounts.standing_partition(site, nodeset)
    return charges.queue_of(partition, job.account if job else "")


def admit(site: Site, nodeset: str, shares: Sequence[Share], offering: Offering) -> Admission:
    """Charge the nodes at this offering's size, a job's all or none, in one transaction."""
    config, admission = site.config, Admission()
    try:
        if config.has_limits:
            accounts.rebuild_if_new(site)
        with site.state.ledger(charges.maxima(config)) as ledger:
            if offering.reservation:
                accounts.resize_pool(ledger, offering.reservation, offering.zones[0])
            taken: set[str] = set()
            for share in shares:
                nodes = [node for node in share.nodes if node not in taken]
                fitting, why = _admit_share(site, ledger, nodeset, share, nodes, offering)
                taken.update(nodes[:fitting])
                admission.refused |= dict.fromkeys(nodes[fitting:], why) if why else {}
            admission.admitted = [node for node in nodes_of(shares) if node in taken]
            admission.refused = {k: v for k, v in admission.refused.items() if k not in taken}
    except (StateError, CloudError) as error:
        if not config.has_limits:
            return Admission(nodes_of(shares))
        failure = Failure("transient", f"limits are set and cannot be checked: {error}")
        return Admission(refused=dict.fromkeys(nodes_of(shares), failure))
    return admission


def give_back(site: Site, nodes: Collection[str]) -> None:
    """Take out of the ledger nodes that are known to have no VM."""
    if nodes:
        with suppress(StateError), site.state.ledger({}) as ledger:
            ledger.remove_keys(nodes)


def _admit_share(
    site: Site, ledger: Ledger, nodeset: str, share: Share, nodes: list[str], offering: Offering
) -> tuple[int, Failure | Stockout | None]:
    """Return how many of the nodes were admitted, and why the rest were not."""
    config, job = site.config, share.job
    queue = queue_for(site, nodeset, job)
    if config.has_limits and (unknown := _cannot_be_charged(site, queue, job, offering)):
        return 0, unknown
    each = charges.charge(
        config, offering.machine_type, offering.model, offering.vcpus, offering.gpus
    )
    reservation = offering.reservation
    pool = charges.pool_of(reservation.name if reservation else "", offering.zones[0])
    owner = accounts.owner_of(job.handle if job else "", queue)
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
    return count, _over_limit(first, Need(queue, _times(each, len(nodes) - count), pool))


def _cannot_be_charged(
    site: Site, queue: charges.Queue, job: Job | None, offering: Offering
) -> Failure | None:
    config = site.config
    limited = charges.limited_resources(config, queue)
    if "cost" in limited and config.price(offering.machine_type, offering.model) is None:
        model = "SPOT" if offering.model == "SPOT" else "STANDARD"
        return Failure(
            "invalid",
            f"max_hourly_cost is set, but prices.{offering.machine_type}.{model} is missing. "
            "Add it to the configuration.",
        )
    if limited - {"nodes", "cost"} and offering.machine is None:
        why = f"the size of machine type {offering.machine_type} cannot be read"
        return Failure("transient", f"limits are set, and {why}.")
    by_account = any(len(level) > 2 for level in charges.maxima(config))
    if by_account and job and not job.user:
        return Failure("transient", "accounts have limits, and squeue did not name this job's.")
    return None


def _over_limit(refusal: Refusal, need: Need) -> Failure:
    key = charges.limit_key(refusal.queue or (), refusal.resource)
    maximum, used, asked, excess = (
        charges.amount(refusal.resource, each)
        for each in (refusal.maximum, refusal.used, refusal.asked, refusal.excess)
    )
    never = " It can never fit." if refusal.asked > refusal.maximum else ""
    message = f"over {key} by {excess}: the limit is {maximum}, {used} in use, {asked} more needed."
    return Failure("limit", message + never, "job", need=need)


def _times(each: Mapping[str, int], count: int) -> dict[str, int]:
    return {resource: amount * count for resource, amount in each.items()}
