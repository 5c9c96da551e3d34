"""The page of `why`: the answer first, then the evidence."""

import time
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from slurm_gcp.cli import tables
from slurm_gcp.cli.status_view import limit_line
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.text import duration, one_line
from slurm_gcp.report.why_causes import Trouble

_MOST_EVENTS = 15
_MOST_HANDLES = 6
_BAD_NEWS = ("attempt_failed", "released", "boot_failed", "resume_died", "take_down", "fail_boot")


def page(report: Json, *, whole: bool) -> Group:
    parts: list[RenderableType] = [Text(one_line(report["verdict"]), "bold")]
    facts = _grid()
    previous = ""
    for label, text in _facts(report):
        tables.add_row(facts, Text("" if label == previous else label, "bold"), text)
        previous = label
    if facts.row_count:
        parts += ["", facts]
    if report["timeline"]:
        parts += ["", *_timeline(report, whole)]
    if console := report["console"]:
        parts += ["", Text(f"End of the console in {one_line(console['path'])}", "bold")]
        parts += [Text(f"  {one_line(line, 300)}") for line in console["lines"] or ["(empty)"]]
    if report["slurm_only"]:
        parts += [
            "",
            Text("This is from Slurm alone. An administrator also sees the history.", "dim"),
        ]
    return Group(*parts)


def _grid() -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    return grid


def _clock(moment: float, now: float) -> str:
    today = time.localtime(moment)[:3] == time.localtime(now)[:3]
    return time.strftime("%H:%M:%S" if today else "%b %d %H:%M:%S", time.localtime(moment))


def _facts(report: Json) -> Iterator[tuple[str, str]]:
    now, due = report["time"], report["next_time"]
    if report["detail"]:
        yield "Detail", report["detail"]
    if report["next"]:
        when = f" at {_clock(due, now)}, in {duration(due - now)}." if due else ""
        yield "Next", report["next"] + when
    if report["advice"]:
        yield "To do", report["advice"]
    if report["earlier"]:
        yield "Earlier", f"An attempt failed because {Trouble(**report['earlier']).clause}."
    for part in report["parts"]:
        state, cause = part["state"].lower(), part["cause"].replace("_", " ")
        note = "" if cause in (state, "ended") else f" ({cause})"
        yield "Parts", f"{_handles(part['jobs'])}: {state}{note}"
    for use in report["limits"]:
        yield "Limits", limit_line(use)
    for nodeset, reasons in report["obstacles"].items():
        if reasons:
            yield from (("Nodesets", f"{nodeset}: {each}") for each in reasons)
    if fitting := [name for name, reasons in report["obstacles"].items() if not reasons]:
        yield "Nodesets", f"{', '.join(fitting)}: the job fits"
    for gap in report["unread"]:
        yield "Unread", gap


def _handles(jobs: Sequence[str]) -> str:
    more = len(jobs) - _MOST_HANDLES
    return ", ".join(jobs[:_MOST_HANDLES]) + (f" and {more:,} more" if more > 0 else "")


def _timeline(report: Json, whole: bool) -> Iterator[RenderableType]:
    events = report["timeline"] if whole else report["timeline"][-_MOST_EVENTS:]
    title = Text("Timeline", "bold")
    if len(events) < len(report["timeline"]):
        title.append(
            f" (the last {len(events)} of {len(report['timeline']):,}; see --all)", "not bold dim"
        )
    yield title
    grid = _grid()
    for event in events:
        message = event["message"]
        if event["event"] == "released":
            # Its summary repeats the attempts above it.
            message = f"given back to Slurm: {message.partition(' Tried ')[0]}"
        hosts = one_line(event["nodes"], None if whole else 60) if report["kind"] == "job" else ""
        words = one_line(f"{hosts}: {message}" if hosts else message)
        line = Text(words, "yellow" if event["event"] in _BAD_NEWS else "")
        if event["operation"] and event["operation"] not in message:
            line.append(f"\n{one_line(event['operation'])}", "dim")
        tables.add_row(grid, Text(_clock(event["time"], report["time"]), "dim"), line)
    yield grid
