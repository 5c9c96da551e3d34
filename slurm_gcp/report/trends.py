"""What idle time cost, what another SuspendTime would do, and how boots and capacity went."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from more_itertools import map_reduce

from slurm_gcp.config.names import managed_nodesets, node_names
from slurm_gcp.config.schema import Config
from slurm_gcp.limits.spending import spending
from slurm_gcp.model.cloud import Json
from slurm_gcp.nodes.idle import suspend_time
from slurm_gcp.report.cost import blind_spots
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.state.spend import Period
from slurm_gcp.state.store import State
from slurm_gcp.state.trends import Lulls

SUSPEND_TIMES = (60, 120, 300, 600, 1800, 3600)
_SLOWEST = 5


def trends(
    config: Config, state: State, conf: SlurmConf, period: Period, suspend_times: Sequence[int]
) -> Json:
    boots = state.trends.boot_seconds(period)
    failed: Counter[str] = Counter()
    preempted: Counter[tuple[str, str]] = Counter()
    for nodeset, zone, machine_type, preemptions, failures in state.trends.lost(period):
        failed[nodeset] += failures
        preempted[zone, machine_type] += preemptions
    boot_rows = [
        _boots(name, boots.get(name, Counter()), failed[name])
        for name in sorted(boots.keys() | +failed)
    ]
    spot = state.trends.spot_vms(period) if +preempted else Counter()
    means = {row["nodeset"]: row["mean_seconds"] or 0 for row in boot_rows}
    every = sum(boots.values(), Counter[int]())
    least = _nth(every, max(1, every.total() - _SLOWEST + 1)) or 0
    idle = _idle(config, state, period)
    notes = list(blind_spots(state, period))
    if any(row["unpriced_hours"] for row in idle):
        notes.append("The costs leave out VMs that have no price. Run `slurm-gcp prices`.")
    return {
        "currency": config.currency,
        "since": round(period.since),
        "until": round(period.until),
        "idle": idle,
        "suspend_time": list(_suspend_times(config, state, conf, period, suspend_times, means)),
        "boots": boot_rows,
        "slowest_boots": [
            boot._asdict() | {"created": round(boot.created), "seconds": round(boot.seconds)}
            for boot in state.trends.slowest_boots(period, least - 1, _SLOWEST)
        ],
        "preemptions": [
            {"zone": zone, "machine_type": name, "count": count, "spot_vms": spot[zone, name]}
            for (zone, name), count in (+preempted).most_common()
        ],
        "stockouts": [
            dict(
                zip(
                    ("zone", "machine_type", "provisioning_model", "count", "vms"), row, strict=True
                )
            )
            for row in state.trends.stockouts(period)
        ],
        "notes": notes,
    }


def _idle(config: Config, state: State, period: Period) -> list[Json]:
    rows = [
        {
            "nodeset": nodeset,
            "vm_hours": round(tally.hours, 6),
            "idle_hours": round(tally.idle, 6),
            "unpriced_hours": round(tally.unpriced, 6),
            "cost": round(tally.cost, 6) if priced else None,
            "idle_cost": round(tally.idle_cost, 6) if priced else None,
        }
        for (nodeset,), tally in spending(config, state, period, ["nodeset"], {}).rows.items()
        for priced in [tally.hours - tally.unpriced > 1e-9]
    ]
    return sorted(rows, key=lambda row: (-(row["idle_cost"] or 0), -row["idle_hours"]))


def _boots(nodeset: str, counts: Counter[int], failed: int) -> Json:
    total = counts.total()
    seconds = sum(value * count for value, count in counts.items())
    return {
        "nodeset": nodeset,
        "count": total,
        "failed": failed,
        "mean_seconds": round(seconds / total, 1) if total else None,
        "median_seconds": _nth(counts, total * 0.5),
        "p95_seconds": _nth(counts, total * 0.95),
        "max_seconds": _nth(counts, total),
    }


def _nth(counts: Mapping[int, int], rank: float) -> int | None:
    """Return the least value that `rank` of the values do not exceed.

    >>> _nth({60: 3, 90: 1}, 2), _nth({60: 3, 90: 1}, 3.8), _nth({}, 0)
    (60, 90, None)
    """
    values = sorted(counts)
    reached = list(accumulate(counts[value] for value in values))
    return values[bisect_left(reached, rank)] if values else None


def _suspend_times(
    config: Config,
    state: State,
    conf: SlurmConf,
    period: Period,
    candidates: Sequence[int],
    boot_seconds: Mapping[str, float],
) -> Iterator[Json]:
    """Replay each node's waits for a next job, as if the same jobs had come to the same nodes."""
    static = [
        node
        for nodeset in managed_nodesets(config)
        for node, _ in zip(
            node_names(config, nodeset), range(nodeset.node_count_static), strict=False
        )
    ]
    bounds = sorted(set(candidates))
    by_nodeset = map_reduce(state.trends.lulls(period, bounds, static), lambda lulls: lulls.nodeset)
    for nodeset, groups in by_nodeset.items():
        boot_hours = boot_seconds.get(nodeset, 0) / 3600
        cost = sum(lulls.cost + lulls.boots_hourly * boot_hours for lulls in groups)
        boots = sum(lulls.boots for lulls in groups)
        alternatives = []
        for rank, bound in enumerate(bounds):
            other_cost, other_boots = _replayed(groups, rank, bound, boot_hours)
            alternatives.append(
                {
                    "suspend_time": bound,
                    "saved": round(cost - other_cost, 6),
                    "more_boots": other_boots - boots,
                }
            )
        yield {
            "nodeset": nodeset,
            "current": _current(config, conf, nodeset),
            "idle_spells": sum(lulls.spells for lulls in groups),
            "alternatives": alternatives,
        }


def _replayed(
    groups: Sequence[Lulls], rank: int, bound: int, boot_hours: float
) -> tuple[float, int]:
    cost, boots = 0.0, 0
    for lulls in groups:
        if lulls.rank <= rank:
            cost += lulls.full_cost
        else:
            cost += lulls.hourly * (bound / 3600 + boot_hours * lulls.over)
            boots += lulls.spells * lulls.over
    return cost, boots


def _current(config: Config, conf: SlurmConf, nodeset: str) -> int | None:
    seconds = suspend_time(config, conf, nodeset)
    return None if math.isinf(seconds) else int(seconds)
