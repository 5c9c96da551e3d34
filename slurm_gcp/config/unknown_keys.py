"""What to say of a key that the configuration does not have."""

import re
from collections.abc import Sequence

from slurm_gcp.config.problem import KeyPath, UnknownKey, UnknownLimit, nearest, quoted
from slurm_gcp.config.schema import Maxima

_UNITS = re.compile(
    r"ms|min(ute)?s?|h(ou)?rs?|hourly|days?|daily|weeks?|weekly|months?|monthly|years?|yearly"
    r"|annual|total|cores?|cpus?|tpus?|[kmgt]i?b|cents|percent"
)
# The names of limits are so alike that a loose match would be a limit on something else.
_SAME_LIMIT = 0.8
_REMOVE = "Check its indentation, or remove it."


def is_limit(section: KeyPath, key: str) -> bool:
    """Whether the key is among the limits, or is one that has slipped out of them."""
    if section[:1] in (("limits",), ("budgets",)):
        return True
    return key in Maxima.__struct_fields__ or (
        not section and key.lower() in ("limit", "limits", "budget", "budgets")
    )


def unknown_key(section: KeyPath, key: str, known: Sequence[str]) -> UnknownKey:
    path, meant = (*section, key), nearest(key, known)
    # Whoever took that hint would keep the number and change its meaning.
    if meant and not _units(key) <= _units(meant):
        meant = None
    if not is_limit(section, key):
        remedy = f"Did you mean {quoted(meant)}?" if meant else _REMOVE
        return UnknownKey(path, f"is not a key here, and is ignored. {remedy}")
    if key in Maxima.__struct_fields__:
        remedy = "It belongs under limits, or under a partition or account there."
    elif meant and nearest(_stem(key), [_stem(meant)], _SAME_LIMIT):
        remedy = f"Did you mean {quoted(meant)}?"
    else:
        remedy = f"{_REMOVE} docs/configuration.md has every limit and budget."
    return UnknownLimit(path, f"is not a key here, so it limits nothing. {remedy}")


def _units(key: str) -> set[str]:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", key)
    return {word.lower().removesuffix("s") for word in words if _UNITS.fullmatch(word.lower())}


def _stem(key: str) -> str:
    return key.lower().removeprefix("max").lstrip("_-")
