"""End a pause, a cooldown, or a stop after boot failures.

Remembered shortages are forgotten, and jobs that we put off may start at once.
A node that an administrator has drained stays drained.
"""

import argparse

from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.limits import waiting
from slurm_gcp.model.history import EVERYWHERE
from slurm_gcp.nodes.reopen import reopen
from slurm_gcp.slurm import hostlist

EXAMPLE = "slurm-gcp reopen gpu"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodesets", nargs="*", metavar="NODESET", help="default: every one")


def run(context: Context) -> int:
    arguments, site = context.arguments, context.site
    named = context.named_nodesets(arguments.nodesets)
    result = reopen(site, named or [EVERYWHERE])
    with site.best_effort("let the jobs start that a quota was too small for"):
        result.jobs += waiting.forget_quotas(site, named or site.config.nodeset)
    nodes, jobs = hostlist.fold(result.nodes), [job.handle for job in result.jobs]
    cooling = sorted({cooldown.nodeset for cooldown in result.cooldowns})
    if arguments.json:
        stops = [
            {"nodeset": stop.nodeset, "kind": stop.kind, "reason": stop.reason}
            for stop in result.stops
        ]
        report = {"stops": stops, "cooldowns": cooling, "nodes": nodes, "jobs": jobs}
        output.print_json({"dry_run": arguments.dry_run, **report})
        return 1 if site.problems else 0
    lines = [
        *(
            f"{'everywhere' if stop.nodeset == EVERYWHERE else stop.nodeset}: {stop.reason}"
            for stop in result.stops
        ),
        *(f"{name}: cooldown" for name in cooling),
        *([f"the drain of {nodes}"] if nodes else []),
        *([f"the wait of job {', '.join(jobs)}"] if jobs else []),
    ]
    if lines:
        output.say("Would end:" if arguments.dry_run else "Ended:")
    elif not site.problems:
        output.say("Nothing was paused, stopped or cooling down.")
    for line in lines:
        output.say(line, indent=2)
    return 1 if site.problems else 0
