"""Write cloud.conf, cloud_gres.conf and, if needed, cloud_topology.conf or topology.yaml.

Node sizes come from the instance templates. Nothing that slurm.conf sets is
overridden: what it lacks is printed as advice. The files are first tried on a
private slurmctld, and written only if they change. Yours need not be running.
"""

import argparse
from pathlib import Path

from slurm_gcp import generate
from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.model.errors import SlurmError, UsageError
from slurm_gcp.model.text import one_line
from slurm_gcp.sandbox.install import SlurmUnavailable
from slurm_gcp.sandbox.trial import Trial
from slurm_gcp.sandbox.trial_verdict import Verdict, judge
from slurm_gcp.slurm.conf_file import Texts

EXAMPLE = "slurm-gcp conf --dry-run\nslurm-gcp conf && scontrol reconfigure\nslurm-gcp conf --check"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--check", action="store_true", help="only try the files that are there now")
    how.add_argument("--no-trial", action="store_true", help="write without trying the files first")


def run(context: Context) -> int:
    arguments = context.arguments
    if arguments.check:
        return _check(context)
    plan = generate.plan(context.site, _hooks(context))
    verdict = Verdict("skipped", "The files were not tried, as you asked.")
    if not arguments.no_trial:
        verdict = _try_plan(context, plan)
        plan.advice += [verdict.message] if verdict.status == "skipped" else []
    if not arguments.dry_run:
        generate.write(plan, context.files)
    if arguments.json:
        output.print_json(_report(plan, verdict) | {"dry_run": arguments.dry_run})
    else:
        _show(plan, verdict, dry_run=arguments.dry_run)
    return 0


def _check(context: Context) -> int:
    conf = generate.slurm_conf()
    if conf.skipped:
        raise UsageError(" ".join(conf.skipped))
    verdict = _try(context, conf.path, {})
    if context.arguments.json:
        output.print_json({"trial": verdict._asdict()})
    else:
        output.say(verdict.message)
    return 0


def _try_plan(context: Context, plan: generate.Plan) -> Verdict:
    try:
        verdict = _try(context, plan.slurm_conf, plan.completed)
        # The next reconfigure loads the new cloud.conf, whether or not the other lines are added.
        live = plan.includes[0].present and plan.files[0].old is not None and plan.changed
        if live and verdict.status == "passed" and plan.written != plan.completed:
            trial = Trial(context.config, context.slurm.commands, plan.slurm_conf)
            if crash := trial.run(plan.written).crash:
                raise UsageError(f"Without another Include, slurmctld would not start: {crash}.")
    except UsageError as error:
        advice = (sentence for sentence in plan.advice if sentence != plan.includes[0].advice)
        hints = " ".join(f"({number}) {text}" for number, text in enumerate(advice, start=1))
        hints = hints and f" This may help: {hints}"
        raise UsageError(f"Nothing was written. {error}{hints}") from None
    return verdict


def _try(context: Context, slurm_conf: Path, texts: Texts) -> Verdict:
    try:
        trial = Trial(context.config, context.slurm.commands, slurm_conf)
        return judge(trial, texts, generate.without_ours(context.config, slurm_conf))
    except (SlurmUnavailable, SlurmError) as error:
        why = one_line(str(error), 600).rstrip(".")
        return Verdict("skipped", f"The files were not tried on a private slurmctld: {why}.")


def _report(plan: generate.Plan, verdict: Verdict) -> dict[str, object]:
    return {
        "changed": plan.changed,
        "nodes_changed": plan.nodes_changed,
        "scripts_added": plan.scripts_added,
        "include": {"line": plan.includes[0].line, "present": plan.includes[0].present},
        "includes": [include._asdict() | {"file": str(include.file)} for include in plan.includes],
        "files": [
            {"path": str(file.path), "changed": file.changed, "diff": file.diff}
            for file in plan.files
        ],
        "trial": verdict._asdict(),
        "advice": plan.advice,
        "topology_to_add": plan.topology_to_add,
    }


def _hooks(context: Context) -> Path:
    if context.config.install_dir:
        return Path(context.config.install_dir).absolute()
    # `slurm-gcp` alone may have been linked into a folder of PATH.
    script = context.start.script.absolute()
    return script.parent if script.with_name("resume.py").exists() else script.resolve().parent


def _show(plan: generate.Plan, verdict: Verdict, *, dry_run: bool) -> None:
    for file in plan.files:
        verb = ("Would write" if dry_run else "Wrote") if file.changed else "Unchanged:"
        link = f", a link to {file.move_to}, where sync can write" if file.move_to else ""
        output.say(f"{verb} {file.path}{link}")
        for line in file.diff.splitlines() if dry_run else ():
            print(line[0] + one_line(line[1:]) if not line.isprintable() else line)
    if verdict.status == "passed":
        output.say(verdict.message)
    if plan.advice:
        print("\nAdvice:")
        for sentence in plan.advice:
            output.say(f"- {sentence}", indent=2)
    if plan.topology_to_add:
        print(f"\nFor your topology.yaml:\n{plan.topology_to_add}", end="")
    waiting = plan.written != plan.completed
    if (plan.changed or waiting) and not dry_run:
        first = "add the Include lines, and then " if waiting else ""
        print(f"\nTo apply: {first}scontrol reconfigure.{_restart_instead(plan)}")


def _restart_instead(plan: generate.Plan) -> str:
    if plan.nodes_changed or not plan.includes[0].present:
        return " Nodes come or go, so before Slurm 23.11 restart slurmctld and slurmd instead."
    if plan.scripts_added:
        return f" {plan.scripts_added[0]} is new, so before Slurm 23.11 restart slurmctld instead."
    return ""
