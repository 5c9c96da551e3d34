"""Estimate what VMs have cost, from their hours and the configuration's prices.

It is not the bill: disks, network and discounts are left out. Busy time is
sampled by sync, every 30 s. A shared VM is charged to whoever it was started for.
"""

import argparse
import csv
import re
import sys
from datetime import datetime

from slurm_gcp import clock
from slurm_gcp.cli import output, tables, values
from slurm_gcp.cli.context import Context
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import clock_time, one_line
from slurm_gcp.report.cost import GROUPINGS, Estimate, Row, caveats, estimate
from slurm_gcp.report.sync_health import SyncHealth

EXAMPLE = """\
slurm-gcp cost --by account,user --since 7d
slurm-gcp cost --since 2026-01-01 --until 2026-02-01 --csv"""

_USUAL_PERIOD = 30 * 86400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        type=_groupings,
        default=("account",),
        metavar="KEYS",
        help=f"one or more of {','.join(GROUPINGS)}; default: account",
    )
    when = "a date, or a length of time ago such as 7d"
    parser.add_argument("--since", metavar="WHEN", help=f"{when}; default: 30 days before the end")
    parser.add_argument("--until", metavar="WHEN", help="likewise, not included; default: now")
    parser.add_argument("--csv", action="store_true", help="print the rows as CSV")


def run(context: Context) -> int:
    arguments, now = context.arguments, clock.now()
    if arguments.csv and arguments.json:
        raise UsageError("Give --csv or --json, not both.")
    until = now if arguments.until is None else _moment("--until", arguments.until, now)
    since = until - _USUAL_PERIOD
    if arguments.since is not None:
        since = _moment("--since", arguments.since, now)
    if since >= until:
        raise UsageError(
            f"The period is empty: it runs from {clock_time(since)} to {clock_time(until)}. "
            "--since must be the earlier."
        )
    context.leave_no_trace = True
    config, state = context.config, context.state
    lives, health = state.usage.during(since, until), SyncHealth.of(state, now)
    if state.database.trouble:
        raise state.database.trouble
    result = estimate(config, lives, arguments.by, since, until, now)
    notes = list(caveats(result, lives, health, now - since))
    rows = [_fields(arguments.by, row) for row in result.rows]
    if arguments.json:
        output.print_json(
            {
                "estimate": True,
                "since": round(since),
                "until": round(until),
                "by": arguments.by,
                "rows": rows,
                "total": _fields((), result.total),
                "missing_prices": result.unpriced,
                "notes": notes,
            }
        )
    elif arguments.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([*arguments.by, *_fields((), result.total)])
        writer.writerows(map(_cell, row.values()) for row in rows)
        for note in notes:
            print(one_line(note), file=sys.stderr)
    else:
        output.say(f"From {clock_time(since)} to {clock_time(until)}:")
        _print_table(arguments.by, result)
        for note in notes:
            output.say(note)
    return 0


def _groupings(text: str) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(key.strip().lower() for key in text.split(",")))
    for key in keys:
        if key not in GROUPINGS:
            raise argparse.ArgumentTypeError(f"{key!r} is not one of {', '.join(GROUPINGS)}")
    return keys


def _moment(option: str, text: str, now: float) -> float:
    text = text.strip()
    try:
        if text == "now":
            return now
        if re.match(r"\d{4}-", text):
            return datetime.fromisoformat(re.sub("Z$", "+00:00", text)).timestamp()
        # A bare number could as well be a year, a date or days.
        if re.search("[a-zA-Z:]", text):
            return now - values.seconds(text)
    except (ValueError, OverflowError, argparse.ArgumentTypeError):
        pass
    raise UsageError(
        f"{option}: {text!r:.80} is neither a date such as 2026-01-31 or 2026-01-31T08:00, "
        "nor a length of time such as 12h or 7d."
    )


def _fields(by: tuple[str, ...], row: Row) -> Json:
    figures = {k: v and round(v, 6) for k, v in row._asdict().items() if k != "names"}
    figures["estimated_cost"] = figures.pop("cost")
    return {key: name or None for key, name in zip(by, row.names, strict=True)} | figures


def _cell(value: object) -> object:
    """Keep a name from being run as a formula by a spreadsheet."""
    if not isinstance(value, str):
        return f"{value:f}" if isinstance(value, float) else value
    text = one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _print_table(by: tuple[str, ...], result: Estimate) -> None:
    if not result.rows:
        output.say("No VM is on record.")
        return
    headers = [">VMs", ">VM hours", ">Booting", ">Idle", *[">Unpriced"] * bool(result.unpriced)]
    table = tables.table(*map(str.capitalize, by), *headers, ">Est. cost")
    total = result.total._replace(names=("Total", *[" "] * (len(by) - 1)))
    for row in (*result.rows, total):
        hours = [row.vm_hours, row.booting_hours, row.idle_hours]
        hours += [row.unpriced_hours] * bool(result.unpriced)
        more = "+" if row.unpriced_hours else ""
        cost = "unpriced" if row.cost is None else f"{row.cost:,.2f}{more}"
        names = (name or "(none)" for name in row.names)
        tables.add_row(table, *names, row.vms, *(f"{each:,.2f}" for each in hours), cost)
    tables.console().print(table)
