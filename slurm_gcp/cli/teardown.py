"""Pause launches, then delete every VM, instance group and policy of ours.

It lists them and asks first. It refuses while a node has a job, and leaves held
VMs, unless forced. `slurm-gcp reopen` lets the cluster grow again.
"""

import argparse
import logging
import sys
from contextlib import redirect_stdout

from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.model.cloud import Json
from slurm_gcp.slurm import hostlist
from slurm_gcp.teardown import OurResources, inventory, tear_down

log = logging.getLogger(__name__)

EXAMPLE = "slurm-gcp teardown --dry-run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("-f", "--force", action="store_true", help="busy and held VMs too")


def run(context: Context) -> int:
    arguments, site = context.arguments, context.site
    found = left = inventory(site)
    with redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        _print("Ours in the cloud:", _report(found))
    done = False
    if found.obstacle and not arguments.force:
        log.error("%s Nothing was changed; --force goes ahead all the same.", found.obstacle)
    elif arguments.dry_run:
        done = True
    elif output.confirm("Pause launches and delete all of it?", yes=arguments.yes):
        with output.progress("Deleting"):
            left = tear_down(site, force=arguments.force)
        done = not (site.problems or left.instances or left.requests or left.policies)
        if not arguments.json:
            _print("Left:", _report(left))
    snapshot = left.snapshot
    for gap in filter(None, [*snapshot.unreachable.values(), *snapshot.gaps, snapshot.unswept]):
        site.problems.append(f"There may be more, since this could not be read: {gap}")
    for problem in site.problems:
        log.warning("%s", problem)
    if arguments.json:
        output.print_json(
            {"dry_run": arguments.dry_run, "found": _report(found), "left": _report(left)}
        )
    return 0 if done and not site.problems else 1


def _report(found: OurResources) -> Json:
    return {
        "vms": output.by_kind(found.instances),
        "held": hostlist.fold(vm.name for vm in found.held),
        "busy": hostlist.fold(found.busy),
        "groups": [request.name for request in found.requests],
        "policies": [policy.name for policy in found.policies],
    }


def _print(heading: str, report: Json) -> None:
    lines = [
        *(f"VMs {output.kind_line(kind)}" for kind in report["vms"]),
        *(f"instance group {name}" for name in report["groups"]),
        *(f"placement policy {name}" for name in report["policies"]),
        *(f"{word}: {report[word]}" for word in ("busy", "held") if report[word]),
    ]
    output.say(heading if lines else f"{heading} nothing.")
    for line in lines:
        output.say(line, indent=2)
