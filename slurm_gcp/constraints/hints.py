"""Slips in a constraint that is valid, but hardly what its writer meant. Pure."""

import re
from collections.abc import Collection, Iterable, Iterator

from slurm_gcp.config.problem import nearest
from slurm_gcp.constraints import leaves
from slurm_gcp.constraints.language import FORMS
from slurm_gcp.constraints.node import PROPERTIES, NodeProfile
from slurm_gcp.constraints.tree import Constraint
from slurm_gcp.constraints.values import show

_COUNTS = ("ncpus", "ngpus")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgtp])i?)?b?", re.ASCII | re.IGNORECASE)
# Any node has more bytes than this, so such a number was meant in another unit.
_LEAST_MEMORY = 2**24
_MOST_TERMS = 100


def hints(constraint: Constraint, nodes: Iterable[NodeProfile]) -> list[str]:
    known = {"mem", *_COUNTS, *(name for node in nodes for name in node.available)}
    terms = [
        minimum
        for minimum in constraint.walk()
        if isinstance(minimum, leaves.Minimum | leaves.ResourceIn)
    ]
    found = (hint for term in terms[:_MOST_TERMS] for hint in _of_term(term, known))
    return list(dict.fromkeys(found))


def _of_term(term: leaves.Minimum | leaves.ResourceIn, known: Collection[str]) -> Iterator[str]:
    name = term.resource if isinstance(term, leaves.Minimum) else term.key
    if name not in known:
        yield from _of_name(name, known)
    elif isinstance(term, leaves.ResourceIn):
        for text in (exactly.value for exactly in term.options if isinstance(exactly.value, str)):
            if name == "mem" and (size := _SIZE.fullmatch(text)):
                written = f"memory::{size[1]}{(size[2] or 'g').lower()}"
                yield f"{text!r} is text. For a size, write mem: {written}"
            elif name in _COUNTS and text.isdecimal():
                yield f"{text!r} is text. For a number, write {name}: {text}"
    elif name == "mem" and not term.is_size and 0 < term.amount < _LEAST_MEMORY:
        amount = show(term.amount)
        yield f"mem: {amount} means {amount} bytes. Give a unit, as in mem: memory::4g"


def _of_name(name: str, known: Collection[str]) -> Iterator[str]:
    key, colon, value = name.partition(":")
    if colon:
        yield f"{name!r} is read as one name. Put a space after the colon: {key}: {value}"
    if key in known or key in FORMS or key.startswith("node."):
        return
    meant = f"node.{key}" if key in PROPERTIES else nearest(key, [*FORMS, *known], likeness=0.65)
    if meant:
        yield f"Nothing here has a resource {key!r}. Did you mean {meant}?"
