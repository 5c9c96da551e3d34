"""Something wrong with one key of the configuration."""

from collections.abc import Iterable
from itertools import islice

KeyPath = tuple[str | int, ...]

# Comparing two long words can take a millisecond.
_MOST_COMPARED = 500


class Problem(Exception):
    """Raised as an error, or collected as a warning. The loader adds the file and the line."""

    def __init__(self, path: KeyPath, message: str) -> None:
        super().__init__(message)
        self.path = path


class UnknownKey(Problem):
    """A warning that is often the cause of an error nearby."""

    def may_explain(self, error: Problem) -> bool:
        section = self.path[:-1]
        return error.path[: len(section)] == section


class UnknownLimit(UnknownKey):
    """An unknown key that was meant to cap something, and so caps nothing."""


class IgnoredLimit(str):
    """The message of an UnknownLimit. The file loads, but `doctor` and `status` fail."""


def dotted(path: KeyPath) -> str:
    """
    >>> dotted(("nodeset", "gpu", "fallback", 1, "zones"))
    'nodeset.gpu.fallback[1].zones'
    """
    steps = (f"[{step}]" if isinstance(step, int) else f".{visible(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def visible(text: str, limit: int = 160) -> str:
    """Spell out the characters that cannot be seen, as they are often the mistake."""
    scheme, _, rest = text.partition("://")
    if "@" in rest:  # A URL with a password.
        text = f"{scheme}://...@{rest.rpartition('@')[2]}"
    start = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:limit])
    return start if len(text) <= limit else f"{start}..."


def quoted(text: str) -> str:
    return f'"{visible(text)}"'


def nearest(word: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """Return the known word that was most likely meant.

    >>> nearest("Subnet", ["subnetwork", "project"])
    'subnetwork'
    """
    import difflib  # Only input with a mistake pays for the import.

    by_lower_case = {name.lower(): name for name in islice(known, _MOST_COMPARED)}
    close = difflib.get_close_matches(word[:100].lower(), by_lower_case, 1, likeness)
    return by_lower_case[close[0]] if close else None


def suggestion(word: str, known: Iterable[str], otherwise: str) -> str:
    meant = nearest(word, known)
    return f"Did you mean {quoted(meant)}?" if meant else otherwise
