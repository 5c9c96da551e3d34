"""Check the configuration, Slurm and the cloud, and say how to fix what is wrong.

Run it on the controller, as the slurm user or as root. What cannot be checked
is reported as unknown. The exit status is 1 if a check failed; warnings and
unknowns leave it 0.

It changes nothing, except with --launch. That shows what it will make and asks.
It then runs a job on one real VM for the nodeset, and on one for each fallback
entry, and deletes them again.
"""

import argparse
import json
import logging
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from more_itertools import map_reduce
from rich.text import Text

from slurm_gcp.cli import output, tables
from slurm_gcp.cli.context import Context
from slurm_gcp.config.layout import FILE_NAME
from slurm_gcp.gce.role import role_file
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import ConfigError, UsageError
from slurm_gcp.model.text import counted, one_line, some_of
from slurm_gcp.report import bundle
from slurm_gcp.report.doctor.finding import STATUSES, Finding, any_failed
from slurm_gcp.report.doctor.run import examine
from slurm_gcp.report.doctor.trials import LAST_LAUNCH, dated

EXAMPLE = """\
sudo -u slurm slurm-gcp doctor
sudo -u slurm slurm-gcp doctor --launch cpu --bundle /tmp/report.json"""

_WIDTH = 80
_INDENT = 9
_CHECK_WIDTH = 20
_STYLES = {"ok": "green", "unknown": "bold cyan", "warning": "bold yellow", "failed": "bold red"}
# Seconds for which the cloud is asked again, and Slurm is waited for.
_CLOUD_PATIENCE, _SLURM_PATIENCE = 2, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-q", "--quiet", action="store_true", help="leave out what is ok")
    add("--launch", nargs="?", const="", metavar="NODESET", help="try real VMs; default: all")
    add("-y", "--yes", action="store_true", help="with --launch: do not ask")
    add("--dry-run", action="store_true", help="with --launch: only show what it would make")
    add("--bundle", type=Path, metavar="FILE", help="write JSON for a bug report, with no secret")
    add("--role", action="store_true", help="print the IAM role, as gcloud reads it")


def run(context: Context) -> int:
    arguments = context.arguments
    if arguments.role:
        print(role_file(), end="")
        return 0
    context.leave_no_trace = True
    if arguments.bundle:
        _check_bundle(context, arguments.bundle)
    if arguments.launch:
        context.named_nodesets([arguments.launch])
    findings = _examine(context)
    details: Json = {}
    if arguments.launch is not None:
        from slurm_gcp.cli.doctor_launch import launch

        launched, details = launch(context, findings)
        findings += launched
    _print(arguments, findings, details)
    if arguments.bundle:
        _write_bundle(arguments, _about(context, findings, details))
    return int(any_failed(findings))


def _print(arguments: argparse.Namespace, findings: Sequence[Finding], details: Json) -> None:
    counts = Counter(finding.status for finding in findings)
    shown = [finding for finding in findings if not (arguments.quiet and finding.status == "ok")]
    if arguments.json:
        totals = {status: counts[status] for status in STATUSES}
        output.print_json({"counts": totals, "findings": list(map(asdict, shown)), **details})
        return
    console = tables.console()
    for line in _lines(shown, min(_WIDTH, max(console.width, _WIDTH // 2))):
        console.print(line, soft_wrap=True)
    print(
        f"{counts['failed']} failed, {counted(counts['warning'], 'warning')}, "
        f"{counts['unknown']} unknown, {counts['ok']} ok."
    )


def _check_bundle(context: Context, path: Path) -> None:
    """Refuse a bad path before any work. A configuration that does not load is worth a report."""
    if os.path.lexists(path):
        raise UsageError(f"--bundle: {path} is already there. Name a new file.")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"--bundle: cannot write in {path.parent}. Name a file elsewhere.")
    try:
        _ = context.loaded
    except ConfigError as error:
        _write_bundle(context.arguments, {"configuration": str(error)})
        raise


def _about(context: Context, findings: Sequence[Finding], details: Json) -> Json:
    # A site's own boot scripts may print anything.
    without_consoles = [asdict(replace(finding, console=())) for finding in findings]
    return {
        "findings": without_consoles,
        "last_launch": dated(details) if details else context.state.notes.get(LAST_LAUNCH),
        **bundle.about_site(context.config, context.slurm),
    }


def _write_bundle(arguments: argparse.Namespace, parts: Json) -> None:
    path = arguments.bundle
    content = bundle.without_secrets({"versions": bundle.versions()} | parts)
    if not arguments.dry_run:
        with open(path, "x", opener=partial(os.open, mode=0o600)) as file:
            print(json.dumps(content, indent=2), file=file)
        print(f"Wrote {path}. It names your project and hosts, so read it first.", file=sys.stderr)


def _examine(context: Context) -> list[Finding]:
    _, warnings = context.loaded
    path = context.config_path
    context.retry_seconds = _CLOUD_PATIENCE
    context.slurm.commands.timeout = _SLURM_PATIENCE
    # Whatever the adapters would log comes back as a finding.
    if not (context.arguments.debug or context.arguments.trace_api):
        logging.disable(logging.WARNING)
    try:
        with output.progress("Checking"):
            return examine(context.site, path / FILE_NAME if path.is_dir() else path, warnings)
    finally:
        logging.disable(logging.NOTSET)


def _lines(findings: Sequence[Finding], width: int) -> Iterator[Text]:
    """Put the gravest last, where it is still on the screen."""
    passed = map_reduce(
        (finding for finding in findings if finding.status == "ok"), lambda finding: finding.check
    )
    for check, same in passed.items():
        if check in ("launch", "assumption"):
            for member in same:
                words = f"{member.subject}: {member.message}"
                yield _headed("ok", check.ljust(_CHECK_WIDTH), words, width)
            continue
        words = f"{same[0].subject}: {same[0].message}"
        if len(same) > 1:
            words = some_of(list(dict.fromkeys(finding.subject for finding in same)))
        yield _headed("ok", check.ljust(_CHECK_WIDTH), words, width)
    if passed:
        yield Text()
    problems = (finding for finding in findings if finding.status != "ok")
    for problem in sorted(problems, key=lambda finding: STATUSES.index(finding.status)):
        yield _headed(problem.status, f"{problem.check}: ", problem.subject, width)
        yield Text(_wrapped(problem.message, _INDENT, width))
        if problem.console:
            yield Text(_wrapped("The console's last lines:", _INDENT, width))
            yield from (Text(f"{' ' * _INDENT}| {line}", "dim") for line in problem.console)
        if problem.not_checked:
            yield Text(
                _wrapped(f"Not checked: {', '.join(problem.not_checked)}.", _INDENT, width), "dim"
            )
        yield Text(_wrapped(f"Fix: {problem.fix}", _INDENT, width))
        yield Text()


def _headed(status: str, head: str, words: str, width: int) -> Text:
    rest = head + _wrapped(words, _INDENT + len(head), width).lstrip()
    return Text.assemble(
        (status.ljust(_INDENT), _STYLES[status]), (rest, "" if status == "ok" else "bold")
    )


def _wrapped(text: str, indent: int, width: int) -> str:
    lines = textwrap.wrap(one_line(text), width - indent, break_on_hyphens=False)
    return "\n".join(" " * indent + line for line in lines)
