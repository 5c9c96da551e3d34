"""Plain output, for hooks and pipes. It loads rich only when there is a terminal to draw on."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from more_itertools import map_reduce

from slurm_gcp.model.cloud import Instance, Json
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import one_line, vm_kind
from slurm_gcp.slurm import hostlist

_NARROWEST = 20


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def say(text: str, indent: int = 0) -> None:
    """Print a line, which on a terminal is wrapped between words."""
    lines = [one_line(text)]
    if sys.stdout.isatty():
        lines = wrap(text, shutil.get_terminal_size().columns - indent - 2)
    print(" " * indent + f"\n{' ' * (indent + 2)}".join(lines))


def wrap(text: str, width: int) -> list[str]:
    """Break only at spaces, so that a path or a hostlist can be copied whole."""
    return textwrap.wrap(
        one_line(text), max(width, _NARROWEST), break_on_hyphens=False, break_long_words=False
    )


def by_reason(reasons: Mapping[str, str]) -> list[Json]:
    """Fold nodes that have the same reason."""
    return [
        {"nodes": hostlist.fold(nodes), "reason": reason}
        for reason, nodes in map_reduce(reasons, reasons.__getitem__).items()
    ]


def by_kind(instances: Iterable[Instance]) -> list[Json]:
    """Fold VMs of the same zone, machine type and provisioning model."""
    kinds = map_reduce(
        instances, lambda vm: (vm.zone, vm.machine_type, vm.model), lambda vm: vm.name
    )
    return [
        {
            "nodes": hostlist.fold(names),
            "count": len(names),
            "zone": zone,
            "machine_type": machine_type,
            "provisioning_model": model,
        }
        for (zone, machine_type, model), names in sorted(kinds.items())
    ]


def kind_line(kind: Json) -> str:
    machine = vm_kind(kind["machine_type"], kind["provisioning_model"])
    return f"{kind['nodes']} ({machine} in {kind['zone']})"


@contextmanager
def progress(text: str) -> Iterator[None]:
    """Show a spinner below the log lines, on a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(one_line(text, 70))):
        yield


def confirm(question: str, *, yes: bool) -> bool:
    if yes:
        return True
    sys.stdout.flush()
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer:
        print(file=sys.stderr)
        raise UsageError("Nobody answered, so nothing was done. Add --yes to go ahead unasked.")
    return answer.strip().lower() in ("y", "yes")
