"""Which nodes to give back."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from slurm_gcp.limits import charging
from slurm_gcp.limits.reservations import named_reservations
from slurm_gcp.model.cloud import last_segment
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.errors import SlurmError, Transient, UsageError
from slurm_gcp.model.limit_scopes import EVERY_PARTITION, LimitScope, ancestors
from slurm_gcp.model.slurm_texts import RECLAIMED
from slurm_gcp.policy import charges
from slurm_gcp.policy.reclaim_choice import Goal, Work, choose
from slurm_gcp.reclaim.exclusions import excluded_nodes
from slurm_gcp.site import Site
from slurm_gcp.state.ledger import Entry
from slurm_gcp.sync.observe import observe
from slurm_gcp.sync.snapshot import Snapshot


class ReclaimRequest(NamedTuple):
    """So many nodes, or with None enough to get under the limits. The rest narrow the choice."""

    nodes: int | None = None
    nodeset: str | None = None
    partition: str | None = None
    account: str | None = None
    reservation: str | None = None
    one_scale: bool = False
    requeue: bool = False


@dataclass(frozen=True, slots=True)
class ReclaimPlan:
    now: float
    goals: list[Goal]
    # The first to give back comes first.
    nodes: list[str]
    work: Work
    # Nodes that would have helped, with why each is not taken.
    excluded: dict[str, str]
    # Nodes that are on their way down already.
    leaving: set[str]
    # What is exceeded, but by no node that the wish allows.
    out_of_reach: list[str]


def plan(site: Site, request: ReclaimRequest) -> ReclaimPlan:
    snapshot = observe_fully(site)
    entries = charging.entries(site, snapshot.all_instances(), snapshot.usage)
    _require_known_names(site, request, entries)
    work = Work(snapshot.jobs, site.config.reclaim, one_scale=request.one_scale)
    allowed = {entry.key for entry in entries if _is_within(site, request, entry)}
    hurried = still_draining(site, snapshot, work, allowed) if request.requeue else set()
    leaving = {
        entry.key for entry in entries if is_leaving(snapshot.nodes.get(entry.key))
    } - hurried
    staying = [entry for entry in entries if entry.key not in leaving]
    within, out_of_reach = allowed - leaving, []
    if request.nodes is None:
        goals = [*_shrunken_reservations(site, entries, leaving), *_exceeded_limits(site, staying)]
        out_of_reach = [goal.name for goal in goals if within.isdisjoint(goal.amounts)]
        goals = [goal for goal in goals if not within.isdisjoint(goal.amounts)]
    else:
        goals = [Goal("count", "nodes", request.nodes, dict.fromkeys(within, 1))]
    helpful = {node for goal in goals for node in goal.amounts} & within
    excluded = excluded_nodes(site, snapshot, helpful)
    nodes = choose(goals, helpful - excluded.keys(), work, snapshot.now, first=hurried)
    protected = {node: why for node in sorted(helpful) if (why := work.protection(node))}
    return ReclaimPlan(
        snapshot.now, goals, nodes, work, protected | excluded, leaving, out_of_reach
    )


def observe_fully(site: Site) -> Snapshot:
    snapshot = observe(site)
    if snapshot.slurm_error:
        raise SlurmError(f"Nothing is given back, as Slurm cannot be read: {snapshot.slurm_error}")
    for region, why in snapshot.unreachable.items():
        raise Transient(f"Nothing is given back, as not all of {region} can be read: {why}")
    return snapshot


def is_leaving(node: Node | None) -> bool:
    if node is None or node.off or node.going_down:
        return True
    # With PowerDownOnIdle a node has this flag from the start of its job, and is in no hurry.
    return "power_down" in node.state and (node.drained or not node.busy)


def still_draining(site: Site, snapshot: Snapshot, work: Work, names: Collection[str]) -> set[str]:
    """Return the nodes that an earlier reclaim left waiting for jobs which may be requeued."""
    waiting = {
        name
        for name in names
        if (node := snapshot.nodes.get(name)) and node.reason.startswith(RECLAIMED)
        if not node.going_down and work.jobs_on([name]) and not work.protection(name)
    }
    return waiting - excluded_nodes(site, snapshot, waiting).keys()


def _require_known_names(site: Site, request: ReclaimRequest, entries: list[Entry]) -> None:
    scopes = [*charges.maxima(site.config), *(entry.scope for entry in entries)]
    pools = [charges.pool_of(*reservation) for reservation in named_reservations(site)]
    pools += [entry.pool or "" for entry in entries]
    for kind, name, known in (
        (
            "account",
            request.account and request.account.lower(),
            {n for q in scopes for n in q[2:]},
        ),
        ("reservation", request.reservation, {pool.partition("/")[2] for pool in pools} - {""}),
    ):
        if name is not None and name not in known:
            choice = f"Choose from: {', '.join(sorted(known))}" if known else f"Leave out --{kind}"
            raise UsageError(f"Neither a VM nor the configuration has {kind} {name!r}. {choice}.")


def _is_within(site: Site, request: ReclaimRequest, entry: Entry) -> bool:
    return (
        request.nodeset in (None, site.nodeset_name(entry.key))
        and request.partition in (None, entry.scope[1])
        and (request.account is None or request.account.lower() in _accounts(entry.scope))
        and request.reservation in (None, (entry.pool or "").partition("/")[2])
    )


def _exceeded_limits(site: Site, staying: list[Entry]) -> Iterator[Goal]:
    """Yield the narrowest first, since what is given back for those helps the wider ones."""
    maxima = charges.maxima(site.config)
    for level in sorted(maxima, key=lambda scope: (-len(scope), EVERY_PARTITION in scope, scope)):
        inside = [entry for entry in staying if level in ancestors(entry.scope)]
        for resource, maximum in maxima[level].items():
            amounts = {
                entry.key: amount for entry in inside if (amount := entry.resources.get(resource))
            }
            if (excess := sum(amounts.values()) - maximum) > 0:
                yield Goal(charges.limit_key(level, resource), resource, excess, amounts)


def _shrunken_reservations(site: Site, entries: list[Entry], leaving: set[str]) -> Iterator[Goal]:
    pools = {charges.pool_of(*reservation): reservation for reservation in named_reservations(site)}
    for pool, (name, zone) in sorted(pools.items()):
        ours = {entry.key for entry in entries if entry.pool == pool}
        reservation = site.cloud.catalog.reservation(name, zone) if ours else None
        if reservation and reservation.capacity is not None:
            excess = max(reservation.in_use, len(ours)) - len(ours & leaving) - reservation.capacity
            if excess > 0:
                amounts = dict.fromkeys(ours - leaving, 1)
                yield Goal(f"reservation {last_segment(pool)}", "nodes", excess, amounts)


def _accounts(scope: LimitScope) -> set[str]:
    """Return its own account, and those above it whose limits cover it."""
    return {level[2] for level in ancestors(scope) if len(level) > 2}
