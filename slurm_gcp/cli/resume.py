"""Create the VMs of nodes, failing over when capacity runs out.

Nodes left without a VM go back to Slurm with the reason. Nodes that are not
ours are left alone, unless Slurm calls and site_resume_program is set.
"""

import argparse
import json
import logging
from contextlib import nullcontext
from itertools import islice
from typing import TYPE_CHECKING

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.cli.start import read_resume_file
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import some_of
from slurm_gcp.nodes import site_programs
from slurm_gcp.resume import overflow
from slurm_gcp.slurm import hostlist, resume_file
from slurm_gcp.state.spool import Call

if TYPE_CHECKING:
    from slurm_gcp.model.launch import Outcome

log = logging.getLogger(__name__)

_MOST_ENTRIES = 30

EXAMPLE = "slurm-gcp resume 'hpc-cpu-[0-3]' --dry-run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hostlist", help="the nodes, as Slurm writes them")
    # Slurm adds the features when it reboots a node for them. Google's script took the flags.
    parser.add_argument("features", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument("-f", "--force", "--static", action="store_true", help=argparse.SUPPRESS)


def run(context: Context) -> int:
    arguments, start = context.arguments, context.start
    if arguments.features and not start.by_slurm:
        raise UsageError("Give the nodes as one argument: join them with commas, or quote them.")
    data = start.resume_file if start.command else read_resume_file()
    nodes, others = context.our_nodes(arguments.hostlist)
    if others and (start.by_slurm or data is not None):
        nodes += _left_the_configuration(context, others)
        others = sorted(set(others).difference(nodes))
    call = Call(clock.now(), nodes, _jobs(data))
    if start.by_slurm and context.changes and nodes and not others:
        call = overflow.gather(context.state, call)
        if not call.nodes:
            log.info("Left %s to another resume, since many are running.", arguments.hostlist)
            return 0
    nodes = call.nodes
    hosts = hostlist.compress(nodes)
    claim = context.state.locks.claim(start.invocation, hosts)
    # The claim comes before the slow imports, so that sync does not think us dead.
    passed_on = others if start.by_slurm and context.changes else []
    with (
        site_programs.resuming(context.config, context.slurm, passed_on, arguments.features, data),
        claim if context.changes and nodes else nullcontext(),
    ):
        if nodes:
            context.token.fetch_in_background()
        from slurm_gcp.resume.run import resume

        by_slurm = start.by_slurm or data is not None
        with output.progress(f"Resuming {hosts}"):
            outcome = resume(context.site, nodes, call.jobs, by_slurm=by_slurm, asked=call.time)
    report = _report(outcome, others, dry_run=arguments.dry_run)
    (output.print_json if arguments.json else _print)(report)
    return 1 if outcome.failures or outcome.unsure else 0


def _left_the_configuration(context: Context, names: list[str]) -> list[str]:
    """Return the nodes that Slurm waits for in vain, having closed others like them to jobs."""
    from slurm_gcp.nodes import disagreements

    site = context.site
    gone = [name for name in names if disagreements.has_left(site, name)]
    if gone and context.changes:
        with site.best_effort("drain the nodes that have left the configuration"):
            left = disagreements.left(site, site.slurm.nodes().values())
            disagreements.keep_off(site, disagreements.open_to_jobs(left))
    return gone


def _jobs(data: bytes | OSError | None) -> list[Job]:
    try:
        if isinstance(data, OSError):
            raise data
        return resume_file.parse(data) if data is not None else []
    except (UsageError, OSError) as error:
        log.warning("Going on without the resume file: %s", error)
        return []


def _report(outcome: "Outcome", others: list[str], *, dry_run: bool) -> Json:
    failures = map_reduce(
        outcome.failures, lambda n: (outcome.failures[n].cause.kind, outcome.failures[n].message)
    )
    return {
        "dry_run": dry_run,
        "groups": outcome.groups,
        "created": output.by_kind(outcome.made.values()),
        "replaced": output.by_kind(outcome.replaced),
        "kept": output.by_kind(outcome.kept.values()),
        "queued": "" if dry_run else hostlist.fold(outcome.queued),
        "failed": [
            {"nodes": hostlist.fold(nodes), "cause": kind, "reason": message}
            for (kind, message), nodes in failures.items()
        ],
        "unsure": output.by_reason(outcome.unsure),
        "not_ours": hostlist.fold(others),
    }


def _print(report: Json) -> None:
    for group in report["groups"]:
        _print_group(group)
    for kind in report["replaced"]:
        verb = "Would replace" if report["dry_run"] else "Replaced"
        output.say(f"{verb} the leftover {output.kind_line(kind)}")
    for verb, kinds in (("Created", report["created"]), ("Already up:", report["kept"])):
        for kind in kinds:
            output.say(f"{verb} {output.kind_line(kind)}")
    if report["queued"]:
        output.say(f"Queued for flex-start capacity: {report['queued']}")
    for word, entries in (("Failed", report["failed"]), ("Unsure of", report["unsure"])):
        for entry in entries:
            output.say(f"{word} {entry['nodes']}: {entry['reason']}")
    for request in (request for group in report["groups"] for request in group["requests"]):
        print()
        output.say(f"It would send {request['method']} in {request['location']}:")
        print(json.dumps(_shortened(request["body"]), indent=2))


def _shortened(value: object) -> object:
    """Leave out scripts and long lists of names. --json has the whole request."""
    if isinstance(value, dict):
        kept = {key: _shortened(part) for key, part in islice(value.items(), _MOST_ENTRIES)}
        return kept | (
            {"...": f"{len(value) - len(kept):,} more"} if len(value) > len(kept) else {}
        )
    if isinstance(value, list):
        return list(map(_shortened, value))
    if isinstance(value, str) and value.count("\n") > 1:
        return f"({len(value.splitlines()):,} lines; --json shows them)"
    return value


def _print_group(group: Json) -> None:
    jobs = f" for job {some_of(group['jobs'])}" if group["jobs"] else ""
    how = "all or nothing" if group["all_or_nothing"] else "as many as possible"
    output.say(f"Would create {group['nodes']}{jobs}, {how}, from:")
    for number, offering in enumerate(group["offerings"], 1):
        output.say(f"{number}. {offering}", indent=2)
    for refusal in group["refused_fallbacks"]:
        output.say(f"Note: {refusal}", indent=2)
