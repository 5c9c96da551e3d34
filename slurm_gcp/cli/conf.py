"""Write cloud.conf, cloud_gres.conf and, with enable_topology, cloud_topology.conf.

Node sizes come from the instance templates. Nothing that slurm.conf sets is
overridden: what it lacks is printed as advice. A file is written only if it
changes, and slurmctld need not be running.
"""

import argparse
from pathlib import Path

from slurm_gcp import generate
from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.model.text import one_line

EXAMPLE = "slurm-gcp conf --dry-run\nslurm-gcp conf && scontrol reconfigure"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only the options that every command has."""


def run(context: Context) -> int:
    dry_run = context.arguments.dry_run
    plan = generate.plan(context.site, _hooks(context))
    if not dry_run:
        generate.write(plan, context.files)
    if context.arguments.json:
        output.print_json(
            {
                "dry_run": dry_run,
                "changed": plan.changed,
                "nodes_changed": plan.nodes_changed,
                "include": {"line": plan.include_line, "present": plan.included},
                "files": [
                    {"path": str(each.path), "changed": each.changed, "diff": each.diff}
                    for each in plan.files
                ],
                "advice": plan.advice,
            }
        )
    else:
        _show(plan, dry_run=dry_run)
    return 0


def _hooks(context: Context) -> Path:
    if context.config.install_dir:
        return Path(context.config.install_dir).absolute()
    # `slurm-gcp` alone may have been linked into a folder of PATH.
    script = context.start.script.absolute()
    return script.parent if script.with_name("resume.py").exists() else script.resolve().parent


def _show(plan: generate.Plan, *, dry_run: bool) -> None:
    for file in plan.files:
        verb = ("Would write" if dry_run else "Wrote") if file.changed else "Unchanged:"
        link = f", a link to {file.move_to}, where sync can write" if file.move_to else ""
        output.say(f"{verb} {file.path}{link}")
        for line in file.diff.splitlines() if dry_run else ():
            print(line[0] + one_line(line[1:]) if not line.isprintable() else line)
    if plan.advice:
        print("\nAdvice:")
        for sentence in plan.advice:
            output.say(f"- {sentence}", indent=2)
    if plan.changed and not dry_run:
        restart = " Nodes come or go, so before Slurm 23.11 restart slurmctld and slurmd instead."
        print(f"\nTo apply: scontrol reconfigure.{restart if plan.nodes_changed else ''}")
