"""Write the cost history to a file.

It is safe while the cluster runs. The file is a copy of the state database, and
`slurm-gcp restore` reads it on this controller or on another.
"""

import argparse
from pathlib import Path

from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.model.errors import StateError, UsageError
from slurm_gcp.model.text import counted
from slurm_gcp.slurm.site_conf import same_file
from slurm_gcp.state import backups
from slurm_gcp.state.files import Files

EXAMPLE = "slurm-gcp backup /backup/slurm-gcp-$(date +%F).db"

_SQLITE = b"SQLite format 3\0"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a new file, or an earlier backup to replace")


def run(context: Context) -> int:
    arguments, database = context.arguments, context.state.database
    target: Path = arguments.file
    if not database.path.exists():
        raise StateError(f"There is nothing to back up: {database.path} does not exist.")
    _check(target, database.path)
    vms = sum(count for (count,) in database.read("SELECT count(*) FROM usage"))
    if database.trouble:
        raise database.trouble
    if not arguments.dry_run:
        backups.save(database, target, Files(None))
    if arguments.json:
        output.print_json({"dry_run": arguments.dry_run, "file": str(target), "vms": vms})
    else:
        verb = "Would write" if arguments.dry_run else "Wrote"
        output.say(f"{verb} the history of {counted(vms, 'VM')} to {target}.")
    return 0


def _check(target: Path, database: Path) -> None:
    if same_file(target, database):
        raise UsageError(f"{target} is the state database itself. Name another file.")
    if not target.absolute().parent.is_dir():
        raise UsageError(f"There is no folder {target.absolute().parent}. Make it first.")
    if target.is_file():
        with target.open("rb") as file:
            if file.read(len(_SQLITE)) in (_SQLITE, b""):
                return
    if target.exists():
        raise UsageError(f"{target} exists and is not a backup. Name another file.")
