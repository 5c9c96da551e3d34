"""Something wrong with one key of the configuration."""

from collections.abc import Iterable

KeyPath = tuple[str | int, ...]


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


def suggestion(word: str, known: Iterable[str], otherwise: str) -> str:
    import difflib  # Only a file with a mistake pays for the import.

    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1)
    return f"Did you mean {quoted(by_lower_case[close[0]])}?" if close else otherwise
