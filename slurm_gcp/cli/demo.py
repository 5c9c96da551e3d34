"""Watch jobs run on a private cluster, through two stockouts. About a minute.

Slurm is real and Compute Engine is emulated. It needs no cloud account and no
root, reads none of your configuration, and leaves nothing running. Exits 1 if
what it set out to show did not happen.
"""

import argparse
import shlex
import shutil
import sys

from rich.text import Text

from slurm_gcp.cli import output, tables
from slurm_gcp.cli.context import Context
from slurm_gcp.model.text import one_line
from slurm_gcp.sandbox.cluster import PrivateCluster
from slurm_gcp.sandbox.demo import Demo, StoryFailed
from slurm_gcp.sandbox.environment import DEMO_CHOICES, Environment, demo_config
from slurm_gcp.sandbox.install import SlurmUnavailable, find_slurm
from slurm_gcp.sandbox.signals import interruptible
from slurm_gcp.sandbox.supervisor import tail

EXAMPLE = "slurm-gcp demo"

_COLOURS = {"you": "bold", "slurm": "cyan", "slurm-gcp": "green", "cloud": "magenta"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(context: Context) -> int:
    with interruptible(), Environment(demo_config(), DEMO_CHOICES) as environment:
        cluster = _start_slurm(environment)
        try:
            Demo(environment, cluster, lambda words: _say(words, "bold", gap=True), _tell).play()
        except StoryFailed:
            _show_logs(environment)
            raise
    if cluster:
        _say("To submit jobs of your own to this cluster:")
        print(f"  {_as_invoked()} sandbox")
    return 0


def _as_invoked() -> str:
    """After `make demo`, the program is not on PATH."""
    return "slurm-gcp" if shutil.which("slurm-gcp") == sys.argv[0] else shlex.quote(sys.argv[0])


def _start_slurm(environment: Environment) -> PrivateCluster | None:
    try:
        with output.progress("Starting Slurm (the first run may have to download it)"):
            cluster = environment.start_slurm(find_slurm(), SuspendTime=2)
    except SlurmUnavailable as error:
        _say(f"Slurm cannot be had here. {error}")
        _say("So this is the cloud half: resume and suspend, run by hand against an emulator.")
        return None
    _say(
        f"A private Slurm {cluster.install.version_text} is up, with an emulator in place of "
        f"Compute Engine. Each VM that it makes is a real slurmd. {cluster.exposure}"
    )
    return cluster


def _show_logs(environment: Environment) -> None:
    """They are deleted with the sandbox, so this is the last chance."""
    for log in sorted(environment.lab.log_dir.glob("*.log")):
        for line in (f"--- {log.name}", *tail(log).splitlines()):
            print(one_line(line), file=sys.stderr)


def _say(words: str, style: str = "", *, gap: bool = False) -> None:
    lines = "\n".join(_wrapped(words, 0))
    tables.console().print(Text("\n" * gap + lines, style), soft_wrap=True)


def _tell(seconds: float, who: str, what: str) -> None:
    head = Text.assemble((f"{seconds:5.1f}s ", "dim"), (f"{who:<10}", _COLOURS.get(who, "yellow")))
    lines = f"\n{' ' * len(head)}".join(_wrapped(what, len(head)))
    tables.console().print(head + Text(lines), soft_wrap=True)


def _wrapped(words: str, margin: int) -> list[str]:
    return output.wrap(words, shutil.get_terminal_size().columns - margin)
