"""Have a number of a nodeset's nodes up for a while.

Nodes that run jobs count. With --at, they are powered up early enough to be
ready by then, going by the nodeset's recent boots. Sync does the work, within
the limits and budgets. With no count, this lists what has been asked for.
"""

import argparse
import os
import re
from datetime import datetime, time, timedelta

from slurm_gcp import clock
from slurm_gcp.cli import output, values
from slurm_gcp.cli.context import Context
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import clock_time, counted
from slurm_gcp.report import warm as report
from slurm_gcp.state.warm import WarmRequest
from slurm_gcp.sync.run import run_alone
from slurm_gcp.sync.tasks import warm

EXAMPLE = "slurm-gcp warm cpu 20 --at 08:45 --for 2h\nslurm-gcp warm\nslurm-gcp warm --cancel cpu"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodeset", nargs="?", metavar="NODESET", help="whose nodes")
    parser.add_argument("count", nargs="?", type=int, metavar="N", help="how many nodes")
    parser.add_argument(
        "--at", metavar="TIME", help="the next 08:45, or 2026-01-31T08:45 (default: now)"
    )
    parser.add_argument(
        "--for", dest="length", type=values.seconds, metavar="DURATION", help="such as 90m or 2h"
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--list", action="store_true", help="list the requests")
    choice.add_argument("--cancel", metavar="ID", help="cancel a request, or all of a nodeset's")


def run(context: Context) -> int:
    arguments = context.arguments
    asks = any(value is not None for value in (arguments.count, arguments.at, arguments.length))
    if asks and (arguments.list or arguments.cancel is not None):
        raise UsageError("--list and --cancel take no count, --at or --for.")
    if asks:
        return _add(context)
    if arguments.cancel is not None:
        return _cancel(context, arguments.cancel)
    context.only_reads()
    names = context.named_nodesets([arguments.nodeset] if arguments.nodeset else [])
    requests = context.site.state.warm_requests.current(clock.now())
    return _show(context, "", [r for r in requests if not names or r.nodeset in names])


def _add(context: Context) -> int:
    arguments, now = context.arguments, clock.now()
    if arguments.count is None or arguments.length is None:
        raise UsageError("Say how many nodes and for how long, as in `warm cpu 20 --for 2h`.")
    (name,) = context.named_nodesets([arguments.nodeset])
    size = context.config.nodeset[name].size
    if not 0 < arguments.count <= size:
        raise UsageError(f"Nodeset {name} has {counted(size, 'node')}. Ask for 1 to {size}.")
    start = now if arguments.at is None else _moment(arguments.at.strip(), now)
    if start + arguments.length <= now:
        raise UsageError(f"That would have ended at {clock_time(start + arguments.length)}.")
    site = context.site
    request = WarmRequest(
        os.urandom(3).hex(), name, arguments.count, start, start + arguments.length
    )
    site.state.warm_requests.change(now, add=[request])
    with context.between_syncs():
        snapshot = run_alone(site, warm.TASK)
    entries = report.nodesets(site, snapshot)
    short = [entry for entry in entries if entry["nodeset"] == name and entry["lacking"]]
    return _show(context, "Would warm " if arguments.dry_run else "Warming ", [request], short)


def _cancel(context: Context, word: str) -> int:
    store, now = context.site.state.warm_requests, clock.now()
    requests = [request for request in store.current(now) if word in (request.id, request.nodeset)]
    if not requests:
        raise UsageError(f"No request has the id or nodeset {word!r}. `slurm-gcp warm` lists them.")
    store.change(now, remove=requests)
    return _show(context, "Would cancel " if context.arguments.dry_run else "Cancelled ", requests)


def _show(
    context: Context, verb: str, requests: list[WarmRequest], short: list[Json] | None = None
) -> int:
    entries = [report.describe(context.site, request) for request in requests]
    if context.arguments.json:
        output.print_json({"dry_run": context.arguments.dry_run, "requests": entries})
    else:
        for entry in entries:
            ahead = (entry["power_up"] or 0) > clock.now()
            early = f", powering up at {clock_time(entry['power_up'])}" if ahead else ""
            output.say(
                f"{verb}{counted(entry['count'], 'node')} of {entry['nodeset']} from "
                f"{clock_time(entry['start'])} to {clock_time(entry['end'])}{early} "
                f"(id {entry['id']})."
            )
        for entry in short or ():
            output.say(f"For now, {entry['lacking']:,} cannot be had: {entry['reason']}.")
        if not entries:
            output.say("Nothing has been asked for. `slurm-gcp status` shows the spares.")
    return 1 if context.site.problems else 0


def _moment(text: str, now: float) -> float:
    """A time of day is the next one on the controller's wall clock."""
    try:
        if text == "now":
            return now
        if found := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", text):
            hour, minute, second = map(int, found.groups("0"))
            today = datetime.combine(datetime.fromtimestamp(now), time(hour, minute, second))
            # The minute that has just begun is not tomorrow's.
            return (today + timedelta(days=today.timestamp() <= now - 60)).timestamp()
        return datetime.fromisoformat(re.sub("Z$", "+00:00", text)).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            f"--at: {text!r:.80} is not a time such as 08:45 or 2026-01-31T08:45."
        ) from None
