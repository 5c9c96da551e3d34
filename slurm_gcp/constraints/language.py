"""Parse a constraint from what JSON or YAML gives.

>>> from slurm_gcp.constraints.node import JobContext, NodeProfile
>>> constraint = parse({"ncpus": 3, "node.family": ["c2*", "n2"]})
>>> node = NodeProfile(family="n2", resources={"ncpus": 8})
>>> constraint.evaluate(node, JobContext()).slots
2
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType

from slurm_gcp.constraints import leaves
from slurm_gcp.constraints.node import PROPERTIES
from slurm_gcp.constraints.tree import And, Constraint, Not, Or, Xor
from slurm_gcp.constraints.values import (
    Value,
    is_number,
    is_size,
    quote,
    read_amount,
    read_scalar,
    read_value,
)
from slurm_gcp.constraints.verdict import Draw
from slurm_gcp.model.errors import UsageError

MAX_DEPTH = 64
"""Most levels of `and`, `or`, `xor` and `not` inside one another."""

MAX_PARTS = 100_000
"""Most keys, list items and characters of patterns. An access list can name a site's every user."""

MAX_TEXT = 1_000
"""Most characters in a key or a value."""

_ALWAYS = And(())
_WILDCARD = re.compile(r"[*?[]")

Form = Callable[["Parser", object, str], Constraint]
"""Parses the value of one key, given the path to name in a message."""


class InvalidConstraint(UsageError):
    """A constraint is malformed. The message gives the path of the faulty part."""


class Parser:
    """One parse. It counts as it goes, since YAML aliases can make a small file endless."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._depth = 0
        self._parts = 0

    def constraint(self, data: object, path: str) -> Constraint:
        if not isinstance(data, dict):
            raise UsageError(f"{path}: expected an object such as {{ncpus: 2}}, not {quote(data)}.")
        if self._depth > MAX_DEPTH:
            raise UsageError(f"{self._root}: nested more than {MAX_DEPTH} deep. Flatten it.")
        self._count(len(data))
        self._depth += 1
        terms = [self._term(key, value, path) for key, value in data.items()]
        self._depth -= 1
        return terms[0] if len(terms) == 1 else And(tuple(terms))

    def constraints(self, data: object, path: str) -> tuple[Constraint, ...]:
        items = enumerate(self.items(data, path))
        return tuple([self.constraint(item, f"{path}[{index}]") for index, item in items])

    def items(self, data: object, path: str) -> Sequence[object]:
        if not isinstance(data, (list, tuple)):
            raise UsageError(f"{path}: expected a list, not {quote(data)}.")
        self._count(len(data))
        return data

    def names(self, data: object, path: str) -> tuple[str, ...]:
        items = enumerate(self.items(data, path))
        return tuple([_text(item, f"{path}[{index}]") for index, item in items])

    def _count(self, parts: int) -> None:
        self._parts += parts
        if self._parts > MAX_PARTS:
            raise UsageError(f"{self._root}: has more than {MAX_PARTS:,} parts. Shorten it.")

    def _term(self, data: object, value: object, parent: str) -> Constraint:
        key = _text(data, parent)
        path = f"{parent}.{key}"
        if form := FORMS.get(key):
            return form(self, value, path)
        if key.startswith("node."):
            if key[5:] not in PROPERTIES:
                raise UsageError(f"{path}: no such property. Use one of {', '.join(PROPERTIES)}.")
            return leaves.PropertyIn(key, self._options(value, path), key[5:])
        if is_number(value) or isinstance(value, float) or is_size(value):
            return leaves.Minimum(key, read_amount(value, path), is_size(value))
        return leaves.ResourceIn(key, self._options(value, path))

    def _options(self, data: object, path: str) -> tuple[leaves.Exactly | leaves.Pattern, ...]:
        if not isinstance(data, (list, tuple)):
            return (self._option(data, path),)
        items = enumerate(self.items(data, path))
        return tuple([self._option(item, f"{path}[{index}]") for index, item in items])

    def _option(self, data: object, path: str) -> leaves.Exactly | leaves.Pattern:
        value = read_scalar(data, path)
        if isinstance(value, str) and _WILDCARD.search(_text(value, path)):
            self._count(len(value))  # Compiling a pattern is slow.
            return leaves.Pattern(value)
        return _exactly(value)


def _text(data: object, path: str) -> str:
    if not isinstance(data, str):
        raise UsageError(f"{path}: expected a name, not {quote(data)}. Write it as quoted text.")
    if len(data) > MAX_TEXT:
        raise UsageError(f"{path}: {quote(data)} is longer than {MAX_TEXT:,} characters.")
    return data


def _exactly(value: Value) -> leaves.Exactly:
    return leaves.Exactly(value, isinstance(value, bool))


def _flag(data: object, path: str) -> bool:
    if isinstance(data, int):
        return bool(data)
    if isinstance(data, str) and data.isascii() and data.isdigit():
        return bool(data.strip("0"))
    if isinstance(data, str) and data.lower() in ("true", "false"):
        return data.lower() == "true"
    raise UsageError(f"{path}: expected true or false, not {quote(data)}.")


def _fields(data: object, path: str, *required: str, **defaults: object) -> dict[str, object]:
    known = (*required, *defaults)
    shape = f"an object with the keys {', '.join(known)}"
    if not isinstance(data, dict):
        raise UsageError(f"{path}: expected {shape}, not {quote(data)}.")
    if unknown := [key for key in data if key not in known]:
        raise UsageError(f"{path}: unknown key {quote(unknown[0])}. Write {shape}.")
    if missing := [key for key in required if key not in data]:
        raise UsageError(f"{path}: {missing[0]} is missing. Write {shape}.")
    return defaults | data


def _choice(kind: type[Or | Xor], parser: Parser, data: object, path: str) -> Constraint:
    children = parser.constraints(data, path)
    if len(children) < 2:
        raise UsageError(f"{path}: needs at least two alternatives, but has {len(children)}.")
    return kind(children)


def _switch(term: Constraint, _: Parser, data: object, path: str) -> Constraint:
    return term if _flag(data, path) else _ALWAYS


def _alias(_: Parser, data: object, path: str) -> Constraint:
    fields = _fields(data, path, "name", "of")
    return leaves.Alias(_text(fields["name"], f"{path}.name"), _text(fields["of"], f"{path}.of"))


def _shared(parser: Parser, data: object, path: str) -> Constraint:
    fields = _fields(data, path, "pools", amount=1, once=False)
    counters = tuple(dict.fromkeys(parser.names(fields["pools"], f"{path}.pools")))
    amount = read_amount(fields["amount"], f"{path}.amount")
    return leaves.Shared(Draw(counters, amount, _flag(fields["once"], f"{path}.once")))


def _shared_value(parser: Parser, data: object, path: str) -> Constraint:
    fields = _fields(data, path, "name", "equals")
    equals, where = fields["equals"], f"{path}.equals"
    value = read_value(parser.items(equals, where) if isinstance(equals, list) else equals, where)
    return leaves.SharedValue(_text(fields["name"], f"{path}.name"), _exactly(value))


def _access(rule: leaves.AccessRule, parser: Parser, data: object, path: str) -> Constraint:
    fields = _fields(data, path, "who", "list")
    names = () if fields["list"] is None else parser.names(fields["list"], f"{path}.list")
    return leaves.Access(rule, _text(fields["who"], f"{path}.who"), names)


FORMS: Mapping[str, Form] = MappingProxyType(
    {
        "and": lambda parser, data, path: And(parser.constraints(data, path)),
        "or": partial(_choice, Or),
        "xor": partial(_choice, Xor),
        "not": lambda parser, data, path: Not((parser.constraint(data, path),)),
        "exclusive": partial(_switch, leaves.Exclusive(whole_job=False)),
        "exclusive_task": partial(_switch, leaves.Exclusive(whole_job=True)),
        "exclusive-task": partial(_switch, leaves.Exclusive(whole_job=True)),
        "unallocated": partial(_switch, leaves.Unallocated()),
        "in-a-placement-group": lambda _, data, path: leaves.InPlacementGroup(_flag(data, path)),
        "never": lambda _, data, path: leaves.Never(_text(data, path)),
        "alias": _alias,
        "memory-per-core": lambda _, data, path: leaves.MemoryPerCore(read_amount(data, path)),
        "shared": _shared,
        "shared-value": _shared_value,
        "capacity-failure-backoff": lambda _, data, path: leaves.Backoff(read_amount(data, path)),
        **{rule.key: partial(_access, rule) for rule in leaves.ACCESS_RULES},
    }
)
"""The keys with a meaning of their own. Any other names a resource, or a `node.` property."""


def parse(data: object, path: str = "constraint") -> Constraint:
    """Parse an object, or a list of objects that must all hold. Messages begin with `path`."""
    parser = Parser(path)
    try:
        if isinstance(data, (list, tuple)):
            return And(parser.constraints(data, path))
        return parser.constraint(data, path)
    except UsageError as error:
        raise InvalidConstraint(str(error)) from None
