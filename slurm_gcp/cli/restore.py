"""Add the cost history in a backup to this controller's.

Nothing is removed and nothing is counted twice, so it also joins the histories
of a primary and a backup controller. Pauses, stops and events are not touched.
"""

import argparse
import logging
from pathlib import Path

from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import counted

log = logging.getLogger(__name__)

EXAMPLE = "slurm-gcp restore /backup/slurm-gcp-2030-01-31.db --dry-run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="from `slurm-gcp backup`, or a state.db")


def run(context: Context) -> int:
    arguments, source = context.arguments, context.arguments.file
    if not source.is_file():
        raise UsageError(f"{source} is not a file. Give one from `slurm-gcp backup`.")
    merged = context.state.restore(source)
    if merged.is_partial:
        log.error("%s is damaged. Only what could be read was taken.", source)
    if arguments.json:
        totals = {"vms_added": merged.vms_added, "vms_known": merged.vms_known}
        output.print_json({"dry_run": arguments.dry_run, **totals, "partial": merged.is_partial})
    else:
        verb = "Would add" if arguments.dry_run else "Added"
        output.say(
            f"{verb} the history of {counted(merged.vms_added, 'VM')}; "
            f"{merged.vms_known:,} were known already."
        )
    return int(merged.is_partial)
