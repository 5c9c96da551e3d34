"""Bringing each VM's price and its jobs' shares up to date."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.limits import prices
from slurm_gcp.limits.node_sizes import NodeSizes
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.shares import Allocation, Meter, Share
from slurm_gcp.policy.shares import is_steady, settle
from slurm_gcp.site import Site
from slurm_gcp.slurm import allocations, output
from slurm_gcp.state.shares import PRICED
from slurm_gcp.state.usage import MAX_AGE

_LONGEST_PASS = 300
# Each is a call to scontrol. Further jobs are taken to be spread evenly over their nodes.
_MOST_LOOKUPS = 100


def min_job_age(site: Site) -> float:
    """Return how long Slurm remembers a job that has ended."""
    written = site.slurm.conf.get("MinJobAge") or "300"
    return output.whole(written) or float("inf")


def update(site: Site, instances: Iterable[Instance]) -> list[Allocation]:
    """Settle the time since the last call, and return the jobs that Slurm showed."""
    store = site.state.shares
    # Slurm's times are whole seconds. What it dates before this had happened when we asked.
    now = float(int(clock.now()))
    settled = store.settled()
    since = now if settled is None else min(settled, now)
    opened = store.open()
    with ThreadPoolExecutor(1) as pool:
        has_vms = opened or store.has_vms(settled or 0)
        asking = pool.submit(allocations.recent, site.slurm) if has_vms else None
        kinds = store.kinds(settled or 0)
        entries = {vm.id: vm.labels.get(labels.FALLBACK, "") for vm in instances}
    jobs = asking.result() if asking else []
    price = cache(lambda *kind: prices.of_vm(site, *kind).hourly)
    may_be_repriced = any(
        _differs(price(*kind, entry), hourly)
        for entry in {None, *entries.values()}
        for *kind, hourly in kinds
    )
    # A job that is completing no longer names the nodes that it has left.
    reads_all = may_be_repriced or any(0 < len(job.nodes) < job.node_count for job in jobs)
    busy_nodes = None if reads_all else {node for job in jobs for node in job.nodes}
    meters = store.meters(settled or 0, busy_nodes)
    on_node = _by_node(site, meters, opened, jobs, since)
    current = _prices_now(meters, entries, price)
    changed = [(vm, current[vm.instance_id]) for vm in meters if vm.instance_id in current]
    first = [(vm, hourly) for vm, hourly in changed if vm.hourly is None]
    with site.state.database.transaction():
        _settle(site, meters, opened, on_node, jobs, since, now)
        if first:
            store.price([(vm.instance_id, hourly) for vm, hourly in first])
            store.pass_prices_on(min(vm.created for vm, _ in first))
        store.change_price([(vm, hourly) for vm, hourly in changed if vm.hourly is not None], now)
        store.settle(now, after_gap=now - since > max(_LONGEST_PASS, min_job_age(site)))
    tidy_history(site)
    return jobs


def _settle(
    site: Site,
    meters: Sequence[Meter],
    opened: Iterable[Share],
    on_node: Mapping[str, Sequence[Allocation]],
    jobs: Iterable[Allocation],
    since: float,
    now: float,
) -> None:
    store = site.state.shares
    by_vm = map_reduce(opened, lambda share: share.instance_id)
    by_handle = {job.payer.job: job for job in jobs}
    ready, changed = [], {}
    for vm in meters:
        before, here = by_vm.get(vm.instance_id, []), on_node.get(vm.node, ())
        if is_steady(vm, before, here, since):
            continue
        result = settle(vm, before, here, by_handle, since, now)
        if result.ready != vm.ready or vm.inherited is not None:
            ready.append((vm.instance_id, result.ready))
        if set(result.shares) != set(before):
            changed[vm.instance_id] = result.shares
        # SuspendTime has no bearing on an exclusive job's VM.
        for moment, busy in () if vm.exclusive else result.turns:
            (store.end_lull if busy else store.begin_lull)(vm, moment)
    store.set_ready(ready)
    store.replace_open(changed, (share for shares in changed.values() for share in shares))


def _by_node(
    site: Site,
    meters: Sequence[Meter],
    opened: Iterable[Share],
    jobs: Iterable[Allocation],
    since: float,
) -> dict[str, list[Allocation]]:
    """Return the jobs on our VMs' nodes, each with the fractions that it holds."""
    node_of = {vm.instance_id: vm.node for vm in meters}
    # A VM that is still counted as booting has had none of its jobs recorded.
    horizon = {vm.node: since for vm in meters}
    horizon |= {vm.node: min(since, vm.created) for vm in meters if vm.ready is None}
    known: dict[str, dict[str, float]] = {}
    for share in opened:
        known.setdefault(share.job, {})[node_of.get(share.instance_id, "")] = share.held
    sizes, lookups = NodeSizes(site), 0
    on_node: dict[str, list[Allocation]] = {}
    for job in jobs:
        ours = [
            node
            for node in job.nodes
            if node in horizon and (job.ended is None or job.ended > horizon[node])
        ]
        if not ours:
            continue
        fractions = known.get(job.payer.job, {}) if job.submitted < since else {}
        if job.state != "CONFIGURING" and not fractions.keys() >= set(ours):
            fractions = sizes.spread_evenly(job, ours)
            uneven = min(fractions.values()) < 1 or len(job.nodes) < job.node_count
            if job.node_count > 1 and uneven and (lookups := lookups + 1) <= _MOST_LOOKUPS:
                fractions |= sizes.looked_up(job, horizon.keys())
                ours = list(fractions)
        job = job._replace(fractions=fractions)
        for node in ours:
            on_node.setdefault(node, []).append(job)
    return on_node


def _prices_now(
    meters: Iterable[Meter], entries: Mapping[str, str], price: Callable[..., float | None]
) -> dict[str, float]:
    """Return by instance id the prices that differ from those on record."""
    found = {}
    for vm in meters:
        running = vm.ready is not None and vm.ended is None and vm.instance_id in entries
        if vm.hourly is None or running:
            entry = entries.get(vm.instance_id)
            hourly = price(vm.nodeset, vm.machine_type, vm.model, vm.zone, entry)
            if hourly is not None and _differs(hourly, vm.hourly):
                found[vm.instance_id] = hourly
    return found


def _differs(price: float | None, on_record: float | None) -> bool:
    return price is not None and (on_record is None or abs(price - on_record) > 1e-9)


def tidy_history(site: Site) -> None:
    """When there are new prices, or once a day, price the VMs that have none and drop the old."""
    state, fetched = site.state, site.state.prices.content
    terms = [site.config.prices, fetched and fetched.fetched]
    if state.notes.get(PRICED, max_age=86400) == terms:
        return
    for kind in state.shares.unpriced():
        if (hourly := prices.of_vm(site, *kind, None).hourly) is not None:
            state.shares.price_kind(kind, hourly)
    state.shares.pass_prices_on(0)
    now = clock.now()
    # A grant may run for years, and needs all of them.
    dates = (budget.dates(now) for budget in site.config.budgets.values())
    state.shares.prune(min([now - MAX_AGE, *(start for start, _ in dates)]))
    state.notes.put(PRICED, terms)
