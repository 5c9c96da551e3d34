"""The screen of `status`. It gives up detail, step by step, until it fits."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

from more_itertools import map_reduce
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from slurm_gcp.cli import tables
from slurm_gcp.model.cloud import Json, last_segment, region_of
from slurm_gcp.model.text import counted, duration, one_line, some_of, vm_kind
from slurm_gcp.report import replacement, warm
from slurm_gcp.report.counts import PHASES

_SMALLEST_SCREEN = 24
# The most nodesets, entries under each label, and lines for each entry.
_STEPS = (
    (40, 12, 4),
    (16, 6, 3),
    (10, 4, 2),
    (8, 3, 2),
    (8, 3, 1),
    (6, 2, 1),
    (4, 1, 1),
    (2, 1, 1),
)
_LABEL_WIDTH = 10
_LONGEST_HOSTLIST = 28
_STYLES = {
    **dict.fromkeys(("Problem", "Failed"), "bold red"),
    **dict.fromkeys(("Mismatch", "Closed", "Cooldown", "Shortage", "Budget"), "bold yellow"),
}
_CAUSES = {
    "stockout": "no capacity",
    "quota": "no quota",
    "invalid": "the cloud refuses the request",
    "conflict": "another VM has the name",
}
_PURPOSES = {"detour": "sending a job elsewhere", "trial": "trying one VM of a stopped nodeset"}
_SYNC_WILL = {
    "wait": "sync waits",
    "delete": "sync will delete the VM",
    "take_down": "sync will take it down",
    "fail_boot": "sync will power it down",
    "end_jobs": "sync will requeue its jobs",
    "relaunch": "sync will resume it again",
    "release": "sync will give it back to Slurm",
    "retire": "sync will power it down when idle",
    "restore": "sync will put it back in service",
    "drain": "sync will drain it",
    "undrain": "sync will undrain it",
    "power_up": "sync will power it up",
}


def screen(report: Json, console: Console, *, whole: bool) -> Group:
    entries = map_reduce(_entries(report, whole), lambda pair: pair[0], lambda pair: pair[1])
    if whole:
        return _draw(report, entries, console, None, None, None)
    for step in _STEPS:
        drawn = _draw(report, entries, console, *step)
        # One line is left for the prompt.
        if len(console.render_lines(drawn)) < max(console.height, _SMALLEST_SCREEN):
            break
    return drawn


def _draw(
    report: Json,
    entries: dict[str, list[str]],
    console: Console,
    most_nodesets: int | None,
    most_entries: int | None,
    most_lines: int | None,
) -> Group:
    lines, cut = [], len(report["nodesets"][:most_nodesets]) < len(report["nodesets"])
    width = max(20, console.width - _LABEL_WIDTH)
    for label, texts in entries.items():
        shown = texts[:most_entries]
        for number, text in enumerate(shown, 1):
            left_out = len(texts) - number if number == len(shown) else 0
            wrapped, shortened = _wrap(text, console, width, most_lines, left_out)
            cut = cut or shortened
            for line in wrapped:
                head = label if number == 1 and line is wrapped[0] else ""
                style = _STYLES.get(head, "bold")
                lines.append(Text.assemble((head.ljust(_LABEL_WIDTH), style), line))
    return Group(
        _headline(report),
        Text(),
        _nodesets(report["nodesets"], most_nodesets),
        *([Text(), *lines] if lines else []),
        *([Text("Shortened to fit; --all shows everything.", "dim")] if cut else []),
    )


def _wrap(
    text: str, console: Console, width: int, most: int | None, left_out: int
) -> tuple[list[Text], bool]:
    """Return the lines, and whether they leave anything out."""
    lines = list(Text(one_line(text)).wrap(console, width))
    kept = lines[:most]
    if len(kept) < len(lines):
        kept[-1] = Text(f"{kept[-1].plain.rstrip()} {lines[len(kept)].plain.rstrip()} ...")
    for line in kept:
        line.rstrip()
    more = f" (+{left_out:,} more)" if left_out else ""
    kept[-1].truncate(width - len(more), overflow="ellipsis")
    kept[-1].append(more, "dim")
    return kept, bool(more) or len(kept) < len(lines)


def _headline(report: Json) -> Text:
    if report["slurm_only"]:
        return Text(f"Cluster {one_line(report['cluster'])}, as Slurm shows it to you.")
    count, synced = len(report["problems"]), report["last_sync"]
    verdict = (counted(count, "problem"), "bold red") if count else ("OK", "bold green")
    age = f"Last sync {duration(report['time'] - synced)} ago." if synced else "No sync on record."
    return Text.assemble(f"Cluster {one_line(report['cluster'])}: ", verdict, f". {age}")


def _nodesets(nodesets: Sequence[Json], most: int | None) -> Table:
    columns = (*PHASES, "vms")
    rows = list(nodesets)
    if most and len(rows) > most:
        rows.sort(key=lambda row: (-(row["failed"] or 0), -(row["vms"] or row["up"] or 0)))
        rows, rest = rows[: most - 1], rows[most - 1 :]
        sums = {
            key: None if any(row[key] is None for row in rest) else sum(row[key] for row in rest)
            for key in columns
        }
        rows.append({"name": f"({len(rest):,} more)", **sums})
    table = tables.table("NODESET", *(f">{column.upper().replace('_', ' ')}" for column in columns))
    for row in rows:
        tables.add_row(table, row["name"], *(_cell(key, row[key]) for key in columns))
    return table


def _cell(column: str, count: int | None) -> Text:
    if not count:
        return Text("?" if count is None else "0", "dim")
    return Text(f"{count:,}", "bold red" if column == "failed" else "")


def _entries(report: Json, whole: bool) -> Iterator[tuple[str, str]]:
    now = report["time"]

    def nodes(entry: Json) -> str:
        hosts = entry["nodes"]
        if whole or len(hosts) <= _LONGEST_HOSTLIST:
            return str(hosts)
        start = hosts[: max(_LONGEST_HOSTLIST - 8, hosts.find(","))].rpartition(",")[0]
        return f"{start},... ({counted(entry['count'], 'node')})" if start else str(hosts)

    for problem in report["problems"]:
        # These two only sum up the lists that follow.
        if problem["kind"] not in ("mismatch", "failed"):
            yield "Problem", problem["message"]
    for mismatch in report["mismatches"]:
        yield (
            "Mismatch",
            f"{nodes(mismatch)}: {mismatch['reason']}; {_SYNC_WILL[mismatch['action']]}",
        )
    for marked in report["out_of_service"]:
        yield marked["state"].title(), f"{nodes(marked)}: {marked['reason'] or 'no reason given'}"
    for stop in report["stops"]:
        command = " ".join(filter(None, ("slurm-gcp reopen", stop["nodeset"])))
        since = f"{duration(now - stop['since'])} ago; `{command}` ends it"
        yield "Closed", f"{stop['nodeset'] or 'every nodeset'}: {stop['reason']} ({since})"
    for window in report["closed_windows"]:
        yield "Closed", f"{window['nodeset']}: {window['reason']}"
    for cooldown in report["cooldowns"]:
        cause = _PURPOSES.get(cooldown["kind"], cooldown["cause"])
        words = _CAUSES.get(cause, cause) or "a launch failed"
        yield "Cooldown", f"{nodes(cooldown)}, {duration(cooldown['until'] - now)} left: {words}"
    for text in _shortages(report["shortages"], now):
        yield "Shortage", text
    for hold in report["holds"]:
        yield "Held", f"{nodes(hold)}, {duration(hold['until'] - now)} left"
    for request in report["flex_requests"]:
        waited = f"{duration(now - request['since'])} so far, as {request['group']}"
        yield "Queued", f"{nodes(request)}: flex-start, {waited}. {request['note']}"
    for group in report["waiting"]:
        jobs = ", ".join(group["jobs"]) if whole else some_of(group["jobs"], 3)
        yield "Waiting", f"{counted(group['count'], 'job')} ({jobs}): {group['reason']}"
    for entry in report["warm"]:
        yield "Warm", warm.line(entry)
    for entry in (*report["outdated"], *report["outdated_unknown"]):
        yield "Outdated", f"{nodes(entry)}: {entry['reason']}"
    for entry in report["replacing"]:
        yield "Replacing", replacement.line(entry)
    for limit in report["limits"]:
        yield "Limits", limit_line(limit)
    for line in _budget_lines([budget for budget in report["budgets"] if budget["active"]], whole):
        yield "Budget", line
    for text in _vms(report["vms"]):
        yield "VMs", text
    for listed in report.get("nodes", ()):
        yield "Nodes", f"{listed['state'].replace('_', ' ')}: {listed['nodes']}"
    for gap in report["unavailable"]:
        yield "Not shown", gap


def _budget_lines(budgets: Sequence[Json], whole: bool) -> Iterator[str]:
    for budget in budgets:
        if whole or budget["state"] != "ok":
            yield _budget_line(budget)
    notes = ((note, budget["name"]) for budget in budgets for note in budget["notes"])
    for note, names in map_reduce(notes, itemgetter(0), itemgetter(1)).items():
        yield f"{', '.join(names) if whole else some_of(names, 3)}: {note}"


def _budget_line(budget: Json) -> str:
    verdict = {"ok": "", "warning": " (warning)", "spent": ", so its jobs wait"}[budget["state"]]
    spent = "is" if budget["spent"] is None else f"has spent {budget['spent']:,.2f} of"
    return f"{budget['name']} {spent} {budget['amount']:,.2f}{verdict}."


def limit_line(use: Json) -> str:
    used, maximum = (f"{use[key]:,.2f}".removesuffix(".00") for key in ("used", "maximum"))
    full = " (full)" if use["used"] >= use["maximum"] else ""
    return f"{used} of {maximum}{full}: {use['limit']}"


def _machine(kind: Json) -> str:
    machine_type, model = kind["machine_type"], kind["provisioning_model"]
    if model in ("STANDARD", "SPOT"):
        return vm_kind(machine_type, model)
    return f"{model.lower().replace('_', '-')} {machine_type}"


def _zones(zones: Sequence[str]) -> str:
    """Fold zones as a hostlist folds nodes.

    >>> _zones(["us-east1-c", "us-east1-b", "us-west1-a"])
    'us-east1-[b,c], us-west1-a'
    """
    regions = map_reduce(sorted(set(zones)), region_of, lambda zone: zone.split("-")[-1])
    return ", ".join(
        f"{region}-[{','.join(ends)}]" if len(ends) > 1 else f"{region}-{ends[0]}"
        for region, ends in regions.items()
    )


def _shortages(shortages: Sequence[Json], now: float) -> Iterator[str]:
    groups = map_reduce(
        shortages,
        lambda shortage: (
            shortage["cause"],
            shortage["size"],
            _machine(shortage),
            shortage["reservation"],
        ),
    )
    for (cause, size, machine, reservation), some in groups.items():
        source = f" from {last_segment(reservation)}" if reservation else ""
        zones = _zones([shortage["zone"] for shortage in some])
        left = duration(max(shortage["until"] for shortage in some) - now)
        yield f"{_CAUSES[cause]} for {size:,} {machine}{source} in {zones}, {left} left"


def _vms(kinds: Sequence[Json]) -> Iterator[str]:
    totals = map_reduce(
        kinds,
        lambda kind: f"{_machine(kind)} in {kind['zone']}{', stopped' if kind['stopped'] else ''}",
        lambda kind: kind["count"],
        sum,
    )
    for words, count in sorted(totals.items(), key=lambda pair: -pair[1]):
        yield f"{count:,} {words}"
