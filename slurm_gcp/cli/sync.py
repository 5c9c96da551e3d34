"""Make Slurm and the cloud agree, once.

A timer runs this every 30 seconds. It requeues jobs whose VM is lost, deletes
orphans, keeps static nodes up and brings back nodes that we took down. What is
in doubt it leaves alone. A second one at the same time exits 0.
"""

import argparse
import logging
from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING

from more_itertools import map_reduce

from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.model.cloud import Json
from slurm_gcp.slurm import hostlist

if TYPE_CHECKING:
    from slurm_gcp.sync.run import Pass

log = logging.getLogger(__name__)

EXAMPLE = "slurm-gcp sync --dry-run"

# The next pass is 30 s away, and is a better retry than holding this one up.
_RETRY_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--forget-old-vms",
        action="store_true",
        help="stop looking for the VMs of an earlier project, cluster name or controller",
    )


def run(context: Context) -> int:
    arguments = context.arguments
    context.retry_seconds = min(context.retry_seconds, _RETRY_SECONDS)
    token, locks = context.token, context.state.locks
    lock = locks.exclusive("sync", wait=False) if context.changes else nullcontext(True)
    with lock as alone:
        active = context.slurm.standing_by() if alone else None
        if not alone or active:
            why = f"{active} is the active controller" if active else "another pass is running"
            log.debug("Skipped: %s.", why)
            if arguments.json:
                output.print_json({"skipped": why})
            else:
                output.say(f"Skipped: {why}.")
            return 0
        token.fetch_in_background()
        result = _one_pass(context)
    site = context.site
    report = _report(result) | {"dry_run": arguments.dry_run, "problems": site.problems}
    if arguments.json:
        output.print_json(report)
    elif arguments.dry_run or not context.start.command:
        _print(report, result)
    return 1 if site.problems else 0


def _one_pass(context: Context) -> "Pass":
    from slurm_gcp.sync import backup
    from slurm_gcp.sync.observe import observe

    site = context.site
    if context.arguments.forget_old_vms and site.last_good:
        site.last_good.forget(settings.identity for settings in site.former)
    with output.progress("Comparing Slurm with the cloud"):
        backup.repair(site.state)
        # The metrics import the rest of the pass.
        snapshot = observe(site, meanwhile=lambda: import_module("slurm_gcp.report.metrics"))
        from slurm_gcp.report import metrics
        from slurm_gcp.report.publish import publish
        from slurm_gcp.sync.run import sync

        result = sync(site, snapshot)
    if context.changes:
        with site.best_effort("publish the summary for job owners"):
            publish(site)
        with site.best_effort("write the metrics"):
            metrics.write(site, result)
    return result


def _report(result: "Pass") -> Json:
    by_rule = map_reduce(
        result.decisions, lambda decision: decision.rule, lambda decision: decision.facts.name
    )
    return {
        "skipped": None,
        "decisions": [
            {"nodes": hostlist.fold(names), "action": rule.action.value, "reason": rule.reason}
            for rule, names in by_rule.items()
        ],
        **{
            key: [step.entry or step.sentence for step in steps]
            for key, steps in result.steps.items()
        },
    }


def _print(report: Json, result: "Pass") -> None:
    lines = [
        *(
            f"{decision['action'].replace('_', ' ')} {decision['nodes']}: {decision['reason']}"
            for decision in report["decisions"]
        ),
        *(step.sentence for steps in result.steps.values() for step in steps),
    ]
    if lines and report["dry_run"]:
        output.say("A real pass would:")
    for line in lines:
        output.say(line, indent=2 if report["dry_run"] else 0)
    if not lines and not report["problems"]:
        output.say("Slurm and the cloud agree.")
