"""Types of arguments."""

import argparse
import re

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def seconds(text: str) -> int:
    """Read a length of time. A bare number is seconds, as in the configuration.

    >>> seconds("90"), seconds("1.5h"), seconds("1:00:00")
    (90, 5400, 3600)
    """
    total = 0
    if clock := re.fullmatch(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d)", text):
        total = int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + int(clock[3])
    elif plain := re.fullmatch(r"(\d{1,8}(?:\.\d+)?) ?([smhdw]?)", text.lower()):
        total = round(float(plain[1]) * _UNITS[plain[2]])
    if not 0 < total <= 3650 * _UNITS["d"]:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90s, 30m, 2h or 7d")
    return total
