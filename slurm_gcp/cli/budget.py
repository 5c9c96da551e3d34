"""Show what each budget has spent, what is left, and where it is heading.

The projection is the spend at the end of the period, at the average rate so far.
"""

import argparse

from slurm_gcp import clock
from slurm_gcp.cli import output, tables
from slurm_gcp.cli.context import Context
from slurm_gcp.limits import budgets
from slurm_gcp.model.cloud import Json
from slurm_gcp.report import budget as report

EXAMPLE = "slurm-gcp budget"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(context: Context) -> int:
    site, now = context.site, clock.now()
    rows = [report.describe(standing, now) for standing in budgets.standings(site)]
    if trouble := site.state.database.trouble:
        raise trouble
    if context.arguments.json:
        output.print_json({"currency": site.config.currency, "budgets": rows})
    elif rows:
        _print(rows)
    else:
        output.say(f"There is no budget. Add `budgets` to {context.config_path}.")
    return 0


def _print(rows: list[Json]) -> None:
    table = tables.table("Budget", "Until", ">Amount", ">Spent", ">Left", ">Projected", "", "State")
    for row in rows:
        figures = (row[key] for key in ("amount", "spent", "left", "projected"))
        tables.add_row(
            table,
            row["name"],
            row["end"],
            *("-" if figure is None else f"{figure:,.2f}" for figure in figures),
            tables.bar(row["spent"], row["amount"], width=10, track=True),
            row["state"] if row["active"] else "not in force",
        )
    tables.console().print(table)
    for row in rows:
        for note in row["notes"]:
            output.say(f"{row['name']}: {note}")
