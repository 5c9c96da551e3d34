"""Words for people: other people's text made safe, and numbers made readable."""

import time
from collections.abc import Iterable


def one_line(text: str, limit: int | None = None) -> str:
    """Flatten text, so that it can forge no log line and drive no terminal.

    >>> one_line("a\\n\\x1b[31mb  c", limit=9)
    'a [31m...'
    """
    printable = text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
    flat = " ".join(printable.split())
    return flat if limit is None or len(flat) <= limit else f"{flat[: limit - 3]}..."


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "VM"), counted(1200, "node")
    ('1 VM', '1,200 nodes')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Iterable[str], most: int = 8) -> str:
    """
    >>> some_of("abcd", most=2)
    'a, b and 2 more'
    """
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def vm_kind(machine_type: str, model: str) -> str:
    return f"Spot {machine_type}" if model == "SPOT" else machine_type


def clock_time(moment: float) -> str:
    """Write a moment in local time, as Slurm does."""
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment))


def duration(seconds: float) -> str:
    """
    >>> duration(42), duration(300), duration(7500), duration(200000)
    ('42s', '5m', '2h05m', '2d07h')
    """
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    if minutes:
        return f"{minutes}m{rest:02}s" if rest else f"{minutes}m"
    return f"{rest}s"
