"""Give nodes back, cheapest loss first.

With no count, it takes enough to get under every limit and reservation. It shows
the nodes, their jobs and the work at stake, and asks. The nodes drain and no
work is lost, unless you give --requeue.
"""

import argparse
import re
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from slurm_gcp.cli import output, tables
from slurm_gcp.cli.context import Context
from slurm_gcp.cli.snapshots import read_snapshot
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import counted, duration
from slurm_gcp.policy import charges
from slurm_gcp.policy.reclaim_choice import node_seconds
from slurm_gcp.policy.saved_inputs import reclaim_snapshot
from slurm_gcp.slurm import hostlist

if TYPE_CHECKING:
    from slurm_gcp.reclaim.apply import Result
    from slurm_gcp.reclaim.plan import ReclaimPlan

EXAMPLE = """\
slurm-gcp reclaim --dry-run
slurm-gcp reclaim 8 --nodeset gpu --requeue"""

_FILTERS = {
    "nodeset": "only nodes of this nodeset",
    "partition": "only VMs that are charged to this partition",
    "account": "only VMs that are charged to this account",
    "reservation": "only VMs in this Compute Engine reservation",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("count", nargs="?", type=_count, metavar="N", help="how many nodes")
    for name, words in _FILTERS.items():
        parser.add_argument(f"--{name}", metavar="NAME", help=words)
    parser.add_argument("--requeue", action="store_true", help="end their jobs now, to run again")
    parser.add_argument(
        "--one-scale", action="store_true", help="compare job priorities across partitions"
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--snapshot", metavar="FILE", help="only rank the nodes in this file")


def run(context: Context) -> int:
    arguments = context.arguments
    if arguments.snapshot is not None:
        return _rank_snapshot(arguments)
    # Slow to import.
    from slurm_gcp.reclaim.apply import Result, carry_out
    from slurm_gcp.reclaim.plan import ReclaimRequest, plan

    site = context.site
    context.named_nodesets([arguments.nodeset] if arguments.nodeset is not None else [])
    if arguments.partition not in (None, *site.config.partitions):
        known = ", ".join(site.config.partitions)
        raise UsageError(f"There is no partition {arguments.partition!r}. Choose from: {known}.")
    filters = {name: getattr(arguments, name) for name in _FILTERS}
    request = ReclaimRequest(
        arguments.count, one_scale=arguments.one_scale, requeue=arguments.requeue, **filters
    )
    shown = plan(site, request)
    report = _report(shown, arguments)
    with redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        _print_plan(report)
    result = Result()
    if shown.nodes and not arguments.dry_run:
        if output.confirm(_question(report), yes=arguments.yes):
            result = carry_out(site, shown, requeue=arguments.requeue)
        if not arguments.json:
            _print_result(result)
    if arguments.json:
        output.print_json(
            report
            | {
                "reclaimed": hostlist.fold(result.reclaimed),
                "requeued": [job.handle for job in result.requeued],
                "skipped": output.by_reason(result.skipped),
                "problems": site.problems,
            }
        )
    taken = shown.nodes if arguments.dry_run else result.reclaimed
    return 1 if site.problems or any(goal.short_after(taken) for goal in shown.goals) else 0


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of nodes, from 1 up")
    return int(text)


def _rank_snapshot(arguments: argparse.Namespace) -> int:
    for name in (*_FILTERS, "requeue", "one_scale"):
        if getattr(arguments, name):
            option = name.replace("_", "-")
            raise UsageError(f"--snapshot only ranks what is in the file. Leave out --{option}.")
    ranking: Json = reclaim_snapshot(read_snapshot(arguments.snapshot))
    ranking["order"] = ranking["order"][: arguments.count]
    if arguments.json:
        output.print_json(ranking)
    else:
        output.say(f"Give back, in this order: {', '.join(ranking['order']) or 'none'}")
        output.say(f"Excluded, for protected work: {', '.join(ranking['excluded']) or 'none'}")
    return 0


def _report(plan: "ReclaimPlan", arguments: argparse.Namespace) -> Json:
    jobs = [_job(job, plan.now) for job in plan.work.jobs_on(plan.nodes)]
    return {
        "dry_run": arguments.dry_run,
        "requeue": arguments.requeue,
        "goals": [
            {
                "name": goal.name,
                "resource": goal.resource,
                "excess": charges.as_configured(goal.resource, goal.excess),
                "shortfall": charges.as_configured(goal.resource, goal.short_after(plan.nodes)),
            }
            for goal in plan.goals
        ],
        "nodes": [
            {"node": node, "jobs": [job.handle for job in plan.work.jobs_on([node])]}
            for node in plan.nodes
        ],
        "jobs": jobs,
        "node_seconds": sum(job["node_seconds"] for job in jobs),
        "excluded": output.by_reason(plan.excluded),
        "out_of_reach": plan.out_of_reach,
        "leaving": hostlist.fold(plan.leaving),
    }


def _job(job: Job, now: float) -> Json:
    # With no time limit, Slurm still gives an end, a year away.
    ends = job.ends if job.time_limit is not None else None
    return {
        "job": job.handle,
        "user": job.user,
        "account": job.account,
        "partition": job.partition,
        "nodes": hostlist.fold(job.nodes),
        "node_seconds": node_seconds(job, now),
        "seconds_left": None if ends is None else max(0, round(ends - now)),
    }


def _print_plan(report: Json) -> None:
    for name in report["out_of_reach"]:
        output.say(f"Over {name}, but none of the nodes to choose from counts towards it.")
    if not report["goals"] and not report["out_of_reach"]:
        output.say("No limit or reservation is exceeded. Give a count to reclaim anyway.")
    for goal in report["goals"]:
        if goal["name"] != "count":
            output.say(f"Over {goal['name']} by {goal['excess']}.")
    if report["nodes"]:
        _print_tables(report)
    if report["leaving"]:
        output.say(f"On their way down already, and not counted: {report['leaving']}")
    for entry in report["excluded"]:
        output.say(f"Not {entry['nodes']}: {entry['reason']}.")
    for goal in report["goals"]:
        if goal["shortfall"] and goal["name"] == "count":
            output.say(f"That is {counted(goal['shortfall'], 'node')} fewer than asked for.")
        elif goal["shortfall"]:
            output.say(f"That still leaves {goal['name']} over by {goal['shortfall']}.")


def _print_tables(report: Json) -> None:
    nodes = tables.table("Node", "Jobs")
    for entry in report["nodes"]:
        tables.add_row(nodes, entry["node"], ", ".join(entry["jobs"]) or "none")
    tables.console().print(nodes)
    if not report["jobs"]:
        return
    jobs = tables.table("Job", "User", "Account", "Nodes", ">Node time so far", ">Time left")
    for job in report["jobs"]:
        left = "no limit" if job["seconds_left"] is None else duration(job["seconds_left"])
        names = (job[key] for key in ("job", "user", "account", "nodes"))
        tables.add_row(jobs, *names, duration(job["node_seconds"]), left)
    print()
    tables.console().print(jobs)
    stake = f"{duration(report['node_seconds'])} of node time"
    if report["requeue"]:
        output.say(f"Requeueing loses {stake}, less whatever the jobs have checkpointed.")
    else:
        output.say(
            f"Draining waits for these jobs and loses nothing. --requeue would lose {stake}."
        )


def _question(report: Json) -> str:
    nodes = counted(len(report["nodes"]), "node")
    if report["requeue"] and report["jobs"]:
        return f"Requeue {counted(len(report['jobs']), 'job')} and power down {nodes}?"
    return f"Drain {nodes}, to power down when idle?"


def _print_result(result: "Result") -> None:
    for entry in output.by_reason(result.skipped):
        output.say(f"Left {entry['nodes']} alone: {entry['reason']}.")
    if result.requeued:
        output.say(f"Requeued: {', '.join(job.handle for job in result.requeued)}")
    if result.reclaimed:
        output.say(f"To power down as soon as idle: {hostlist.fold(result.reclaimed)}")
    else:
        output.say("Nothing was changed.")
