"""End a hold.

The node goes back into scheduling. If Slurm has powered it down meanwhile, the
next sync deletes its VM.
"""

import argparse

from slurm_gcp.cli.context import Context
from slurm_gcp.cli.hold import show
from slurm_gcp.nodes import holds

EXAMPLE = "slurm-gcp release hpc-cpu-3"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hostlist", help="the nodes, as Slurm writes them")


def run(context: Context) -> int:
    change = holds.release(context.site, context.named_nodes(context.arguments.hostlist))
    return show(
        context, change, "Would release {}." if context.arguments.dry_run else "Released {}."
    )
