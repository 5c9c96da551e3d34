"""Check the configuration, Slurm and the cloud, and say how to fix what is wrong.

Run it on the controller, as the slurm user or as root. It changes nothing.
What cannot be checked is reported as unknown. The exit status is 1 if a check
failed; warnings and unknowns leave it 0.
"""

import argparse
import logging
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from more_itertools import map_reduce
from rich.text import Text

from slurm_gcp.cli import output, tables
from slurm_gcp.cli.context import Context
from slurm_gcp.config.layout import FILE_NAME
from slurm_gcp.gce.role import role_file
from slurm_gcp.model.text import counted, one_line, some_of
from slurm_gcp.report.doctor.finding import STATUSES, Finding, any_failed
from slurm_gcp.report.doctor.run import examine

EXAMPLE = "sudo -u slurm slurm-gcp doctor"

_WIDTH = 80
_INDENT = 9
_CHECK_WIDTH = 20
_STYLES = {"ok": "green", "unknown": "bold cyan", "warning": "bold yellow", "failed": "bold red"}
# Seconds for which the cloud is asked again, and Slurm is waited for.
_CLOUD_PATIENCE, _SLURM_PATIENCE = 2, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-q", "--quiet", action="store_true", help="leave out what is ok")
    parser.add_argument("--role", action="store_true", help="print the IAM role, for gcloud")


def run(context: Context) -> int:
    if context.arguments.role:
        print(role_file(), end="")
        return 0
    context.leave_no_trace = True
    arguments, findings = context.arguments, _examine(context)
    counts = Counter(each.status for each in findings)
    shown = [each for each in findings if not (arguments.quiet and each.status == "ok")]
    if arguments.json:
        totals = {status: counts[status] for status in STATUSES}
        output.print_json({"counts": totals, "findings": [asdict(each) for each in shown]})
    else:
        console = tables.console()
        for line in _lines(shown, min(_WIDTH, max(console.width, _WIDTH // 2))):
            console.print(line, soft_wrap=True)
        print(
            f"{counts['failed']} failed, {counted(counts['warning'], 'warning')}, "
            f"{counts['unknown']} unknown, {counts['ok']} ok."
        )
    return int(any_failed(findings))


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
    passed = map_reduce((each for each in findings if each.status == "ok"), lambda e: e.check)
    for check, same in passed.items():
        words = f"{same[0].subject}: {same[0].message}"
        if len(same) > 1:
            words = some_of(list(dict.fromkeys(each.subject for each in same)))
        yield _headed("ok", check.ljust(_CHECK_WIDTH), words, width)
    if passed:
        yield Text()
    problems = (each for each in findings if each.status != "ok")
    for each in sorted(problems, key=lambda finding: STATUSES.index(finding.status)):
        yield _headed(each.status, f"{each.check}: ", each.subject, width)
        yield Text(_wrapped(each.message, _INDENT, width))
        if each.not_checked:
            yield Text(
                _wrapped(f"Not checked: {', '.join(each.not_checked)}.", _INDENT, width), "dim"
            )
        yield Text(_wrapped(f"Fix: {each.fix}", _INDENT, width))
        yield Text()


def _headed(status: str, head: str, words: str, width: int) -> Text:
    rest = head + _wrapped(words, _INDENT + len(head), width).lstrip()
    return Text.assemble(
        (status.ljust(_INDENT), _STYLES[status]), (rest, "" if status == "ok" else "bold")
    )


def _wrapped(text: str, indent: int, width: int) -> str:
    lines = textwrap.wrap(one_line(text), width - indent, break_on_hyphens=False)
    return "\n".join(" " * indent + line for line in lines)
