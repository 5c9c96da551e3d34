"""What is running and what is wrong, from the same snapshot and table that sync uses."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import starmap

from more_itertools import map_reduce

from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.config.problem import IgnoredLimit
from slurm_gcp.limits import budgets
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Cooldown
from slurm_gcp.model.history import EVERYWHERE
from slurm_gcp.model.text import counted, duration
from slurm_gcp.policy import ownership
from slurm_gcp.report import budget, counts, replacement, warm
from slurm_gcp.report.broken_promises import broken_promises
from slurm_gcp.report.sync_health import SyncHealth, left_to
from slurm_gcp.report.waiting import waiting_jobs
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync.decide import Decision, decide
from slurm_gcp.sync.observe import observe
from slurm_gcp.sync.rules import UNKNOWN, Action
from slurm_gcp.sync.run import LAST_GOOD_PASS, LAST_PASS, recall
from slurm_gcp.sync.snapshot import Snapshot


def status(site: Site, warnings: Sequence[str] = (), *, with_nodes: bool = False) -> Json:
    """Return the report. The side that cannot be read is null, and named under `problems`."""
    snapshot, state = observe(site), site.state
    snapshot.last_pass = state.notes.get(LAST_PASS)
    decisions = [] if snapshot.slurm_error else decide(site.config, snapshot, recall(site))
    phases = counts.nodes_by_phase(site.config, snapshot.nodes)
    vms = counts.vms_by_kind(site, snapshot.all_instances())
    standings = budgets.standings(site)
    report: Json = {
        "cluster": site.config.slurm_cluster_name,
        "time": snapshot.now,
        "last_sync": state.notes.get(LAST_PASS),
        "last_good_sync": state.notes.get(LAST_GOOD_PASS),
        "nodesets": _nodesets(site, snapshot, phases, vms),
        "vms": [kind._asdict() | {"count": count} for kind, count in sorted(vms.items())],
        "mismatches": _mismatches(decisions),
        "out_of_service": _out_of_service(snapshot, phases),
        "stops": [
            stop._asdict() | {"nodeset": None if stop.nodeset == EVERYWHERE else stop.nodeset}
            for stop in state.stops.all()
        ],
        "closed_windows": [
            {"nodeset": name, "reason": snapshot.closed_reasons[name]}
            for name in sorted(snapshot.closed_windows)
        ],
        "cooldowns": [_cooldown(site, cooldown) for cooldown in snapshot.cooldowns],
        "shortages": _shortages(site, snapshot.now),
        "holds": _holds(snapshot),
        "flex_requests": [
            {
                "group": request.name,
                **_some(request.nodes),
                "since": request.created,
                "note": request.note,
            }
            for request in snapshot.requests
            if request.queued
        ],
        "waiting": waiting_jobs(site, snapshot),
        "warm": warm.nodesets(site, snapshot),
        **replacement.describe(site, snapshot),
        "limits": [use._asdict() for use in counts.limit_use(site)],
        "budgets": [budget.describe(standing, snapshot.now) for standing in standings],
    }
    if with_nodes:
        report["nodes"] = [
            {"nodeset": nodeset, "state": phase, **_some(names)}
            for nodeset, by_phase in phases.items()
            for phase, names in by_phase.items()
            if names
        ]
    problems = [*_unread(site, snapshot), *_sync_trouble(site, snapshot.now), *_faults(report)]
    problems += starmap(_problem, broken_promises(site, snapshot))
    problems += [_problem("limit", text) for text in warnings if isinstance(text, IgnoredLimit)]
    return {
        "ok": not problems,
        "problems": problems,
        "slurm_only": False,
        "unavailable": [],
    } | report


def _some(names: Sequence[str]) -> Json:
    return {"nodes": hostlist.fold(names), "count": len(names)}


def _nodesets(
    site: Site,
    snapshot: Snapshot,
    phases: dict[str, dict[str, list[str]]],
    vms: Counter[counts.VmKind],
) -> list[Json]:
    totals = Counter(kind.nodeset for kind in vms.elements())
    return [
        {
            "name": nodeset.nodeset_name,
            "size": nodeset.size,
            **{
                phase: None if snapshot.slurm_error else len(names)
                for phase, names in phases[nodeset.nodeset_name].items()
            },
            "vms": None if nodeset.region in snapshot.unreachable else totals[nodeset.nodeset_name],
        }
        for nodeset in managed_nodesets(site.config)
    ]


def _mismatches(decisions: Sequence[Decision]) -> list[Json]:
    def is_fault(decision: Decision) -> bool:
        # Waiting out a grace period, lifting a mark and starting a static node are routine.
        action = decision.rule.action
        return action.destructive or action is Action.RETIRE or decision.facts.node is UNKNOWN

    groups = map_reduce(
        (decision for decision in decisions if not decision.rule.action.routine),
        lambda decision: (decision.rule, is_fault(decision)),
        lambda decision: decision.facts.name,
    )
    found = [
        {**_some(names), "action": rule.action.value, "reason": rule.reason, "fault": fault}
        for (rule, fault), names in groups.items()
    ]
    return sorted(found, key=lambda entry: not entry["fault"])


def _out_of_service(snapshot: Snapshot, phases: dict[str, dict[str, list[str]]]) -> list[Json]:
    """Closed nodesets and held VMs have lists of their own."""
    groups = map_reduce(
        (
            (phase, snapshot.nodes[name])
            for phase in ("failed", "drained")
            for by_phase in phases.values()
            for name in by_phase[phase]
        ),
        lambda pair: (pair[0], pair[1].reason),
        lambda pair: pair[1].name,
    )
    return [
        {**_some(names), "state": phase, "reason": reason}
        for (phase, reason), names in groups.items()
        if phase == "failed" or not reason.startswith((slurm_texts.CLOSED, slurm_texts.HELD))
    ]


def _cooldown(site: Site, cooldown: Cooldown) -> Json:
    event = counts.failure_behind(site, cooldown)
    cause = event and event.detail["cause"]
    return {
        "nodeset": cooldown.nodeset,
        "kind": cooldown.kind,
        **_some(list(cooldown.nodes)),
        "until": cooldown.until,
        "cause": "invalid" if cause == "permission" else cause,
        "reason": event and event.message,
    }


def _shortages(site: Site, now: float) -> list[Json]:
    return [
        {
            "cause": shortage.kind,
            "zone": shortage.stock.zone,
            "machine_type": shortage.stock.machine_type,
            "provisioning_model": shortage.stock.model,
            "reservation": shortage.stock.reservation or None,
            "size": shortage.size,
            "until": shortage.until,
            "reason": shortage.message,
        }
        for shortage in site.state.shortages.current(now)
    ]


def _holds(snapshot: Snapshot) -> list[Json]:
    by_end = map_reduce(
        snapshot.all_instances(),
        lambda vm: ownership.held_until(vm, snapshot.now),
        lambda vm: vm.name,
    )
    return [{**_some(by_end[end]), "until": end} for end in sorted(filter(None, by_end))]


def _problem(kind: str, message: str) -> Json:
    return {"kind": kind, "message": message}


def _unread(site: Site, snapshot: Snapshot) -> Iterator[Json]:
    if site.config_error:
        yield _problem("config", site.config_error)
    if snapshot.slurm_error:
        yield _problem("slurm", f"Slurm cannot be read: {snapshot.slurm_error}")
    for why, regions in map_reduce(sorted(snapshot.unreachable), snapshot.unreachable.get).items():
        yield _problem("cloud", f"The VMs in {', '.join(regions)} cannot be read: {why}")
    for gap in snapshot.gaps:
        yield _problem("unread", f"Could not read {gap}")
    if trouble := site.state.database.trouble:
        yield _problem("database", f"Stops, shortages and limits are unknown, since {trouble}")


def _sync_trouble(site: Site, now: float) -> Iterator[Json]:
    health = SyncHealth.of(site.state, now)
    if site.state.database.trouble or health.healthy or left_to(site.slurm):
        return
    timer = "Check the timer that runs slurmsync.py."
    if health.last is None:
        yield _problem("sync", f"Sync has never run. {timer}")
    elif health.stopped:
        yield _problem("sync", f"Sync has not run for {duration(health.last)}. {timer}")
    else:
        how_long = f"for {duration(health.last_good)}" if health.last_good else "so far"
        log = f"{site.config.slurm_log_dir}/slurmsync.log"
        yield _problem("sync", f"Every sync {how_long} has had problems. See {log}.")


def _faults(report: Json) -> Iterator[Json]:
    for stop in report["stops"]:
        if stop["kind"] == "boot_failures":
            yield _problem("stop", f"Nodeset {stop['nodeset']} is stopped: {stop['reason']}")
    for entry in report["replacing"]:
        if entry["failing"]:
            words = f"Replacing the VMs of nodeset {entry['nodeset']} has stopped"
            advice = "`slurm-gcp why NODE` shows its console."
            yield _problem("replace", f"{words}: {entry['halted']}. {advice}")
    refused = (
        cooldown for cooldown in report["cooldowns"] if cooldown["cause"] in ("invalid", "conflict")
    )
    for name, reason in {cooldown["nodeset"]: cooldown["reason"] for cooldown in refused}.items():
        yield _problem("launch", f"Nodeset {name} cannot launch: {reason}")
    if count := sum(mismatch["count"] for mismatch in report["mismatches"] if mismatch["fault"]):
        yield _problem("mismatch", f"Slurm and the cloud disagree about {counted(count, 'node')}.")
    for marked in report["out_of_service"]:
        if slurm_texts.NOT_REPORTED in marked["reason"]:
            yield _problem("host_report", f"{marked['nodes']}: {marked['reason']}")
    if count := sum(nodeset["failed"] or 0 for nodeset in report["nodesets"]):
        yield _problem("failed", f"{counted(count, 'node')} failed.")
