"""Try a constraint on the nodesets, or on a zone's machine types.

It prints what fits, best first, and every reason that the rest does not.
"""

import argparse
import os
import re

from slurm_gcp.cli import output, snapshots, tables
from slurm_gcp.cli.context import Context
from slurm_gcp.constraints.language import InvalidConstraint, parse
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import UsageError
from slurm_gcp.policy.saved_inputs import match_snapshot

EXAMPLE = """\
slurm-gcp match '{ncpus: 32, mem: "memory::100g"}'
slurm-gcp match '{ncpus: 56, node.family: [c2d, n2d]}' --zone us-central1-a"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "constraint", nargs="?", metavar="CONSTRAINT", help="YAML or JSON, a file of it, or -"
    )
    source.add_argument(
        "--snapshot", metavar="FILE", help="a constraint and a node; needs no cluster"
    )
    parser.add_argument("--zone", type=_zone, help="try the zone's machine types instead")


def run(context: Context) -> int:
    arguments = context.arguments
    if arguments.snapshot is not None and arguments.zone:
        raise UsageError("A snapshot has its own node to try. Leave out --zone.")
    try:
        return _on_site(context) if arguments.snapshot is None else _on_snapshot(arguments)
    except InvalidConstraint as error:
        if arguments.json:
            output.print_json({"invalid": True, "reason": str(error)})
        raise


def _zone(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{1,50}\d-[a-z0-9]{1,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a zone such as us-central1-a")
    return text


def _on_snapshot(arguments: argparse.Namespace) -> int:
    answer: Json = match_snapshot(snapshots.read_snapshot(arguments.snapshot))
    if arguments.json:
        output.print_json(answer)
    elif answer["satisfied"]:
        output.say(f"It fits. Score: {answer['score']}. Slots: {_slots(answer)}.")
    else:
        output.say(f"It does not fit ({answer['status']}):")
        for reason in answer["reasons"]:
            output.say(reason, indent=2)
    if not arguments.json:
        _print_hints(answer["hints"])
    return 0


def _on_site(context: Context) -> int:
    from slurm_gcp.report import match  # A snapshot needs no Google client.

    arguments = context.arguments
    constraint = parse(_read(arguments.constraint))
    context.leave_no_trace = True
    if arguments.zone:
        found = match.on_zone(context.site, constraint, arguments.zone)
    else:
        found = match.on_nodesets(context.site, constraint)
    if arguments.json:
        output.print_json(found)
    else:
        _print(found, "Machine type" if arguments.zone else "Nodeset")
    return 1 if found["unknown"] else 0


def _read(argument: str) -> object:
    try:
        if argument == "-" or os.path.exists(argument):  # noqa: PTH110 - Path fails on long text.
            return snapshots.read_snapshot(argument)
        data = snapshots.decode(os.fsencode(argument), "constraint")
    except UsageError as error:
        raise InvalidConstraint(str(error)) from None
    if isinstance(data, str):
        raise InvalidConstraint(
            f"{argument!r:.80} is neither a file nor a constraint such as '{{ncpus: 2}}'."
        )
    return data


def _slots(answer: Json) -> str:
    return "any number" if answer["slots"] is None else str(answer["slots"])


def _print(found: Json, noun: str) -> None:
    console = tables.console()
    if found["fits"]:
        table = tables.table(f"{noun} that fits", ">Preference", ">Slots")
        for fit in found["fits"]:
            tables.add_row(table, fit["name"], fit["preference"], _slots(fit))
        console.print(table)
    else:
        output.say(f"No {noun.lower()} fits.")
    if found["misfits"]:
        print("\nDoes not fit:")
    for misfit in found["misfits"]:
        output.say(f"{misfit['name']}: {'. '.join(misfit['reasons'])}", indent=2)
    for name, why in found["unknown"].items():
        output.say(f"Could not try {name}: {why}")
    _print_hints(found["hints"])


def _print_hints(hints: list[str]) -> None:
    if hints:
        print()
    for hint in hints:
        output.say(f"Hint: {hint}")
