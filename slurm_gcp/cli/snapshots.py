"""Reading what a person hands to a command as JSON or YAML: a file, standard input, or text."""

import json
import re
import sys
from pathlib import Path

import msgspec

from slurm_gcp.config.yaml_file import YamlReader
from slurm_gcp.model.errors import UsageError

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 200
# Each value costs some 70 bytes of memory, however short it is.
MAX_VALUES = 5_000_000

_LOOKS_LIKE_JSON = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"')


def read_snapshot(path: str | Path) -> object:
    """Return the data in a file, or with `-` on standard input."""
    name = "standard input" if str(path) == "-" else str(path)
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(path).open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{name}: cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{name}: larger than {MAX_BYTES >> 20} MiB. Is this the right file?")
    return decode(data, name)


def decode(data: bytes, name: str) -> object:
    """Read JSON, or else YAML. JSON goes first, because YAML takes 1e3 for text and has no tabs."""
    if not data.strip():
        raise UsageError(f"{name}: it is empty.")
    if sum(map(data.count, b",[{")) > MAX_VALUES:
        raise UsageError(f"{name}: it has over {MAX_VALUES:,} values. Is this the right file?")
    too_deep = UsageError(f"{name}: nesting is deeper than {MAX_DEPTH} levels. Flatten it.")
    try:
        value = json.loads(data, object_pairs_hook=_object)
    except RecursionError:
        raise too_deep from None
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    except ValueError as not_json:
        try:
            return YamlReader().parse(data, Path(name)).as_written()
        except UsageError:
            if _LOOKS_LIKE_JSON.match(data):
                raise UsageError(f"{name}: this is not valid JSON: {not_json}.") from None
            raise
    if _is_too_deep(value):
        raise too_deep
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        raise UsageError(f"{name}: a \\u escape is only half of a character. Remove it.") from None
    return value


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise UsageError(f"the key {key!r:.80} is set twice in one object. Keep one.")
        found[key] = value
    return found


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        lists = [item for item in level if isinstance(item, list)]
        lists += [list(item.values()) for item in level if isinstance(item, dict)]
        level = [item for items in lists for item in items]
    return bool(level)
