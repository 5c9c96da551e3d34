"""Say why a job waits, or what happened to a job or node.

First the verdict, what happens next and what to do; then every attempt. It
works after the job and its VMs are gone. Whoever cannot read the configuration
or the state database, such as the job's owner, gets the verdict from Slurm
alone. With no argument it explains each of your own jobs that waits.
"""

import argparse
import os

from slurm_gcp.cli import output, owner
from slurm_gcp.cli.context import Context
from slurm_gcp.gce.cloud import Cloud
from slurm_gcp.model.errors import ConfigError
from slurm_gcp.report.why.evidence import Evidence
from slurm_gcp.report.why.story import why, why_waiting
from slurm_gcp.site import Site
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.controller import Slurm

EXAMPLE = "slurm-gcp why\nslurm-gcp why 4211\nslurm-gcp why 4211_7\nslurm-gcp why hpc-gpu-3"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        nargs="?",
        metavar="JOB_OR_NODE",
        help="7, 7_3, 7+1 or a node; default: your waiting jobs",
    )
    parser.add_argument("--all", action="store_true", help="show the whole timeline")


def run(context: Context) -> int:
    arguments = context.arguments
    context.leave_no_trace = True
    if arguments.subject is None:
        return _all_waiting(context)
    with output.progress(f"Looking into {arguments.subject}"):
        report = why(_evidence(context), arguments.subject.strip())
    if arguments.json:
        output.print_json(report)
    else:
        from slurm_gcp.cli import tables, why_view

        console = tables.console()
        console.print(why_view.page(report, console, whole=arguments.all))
    return 0


def _all_waiting(context: Context) -> int:
    with output.progress("Looking into your jobs"):
        report = why_waiting(_evidence(context), owner.user_name())
    if context.arguments.json:
        output.print_json(report)
    else:
        from slurm_gcp.cli import tables, why_view

        console = tables.console()
        console.print(why_view.waiting(report, console))
    return 0


def _evidence(context: Context) -> Evidence:
    """Go by as much as this user may read."""
    try:
        path = context.config_path
    except ConfigError:
        # A login node need have no configuration, but one that was asked for must exist.
        if context.arguments.config is not None:
            raise
        return Evidence(Slurm(Commands(None)))
    if owner.is_private(path):
        return Evidence(Slurm(Commands(None)))
    try:
        config, _ = context.loaded
    except ConfigError as error:
        # The hooks cannot load it either, which may be the very answer.
        return Evidence(Slurm(Commands(None)), gaps=[f"The configuration cannot be used: {error}"])
    # Not context.site, which would greet a job's owner with the configuration's warnings.
    cloud = Cloud(config, retry_seconds=context.retry_seconds)
    site = Site(config, cloud, context.slurm, context.state, context.start.invocation)
    evidence, database = Evidence(context.slurm, site), site.state.database
    # With no database this may be a login node, which sees neither the cloud nor the launches.
    if os.access(database.path, os.R_OK):
        database.read("PRAGMA user_version")
        if database.trouble:
            evidence.gaps.append(f"There is no history, since {database.trouble}.")
        else:
            evidence.site = site
    return evidence
