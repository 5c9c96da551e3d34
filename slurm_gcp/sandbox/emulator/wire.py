"""How Compute Engine spells requests, links and times."""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

Json = dict[str, Any]

# Links in answers name this host, whichever was called.
LINK_ROOT = "https://www.googleapis.com/compute/v1/"
PACIFIC = timezone(timedelta(hours=-8))


@dataclass(frozen=True)
class Request:
    """One call that has passed the discovery document's checks."""

    method: str
    path: str
    params: dict[str, str]
    body: Json
    partial_success: bool

    @property
    def project(self) -> str:
        return self.params["project"]

    @property
    def zone(self) -> str | None:
        return self.params.get("zone")

    @property
    def region(self) -> str:
        return region_of(self.zone) if self.zone else self.params["region"]

    @property
    def scope(self) -> str:
        """The path of the zone or region that was called, or the project's global scope."""
        segments = self.path.split("/")
        return "/".join(segments[: 3 if segments[2:3] == ["global"] else 4])

    @property
    def parent(self) -> str:
        """The path without its last segment: for a verb, the resource that it acts on."""
        return self.path.rpartition("/")[0]


def link(path: str) -> str:
    return LINK_ROOT + path


def path_of(reference: str, project: str) -> str:
    """Reduce a full or partial link to the form that starts with its project.

    >>> path_of("global/instanceTemplates/cpu", "demo")
    'projects/demo/global/instanceTemplates/cpu'
    """
    _, found, rest = f"/{reference}".partition("/projects/")
    return f"projects/{rest}" if found else f"projects/{project}/{reference}"


def name_of(reference: str) -> str:
    return reference.rpartition("/")[2]


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def pacific_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, PACIFIC).isoformat(timespec="milliseconds")


def utc_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def without_empty(**fields: Any) -> Json:
    """Leave out empty lists and zero counters, as the API does."""
    return {name: value for name, value in fields.items() if value}


def merge_patch(target: Any, patch: Any) -> Any:
    """Apply RFC 7396, changing neither argument.

    >>> merge_patch({"a": {"b": 1, "c": 2}, "d": [1]}, {"a": {"b": None}, "d": [2]})
    {'a': {'c': 2}, 'd': [2]}
    """
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged
