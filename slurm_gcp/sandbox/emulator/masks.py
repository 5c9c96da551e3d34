"""The `fields` parameter, which trims an answer."""

import re
from typing import Any

from slurm_gcp.sandbox.emulator.discovery import Document
from slurm_gcp.sandbox.emulator.errors import ApiError
from slurm_gcp.sandbox.emulator.wire import Json

# The fields to keep, each with the mask for its value. An empty mask keeps everything.
Mask = dict[str, "Mask"]
MAX_DEPTH = 32


def parse_mask(text: str, document: Document, schema: Json) -> Mask:
    root: Mask = {}
    groups = [(root, schema, 0)]
    mask, depth = root, 0
    previous = ","
    for token in re.findall(r"[,()/.]|[^,()/.\s]+", text):
        is_name = token not in ",()/."
        if is_name != (previous in ",(/.") or (previous == ")" and token not in ",)"):
            raise _invalid(text)
        if is_name:
            member = document.member(schema, token)
            if (member is None and token != "*") or depth > MAX_DEPTH:
                raise _invalid(token)
            mask, schema, depth = mask.setdefault(token, {}), member or schema, depth + 1
        elif token == "(":
            groups.append((mask, schema, depth))
        elif token == ",":
            mask, schema, depth = groups[-1]
        elif token == ")":
            groups.pop()
            if not groups:
                raise _invalid(text)
        previous = token
    if len(groups) > 1 or (root and previous in ",/."):
        raise _invalid(text)
    return root


def apply_mask(value: Any, mask: Mask) -> Any:
    if not mask:
        return value
    if isinstance(value, list):
        return [apply_mask(element, mask) for element in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, inner in mask.items():
        if name in value:
            kept[name] = apply_mask(value[name], inner) if inner else value[name]
        elif name in ("*", "zones", "regions"):
            # In an aggregated list, "zones" selects every key of the form "zones/NAME".
            prefix = "" if name == "*" else f"{name}/"
            kept |= {k: apply_mask(v, inner) for k, v in value.items() if k.startswith(prefix)}
    return kept


def _invalid(selection: str) -> ApiError:
    return ApiError(400, "invalidParameter", f"Invalid field selection {selection}")
