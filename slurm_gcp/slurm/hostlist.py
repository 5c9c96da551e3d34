"""Slurm's host lists, such as `n[1-3,7]`, read and written as Slurm 24.11 does."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby, product
from operator import itemgetter
from typing import NamedTuple

from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import one_line

MAX_NAMES = 1_000_000
MAX_NAME_LENGTH = 255
# Slurm refuses a longer range.
MAX_RANGE = 65_536
# Slurm holds a number in 64 bits.
_MAX_DIGITS = 19
_TOO_MANY = f"it holds more than {MAX_NAMES:,} names"
_TOO_LONG = f"a name may have at most {MAX_NAME_LENGTH} characters"

# Each repeat costs memory, so they stop where a name is sure to be too long.
_TOKEN = re.compile(rf"(?:[^\s,\[]+|\[[^\]]*\]?){{1,{2 * MAX_NAME_LENGTH + 2}}}")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"(\s*([0-9]+))(?:-\s*([0-9]+)|-)?")
_NOT_IN_A_NAME = re.compile(r"[\s,\[]")
_NUMBER = re.compile(r"[0-9]+")


class _Range(NamedTuple):
    numbers: range
    width: int


class _Pattern(NamedTuple):
    """One comma-separated part: `texts` surround the `brackets`."""

    texts: list[str]
    brackets: list[list[_Range]]

    @property
    def size(self) -> int:
        return math.prod(sum(len(span.numbers) for span in ranges) for ranges in self.brackets)

    @property
    def longest_name(self) -> int:
        return sum(map(len, self.texts)) + sum(
            max(max(width, len(str(numbers[-1]))) for numbers, width in ranges)
            for ranges in self.brackets
        )


def expand(hostlist: str) -> list[str]:
    """Return the names as a list, because Slurm keeps order, padding and duplicates.

    >>> expand("n[10,08-09]")
    ['n10', 'n08', 'n09']
    """
    patterns = []
    total = 0
    for token in _TOKEN.finditer(hostlist):
        pattern = _parse(token[0])
        if pattern.longest_name > MAX_NAME_LENGTH:
            raise _invalid(token[0], _TOO_LONG)
        total += pattern.size
        if total > MAX_NAMES:
            raise _invalid(hostlist, _TOO_MANY)
        patterns.append(pattern)
    return [name for pattern in patterns for name in _names(pattern)]


def compress(names: Iterable[str]) -> str:
    """Write names in the order given, like `scontrol show hostlist`.

    >>> compress(["n3", "n1", "n2", "login"])
    'n[3,1-2],login'
    """
    return _compress(tuple(names))


# A hook writes the same thousands of names in its claim, its records and its log.
@lru_cache(maxsize=2)
def _compress(names: tuple[str, ...]) -> str:
    return _write(_split(names))


def fold(names: Iterable[str]) -> str:
    """Write names in Slurm's sorted order, each once.

    >>> fold(["n10", "n9", "login", "n9"])
    'login,n[9-10]'
    """
    # Names of one prefix are in order once they are sorted by length, and then by text.
    ordered = tuple(sorted(sorted(dict.fromkeys(names)), key=len))
    parts = _split(ordered)
    order = {prefix: _natural_order(prefix) for prefix in set(map(itemgetter(0), parts))}
    if len(order) == 1:
        return _compress(ordered)
    return _write(sorted(parts, key=lambda part: order[part[0]]))


def _invalid(hostlist: str, why: str) -> UsageError:
    return UsageError(f'"{one_line(hostlist, 80)}" is not a valid host list: {why}.')


def _parse(token: str) -> _Pattern:
    if token.rfind("[") > token.rfind("]"):
        raise _invalid(token, "a [ is never closed")
    # Counting is cheap, and spares parsing what is sure to be refused.
    if token.count(",") >= MAX_NAMES:
        raise _invalid(token, _TOO_MANY)
    if token.count("[") > MAX_NAME_LENGTH:
        raise _invalid(token, _TOO_LONG)
    pieces = _BRACKETS.split(token)
    return _Pattern(
        texts=pieces[::2],
        brackets=[[_range(text, token) for text in piece.split(",")] for piece in pieces[1::2]],
    )


def _range(text: str, token: str) -> _Range:
    found = _RANGE.fullmatch(text)
    if not found:
        raise _invalid(token, f'"{one_line(text, 40)}" is not a number or a range such as 0-3')
    padded, first, last = found[1], found[2], found[3] or found[2]
    if max(len(first), len(last)) > _MAX_DIGITS:
        raise _invalid(token, f"a number may have at most {_MAX_DIGITS} digits")
    low, high = int(first), int(last)
    if low > high:
        raise _invalid(token, f"{first}-{last} runs backwards; write {last}-{first}")
    if high - low >= MAX_RANGE:
        raise _invalid(token, f"a range may hold at most {MAX_RANGE:,} names; split {first}-{last}")
    return _Range(range(low, high + 1), width=len(padded))


def _names(pattern: _Pattern) -> list[str]:
    start, *endings = pattern.texts
    if not endings:
        return [start]
    *outer, inner = (
        [str(number).zfill(width) + ending for numbers, width in ranges for number in numbers]
        for ranges, ending in zip(pattern.brackets, endings, strict=True)
    )
    # In Slurm the last bracket varies fastest, then the first, then the second, and so on.
    prefixes = (start + "".join(reversed(parts)) for parts in product(*reversed(outer)))
    return [prefix + rest for prefix in prefixes for rest in inner]


def _split(names: Iterable[str]) -> list[tuple[str, str]]:
    """Separate each name from the number that ends it, if any."""
    names = list(names)
    if not all(names) or _NOT_IN_A_NAME.search("".join(names)):
        name = next(host for host in names if not host or _NOT_IN_A_NAME.search(host))
        raise UsageError(f'"{one_line(name, 80)}" is not one host name.')
    return [
        (prefix, digits) if len(digits := name[len(prefix) :]) <= _MAX_DIGITS else (name, "")
        for name in names
        for prefix in [name.rstrip("0123456789")]
    ]


def _natural_order(prefix: str) -> str:
    """Return a key under which r2n sorts before r10n. As in Slurm, 02 sorts as text."""
    return _NUMBER.sub(
        lambda run: f"{run[0]}\0" if run[0][0] == "0" else f"1{chr(len(run[0]))}{run[0]}", prefix
    )


def _write(parts: Iterable[tuple[str, str]]) -> str:
    written = []
    for prefix, same_prefix in groupby(parts, key=itemgetter(0)):
        for numbered, run in groupby(map(itemgetter(1), same_prefix), key=bool):
            numbers = list(run)
            if not numbered or len(numbers) == 1:
                written += [prefix + digits for digits in numbers]
                continue
            # Slurm also limits the number of ranges between one pair of brackets.
            ranges = list(_ranges(numbers))
            for start in range(0, len(ranges), MAX_RANGE):
                written.append(f"{prefix}[{','.join(ranges[start : start + MAX_RANGE])}]")
    return ",".join(written)


def _ranges(numbers: list[str]) -> Iterator[str]:
    position = 0
    while position < len(numbers):
        first = numbers[position]
        low, width = int(first), len(first)
        most = min(MAX_RANGE, len(numbers) - position)
        length = 1
        while length < most and numbers[position + length] == str(low + length).zfill(width):
            length += 1
        position += length
        yield first if length == 1 else f"{first}-{numbers[position - 1]}"
