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

from more_itertools import map_reduce

from slurm_gcp import __version__
from slurm_gcp.cli import logs
from slurm_gcp.cli.context import Context
from slurm_gcp.cli.start import Start
from slurm_gcp.fan_out import fit_address_space
from slurm_gcp.model.errors import SlurmGcpError, UsageError

log = logging.getLogger(__name__)


class Command(NamedTuple):
    # The heading that it has in the help.
    task: str
    summary: str
    # One that changes something takes --dry-run, and writes a log file.
    changes: bool = False
    # One that reports takes --json.
    reports: bool = True


_LOOK = "see what is happening"
_SET_UP = "set up"
_CONTROL = "control nodes"
_MONEY = "follow the money"
_HOOKS = "do by hand what Slurm and the timer do"
_TRY = "try it without a cloud account"
COMMANDS = {
    "status": Command(_LOOK, "show what is running, and what is wrong"),
    "why": Command(_LOOK, "say why a job waits, or what happened to a job or node"),
    "forecast": Command(_LOOK, "show the VMs that the queue needs"),
    "init": Command(_SET_UP, "write a first config.yaml", changes=True),
    "conf": Command(_SET_UP, "write the Slurm files from the configuration", changes=True),
    "doctor": Command(_SET_UP, "check everything before the first job"),
    "match": Command(_SET_UP, "try a constraint on nodesets or machine types"),
    "warm": Command(_CONTROL, "have nodes up for a while, or by a given time", changes=True),
    "replace": Command(_CONTROL, "give nodes new VMs, once their jobs have ended", changes=True),
    "pause": Command(_CONTROL, "stop launches in a nodeset, or everywhere", changes=True),
    "reopen": Command(_CONTROL, "end a pause, a cooldown or a stop", changes=True),
    "hold": Command(_CONTROL, "keep a VM for debugging", changes=True),
    "release": Command(_CONTROL, "end a hold", changes=True),
    "reclaim": Command(_CONTROL, "free nodes, losing as little work as possible", changes=True),
    "teardown": Command(
        _CONTROL, "pause launches, then delete all the cluster's VMs", changes=True
    ),
    "cost": Command(_MONEY, "estimate what VMs have cost, and who pays"),
    "budget": Command(_MONEY, "show what is spent, left and projected"),
    "prices": Command(_MONEY, "show what each kind of VM costs; fetch the prices", changes=True),
    "report": Command(_MONEY, "review idle cost, boot times, preemptions and stockouts"),
    "backup": Command(_MONEY, "write the cost history to a file", changes=True),
    "restore": Command(_MONEY, "add the cost history in a backup", changes=True),
    "resume": Command(_HOOKS, "create the VMs of nodes", changes=True),
    "suspend": Command(_HOOKS, "delete the VMs of nodes", changes=True),
    "sync": Command(_HOOKS, "make Slurm and the cloud agree, once", changes=True),
    "demo": Command(_TRY, "watch jobs run on a private cluster", reports=False),
    "sandbox": Command(_TRY, "keep a private cluster up to try things in", reports=False),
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
        parser = _whole_parser(argv)
    # Options may come before the command or after it, so neither parser may set a default.
    defaults = argparse.Namespace(
        config=None, debug=False, trace_api=False, json=False, dry_run=False
    )
    return parser.parse_args(argv, defaults)


def parser_of(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"slurm-gcp {name}")
    _describe(parser, name)
    return parser


def _by_task() -> str:
    lines = []
    for task, names in map_reduce(COMMANDS, lambda name: COMMANDS[name].task).items():
        lines += ["", f"{task}:", *(f"  {name:10}{COMMANDS[name].summary}" for name in names)]
    return "\n".join(lines[1:])


def _whole_parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    import shtab

    parser = argparse.ArgumentParser(
        prog="slurm-gcp",
        description="Grow a Slurm cluster into Compute Engine, and shrink it back.",
        epilog=f"{_by_task()}\n\n`slurm-gcp COMMAND --help` has an example.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    shtab.add_argument_to(parser, "--completion", help="print a completion script for a shell")
    _add_common(parser)
    commands = parser.add_subparsers(metavar="COMMAND", required=True, help="one of those below")
    completing = any(word.startswith("--completion") for word in argv)
    for name, command in COMMANDS.items():
        # shtab completes only the commands that have a help text, which argparse would list.
        add = commands.add_parser
        child = add(name, help=command.summary) if completing else add(name)
        if completing or name in argv:
            _describe(child, name)
    return parser


def _describe(parser: argparse.ArgumentParser, name: str) -> None:
    module, command = _module(name), COMMANDS[name]
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    paragraphs = module.__doc__.split("\n\n")
    # A paragraph with indented lines is a list, and keeps its shape.
    parser.description = "\n\n".join(
        paragraph if "\n " in f"\n{paragraph}" else textwrap.fill(paragraph, 78)
        for paragraph in paragraphs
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
