"""The options that choose a period of the past."""

import argparse
import re
from datetime import datetime

from slurm_gcp import clock
from slurm_gcp.cli import values
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.months import month_of
from slurm_gcp.model.text import clock_time
from slurm_gcp.state.spend import Period

_USUAL_LENGTH = 30 * 86400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    when = "a date, or a length of time ago such as 7d"
    parser.add_argument("--since", metavar="WHEN", help=f"{when}; default: 30 days before the end")
    parser.add_argument("--until", metavar="WHEN", help="likewise, not included; default: now")
    parser.add_argument(
        "--month",
        nargs="?",
        const="this",
        metavar="MONTH",
        help="a calendar month, such as 2026-01 or `last`; without a value, this month",
    )


def chosen(arguments: argparse.Namespace, usual_length: float = _USUAL_LENGTH) -> Period:
    now = clock.now()
    if arguments.month is not None:
        if arguments.since is not None or arguments.until is not None:
            raise UsageError("Give --month, or --since and --until, not both.")
        return Period(*_month(arguments.month.strip().lower(), now), now)
    until = now if arguments.until is None else _moment("--until", arguments.until, now)
    since = until - usual_length
    if arguments.since is not None:
        since = _moment("--since", arguments.since, now)
    if since >= until:
        raise UsageError(
            f"The period is empty: it runs from {clock_time(since)} to {clock_time(until)}. "
            "--since must be the earlier."
        )
    return Period(since, until, now)


def _month(text: str, now: float) -> tuple[float, float]:
    this = month_of(now)
    if text in ("this", "last"):
        return this if text == "this" else month_of(this[0] - 1)
    try:
        return month_of(datetime.strptime(text, "%Y-%m").timestamp())
    except (ValueError, OverflowError):
        raise UsageError(f"--month: {text!r:.80} is not a month such as 2026-01.") from None


def _moment(option: str, text: str, now: float) -> float:
    text = text.strip()
    try:
        if text == "now":
            return now
        if re.match(r"\d{4}-", text):
            return datetime.fromisoformat(re.sub("Z$", "+00:00", text)).timestamp()
        # A bare number could as well be a year, a date or days.
        if re.search("[a-zA-Z:]", text):
            return now - values.seconds(text)
    except (ValueError, OverflowError, argparse.ArgumentTypeError):
        pass
    raise UsageError(
        f"{option}: {text!r:.80} is neither a date such as 2026-01-31 or 2026-01-31T08:00, "
        "nor a length of time such as 12h or 7d."
    )
