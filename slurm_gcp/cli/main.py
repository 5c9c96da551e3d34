"""`slurm-gcp COMMAND`. Each command is a module here, imported only when it is the one asked for.

A module has a docstring, which is its help; `EXAMPLE`; `add_arguments(parser)`; and
`run(context) -> int`.
"""

import argparse
import importlib
import logging
import os
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from slurm_gcp import __version__
from slurm_gcp.cli import logs
from slurm_gcp.cli.context import Context
from slurm_gcp.cli.start import Start
from slurm_gcp.fan_out import fit_address_space
from slurm_gcp.model.errors import SlurmGcpError, UsageError

log = logging.getLogger(__name__)


class Command(NamedTuple):
    summary: str
    # One that changes something takes --dry-run, and writes a log file.
    changes: bool = False
    # One that reports takes --json.
    reports: bool = True


COMMANDS = {
    "status": Command("show what is running, and what is wrong"),
    "why": Command("tell the story of one job or node"),
    "doctor": Command("check everything before the first job"),
    "init": Command("write a first config.yaml", changes=True),
    "conf": Command("write the Slurm files from the configuration", changes=True),
    "resume": Command("create the VMs of nodes", changes=True),
    "suspend": Command("delete the VMs of nodes", changes=True),
    "sync": Command("make Slurm and the cloud agree, once", changes=True),
    "hold": Command("keep a VM for debugging", changes=True),
    "release": Command("end a hold", changes=True),
    "pause": Command("stop launches in a nodeset, or everywhere", changes=True),
    "reopen": Command("end a pause, a cooldown or a stop", changes=True),
    "warm": Command("have nodes up for a while, or by a given time", changes=True),
    "replace": Command("give nodes new VMs, once their jobs have ended", changes=True),
    "teardown": Command("pause, then delete all that is ours", changes=True),
    "match": Command("try a constraint on nodesets or machine types"),
    "forecast": Command("show the VMs that the queue needs"),
    "reclaim": Command("give nodes back, cheapest loss first", changes=True),
    "prices": Command("show what each kind of VM costs; fetch the prices", changes=True),
    "cost": Command("estimate what VMs have cost, and who pays"),
    "budget": Command("show what is spent, left and projected"),
    "report": Command("review idle cost, boot times, preemptions and stockouts"),
    "backup": Command("write the cost history to a file", changes=True),
    "restore": Command("add the cost history in a backup", changes=True),
    "demo": Command("watch jobs run on a private cluster", reports=False),
    "sandbox": Command("keep a private cluster up to try things in", reports=False),
}


def main() -> int:
    start = Start(None, Path(sys.argv[0]))
    logs.begin(start)
    return execute(sys.argv[1:], start)


def execute(argv: Sequence[str], start: Start) -> int:
    """Run a command and return its exit status: 0 done, 1 something failed, 2 bad input."""
    arguments = _parse(argv, start)
    fit_address_space()
    context = Context(arguments, start, changes=COMMANDS[arguments.command].changes)
    try:
        status: int = _module(arguments.command).run(context)
        sys.stdout.flush()
    except SlurmGcpError as error:
        log.error("%s", error)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        log.error("%s", error)
        return 1
    except KeyboardInterrupt:
        log.error("Interrupted.")
        return 130
    finally:
        context.close()
    return status


def _module(command: str) -> Any:
    return importlib.import_module(f"slurm_gcp.cli.{command}")


def _parse(argv: Sequence[str], start: Start) -> argparse.Namespace:
    if start.command:
        parser = argparse.ArgumentParser(prog=start.script.name)
        _describe(parser, start.command)
    else:
        completing = any(each.startswith("--completion") for each in argv)
        parser = _whole_parser([name for name in COMMANDS if completing or name in argv])
    # Options may come before the command or after it, so neither parser may set a default.
    defaults = argparse.Namespace(
        config=None, debug=False, trace_api=False, json=False, dry_run=False
    )
    return parser.parse_args(argv, defaults)


def _whole_parser(described: Sequence[str]) -> argparse.ArgumentParser:
    import shtab

    parser = argparse.ArgumentParser(
        prog="slurm-gcp",
        description="Grow a Slurm cluster into Compute Engine, and shrink it back.",
        epilog="`slurm-gcp COMMAND --help` has an example. Start with `slurm-gcp demo`.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    shtab.add_argument_to(parser, "--completion", help="print a completion script for a shell")
    _add_common(parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        child = commands.add_parser(name, help=command.summary)
        if name in described:
            _describe(child, name)
    return parser


def _describe(parser: argparse.ArgumentParser, name: str) -> None:
    module, command = _module(name), COMMANDS[name]
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    paragraphs = module.__doc__.split("\n\n")
    # A paragraph with indented lines is a list, and keeps its shape.
    parser.description = "\n\n".join(
        e if "\n " in f"\n{e}" else textwrap.fill(e, 78) for e in paragraphs
    )
    parser.epilog = "example:\n" + "\n".join(f"  {line}" for line in module.EXAMPLE.splitlines())
    parser.set_defaults(command=name)
    module.add_arguments(parser)
    if command.changes:
        parser.add_argument("--dry-run", action="store_true", help="show it, and change nothing")
    if command.reports:
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
    _add_common(parser)


def _add_common(parser: argparse.ArgumentParser) -> None:
    unset = argparse.SUPPRESS
    parser.add_argument("--config", metavar="FILE", default=unset, help="the configuration")
    for short, long, words in (
        ("-d", "--debug", "log each step"),
        ("-t", "--trace-api", "log each API call, with no tokens"),
    ):
        parser.add_argument(short, long, action="store_true", default=unset, help=words)
