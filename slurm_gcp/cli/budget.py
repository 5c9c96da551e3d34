"""Show what each budget has spent, what is left, and where it is heading.

The projection is the spend at the end of the period, at the average rate so far.
A job's owner sees the budgets of their own accounts.
"""

import argparse

from slurm_gcp import clock
from slurm_gcp.cli import output, owner, tables
from slurm_gcp.cli.context import Context
from slurm_gcp.limits import budgets
from slurm_gcp.model.cloud import Json
from slurm_gcp.report import budget as report
from slurm_gcp.report import owner_money

EXAMPLE = "slurm-gcp budget"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(context: Context) -> int:
    if slurm := owner.slurm_of(context):
        user = owner.read(context, slurm)
        rows, gaps = owner_money.budgets(user), owner_money.unavailable(user)
        currency, if_none = user.summary.currency, "No budget covers your accounts."
    else:
        site, now = context.site, clock.now()
        rows, gaps = [report.describe(standing, now) for standing in budgets.standings(site)], []
        if trouble := site.state.database.trouble:
            raise trouble
        currency = site.config.currency
        if_none = f"There is no budget. Add `budgets` to {context.config_path}."
    if context.arguments.json:
        output.print_json({"currency": currency, "budgets": rows, "unavailable": gaps})
        return 0
    if rows:
        output.say(f"In {currency}:")
        _print(rows)
    for line in gaps if rows else (if_none, *gaps):
        output.say(line)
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
            tables.bar(row["spent"] or 0, row["amount"], width=10, track=True),
            row["state"] if row["active"] else "not in force",
        )
    tables.console().print(table)
    for row in rows:
        for note in row["notes"]:
            output.say(f"{row['name']}: {note}")
