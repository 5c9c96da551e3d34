"""What a sync pass saw, in the text format of node_exporter's textfile collector."""

import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from prometheus_client import Metric, generate_latest

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.model.capacity_request import queued_nodes
from slurm_gcp.model.history import EVERYWHERE
from slurm_gcp.nodes import boot_failures
from slurm_gcp.policy import ownership
from slurm_gcp.report import counts, money_metrics
from slurm_gcp.report.metric_family import Family, Sample
from slurm_gcp.report.publish import hides_spend
from slurm_gcp.site import Site
from slurm_gcp.sync import outdated
from slurm_gcp.sync.rules import Action
from slurm_gcp.sync.run import LAST_GOOD_PASS, Pass

_OUTCOMES = (
    ("created", ""),
    ("queued", ""),
    *(("failed", cause) for cause in ("stockout", "quota", "transient", "invalid")),
)


class _Collected(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def write(site: Site, result: Pass) -> None:
    state = site.state
    path = _path(site)
    state.files.folder(path.parent)
    state.files.replace(path, render(site, result), mode=0o644)


def _path(site: Site) -> Path:
    return Path(site.config.metrics_file or site.state.folder / "metrics.prom")


def _would_leak_spend(site: Site) -> bool:
    """Whether every user can reach the file, though Slurm hides what accounts have used."""
    folders = (folder for folder in _path(site).parents if folder.exists())
    return hides_spend(site) and all(folder.stat().st_mode & stat.S_IXOTH for folder in folders)


def render(site: Site, result: Pass) -> str:
    """What could not be read is left out, since a zero would be taken for a fact."""
    snapshot, cluster = result.snapshot, {"slurm_cluster": site.config.slurm_cluster_name}
    # The snapshot is counted while SQLite, on another core, sums the spend.
    with ThreadPoolExecutor(1) as pool:
        kinds = pool.submit(counts.vms_by_kind, site, snapshot.all_instances())
        seen = pool.submit(lambda: list(_of_snapshot(site, result, kinds.result())))
        money = [
            *money_metrics.of_prices(site),
            *(() if _would_leak_spend(site) else money_metrics.of_spend(site, clock.now())),
        ]
    remembered = [*_of_memory(site, snapshot.now), *_totals(site, kinds.result()), *money]
    families = [
        *_of_pass(site, result),
        *seen.result(),
        *(() if site.state.database.trouble else remembered),
    ]
    metrics = []
    for family in families:
        name = f"slurm_gcp_{family.name}"
        metrics.append(Metric(name.removesuffix("_total"), family.help, family.type))
        for labels, value, suffix in family.samples:
            metrics[-1].add_sample(name + suffix, {**cluster, **labels}, value)
    return generate_latest(_Collected(metrics)).decode()


def _one(value: float) -> list[Sample]:
    return [Sample({}, value)]


def _by_nodeset(site: Site, values: Mapping[str, float]) -> list[Sample]:
    return [Sample({"nodeset": name}, values.get(name, 0)) for name in _names(site)]


def _of_pass(site: Site, result: Pass) -> Iterator[Family]:
    snapshot = result.snapshot
    yield Family("last_sync_timestamp_seconds", "When the last pass began.", _one(snapshot.now))
    yield Family("sync_duration_seconds", "How long it took.", _one(clock.now() - snapshot.now))
    yield Family("sync_problems", "Steps of the last pass that failed.", _one(len(site.problems)))
    trouble = {
        "slurm": snapshot.slurm_error,
        "cloud": snapshot.unreachable,
        "database": site.state.database.trouble,
    }
    yield Family(
        "readable",
        "Whether the last pass could read this source in full.",
        [Sample({"source": source}, not why) for source, why in trouble.items()],
    )


def _of_snapshot(site: Site, result: Pass, kinds: Mapping[counts.VmKind, int]) -> Iterator[Family]:
    if not result.snapshot.slurm_error:
        yield from _of_slurm(site, result)
    if not result.snapshot.unreachable:
        yield from _of_cloud(site, result, kinds)


def _of_slurm(site: Site, result: Pass) -> Iterator[Family]:
    snapshot = result.snapshot
    yield Family(
        "nodes",
        "Nodes by state.",
        [
            Sample({"nodeset": nodeset, "state": phase}, len(names))
            for nodeset, phases in counts.nodes_by_phase(site.config, snapshot.nodes).items()
            for phase, names in phases.items()
        ],
    )
    cooling = {
        cooldown.nodeset: len(cooldown.nodes)
        for cooldown in snapshot.cooldowns
        if cooldown.kind == "cooldown"
    }
    yield Family("cooldown_nodes", "Nodes in a cooldown.", _by_nodeset(site, cooling))
    waiting = counts.waiting_jobs(site, snapshot.jobs)
    yield Family(
        "waiting_jobs",
        "Jobs that wait for their VMs, or that a refusal or a failure keeps pending.",
        [Sample({"cause": cause}, count) for cause, count in sorted(waiting.items())],
    )
    actions = Counter(decision.rule.action for decision in result.decisions)
    yield Family(
        "mismatches",
        "Nodes about which Slurm and the cloud disagreed, by what the pass did.",
        [
            Sample({"action": action.value}, actions[action])
            for action in Action
            if not action.routine
        ],
    )
    if not snapshot.unreachable:
        cases = (decision.facts for decision in result.decisions)
        orphans = sum(
            (case.unwanted or not case.configured) and not (case.young or case.held or case.has_job)
            for case in cases
        )
        yield Family("orphans", "VMs past orphan_grace that no node wants.", _one(orphans))


def _of_cloud(site: Site, result: Pass, kinds: Mapping[counts.VmKind, int]) -> Iterator[Family]:
    snapshot = result.snapshot
    instances = snapshot.all_instances()
    yield Family(
        "vms",
        "Our VMs.",
        [
            Sample(kind._asdict() | {"stopped": str(kind.stopped).lower()}, count)
            for kind, count in sorted(kinds.items())
        ],
    )
    held = (vm.name for vm in instances if ownership.held_until(vm, snapshot.now))
    queued = queued_nodes(snapshot.requests)
    for name, words, nodes in (
        ("held_vms", "VMs kept for debugging.", held),
        ("outdated_vms", "VMs that differ from a new one.", outdated.known(site, snapshot)),
        ("flex_queued_nodes", "Nodes whose request waits for flex-start capacity.", queued),
    ):
        yield Family(name, words, _by_nodeset(site, Counter(map(site.nodeset_name, nodes))))
    yield Family(
        "window_closed",
        "Whether the nodeset is outside its future reservation's window.",
        _by_nodeset(site, dict.fromkeys(snapshot.closed_windows, 1)),
    )


def _of_memory(site: Site, now: float) -> Iterator[Family]:
    state = site.state
    yield Family(
        "last_good_sync_timestamp_seconds",
        "When the last pass with no problem ended; 0 if none has.",
        _one(state.notes.get(LAST_GOOD_PASS) or 0),
    )
    stops = {(stop.nodeset, stop.kind) for stop in state.stops.all()}
    yield Family(
        "stopped",
        "Whether launches in the nodeset wait for slurm-gcp reopen.",
        [
            Sample(
                {"nodeset": name, "kind": kind}, bool({(name, kind), (EVERYWHERE, kind)} & stops)
            )
            for name in _names(site)
            for kind in ("pause", "boot_failures")
        ],
    )
    shortages = {(*shortage.stock[:3], shortage.kind) for shortage in state.shortages.current(now)}
    keys = ("machine_type", "zone", "provisioning_model", "cause")
    yield Family(
        "shortage",
        "1 for each kind of VM that has lately run out.",
        [Sample(dict(zip(keys, shortage, strict=True)), 1) for shortage in sorted(shortages)],
    )
    limits = counts.limit_use(site)
    yield Family(
        "limit_used", "Use of a limit.", [Sample({"limit": use.limit}, use.used) for use in limits]
    )
    yield Family(
        "limit_maximum", "A limit.", [Sample({"limit": use.limit}, use.maximum) for use in limits]
    )


def _totals(site: Site, kinds: Iterable[counts.VmKind]) -> Iterator[Family]:
    """Each series starts at zero, or Prometheus would miss its first rise."""
    counters, names = site.state.counters, _names(site)

    def stored(counter: str, *keys: str) -> dict[tuple[str, ...], float]:
        return {tuple(labels[key] for key in keys): n for labels, n in counters.all(counter)}

    keys = ("nodeset", "outcome", "cause")
    launches = stored("launches", *keys)
    for name in names:
        for outcome in _OUTCOMES:
            launches.setdefault((name, *outcome), 0)
    yield Family(
        "launches_total",
        "VMs asked for, by what came of each attempt.",
        [Sample(dict(zip(keys, launch, strict=True)), n) for launch, n in sorted(launches.items())],
        "counter",
    )
    failures = {name: n for (name,), n in stored("boot_failures", "nodeset").items()}
    yield Family(
        "boot_failures_total", "VMs that never joined.", _by_nodeset(site, failures), "counter"
    )
    keys = ("nodeset", "zone", "machine_type")
    preemptions = stored("preemptions", *keys)
    for kind in kinds:
        if kind.provisioning_model == "SPOT":
            preemptions.setdefault(kind[:3], 0)
    yield Family(
        "preemptions_total",
        "Spot VMs that Compute Engine took back.",
        [Sample(dict(zip(keys, kind, strict=True)), n) for kind, n in sorted(preemptions.items())],
        "counter",
    )
    buckets, sums = (
        stored("boot_seconds_bucket", "nodeset", "le"),
        stored("boot_seconds_sum", "nodeset"),
    )
    samples = []
    for name in names:
        own = {"nodeset": name}
        samples += [
            Sample(
                own | {"le": bound.replace("inf", "+Inf")}, buckets.get((name, bound), 0), "_bucket"
            )
            for bound in (*map(str, boot_failures.BOOT_SECONDS_BUCKETS), "inf")
        ]
        samples.append(Sample(own, sums.get((name,), 0), "_sum"))
        samples.append(Sample(own, buckets.get((name, "inf"), 0), "_count"))
    yield Family("boot_seconds", "From a resume to its node's registration.", samples, "histogram")
    deleted = counters.get("orphans_deleted")
    yield Family("orphans_deleted_total", "VMs that sync deleted.", _one(deleted), "counter")
    for name, words in (
        ("calls", "Calls to Compute Engine."),
        ("throttles", "Calls rate-limited."),
    ):
        # This pass's own are stored only as it exits.
        total = counters.get(f"api_{name}") + site.cloud.counts[name]
        yield Family(f"api_{name}_total", words, _one(total), "counter")


def _names(site: Site) -> list[str]:
    return [nodeset.nodeset_name for nodeset in managed_nodesets(site.config)]
