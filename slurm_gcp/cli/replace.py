"""Give nodes new VMs, once their jobs have ended.

A few nodes at a time take no new jobs, and get a new VM when they are idle. Sync
goes on with that after this command has exited, and stops while new VMs fail to
boot. A drained node that you name has its console saved, and returns to service.
"""

import argparse

from slurm_gcp import replace
from slurm_gcp.cli import output, values
from slurm_gcp.cli.context import Context
from slurm_gcp.config.names import node_names
from slurm_gcp.model.errors import CloudError, SlurmError
from slurm_gcp.model.text import counted
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync.observe import observe
from slurm_gcp.sync.run import run_alone
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks import rollouts

EXAMPLE = "slurm-gcp replace cpu --outdated\nslurm-gcp replace hpc-gpu-3 --yes"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="NODESET_OR_NODES", help="a nodeset, or a hostlist")
    parser.add_argument("--outdated", action="store_true", help="only the VMs that are outdated")
    parser.add_argument(
        "--max-unavailable",
        type=values.positive,
        metavar="N",
        help="how many nodes may be out at once (default: the nodeset's max_unavailable)",
    )
    parser.add_argument("--cancel", action="store_true", help="keep the VMs that wait their turn")
    parser.add_argument("--yes", action="store_true", help="do not ask")


def run(context: Context) -> int:
    arguments, site = context.arguments, context.site
    nodeset = site.config.nodeset.get(arguments.target)
    if nodeset or not arguments.target.startswith(f"{site.config.slurm_cluster_name}-"):
        context.named_nodesets([arguments.target])
    names = node_names(site.config, nodeset) if nodeset else context.named_nodes(arguments.target)
    snapshot = _observe(context)
    if arguments.cancel:
        with context.between_syncs():
            kept = replace.cancel(site, snapshot, names)
        verb = "Would cancel" if arguments.dry_run else "Cancelled"
        words = f"{verb} the replacement of {hostlist.fold(kept)}."
        return _show(context, kept, {}, [], words if kept else "No node there waits for its turn.")
    plan = replace.plan(
        site, snapshot, names, by_name=not nodeset, only_outdated=arguments.outdated
    )
    what = f"{counted(len(plan.nodes), 'node')} ({hostlist.fold(plan.nodes)})"
    if not plan.nodes:
        words = "Nothing was replaced." if plan.skipped else "There is no VM to replace."
        return _show(context, [], plan.skipped, [], words)
    if arguments.dry_run:
        return _show(context, plan.nodes, plan.skipped, [], f"Would replace the VMs of {what}.")
    if not output.confirm(f"Replace the VMs of {what}, once their jobs end?", yes=arguments.yes):
        return _show(context, [], {}, [], "Nothing was changed.") or 1
    with context.between_syncs():
        consoles = replace.begin(site, snapshot, plan, arguments.max_unavailable)
        run_alone(site, rollouts.TASK)
    words = f"Replacing the VMs of {what}. `slurm-gcp status` shows the progress."
    return _show(context, plan.nodes, plan.skipped, consoles, words)


def _observe(context: Context) -> Snapshot:
    with output.progress("Comparing Slurm with the cloud"):
        snapshot = observe(context.site)
    if snapshot.slurm_error:
        raise SlurmError(f"Nothing was changed, since Slurm cannot be read: {snapshot.slurm_error}")
    for why in snapshot.unreachable.values():
        raise CloudError(f"Nothing was changed, since the VMs cannot all be listed: {why}")
    return snapshot


def _show(
    context: Context, nodes: list[str], skipped: dict[str, str], consoles: list[str], words: str
) -> int:
    report = {
        "dry_run": context.arguments.dry_run,
        "nodes": hostlist.fold(nodes),
        "count": len(nodes),
        "skipped": (by_reason := output.by_reason(skipped)),
        "consoles": consoles,
    }
    if context.arguments.json:
        output.print_json(report)
    else:
        output.say(words)
        for entry in by_reason:
            output.say(f"Skipped {entry['nodes']}: {entry['reason']}.")
        for path in consoles:
            output.say(f"Saved the console in {path}")
    return 1 if context.site.problems else 0
