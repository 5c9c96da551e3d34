"""Keep a private cluster up: real Slurm, with Compute Engine emulated.

On a terminal it opens a shell in which sbatch and slurm-gcp reach the sandbox.
Otherwise it prints a file to source, and waits for a signal. With --config it
is a small copy of that site, and never writes to the site's own files or
calls its cloud. The other actions are for use inside a running sandbox.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from slurm_gcp import clock
from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import UsageError
from slurm_gcp.sandbox import control, faults, fixtures, layout
from slurm_gcp.sandbox.environment import (
    DEMO_CHOICES,
    FOLDER_VARIABLE,
    Environment,
    demo_config,
)
from slurm_gcp.sandbox.fixtures import Choices
from slurm_gcp.sandbox.install import find_slurm
from slurm_gcp.sandbox.scale_down import scale_down
from slurm_gcp.sandbox.signals import interruptible
from slurm_gcp.sandbox.timers import INTERACTIVE, REAL, Timers

EXAMPLE = """\
slurm-gcp sandbox --config site.yaml --machine-type gpu=a2-highgpu-4g
slurm-gcp sandbox --real-timers --accounting --site-node
slurm-gcp sandbox exhaust us-central1-a
slurm-gcp sandbox run -- srun -N2 hostname"""

_USUAL_NODES, _MOST_NODES = 8, 100
_HINTS = """\
Try:  sbatch -N2 --wrap 'srun sleep 60'; slurm-gcp status; slurm-gcp why 1
      slurm-gcp sandbox exhaust|restock|quota|deny|allow|preempt|break-boot|repair-boot|template"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _add_site_options(parser)
    actions = parser.add_subparsers(title="actions", dest="action", metavar="[ACTION]")

    def action(name: str, words: str) -> argparse.ArgumentParser:
        return actions.add_parser(name, help=words, description=f"{words[0].upper()}{words[1:]}.")

    once = action("run", "start a sandbox, run one command in it, and end it")
    once.add_argument("--config", metavar="FILE", default=argparse.SUPPRESS, help="a site to copy")
    _add_site_options(once)
    once.add_argument("argv", nargs=argparse.REMAINDER, metavar="-- COMMAND")

    exhaust = action("exhaust", "make capacity run out")
    exhaust.add_argument("zone", nargs="?", metavar="ZONE", help="default: every zone")
    exhaust.add_argument("--machine-type", dest="scarce_type", metavar="TYPE", help="only this")
    exhaust.add_argument(
        "--model",
        dest="scarce_model",
        type=lambda text: text.upper().replace("-", "_"),
        choices=("SPOT", "STANDARD", "FLEX_START"),
        help="only this provisioning model",
    )
    exhaust.add_argument("--remaining", type=_count, default=0, metavar="N", help="leave N VMs")
    action("restock", "undo every exhaust")

    quota = action("quota", "set a quota")
    quota.add_argument("metric", type=str.upper, metavar="METRIC", help="such as N2_CPUS")
    quota.add_argument("limit", type=_count, metavar="LIMIT")
    quota.add_argument("--region", help="default: every region")

    for name, words in (("deny", "take a permission away"), ("allow", "undo deny")):
        action(name, words).add_argument("permission", help="such as compute.instances.create")

    template = action("template", "make an instance template, as if for a new image")
    template.add_argument("name", metavar="NAME")
    template.add_argument("--like", required=True, metavar="NODESET", help="whose to copy")
    template.add_argument("--machine-type", dest="new_type", metavar="TYPE", help="another type")

    nodes = "a hostlist or a nodeset"
    action("preempt", "take running VMs away").add_argument("target", metavar="NODES", help=nodes)
    for name, words in (
        ("break-boot", "keep new VMs from starting slurmd"),
        ("repair-boot", "undo break-boot"),
    ):
        action(name, words).add_argument(
            "target", nargs="?", metavar="NODES", help=f"{nodes}; default: all"
        )


def _add_site_options(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, default=argparse.SUPPRESS)
    add(
        "--machine-type",
        action="append",
        type=lambda text: _assignment(text, str.lower),
        metavar="[NODESET=]TYPE",
        help="what a template holds; may be repeated",
    )
    add(
        "--model",
        action="append",
        type=lambda text: _assignment(text, _model),
        metavar="[NODESET=]MODEL",
        help="whether a template is spot or standard; may be repeated",
    )
    add(
        "--nodes",
        type=_node_count,
        metavar="N",
        help=f"most nodes in each nodeset of the copy (default: {_USUAL_NODES})",
    )
    for flag, words in (
        ("--real-timers", "take as long as a real site: minutes, not seconds"),
        ("--accounting", "run slurmdbd, for sacct and accounts"),
        ("--site-node", f"add {layout.SITE_NODE}, a node of the site's own that is always up"),
    ):
        add(flag, action="store_true", help=words)


def _assignment(text: str, read: Callable[[str], str]) -> tuple[str, str]:
    nodeset, _, value = text.rpartition("=")
    return nodeset, read(value)


def _model(text: str) -> str:
    if text.upper() not in ("SPOT", "STANDARD"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither spot nor standard")
    return text.upper()


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number below a billion")
    return int(text)


def _node_count(text: str) -> int:
    if not 0 < _count(text) <= _MOST_NODES:
        raise argparse.ArgumentTypeError(f"{text} is not from 1 to {_MOST_NODES}")
    return int(text)


def run(context: Context) -> int:
    arguments = context.arguments
    if fault := _mishap(arguments):
        folder = os.environ.get(FOLDER_VARIABLE)
        if not folder:
            raise UsageError(
                f"{arguments.action} works inside a sandbox. Run it in the shell that "
                "`slurm-gcp sandbox` opens, or source the file that it names."
            )
        output.say(control.send(Path(folder), fault))
        return 0

    argv = getattr(arguments, "argv", [])
    argv = argv[1:] if argv[:1] == ["--"] else argv
    if arguments.action == "run" and not argv:
        raise UsageError("Name a command, as in: slurm-gcp sandbox run -- sinfo")
    with interruptible(), _environment(context) as environment:
        with output.progress("Starting Slurm (the first run may have to download it)"):
            cluster = environment.start_slurm(
                find_slurm(),
                accounting="accounting" in arguments,
                site_node="site_node" in arguments,
            )
        with control.serving(
            environment.folder, partial(faults.inflict, environment=environment, cluster=cluster)
        ):
            _note(
                f"A private Slurm {cluster.install.version_text} is up, and sync runs every "
                f"{environment.timers.sync_seconds} s. {cluster.exposure}"
            )
            if durations := environment.timers.durations:
                _note(
                    f"Timers are a real site's. A VM takes {durations.insert} s to make, "
                    f"{durations.boot} s to boot and {durations.delete} s to delete."
                )
            if "accounting" in arguments:
                _note(f"Your accounts, the default first: {', '.join(environment.accounts)}.")
            _note(f"Logs are in {environment.lab.log_dir}, until the sandbox ends.")
            if argv:
                return _run_inside(environment, argv)
            print(_HINTS, file=sys.stderr)
            return (
                _shell(environment)
                if sys.stdin.isatty() and sys.stdout.isatty()
                else _wait(environment)
            )


def _mishap(arguments: argparse.Namespace) -> faults.SandboxFault | None:
    match arguments.action:
        case "exhaust":
            kind = (arguments.scarce_type, arguments.scarce_model)
            return faults.Exhaust(arguments.zone, *kind, arguments.remaining)
        case "restock":
            return faults.Restock()
        case "quota":
            return faults.SetQuota(arguments.metric, arguments.limit, arguments.region)
        case "template":
            return faults.NewTemplate(arguments.name, arguments.like, arguments.new_type)
        case "deny" | "allow":
            return faults.Permission(arguments.permission, granted=arguments.action == "allow")
        case "preempt":
            return faults.Preempt(arguments.target)
        case "break-boot" | "repair-boot":
            return faults.Boot(arguments.action == "break-boot", arguments.target)
    return None


def _environment(context: Context) -> Environment:
    given = vars(context.arguments)
    types, models = dict(given.get("machine_type", ())), dict(given.get("model", ()))
    most_nodes = given.get("nodes", _USUAL_NODES)
    real_timers = "real_timers" in given
    timers = REAL if real_timers else INTERACTIVE
    if context.arguments.config is None:
        _note("The prices in this sandbox are invented.")
        usual = {} if fixtures.EVERY_NODESET in types else DEMO_CHOICES.machine_types
        config = demo_config(most_nodes, real_timers=real_timers)
        return Environment(config, Choices({**usual, **types}, models), timers)

    site, warnings = context.loaded
    config, scaled, left_out = scale_down(site, most_nodes, real_timers=real_timers)
    for warning in warnings:
        _note(f"warning: {warning}")
    environment = Environment(config, Choices(types, models), timers)
    _report(config, environment.invented, [*scaled, *_shortened(timers)], left_out)
    return environment


def _shortened(timers: Timers) -> list[str]:
    if timers is REAL:
        return []
    slurm = timers.slurm
    return [f"ResumeTimeout is {slurm['ResumeTimeout']} s and SuspendTime {slurm['SuspendTime']} s"]


def _report(config: Config, invented: list[str], scaled: list[str], left_out: list[str]) -> None:
    unsold = [f"{name}: the emulator does not sell it" for name in fixtures.unsold_types(config)]
    for title, lines in (
        ("Invented (correct the templates with --machine-type and --model):", invented),
        ("Scaled:", scaled or ["nothing"]),
        ("Left out:", [*left_out, *unsold, "your slurm.conf, accounting and startup scripts"]),
    ):
        _note(title)
        for line in lines:
            _note(line, indent=2)


def _note(words: str, indent: int = 0) -> None:
    lines = output.wrap(words, shutil.get_terminal_size().columns - 2 * indent)
    print(" " * indent + f"\n{' ' * 2 * indent}".join(lines), file=sys.stderr)


def _run_inside(environment: Environment, argv: Sequence[str]) -> int:
    try:
        process = subprocess.Popen(argv, env=environment.variables())
    except OSError as error:
        raise UsageError(f"Cannot run {argv[0]}: {error.strerror}.") from None
    try:
        status = process.wait()
    except KeyboardInterrupt:
        # An interactive shell ignores SIGTERM, and passes a hang-up on to its jobs.
        process.send_signal(signal.SIGHUP)
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        process.wait()
        raise
    return status if status >= 0 else 128 - status


def _shell(environment: Environment) -> int:
    """Open bash, which can be told to read our settings after the user's own."""
    rc = environment.folder / "bashrc"
    source = f". {shlex.quote(str(environment.write_env_file()))}"
    rc.write_text(f'[ -r ~/.bashrc ] && . ~/.bashrc\n{source}\nPS1="(sandbox) $PS1"\n')
    _note(f"Other shells can join with `{source}`. Leave this one to end the sandbox.")
    _run_inside(environment, ["bash", "--rcfile", str(rc), "-i"])
    _note("The sandbox has ended.")
    return 0


def _wait(environment: Environment) -> int:
    _note(f"To end it: kill {os.getpid()}. To enter it:")
    with suppress(KeyboardInterrupt):
        print(f". {shlex.quote(str(environment.write_env_file()))}", flush=True)
        while True:
            clock.sleep(1)  # Not signal.pause(), which misses a signal that another thread takes.
    return 0
