"""Review a period: idle cost, SuspendTime, boot times, preemptions and stockouts.

What another SuspendTime would have saved is worked out from each node's waits for its
next job, as if the same jobs had come to the same nodes. It counts the cost of the boots.
"""

import argparse
from collections.abc import Iterable, Sequence

from slurm_gcp.cli import output, periods, tables, values
from slurm_gcp.cli.context import Context
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.text import clock_time, counted, duration, vm_kind
from slurm_gcp.report.trends import SUSPEND_TIMES, trends

EXAMPLE = """\
slurm-gcp report --month last
slurm-gcp report --since 7d --suspend-time 90s,15m"""

_MOST_TIMES = 20
_MOST_ROWS = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    periods.add_arguments(parser)
    parser.add_argument(
        "--suspend-time",
        type=_times,
        default=SUSPEND_TIMES,
        metavar="TIMES",
        help=f"the values to try; default: {','.join(map(duration, SUSPEND_TIMES))}",
    )


def run(context: Context) -> int:
    arguments = context.arguments
    period = periods.chosen(arguments)
    context.read_in_place()
    config, state = context.config, context.state
    report = trends(config, state, context.slurm.conf, period, arguments.suspend_time)
    if state.database.trouble:
        raise state.database.trouble
    if arguments.json:
        output.print_json(report)
        return 0
    output.say(f"From {clock_time(period.since)} to {clock_time(period.until)}:")
    if not report["idle"]:
        output.say("No VM is on record.")
    else:
        _idle(report)
        _suspend_times(report)
        _boots(report)
    _capacity(report)
    print()
    for note in report["notes"]:
        output.say(note)
    return 0


def _times(text: str) -> list[int]:
    if text.count(",") >= _MOST_TIMES:
        raise argparse.ArgumentTypeError(f"give at most {_MOST_TIMES}")
    return [values.seconds(word.strip()) for word in text.split(",")]


def _section(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    output.say(title)
    table = tables.table(*headers)
    for row in rows:
        tables.add_row(table, *row)
    if table.row_count:
        tables.console().print(table)


def _money(amount: float | None) -> str:
    return "unpriced" if amount is None else f"{amount:,.2f}"


def _idle(report: Json) -> None:
    rows = report["idle"]
    idle, cost = (sum(row[key] or 0 for row in rows) for key in ("idle_cost", "cost"))
    hours = sum(row["idle_hours"] for row in rows)
    _section(
        f"Idle time cost {idle:,.2f} of {cost:,.2f} {report['currency']} ({idle / cost:.0%})."
        if cost
        else f"VMs were idle for {hours:,.1f} hours.",
        ("Nodeset", ">Cost", ">Idle cost", ">Idle hours", ">Of its time", ""),
        (
            (
                row["nodeset"],
                _money(row["cost"]),
                _money(row["idle_cost"]),
                f"{row['idle_hours']:,.1f}",
                f"{row['idle_hours'] / (row['vm_hours'] or 1):.0%}",
                tables.bar(row["idle_hours"], row["vm_hours"], track=True),
            )
            for row in rows
        ),
    )


def _suspend_times(report: Json) -> None:
    if not report["suspend_time"]:
        _section("No dynamic node is on record as having waited for a next job.", (), ())
    for nodeset in report["suspend_time"]:
        rows, current = nodeset["alternatives"], nodeset["current"]
        most = max(row["saved"] for row in rows)
        now = "" if current is None else f"; it is {duration(current)} now"
        _section(
            f"Another SuspendTime for {nodeset['nodeset']} "
            f"({counted(nodeset['idle_spells'], 'idle spell')}{now}):",
            (">SuspendTime", ">More boots", ">Would save", ""),
            (
                (
                    duration(row["suspend_time"]),
                    f"{row['more_boots']:+,}",
                    _money(row["saved"]),
                    tables.bar(row["saved"], most),
                )
                for row in rows
            ),
        )


def _boots(report: Json) -> None:
    keys = ("median_seconds", "p95_seconds", "max_seconds")
    longest = max((row["median_seconds"] or 0 for row in report["boots"]), default=0)
    if report["boots"]:
        _section(
            "Boot times, from the resume to slurmd's registration:",
            ("Nodeset", ">Boots", ">Failed", ">Median", ">95%", ">Slowest", "Median"),
            (
                (
                    row["nodeset"],
                    f"{row['count']:,}",
                    f"{row['failed']:,}",
                    *("-" if row[key] is None else duration(row[key]) for key in keys),
                    tables.bar(row["median_seconds"] or 0, longest),
                )
                for row in report["boots"]
            ),
        )
    if report["slowest_boots"]:
        _section(
            "The slowest boots:",
            ("Node", "Zone", "Machine type", "Created", ">Took"),
            (
                (
                    *(row[key] for key in ("node", "zone", "machine_type")),
                    clock_time(row["created"]),
                    duration(row["seconds"]),
                )
                for row in report["slowest_boots"]
            ),
        )


def _capacity(report: Json) -> None:
    for key, noun, header, other in (
        ("preemptions", "preemption", ">Spot VMs made", "spot_vms"),
        ("stockouts", "stockout", ">VMs asked for", "vms"),
    ):
        rows = report[key]
        shown = f"; the {_MOST_ROWS} worst places" if len(rows) > _MOST_ROWS else ""
        _section(
            f"{counted(sum(row['count'] for row in rows), noun)}{shown}{':' if rows else '.'}",
            ("Zone", "Machine type", header, f">{key.capitalize()}", ""),
            (
                (
                    row["zone"],
                    vm_kind(row["machine_type"], row.get("provisioning_model", "")),
                    f"{row[other]:,}",
                    f"{row['count']:,}",
                    tables.bar(row["count"], rows[0]["count"]),
                )
                for row in rows[:_MOST_ROWS]
            ),
        )
