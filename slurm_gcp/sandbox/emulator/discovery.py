"""Google's discovery documents: which calls exist, and what they may carry."""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from googleapiclient.discovery_cache import get_static_doc

from slurm_gcp.sandbox.emulator.errors import ApiError, invalid
from slurm_gcp.sandbox.emulator.wire import Json

INTEGER_RANGES = {
    "int32": range(-(2**31), 2**31),
    "uint32": range(2**32),
    "int64": range(-(2**63), 2**63),
    "uint64": range(2**64),
}
PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "number": (int, float),
}
# Real parameters that a dated v1 document omits; they stay valid for undated calls.
UNDATED_PARAMETERS = {"returnPartialSuccess": {"type": "boolean"}}
INTEGER = re.compile(r"-?[0-9]{1,20}")


@dataclass
class Route:
    """A tree of path segments, in which "*" stands for a parameter."""

    children: dict[str, "Route"] = field(default_factory=dict)
    methods: dict[str, Json] = field(default_factory=dict)

    def find(self, verb: str, segments: list[str]) -> Json | None:
        if not segments:
            return self.methods.get(verb)
        for key in (segments[0], "*"):
            if key in self.children and (found := self.children[key].find(verb, segments[1:])):
                return found
        return None


class Document:
    def __init__(self, content: Json) -> None:
        self.schemas: dict[str, Json] = content["schemas"]
        self._common_parameters = {**content["parameters"], "$apiVersion": {"type": "string"}}
        self._routes = Route()
        for resource in content["resources"].values():
            for method in resource["methods"].values():
                route = self._routes
                for segment in method["path"].split("/"):
                    key = "*" if segment.startswith("{") else segment
                    route = route.children.setdefault(key, Route())
                route.methods[method["httpMethod"]] = method

    def route(self, verb: str, path: str) -> tuple[Json, dict[str, str]]:
        """Return the method that serves a path, and the parameters in that path."""
        segments = path.split("/")
        method = self._routes.find(verb, segments)
        if method is None:
            raise ApiError(404, "notFound", f"No method answers {verb} {path}")
        pairs = zip(method["path"].split("/"), segments, strict=True)
        return method, {key.strip("{+}"): value for key, value in pairs if key.startswith("{")}

    def check_parameters(self, method: Json, params: dict[str, str], dated: bool) -> None:
        known = self._common_parameters | method["parameters"]
        if not dated and "filter" in known:
            known |= UNDATED_PARAMETERS
        for name, value in params.items():
            if name not in known:
                raise ApiError(400, "invalid", f"Unknown query parameter '{name}'.")
            schema = known[name]
            if schema["type"] == "boolean":
                if value.lower() not in ("true", "false"):
                    raise invalid(name, value, "Must be true or false.")
            elif "pattern" in schema and not re.fullmatch(schema["pattern"], value):
                raise invalid(name, value, f"Must be a match of regex '{schema['pattern']}'")
            else:
                self.parse(value, schema, name)

    def resolve(self, schema: Json) -> Json:
        return self.schemas[schema["$ref"]] if "$ref" in schema else schema

    def member(self, schema: Json, name: str) -> Json | None:
        """The schema of a field or map entry, looking through arrays."""
        schema = self.resolve(schema)
        if "items" in schema:
            return self.member(schema["items"], name)
        found: Json | None = schema.get("properties", {}).get(name)
        return found or schema.get("additionalProperties")

    def parse(self, value: Any, schema: Json, where: str) -> Any:
        """Check a value, and return it as the API would spell it back."""
        schema = self.resolve(schema)
        kind, number_format = schema["type"], schema.get("format")
        if value is None or kind == "any":
            return value
        if number_format in INTEGER_RANGES:
            if not INTEGER.fullmatch(str(value)) or int(value) not in INTEGER_RANGES[number_format]:
                raise invalid(where, value, f"Expected {number_format}.")
            return str(int(value)) if kind == "string" else int(value)
        if type(value) not in PYTHON_TYPES[kind]:
            raise invalid(where, value, f"Expected {kind}.")
        if kind == "object":
            return self._parse_object(value, schema, where)
        if kind == "array":
            if None in value:
                raise invalid(where, value, "A list cannot hold null.")
            item = schema["items"]
            return [self.parse(element, item, f"{where}[{at}]") for at, element in enumerate(value)]
        if "enum" in schema and value not in schema["enum"]:
            raise invalid(where, value, f"Expected one of {', '.join(schema['enum'])}.")
        return value

    def _parse_object(self, value: Json, schema: Json, where: str) -> Json:
        parsed = {}
        for key, content in value.items():
            name = key if "additionalProperties" in schema else camel_case(key)
            member = self.member(schema, name)
            if member is None:
                message = f"Invalid JSON payload received. Unknown name \"{key}\" at '{where}'."
                raise ApiError(400, "invalid", message)
            parsed[name] = self.parse(content, member, f"{where}.{name}")
        return parsed

    def known_part(self, value: Any, schema: Json) -> Any:
        """Drop the fields that this version lacks."""
        if not (value and isinstance(value, list | dict)):
            return value
        schema = self.resolve(schema)
        if isinstance(value, list):
            element_schema = self.resolve(schema.get("items", schema))
            return [self.known_part(element, element_schema) for element in value]
        members, any_other = schema.get("properties", {}), schema.get("additionalProperties")
        return {
            key: content if type(content) is str else self.known_part(content, member)
            for key, content in value.items()
            if (member := members.get(key, any_other))
        }


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


@cache
def document(version: str) -> Document:
    return Document(json.loads(get_static_doc("compute", version), object_hook=_without_prose))


@cache
def tpu_document() -> Document:
    """Its resources are nested, and its paths spelt out only in `flatPath`."""
    content = json.loads(get_static_doc("tpu", "v2"), object_hook=_without_prose)
    resources = content["resources"]["projects"]["resources"]["locations"]["resources"]
    for resource in resources.values():
        for method in resource["methods"].values():
            method["path"] = method["flatPath"].removeprefix("v2/").replace(":", "/")
    return Document(content | {"resources": resources})


def parse_as(schema_name: str, value: Json) -> Json:
    """Check what a test arranges as strictly as what a client sends."""
    try:
        parsed: Json = document("beta").parse(value, {"$ref": schema_name}, schema_name)
    except ApiError as error:
        raise ValueError(error.message) from None
    return parsed


def _without_prose(entry: Json) -> Json:
    if isinstance(entry.get("description"), str):
        del entry["description"]
    entry.pop("enumDescriptions", None)
    return entry
