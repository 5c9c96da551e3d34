"""Keep a VM for debugging.

Its node is drained, and neither suspend nor sync deletes the VM until the hold
expires or `slurm-gcp release` ends it. A running job finishes; one that is
still waiting for the node to boot is requeued.
"""

import argparse

from slurm_gcp import clock
from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.cli.values import seconds
from slurm_gcp.model.text import clock_time, duration
from slurm_gcp.nodes import holds
from slurm_gcp.slurm import hostlist

EXAMPLE = "slurm-gcp hold hpc-cpu-3 --for 2h"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hostlist", help="the nodes, as Slurm writes them")
    parser.add_argument(
        "--for",
        dest="length",
        type=seconds,
        default="4h",
        metavar="TIME",
        help="such as 90s, 30m, 2h or 1d (default: %(default)s)",
    )


def run(context: Context) -> int:
    until = clock.now() + context.arguments.length
    change = holds.hold(context.site, context.named_nodes(context.arguments.hostlist), until)
    verb = "Would hold" if context.arguments.dry_run else "Holding"
    return show(
        context,
        change,
        f"{verb} {{}} for {duration(context.arguments.length)}, until {clock_time(until)}.",
        until=int(until),
    )


def show(context: Context, change: holds.Change, sentence: str, **more: object) -> int:
    nodes, failed = hostlist.fold(change.nodes), output.by_reason(change.failures)
    if context.arguments.json:
        report = {"dry_run": context.arguments.dry_run, "nodes": nodes, "failed": failed}
        output.print_json(report | more)
    else:
        if nodes or not failed:
            output.say(sentence.format(nodes) if nodes else "Nothing is held there.")
        for entry in failed:
            output.say(f"Failed: {entry['nodes']}: {entry['reason']}")
    return 1 if failed or context.site.problems else 0
