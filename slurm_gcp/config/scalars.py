"""One scalar, read as the type that the schema wants."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from slurm_gcp.config.problem import KeyPath, Problem, quoted
from slurm_gcp.config.yaml_file import Value

MAX_NUMBER = 2**31 - 1
BOOLEANS = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "off", "0"), False
)
_CLOCK = r"(?:(?:(?P<d>\d+)-)?(?P<h>\d+):)?(?P<m>\d+):(?P<s>[0-5]\d)"
_WITH_UNITS = "".join(
    rf"(?:(?P<{unit[0]}>\d+(?:\.\d\d?)?) ?{unit} ?)?"
    for unit in ("w", "d", "h", "m(?:in)?", "s(?:ec)?")
)
_SECONDS_IN = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
_NUMBER_LENGTH = 40


def text(value: Value, path: KeyPath) -> str:
    if not isinstance(value.content, str):
        raise Problem(
            path, f"{value.shown} is given where one value belongs. Write a single value."
        )
    words = printable(value.content.strip(), path)
    if words.startswith(("\N{LEFT DOUBLE QUOTATION MARK}", "\N{LEFT SINGLE QUOTATION MARK}")):
        raise Problem(path, f"{quoted(words)} is in curly quotes. Use straight ones, or none.")
    return words


def printable(words: str, path: KeyPath) -> str:
    """Refuse what could start a new line in a generated file."""
    if not words.isprintable():
        raise Problem(path, f"{quoted(words)} has a line break or control character. Remove it.")
    return words


def boolean(words: str, path: KeyPath) -> bool:
    if words.lower() not in BOOLEANS:
        raise Problem(path, f"{quoted(words)} is neither true nor false. Write one of those.")
    return BOOLEANS[words.lower()]


def choice(words: str, choices: Sequence[str], path: KeyPath) -> str:
    for allowed in choices:
        if words.lower().replace("-", "_") == allowed.lower():
            return allowed
    raise Problem(path, f"{quoted(words)} is not known. Write one of: {', '.join(choices)}.")


def whole_number(words: str, path: KeyPath) -> int:
    """Read decimal digits: 010 is ten. 1.000 is refused, as it may mean a thousand."""
    found = re.fullmatch(r"([-+]?[0-9][0-9_]*)(?:\.00?)?", words)
    if not found or len(words) > _NUMBER_LENGTH:
        raise Problem(
            path, f"{quoted(words)} is not a whole number. Write digits alone, as in 200."
        )
    return int(found[1].replace("_", ""))


def seconds(words: str, path: KeyPath) -> int:
    """Read a length of time, here and on the command line.

    >>> [seconds(text, ()) for text in ("90", "1:30", "1:00:00", "1-00:00:00", "1h30m", "1.5h")]
    [90, 90, 3600, 86400, 5400, 5400]
    """
    if re.fullmatch(r"[-+]?[0-9_.]*", words):
        return whole_number(words, path)
    for form in (_CLOCK, _WITH_UNITS):
        if len(words) <= _NUMBER_LENGTH and (found := re.fullmatch(form, words.lower(), re.ASCII)):
            parts = found.groupdict("0").items()
            return round(sum(float(count) * _SECONDS_IN[unit] for unit, count in parts))
    raise Problem(path, f"{quoted(words)} is not a duration. Write seconds, 1:30:00 or 90m.")


def amount(words: str, path: KeyPath) -> float:
    form = r"[-+]?(?:[0-9][0-9_]*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
    if not re.fullmatch(form, words):
        raise Problem(path, f"{quoted(words)} is not a number. Write it as in 1234.56.")
    return float(words.replace("_", ""))


def fraction(words: str, path: KeyPath) -> float:
    """
    >>> [fraction(written, ()) for written in ("80%", "80 %", "80", "0.8", "0.5%", "1")]
    [0.8, 0.8, 0.8, 0.8, 0.005, 1.0]
    """
    number = amount(words.removesuffix("%").rstrip(), path)
    if not 0 <= number <= 100:
        raise Problem(path, f"{quoted(words)} is not between 0% and 100%. Write it as in 80%.")
    return number / 100 if number > 1 or words.endswith("%") else number


def day(words: str, path: KeyPath) -> date:
    if found := re.fullmatch(r"(2\d{3})-(\d\d?)-(\d\d?)", words, re.ASCII):
        with suppress(ValueError):
            return date(*map(int, found.groups()))
    raise Problem(path, f"{quoted(words)} is not a date. Write it as in 2026-01-31.")


def check_range(number: float, least: float, most: float, words: str, path: KeyPath) -> None:
    if number < least:
        raise Problem(path, f"{quoted(words)} is too small. Write {least:,} or more.")
    if number > most:
        raise Problem(path, f"{quoted(words)} is too large. Write {most:,} or less.")
