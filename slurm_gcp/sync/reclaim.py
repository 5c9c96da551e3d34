"""Giving nodes back by choice: what there is to give, and doing it."""

import logging
import re
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from more_itertools import map_reduce

from slurm_gcp.capacity import charges
from slurm_gcp.capacity.reclaim_plan import Goal, Work, choose, whole_id
from slurm_gcp.config.names import node_number, nodeset_of
from slurm_gcp.fleet import books, charging, fences, ownership
from slurm_gcp.fleet.site import Site
from slurm_gcp.model.cloud import last_segment
from slurm_gcp.model.cluster import OUR_MARK, Job, Node
from slurm_gcp.model.errors import SlurmError, Transient, UsageError
from slurm_gcp.model.queues import EVERY_PARTITION, lineage
from slurm_gcp.resume.requeue import restart
from slurm_gcp.slurm import hostlist
from slurm_gcp.state.ledger import Entry
from slurm_gcp.sync.observe import Snapshot, observe

log = logging.getLogger(__name__)

REASON = f"{OUR_MARK}reclaimed"


class Wish(NamedTuple):
    """So many nodes, or with None enough to get under the limits. The rest narrow the choice."""

    nodes: int | None = None
    nodeset: str | None = None
    partition: str | None = None
    account: str | None = None
    reservation: str | None = None
    one_scale: bool = False
    requeue: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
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


@dataclass(slots=True)
class Result:
    reclaimed: list[str] = field(default_factory=list)
    requeued: list[Job] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


def plan(site: Site, wish: Wish) -> Plan:
    snapshot = _observe(site)
    entries = charging.entries(site, snapshot.all_instances(), snapshot.usage)
    _require_known_names(site, wish, entries)
    work = Work(snapshot.jobs, site.config.reclaim, one_scale=wish.one_scale)
    allowed = {each.key for each in entries if _is_within(site, wish, each)}
    hurried = _still_draining(site, snapshot, work, allowed) if wish.requeue else set()
    leaving = {each.key for each in entries if _is_leaving(snapshot.nodes.get(each.key))} - hurried
    staying = [each for each in entries if each.key not in leaving]
    within, out_of_reach = allowed - leaving, []
    if wish.nodes is None:
        goals = [*_shrunken_reservations(site, entries, leaving), *_exceeded_limits(site, staying)]
        out_of_reach = [goal.name for goal in goals if within.isdisjoint(goal.amounts)]
        goals = [goal for goal in goals if not within.isdisjoint(goal.amounts)]
    else:
        goals = [Goal("count", "nodes", wish.nodes, dict.fromkeys(within, 1))]
    helpful = {node for goal in goals for node in goal.amounts} & within
    barred = _barred(site, snapshot, helpful)
    nodes = choose(goals, helpful - barred.keys(), work, snapshot.now, first=hurried)
    protected = {node: why for node in sorted(helpful) if (why := work.protection(node))}
    return Plan(snapshot.now, goals, nodes, work, protected | barred, leaving, out_of_reach)


def carry_out(site: Site, shown: Plan, *, requeue: bool) -> Result:
    """Act on a plan, which may be minutes old. No job is ended that it did not show."""
    snapshot, result = _observe(site), Result()
    work = Work(snapshot.jobs, site.config.reclaim)
    agreed = {job.id for job in shown.work.jobs_on(shown.nodes)}

    def objection(node: str) -> str | None:
        new = [job.handle for job in work.jobs_on([node]) if requeue and job.id not in agreed]
        return work.protection(node) or (f"job {new[0]} has started there since" if new else None)

    result.skipped = {node: why for node in shown.nodes if (why := objection(node))}
    result.skipped |= _barred(site, snapshot, shown.nodes)
    result.reclaimed = [node for node in shown.nodes if node not in result.skipped]
    hurried = _still_draining(site, snapshot, work, result.reclaimed) if requeue else set()
    going = [n for n in result.reclaimed if n in hurried or not _is_leaving(snapshot.nodes[n])]
    # A plain DRAIN would requeue a job whose node is booting, and sync would lift it.
    site.slurm.set_state(going, "POWER_DOWN_ASAP", REASON)
    site.record("reclaimed", going, "reclaimed: to power down when idle", work.jobs_on(going))
    if requeue and going:
        with site.attempting("requeue the jobs, so their nodes drain instead"):
            # Only now can no other job arrive.
            work = Work(site.slurm.jobs(), site.config.reclaim)
            late = {node: why for node in going if (why := objection(node))}
            for why, nodes in map_reduce(late, late.__getitem__).items():
                site.problems.append(f"{hostlist.fold(nodes)} will drain instead: {why}.")
                log.warning("%s", site.problems[-1])
            _requeue(site, work, [node for node in going if node not in late], result)
    return result


def _requeue(site: Site, work: Work, nodes: Collection[str], result: Result) -> None:
    busy = [node for node in nodes if work.jobs_on([node])]
    jobs = work.jobs_on(busy)
    with site.attempting("tell the jobs"):
        site.slurm.tell(jobs, "requeued, because an administrator reclaimed its node")
    site.slurm.requeue(dict.fromkeys(whole_id(job) if job.het_id else job.handle for job in jobs))
    result.requeued = jobs
    site.record("requeued", busy, "reclaimed: its jobs are requeued", jobs, level=logging.WARNING)
    with site.attempting("power the nodes down"):
        site.slurm.set_state(busy, "POWER_DOWN_FORCE", REASON)
    with site.attempting("see the jobs back into the queue"):
        restart(site, jobs, {job.id: time.time() for job in jobs})


def _observe(site: Site) -> Snapshot:
    snapshot = observe(site)
    if snapshot.slurm_error:
        raise SlurmError(f"Nothing is given back, as Slurm cannot be read: {snapshot.slurm_error}")
    for region, why in snapshot.doubts.items():
        raise Transient(f"Nothing is given back, as not all of {region} can be read: {why}")
    return snapshot


def _is_leaving(node: Node | None) -> bool:
    return node is None or node.off or node.going_down or "power_down" in node.state


def _still_draining(site: Site, snapshot: Snapshot, work: Work, names: Collection[str]) -> set[str]:
    """Return the nodes that an earlier reclaim left waiting for jobs which may be requeued."""
    waiting = {
        name
        for name in names
        if (node := snapshot.nodes.get(name)) and node.reason.startswith(REASON)
        if not node.going_down and work.jobs_on([name]) and not work.protection(name)
    }
    return waiting - _barred(site, snapshot, waiting).keys()


def _require_known_names(site: Site, wish: Wish, entries: list[Entry]) -> None:
    queues = [*charges.maxima(site.config), *(each.queue for each in entries)]
    pools = [charges.pool_of(*each) for each in books.named_reservations(site)]
    pools += [each.pool or "" for each in entries]
    for kind, name, known in (
        ("account", wish.account and wish.account.lower(), {n for q in queues for n in q[2:]}),
        ("reservation", wish.reservation, {pool.partition("/")[2] for pool in pools} - {""}),
    ):
        if name is not None and name not in known:
            choice = f"Choose from: {', '.join(sorted(known))}" if known else f"Leave out --{kind}"
            raise UsageError(f"Neither a VM nor the configuration has {kind} {name!r}. {choice}.")


def _is_within(site: Site, wish: Wish, entry: Entry) -> bool:
    return (
        wish.nodeset in (None, site.nodeset_name(entry.key))
        and wish.partition in (None, entry.queue[1])
        and (wish.account is None or entry.queue[2:] == (wish.account.lower(),))
        and wish.reservation in (None, (entry.pool or "").partition("/")[2])
    )


def _exceeded_limits(site: Site, staying: list[Entry]) -> Iterator[Goal]:
    """Yield the narrowest first, since what is given back for those helps the wider ones."""
    maxima = charges.maxima(site.config)
    for level in sorted(maxima, key=lambda e: (-len(e), EVERY_PARTITION in e, e)):
        inside = [each for each in staying if level in lineage(each.queue)]
        for resource, maximum in maxima[level].items():
            amounts = {e.key: amount for e in inside if (amount := e.resources.get(resource))}
            if (excess := sum(amounts.values()) - maximum) > 0:
                yield Goal(charges.limit_key(level, resource), resource, excess, amounts)


def _shrunken_reservations(site: Site, entries: list[Entry], leaving: set[str]) -> Iterator[Goal]:
    pools = {charges.pool_of(*each): each for each in books.named_reservations(site)}
    for pool, (name, zone) in sorted(pools.items()):
        ours = {each.key for each in entries if each.pool == pool}
        reservation = site.cloud.catalog.reservation(name, zone) if ours else None
        if reservation and reservation.capacity is not None:
            excess = max(reservation.in_use, len(ours)) - len(ours & leaving) - reservation.capacity
            if excess > 0:
                amounts = dict.fromkeys(ours - leaving, 1)
                yield Goal(f"reservation {last_segment(pool)}", "nodes", excess, amounts)


def _barred(site: Site, snapshot: Snapshot, names: Collection[str]) -> dict[str, str]:
    """Say which of the nodes are not ours to take, whatever runs on them."""
    kept_up = _kept_up(site, snapshot.now) if names else {}

    def bar(name: str) -> str | None:
        node, nodeset = snapshot.nodes.get(name), nodeset_of(site.config, name)
        if node is None or nodeset is None:
            return "it is not in both Slurm and the configuration"
        if any(ownership.held_until(vm, snapshot.now) for vm in snapshot.instances.get(name, ())):
            return "its VM is held"
        if node.marked_by_administrator:
            return "an administrator has taken it out of service"
        if node_number(name) < nodeset.node_count_static:
            return "it is a static node"
        return kept_up.get(name)

    return {name: why for name in sorted(names) if (why := bar(name))}


def _kept_up(site: Site, now: float) -> Mapping[str, str]:
    """Return the nodes that Slurm has been told to keep, with the setting that says so."""
    slurm = site.slurm
    kept: dict[str, str] = {}
    ours = {each.name for each in fences.standing(site)}
    for each in slurm.reservations():
        if each.end > now and each.name not in ours:
            kept |= dict.fromkeys(each.nodes, f"it is in Slurm reservation {each.name}")
    settings = slurm.settings()
    excepted = settings.get("suspendexcparts", "").split(",")
    for name, partition in slurm.partitions().items():
        if name in excepted:
            nodes = hostlist.expand(partition.get("Nodes", ""))
            kept |= dict.fromkeys(nodes, f"its partition {name} is in SuspendExcParts")
    # In `nodes:4` Slurm chooses the four, so none of them is taken.
    sets = {each.value: each.attributes.get("nodes", "") for each in slurm.conf.find("NodeSet")}
    for name in hostlist.expand(re.sub(r":\d+", "", settings.get("suspendexcnodes", ""))):
        kept |= dict.fromkeys(hostlist.expand(sets.get(name, name)), "it is in SuspendExcNodes")
    return kept
