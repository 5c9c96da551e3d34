"""Stop launches in some nodesets, or everywhere, until `slurm-gcp reopen`.

Running VMs and their jobs go on. Powered-down nodes are drained, and waiting
jobs are told why.
"""

import argparse

from slurm_gcp import clock
from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.model.history import EVERYWHERE, Stop
from slurm_gcp.model.text import counted, one_line
from slurm_gcp.nodes import pauses
from slurm_gcp.slurm import hostlist

EXAMPLE = "slurm-gcp pause gpu --reason 'new image on its way'"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodesets", nargs="*", metavar="NODESET", help="default: every one")
    parser.add_argument("--reason", default="", help="for sinfo and the waiting jobs")


def run(context: Context) -> int:
    arguments, site = context.arguments, context.site
    names = context.named_nodesets(arguments.nodesets) or [EVERYWHERE]
    reason = ": ".join(filter(None, ("paused", one_line(arguments.reason, 150))))
    stops = [Stop(name, "pause", reason, clock.now()) for name in names]
    drained = {node for stop in stops for node in pauses.close(site, stop)}
    if arguments.json:
        output.print_json(
            {"dry_run": arguments.dry_run, "paused": names, "drained": hostlist.fold(drained)}
        )
    else:
        where = f"in {', '.join(names)}" if arguments.nodesets else "everywhere"
        verbs = ("Would pause", "drain") if arguments.dry_run else ("Paused", "drained")
        nodes = counted(len(drained), "powered-down node")
        output.say(f"{verbs[0]} launches {where}, and {verbs[1]} {nodes}.")
    return 1 if site.problems else 0
