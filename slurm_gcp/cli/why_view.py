"""The page of `why`: the answer first, then the evidence."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence

from more_itertools import map_reduce
from rich.console import Console, Group
from rich.text import Text

from slurm_gcp.cli.status_view import limit_line
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.text import duration, one_line, some_of
from slurm_gcp.report.why.causes import without_zones
from slurm_gcp.report.why.verdict import Explanation

_MOST_EVENTS = 15
_MOST_HANDLES = 6
# Moments, lengths of time and the names of operations differ between repeats of one event.
_VARYING = re.compile(r"(\d{4}-\d\d-\d\d.)?\d\d:\d\d(:\d\d)?|\b[\d.]+ ?(s|min|h)\b|operation-\S+")
_BAD_NEWS = ("attempt_failed", "released", "boot_failed", "resume_died", "take_down", "fail_boot")


def page(report: Json, console: Console, *, whole: bool) -> Group:
    sections = [*_answer(report, console, _facts(report))]
    if report["timeline"]:
        folded = report["timeline"] if whole else _folded(report["timeline"], report["time"])
        events = folded if whole else folded[-_MOST_EVENTS:]
        title = Text.assemble(("Timeline", "bold"))
        if len(events) < len(folded):
            title.append(f" (the last {len(events)} of {len(folded):,}; see --all)")
        events = events if whole else list(_without_repeats(events))
        rows = [row for event in events for row in _event(report, event, whole)]
        sections.append([title, *_beside(console, rows, "dim")])
    if saved := report["console"]:
        lines = [Text(f"  {one_line(line, 300)}") for line in saved["lines"] or ["(empty)"]]
        sections.append([Text(f"End of the console in {one_line(saved['path'])}", "bold"), *lines])
    if report["slurm_only"]:
        sections.append([Text("From Slurm alone. The controller's history may tell more.", "dim")])
    return _spaced(sections)


def waiting(report: Json, console: Console) -> Group:
    """Give each answer once, with the jobs that it is for."""
    if not report["jobs"]:
        return Group(Text(f"No job of {one_line(report['user'])} is waiting."))
    alike = map_reduce(report["jobs"], lambda job: job["verdict"].replace(job["name"], "", 1))
    sections = []
    for job, *others in alike.values():
        names = some_of([other["name"] for other in others], _MOST_HANDLES)
        facts = [
            *_outlook(job),
            *([("Other jobs", f"The same goes for {names}.")] if others else []),
        ]
        verdict, rest = _answer(job, console, facts)
        sections.append([*verdict, *rest])
    return _spaced([*sections, [Text("`slurm-gcp why JOB` tells more about one job.", "dim")]])


def _answer(
    report: Json, console: Console, facts: Iterable[tuple[str, str]]
) -> tuple[list[Text], list[Text]]:
    rows = [
        ("" if number else label, Text(one_line(text)))
        for label, texts in map_reduce(facts, lambda pair: pair[0], lambda pair: pair[1]).items()
        for number, text in enumerate(texts)
    ]
    verdict = [("", Text(one_line(report["verdict"]), "bold"))]
    return _beside(console, verdict), _beside(console, rows, "bold")


def _spaced(sections: Iterable[list[Text]]) -> Group:
    return Group(*[line for section in sections if section for line in (Text(), *section)][1:])


def _folded(events: Sequence[Json], now: float) -> list[Json]:
    """Show an event that recurs once, where it last happened."""
    alike = map_reduce(
        enumerate(events),
        lambda pair: (pair[1]["event"], pair[1]["nodes"], _VARYING.sub("", pair[1]["message"])),
    )
    folded = []
    for pairs in sorted(alike.values(), key=lambda pairs: pairs[-1][0]):
        first, latest = pairs[0][1], pairs[-1][1]
        repeats = f" ({len(pairs):,} times since {_clock(first['time'], now)})"
        folded.append(latest | {"repeats": repeats if pairs[1:] else ""})
    return folded


def _beside(console: Console, rows: Sequence[tuple[str, Text]], style: str = "") -> list[Text]:
    """Wrap each text beside its label."""
    widest = max((len(label) for label, _ in rows), default=0)
    margin, lines = widest + 2 if widest else 0, []
    for label, text in rows:
        for number, line in enumerate(text.wrap(console, max(20, console.width - margin))):
            line.rstrip()
            lines.append(Text.assemble((("" if number else label).ljust(margin), style), line))
    return lines


def _clock(moment: float, now: float) -> str:
    today = time.localtime(moment)[:3] == time.localtime(now)[:3]
    return time.strftime("%H:%M:%S" if today else "%b %d %H:%M:%S", time.localtime(moment))


def _outlook(report: Json) -> Iterator[tuple[str, str]]:
    now, due = report["time"], report["next_time"]
    if report["detail"]:
        yield "Detail", report["detail"]
    if report["next"]:
        when = f" at {_clock(due, now)}, in {duration(due - now)}." if due else ""
        yield "Next", report["next"] + when
    if report["advice"]:
        yield "To do", report["advice"]


def _facts(report: Json) -> Iterator[tuple[str, str]]:
    yield from _outlook(report)
    if report["outdated"]:
        yield "Outdated", report["outdated"]
    if report["earlier"]:
        yield "Earlier", f"An attempt failed because {Explanation(**report['earlier']).clause}."
    for part in report["parts"]:
        state, cause = part["state"].lower(), part["cause"].replace("_", " ")
        note = "" if cause in (state, "ended") else f" ({cause})"
        yield "Parts", f"{some_of(part['jobs'], _MOST_HANDLES)}: {state}{note}"
    for use in report["limits"]:
        yield "Limits", limit_line(use)
    for nodeset, reasons in report["obstacles"].items():
        if reasons:
            yield from (("Nodesets", f"{nodeset}: {reason}") for reason in reasons)
    if fitting := [name for name, reasons in report["obstacles"].items() if not reasons]:
        yield "Nodesets", f"{', '.join(fitting)}: the nodes suit the job"
    for gap in report["unread"]:
        yield "Unread", gap


def _without_repeats(events: Sequence[Json]) -> Iterator[Json]:
    """Give the cloud's words once, however many zones and machine types they were said of."""
    said = set()
    for event in events:
        ours, _, theirs = event["message"].partition("): ")
        gist = without_zones(theirs).replace(event["machine_type"] or "", "")
        if event["event"] != "attempt_failed" or not theirs:
            yield event
        elif gist in said:
            yield event | {"message": f"{ours}), as above"}
        else:
            said.add(gist)
            yield event


def _event(report: Json, event: Json, whole: bool) -> Iterator[tuple[str, Text]]:
    clock, message = _clock(event["time"], report["time"]), event["message"]
    if event["event"] == "released":
        # Its summary repeats the attempts above it.
        message = f"given back to Slurm: {message.partition(' Tried ')[0]}"
    hosts = one_line(event["nodes"], None if whole else 60) if report["kind"] == "job" else ""
    words = one_line(f"{hosts}: {message}" if hosts else message) + event.get("repeats", "")
    yield clock, Text(words, "yellow" if event["event"] in _BAD_NEWS else "")
    if event["operation"] and event["operation"] not in message:
        yield "", Text(one_line(event["operation"]), "dim")
