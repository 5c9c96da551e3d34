"""Our parts of a job's AdminComment, each `[name: text]`, beside whatever the site keeps there."""

import json
import re

_BRACKETS = str.maketrans("[]", "()")
# With these gone, a part reads the same inside a JSON string as outside one.
_JSON_ESCAPES = str.maketrans('"\\', "'/")


def part(comment: str, name: str) -> str | None:
    found = re.search(rf"\[{name}: ([^\[\]]*)\]", comment)
    return found[1] if found else None


def with_part(comment: str, name: str, text: str) -> str:
    """Replace the part, or with no text remove it. A JSON object stays one, byte for byte.

    >>> with_part('{"ticket": 7}', "ours", "no stock")
    '{"ticket": 7, "ours": "[ours: no stock]"}'
    >>> with_part(_, "ours", "")
    '{"ticket": 7}'
    """
    old = rf"\[{name}: [^\[\]]*\]"
    member = rf'"{name}"\s*:\s*"{old}"'
    rest = re.sub(rf",\s*{member}|{member}(?:\s*,\s*)?|^{old} ?| ?{old}", "", comment)
    if not text:
        return rest
    new = f"[{name}: {text.translate(_BRACKETS)}]"
    if (members := _json_object(rest)) is None:
        return f"{rest} {new}".lstrip()
    start, _, end = rest.rpartition("}")
    return f'{start}{", " if members else ""}"{name}": "{new.translate(_JSON_ESCAPES)}"}}{end}'


def _json_object(comment: str) -> dict[str, object] | None:
    try:
        return json.loads(comment) if comment.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None
