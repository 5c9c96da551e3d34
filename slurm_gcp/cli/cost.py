"""Estimate what VMs have cost, and who pays.

Each job pays for the part of a VM that it held, for as long as it held it, and for
the boot that it caused. Time that no job held is idle. It is not the bill: network
and licences are left out.

A job's owner sees their own jobs and the totals of their accounts, for the last 7 or
30 days, this month or last month. Single jobs are published for 7 days.
"""

import argparse
import csv
import re
import sys

from slurm_gcp.cli import output, owner, periods, tables
from slurm_gcp.cli.context import Context
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.summary import THIRTY_DAYS, WEEK, Summary
from slurm_gcp.model.text import clock_time, one_line
from slurm_gcp.report import owner_money
from slurm_gcp.report.cost import GROUPINGS, Estimate, Row, estimate
from slurm_gcp.state.spend import Period
from slurm_gcp.state.usage import MAX_AGE

EXAMPLE = """\
slurm-gcp cost --by account,user --since 7d
slurm-gcp cost --month 2026-01 --csv
slurm-gcp cost --job 4242"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        type=_groupings,
        metavar="KEYS",
        help=f"one or more of {','.join(GROUPINGS)}; default: account, or job with --job",
    )
    parser.add_argument(
        "--job",
        type=_job_ids,
        action="extend",
        metavar="IDS",
        help="only these jobs, whenever they ran; an array's id gives all its tasks",
    )
    parser.add_argument(
        "--account", type=_names, action="extend", metavar="NAMES", help="only these accounts"
    )
    periods.add_arguments(parser)
    parser.add_argument("--csv", action="store_true", help="print the rows as CSV")


def run(context: Context) -> int:
    arguments = context.arguments
    if arguments.csv and arguments.json:
        raise UsageError("Give --csv or --json, not both.")
    period = periods.chosen(arguments, MAX_AGE) if arguments.job else periods.chosen(arguments)
    since, until, _ = period
    arguments.by = arguments.by or (("job",) if arguments.job else ("account",))
    only = {key: names for key in ("job", "account") if (names := getattr(arguments, key))}
    if slurm := owner.slurm_of(context):
        user = owner.read(context, slurm)
        name = _published_period(arguments, period, user.summary)
        result = owner_money.estimate(user, name, arguments.by, only)
        (since, until), currency = user.summary.periods[name], user.summary.currency
    else:
        context.read_in_place()
        result = estimate(context.config, context.state, period, arguments.by, only)
        if trouble := context.state.database.trouble:
            raise trouble
        currency = context.config.currency
    notes = result.notes
    rows = [_fields(arguments.by, row) for row in result.rows]
    if arguments.json:
        output.print_json(
            {
                "estimate": True,
                "currency": currency,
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
        output.say(f"From {clock_time(since)} to {clock_time(until)}, in {currency}:")
        _print_table(arguments.by, result)
        for note in notes:
            output.say(note)
    return 0


def _published_period(arguments: argparse.Namespace, period: Period, summary: Summary) -> str:
    by_job = arguments.job or "job" in arguments.by
    if arguments.since is arguments.until is arguments.month is None:
        return WEEK if by_job else THIRTY_DAYS
    since, until, now = period
    for name, bounds in summary.periods.items():
        # The periods that end now have moved on since they were published.
        age = now - summary.time if name in (WEEK, THIRTY_DAYS) else 0
        is_same = abs(bounds[0] + age - since) < 1 and abs(bounds[1] + age - until) < 1
        if is_same and (name == WEEK or not by_job):
            return name
    raise UsageError(
        "That period is not published for job owners. Use --since 7d, --since 30d, --month or "
        "--month last; for single jobs, only the first. An administrator can give any period."
    )


def _groupings(text: str) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(key.strip().lower() for key in text.split(",")))
    for key in keys:
        if key not in GROUPINGS:
            raise argparse.ArgumentTypeError(f"{key!r} is not one of {', '.join(GROUPINGS)}")
    return keys


def _names(text: str) -> list[str]:
    if names := [name for word in text.split(",") if (name := word.strip())]:
        return names
    raise argparse.ArgumentTypeError("it is empty")


def _job_ids(text: str) -> list[str]:
    for job in _names(text):
        if not re.fullmatch(r"[0-9]+([_+][0-9]+)?", job):
            raise argparse.ArgumentTypeError(f"{job!r:.80} is not a job id such as 42 or 42_7")
    return _names(text)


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
        tables.add_row(table, *names, row.vms, *(f"{figure:,.2f}" for figure in hours), cost)
    tables.console().print(table)
