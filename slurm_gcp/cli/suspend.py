"""Delete the VMs of nodes.

Only VMs that are ours are deleted, and a held one never is. A node with a job
is refused unless forced, and so is a flex-start request that a job waits for.
A VM that is already gone counts as success.
"""

import argparse

from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.nodes import site_programs
from slurm_gcp.slurm import hostlist

EXAMPLE = "slurm-gcp suspend 'hpc-cpu-[0-3]' --wait"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hostlist", help="the nodes, as Slurm writes them")
    parser.add_argument("-f", "--force", action="store_true", help="even under a running job")
    parser.add_argument("--wait", action="store_true", help="until the VMs are gone")


def run(context: Context) -> int:
    nodes, others = context.our_nodes(context.arguments.hostlist)
    passed_on = others if context.start.by_slurm and context.changes else []
    with site_programs.suspending(context.config, context.slurm, passed_on):
        return _suspend(context, nodes, others)


def _suspend(context: Context, nodes: list[str], others: list[str]) -> int:
    arguments = context.arguments
    if nodes:
        context.token.fetch_in_background()
    from slurm_gcp.suspend import restore_when_gone, suspend

    with output.progress(f"Suspending {hostlist.compress(nodes)}"):
        suspension = suspend(
            context.site,
            nodes,
            by_slurm=context.start.by_slurm,
            force=arguments.force,
            wait=arguments.wait,
            others=others,
        )
    result = suspension.vms
    seen = {vm.name for vm in result.deleted} | result.left_alone.keys() | result.failures.keys()
    seen.update(node for request in suspension.cancelled for node in request.nodes)
    deleted, without = output.by_kind(result.deleted), hostlist.fold(set(nodes) - seen)
    left_alone, failed = output.by_reason(result.left_alone), output.by_reason(result.failures)
    if arguments.json:
        output.print_json(
            {
                "dry_run": arguments.dry_run,
                "deleted": deleted,
                "cancelled": [
                    {"name": request.name, "nodes": hostlist.fold(request.nodes)}
                    for request in suspension.cancelled
                ],
                "no_vm": without,
                "left_alone": left_alone,
                "failed": failed,
                "not_ours": hostlist.fold(others),
            }
        )
    else:
        verb = "Would delete" if arguments.dry_run else "Deleted" if arguments.wait else "Deleting"
        for kind in deleted:
            output.say(f"{verb} {output.kind_line(kind)}")
        for request in suspension.cancelled:
            verb = "Would cancel" if arguments.dry_run else "Cancelled"
            output.say(f"{verb} {request}, for {hostlist.fold(request.nodes)}")
        if without:
            output.say(f"No VM to delete for {without}")
        for word, entries in (("Left alone", left_alone), ("Not deleted", failed)):
            for entry in entries:
                output.say(f"{word}: {entry['nodes']}: {entry['reason']}")
    restore_when_gone(context.site, suspension.going_down)
    return 1 if failed or context.site.problems else 0
