"""Show the price of everything that a nodeset could get.

A price typed under `prices` in the configuration wins. Any other comes from the Cloud
Billing catalogue, which --update fetches. From then on, sync fetches it once a day.
"""

import argparse

from slurm_gcp.cli import output, tables
from slurm_gcp.cli.context import Context
from slurm_gcp.limits import metering, prices
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.text import clock_time
from slurm_gcp.report.prices import price_list

EXAMPLE = "slurm-gcp prices --update"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--update", action="store_true", help="fetch the catalogue first")


def run(context: Context) -> int:
    arguments = context.arguments
    if not arguments.update:
        context.only_reads()
    site = context.site
    if arguments.update:
        with site.best_effort("fetch the prices"), output.progress("Fetching the catalogue"):
            prices.fetch(site)
            metering.tidy_history(site)
    rows, fetched = price_list(site), site.state.prices.content
    if arguments.json:
        output.print_json(
            {
                "currency": site.config.currency,
                "fetched": fetched and round(fetched.fetched),
                "prices": rows,
                "dry_run": arguments.dry_run,
                "problems": site.problems,
            }
        )
    else:
        _print(rows, site.config.currency)
        if fetched and prices.covers(fetched, site.config):
            output.say(f"The catalogue was fetched at {clock_time(fetched.fetched)}.")
        elif not arguments.update and any(row["hourly"] is None for row in rows):
            output.say("Run `slurm-gcp prices --update` to fetch Google's prices.")
        if any(row["missing"] for row in rows):
            output.say("Where the catalogue lacks a part, type the VM's price under `prices`.")
    return 1 if site.problems else 0


def _print(rows: list[Json], currency: str) -> None:
    table = tables.table("Nodesets", "Machine type", "Model", "Region", f">{currency}/h", "Source")
    for row in rows:
        lacking = f"lacks {', '.join(row['missing'])}" if row["missing"] else ""
        tables.add_row(
            table,
            ", ".join(row["nodesets"]),
            *(row[key] for key in ("machine_type", "provisioning_model", "region")),
            "unknown" if row["hourly"] is None else f"{row['hourly']:,.4f}",
            row["source"] or lacking,
        )
    tables.console().print(table)
