"""The `filter` parameter of a listing, in both of its grammars."""

import fnmatch
import operator
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from slurm_gcp.sandbox.emulator.discovery import document
from slurm_gcp.sandbox.emulator.errors import ApiError, invalid
from slurm_gcp.sandbox.emulator.wire import Json

QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
COMPARISON = re.compile(rf"([\w.-]+)\s*(!=|>=|<=|[=<>:])\s*({QUOTED}|[^\s()\"']+)")
TOKEN = re.compile(rf"{COMPARISON.pattern}|[()]|[^\s()]+")
REGEX_TERM = re.compile(r"([\w.-]+)\s+(eq|ne)\s+(.+)")
ALTERNATIVES = re.compile(r"\(([\w|-]+)\)|([\w|-]+)")
ORDERINGS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le}
# Operations show no such field, yet it can be compared, and even beside the other grammar.
PERIOD = re.compile(r'\s*AND\s*\(creationTimestamp ([<>]) "([^"]+)"\)')
MAX_DEPTH = 32


@dataclass(frozen=True)
class Filter:
    accepts: Callable[[Json], bool]
    # A field and the only values of it that can pass, so that an index can stand in for a scan.
    pins: tuple[tuple[str, frozenset[str]], ...] = ()
    only_pins: bool = False


def parse_filter(text: str, schema: Json) -> Filter:
    """Parse a filter over resources of the given schema."""
    text = text.strip()
    try:
        if schema["$ref"] == "Operation" and (period := PERIOD.search(text)):
            rest = text[: period.start()] + text[period.end() :]
            return _all_of([parse_filter(rest, schema), _inserted(period[1], period[2])])
        if REGEX_TERM.match(text.lstrip("( ")):
            return _all_of([_regex_term(term, schema) for term in _regex_terms(text)])
        tokens = deque(match[0] for match in TOKEN.finditer(text))
        parsed = _conjunction(tokens, schema, 0) if tokens else _all_of([])
        if tokens:
            raise ValueError(text)
    except (ValueError, IndexError, re.error):
        raise _invalid(text) from None
    return parsed


def _inserted(sign: str, moment: str) -> Filter:
    compare, bound = ORDERINGS[sign], datetime.fromisoformat(moment)
    return Filter(lambda r: compare(datetime.fromisoformat(r["insertTime"]), bound))


def _conjunction(tokens: deque[str], schema: Json, depth: int) -> Filter:
    # OR binds tighter than AND in Google's filters.
    groups = [[_operand(tokens, schema, depth)]]
    while tokens and tokens[0] != ")":
        joint = tokens.popleft() if tokens[0] in ("AND", "OR") else "AND"
        if joint == "AND":
            groups.append([])
        groups[-1].append(_operand(tokens, schema, depth))
    return _all_of([_any_of(group) for group in groups])


def _operand(tokens: deque[str], schema: Json, depth: int) -> Filter:
    token = tokens.popleft()
    if token == "(" and depth < MAX_DEPTH:
        inner = _conjunction(tokens, schema, depth + 1)
        tokens.popleft()
        return inner
    match = COMPARISON.fullmatch(token)
    if not match:
        raise ValueError(token)
    field, sign, value = match[1], match[2], _unquoted(match[3])
    read = _reader(field, schema)
    if sign in ORDERINGS:
        compare, bound = ORDERINGS[sign], _sortable(value)
        return Filter(lambda r: (v := read(r)) is not None and compare(_sortable(v), bound))
    if "*" in value:
        equal = _matching(read, fnmatch.translate(value))
    else:
        equal = _one_of(field, frozenset([value]))
    return _negated(equal) if sign == "!=" else equal


def _regex_terms(text: str) -> list[str]:
    if not text.startswith("("):
        return [text]
    if not text.endswith(")"):
        raise ValueError(text)
    return re.split(r"\)\s*(?:AND\s*)?\((?=[\w.-]+\s+(?:eq|ne)\s)", text[1:-1].strip())


def _regex_term(term: str, schema: Json) -> Filter:
    match = REGEX_TERM.fullmatch(term)
    if not match or re.search(r"\s(AND|OR)\s|\)\s+\(", match[3]):
        raise ValueError(term)
    read, pattern = _reader(match[1], schema), _unquoted(match[3])
    if literals := ALTERNATIVES.fullmatch(pattern):
        equal = _one_of(match[1], frozenset((literals[1] or literals[2]).split("|")))
    else:
        equal = _matching(read, pattern)
    return equal if match[2] == "eq" else _negated(equal)


def _one_of(field: str, values: frozenset[str]) -> Filter:
    path = field.split(".")
    return Filter(lambda r: _read(r, path) in values, ((field, values),), only_pins=True)


def _matching(read: Callable[[Json], str | None], pattern: str) -> Filter:
    matches = re.compile(pattern).fullmatch
    return Filter(lambda r: (value := read(r)) is not None and bool(matches(value)))


def _negated(inner: Filter) -> Filter:
    return Filter(lambda r: not inner.accepts(r))


def _all_of(parts: list[Filter]) -> Filter:
    if len(parts) == 1:
        return parts[0]
    pins = tuple(pin for part in parts for pin in part.pins)
    return Filter(lambda r: all(part.accepts(r) for part in parts), pins)


def _any_of(parts: list[Filter]) -> Filter:
    if all(part.only_pins for part in parts):
        fields, values = zip(*(part.pins[0] for part in parts), strict=True)
        if len(set(fields)) == 1:
            return _one_of(fields[0], frozenset().union(*values))
    if len(parts) == 1:
        return parts[0]
    return Filter(lambda r: any(part.accepts(r) for part in parts))


def _reader(field: str, schema: Json) -> Callable[[Json], str | None]:
    path = field.split(".")
    for name in path:
        member = document("beta").member(schema, name)
        if member is None:
            raise ValueError(field)
        schema = member
    return lambda resource: _read(resource, path)


def _read(value: Any, path: list[str]) -> str | None:
    for name in path:
        if not isinstance(value, dict) or name not in value:
            return None
        value = value[name]
    return str(value).lower() if isinstance(value, bool) else str(value)


def _sortable(value: str) -> tuple[int, str]:
    return (len(value) if value.isdigit() else 0, value)


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch(QUOTED, value) else value


def _invalid(text: str) -> ApiError:
    return invalid("filter", text, "Invalid list filter expression.")
