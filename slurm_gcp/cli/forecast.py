"""Show the VMs that the pending queue needs, their cost, and the limit that binds first.

It is an estimate, and changes nothing.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from more_itertools import map_reduce

from slurm_gcp.cli import output, tables
from slurm_gcp.cli.context import Context
from slurm_gcp.cli.snapshots import read_snapshot
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import counted, one_line, some_of, vm_kind
from slurm_gcp.policy.saved_inputs import read_demand, write_demand
from slurm_gcp.report.forecast.outlook import report

EXAMPLE = """\
slurm-gcp forecast --save queue.json
slurm-gcp forecast --snapshot queue.json   # after editing a limit in it"""

_SHOWN = 10
_TROUBLE = {
    "vanished": "Up in Slurm, but with no VM",
    "name_mismatch": "Up in Slurm, but the VM has another name",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--snapshot", metavar="FILE", help="plan a saved one; needs no cluster")
    source.add_argument(
        "--all", action="store_true", help="include jobs that are held, dependent or not yet due"
    )
    parser.add_argument("--save", metavar="FILE", type=Path, help="keep the snapshot, to edit")


def run(context: Context) -> int:
    arguments = context.arguments
    left_out: dict[str, str] = {}
    warnings: list[str] = []
    if arguments.snapshot is not None:
        demand = read_demand(read_snapshot(arguments.snapshot))
    else:
        from slurm_gcp.report.forecast.survey import survey  # A snapshot needs no Google client.

        context.leave_no_trace = True
        demand, left_out, warnings = survey(context.site, everything=arguments.all)
    found = report(demand) | {"left_out": left_out, "warnings": warnings}
    if arguments.save:
        try:
            arguments.save.write_text(json.dumps(write_demand(demand), indent=1) + "\n")
        except OSError as error:
            raise UsageError(f"--save {arguments.save}: {error.strerror}.") from None
    (output.print_json if arguments.json else _print)(found)
    return 0


def _print(found: Json) -> None:
    jobs, new = len(found["placed"]), sum(found["new_nodes"].values())
    if jobs:
        starting = f"{jobs - len(found['waiting']):,} of {counted(jobs, 'pending job')}"
        output.say(f"{starting} can start, with {counted(new, 'new VM')}{_total_cost(found)}.")
    else:
        output.say("No job is waiting for nodes.")
    _print_buckets([bucket for bucket in found["buckets"] if bucket["new"] or bucket["existing"]])
    for number, limit in enumerate(found["limits"]):
        _print_limit(limit, "Then" if number else "Binds first")

    waiting = {job: wait["reasons"] for job, wait in found["waiting"].items() if wait["reasons"]}
    for reasons, names in map_reduce(waiting, lambda job: tuple(waiting[job])).items():
        print()
        output.say(f"No room for {_some(names, 'job')}")
        for reason in list(dict.fromkeys(reasons))[:_SHOWN]:
            output.say(reason, indent=2)
    left_out, merge = found["left_out"], found["merge"]
    notes = [
        *(
            f"Left out {_some(names, 'job')}: {why}"
            for why, names in map_reduce(left_out, left_out.get).items()
        ),
        *(
            f"{_TROUBLE[outcome]}: {_some(names, 'node')}"
            for outcome, names in map_reduce(merge, merge.get).items()
            if outcome in _TROUBLE
        ),
        *(f"Warning: {warning}" for warning in found["warnings"]),
    ]
    if notes:
        print("", *map(one_line, notes), sep="\n")


def _total_cost(found: Json) -> str:
    costs = found["hourly_cost"]
    or_more = "" if len(costs) == len(found["new_nodes"]) else " or more"
    return f" at {sum(costs.values()):,.2f}{or_more} an hour" if costs else ""


def _print_buckets(buckets: Sequence[Json]) -> None:
    if not buckets:
        return
    # The VMs that exist may be of any of the nodeset's types, so no type is named for them.
    table = tables.table("Nodeset", ">VMs now", ">New VMs", "Type of new VMs", ">Cost an hour")
    for bucket in buckets:
        cost = "no price" if bucket["hourly_cost"] is None else f"{bucket['hourly_cost']:,.2f}"
        kind = vm_kind(
            bucket["machine_type"] or "unknown", "SPOT" if bucket["spot"] else "STANDARD"
        )
        tables.add_row(
            table,
            bucket["nodeset"] or bucket["id"],
            bucket["existing"],
            bucket["new"],
            kind if bucket["new"] else "",
            cost if bucket["new"] else "",
        )
    print()
    tables.console().print(table)


def _print_limit(limit: Json, lead: str) -> None:
    maximum, used, planned = (f"{limit[key]:,.10g}" for key in ("limit", "used", "planned"))
    print()
    output.say(f"{lead}: {limit['name']} allows {maximum}; {used} in use, {planned} planned.")
    if limit["short_by"]:
        output.say(f"The whole queue needs {limit['short_by']:,.10g} more.", indent=2)
    if limit["waiting"]:
        output.say(f"Waiting for it: {_some(limit['waiting'], 'job')}", indent=2)
    else:
        output.say("No job waits for it, as the work fits elsewhere.", indent=2)


def _some(names: Sequence[str], noun: str) -> str:
    return f"{counted(len(names), noun)} ({some_of(names, _SHOWN)})"
