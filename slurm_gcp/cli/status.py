"""Show what is running, and what is wrong, on one screen.

It reads what a sync pass reads, and changes nothing. The exit status is 0 when
all is well, and 1 when something needs an administrator. A shortage, a pause,
a hold or a full limit is shown, but is no fault.

A job's owner gets what Slurm shows them, and the budgets of their accounts.
"""

import argparse
import json
from collections.abc import Iterator
from contextlib import closing, suppress

from slurm_gcp import clock
from slurm_gcp.cli import output, owner, values
from slurm_gcp.cli.context import Context
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import StateError
from slurm_gcp.report import owner_money, owner_status
from slurm_gcp.report.status import status

EXAMPLE = "slurm-gcp status --nodes\nslurm-gcp status --watch 30s"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nodes", action="store_true", help="list the nodes too, as hostlists")
    parser.add_argument("--all", action="store_true", help="shorten nothing to fit the screen")
    parser.add_argument(
        "--watch",
        nargs="?",
        const=10,
        type=values.seconds,
        metavar="EVERY",
        help="refresh until Ctrl-C (default: every 10s)",
    )


def run(context: Context) -> int:
    arguments = context.arguments
    if arguments.watch:
        with suppress(KeyboardInterrupt):
            _watch(context)
        return 0
    with output.progress("Comparing Slurm with the cloud"):
        report = _read(context)
    if arguments.json:
        output.print_json(report)
    else:
        from slurm_gcp.cli import status_view, tables

        console = tables.console()
        console.print(status_view.screen(report, console, whole=arguments.all or arguments.nodes))
    return 1 if report["problems"] else 0


def _read(context: Context) -> Json:
    """Read through a context of its own, since each works on one copy of the database."""
    with closing(Context(context.arguments, context.start, changes=False)) as fresh:
        fresh.leave_no_trace = True
        if slurm := owner.slurm_of(fresh):
            budgets = []
            with suppress(StateError):
                budgets = owner_money.budgets(owner.read(fresh, slurm))
            return owner_status.status(slurm, budgets, with_nodes=context.arguments.nodes)
        return status(fresh.site, fresh.loaded[1], with_nodes=context.arguments.nodes)


def _reports(context: Context) -> Iterator[Json]:
    while True:
        yield _read(context)
        clock.sleep(context.arguments.watch)


def _watch(context: Context) -> None:
    from rich.live import Live

    from slurm_gcp.cli import status_view, tables

    arguments, console = context.arguments, tables.console()
    whole = arguments.all or arguments.nodes
    if arguments.json:
        for report in _reports(context):
            print(json.dumps(report), flush=True)
    elif console.is_terminal:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            live.update("Comparing Slurm with the cloud", refresh=True)
            for report in _reports(context):
                live.update(status_view.screen(report, console, whole=whole), refresh=True)
    else:
        for report in _reports(context):
            console.print(status_view.screen(report, console, whole=whole), "")
