"""Resources by path.

A stored resource is replaced, never changed. So VMs can share their nested values, and an
answer can be encoded after the lock has been released.
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from slurm_gcp.sandbox.emulator.errors import not_found
from slurm_gcp.sandbox.emulator.filters import Filter
from slurm_gcp.sandbox.emulator.wire import Json, link, name_of, pacific_time

# Fields that never change, the most selective first.
INDEXED = ("name", "id", "targetId", "clientOperationId", "operationGroupId", "operationType")
# Above 2**53, as real ids are: a client that reads one as a float loses digits.
FIRST_ID = 4_100_000_000_000_000_001


class Collection:
    """The resources of one kind in one zone, region or project."""

    def __init__(self) -> None:
        self.by_name: dict[str, Json] = {}
        self._indexes: dict[str, dict[str | None, list[str]]] = {}

    def put(self, resource: Json) -> None:
        if resource["name"] not in self.by_name:
            for field, index in self._indexes.items():
                index[resource.get(field)].append(resource["name"])
        self.by_name[resource["name"]] = resource

    def having(self, field: str, value: str) -> list[str]:
        """Names of the resources with this value in a field that never changes."""
        if field == "name":
            return [value] if value in self.by_name else []
        if field not in self._indexes:
            self._indexes[field] = defaultdict(list)
            for name, resource in self.by_name.items():
                self._indexes[field][resource.get(field)].append(name)
        # An index keeps the names of resources that have since been removed or replaced.
        names = self._indexes[field].get(value, ())
        return [name for name in names if self.by_name.get(name, {}).get(field) == value]

    def select(self, wanted: Filter) -> list[Json]:
        pins = dict(wanted.pins)
        candidates: Iterable[Json] = self.by_name.values()
        if field := next((field for field in INDEXED if field in pins), None):
            names = {name for value in pins[field] for name in self.having(field, value)}
            candidates = [self.by_name[name] for name in names]
        return [resource for resource in candidates if wanted.accepts(resource)]


class Store:
    def __init__(self) -> None:
        self.collections: dict[str, Collection] = defaultdict(Collection)
        self._ids = itertools.count(FIRST_ID)

    def new_id(self) -> str:
        return str(next(self._ids))

    def add(self, path: str, kind: str, fields: Json) -> Json:
        """Store a resource, with the fields that every kind has."""
        segments = path.split("/")
        resource = {
            "kind": f"compute#{kind}",
            "id": self.new_id(),
            "creationTimestamp": pacific_time(time.time()),
            **fields,
            "name": segments[-1],
            "selfLink": link(path),
        }
        if segments[2] != "global":
            resource[segments[2].removesuffix("s")] = link("/".join(segments[:4]))
        return self.put(path, resource)

    def put(self, path: str, resource: Json) -> Json:
        self.collections[path.rpartition("/")[0]].put(resource)
        return resource

    def update(self, path: str, **fields: Any) -> Json:
        return self.put(path, self.get(path) | fields)

    def find(self, path: str) -> Json | None:
        collection, _, name = path.rpartition("/")
        return self.collections[collection].by_name.get(name)

    def get(self, path: str) -> Json:
        resource = self.find(path)
        if resource is None:
            raise not_found(path)
        return resource

    def remove(self, path: str) -> None:
        self.collections[path.rpartition("/")[0]].by_name.pop(name_of(path), None)

    def every(self, kind: str) -> list[Json]:
        """All resources whose collection has this name, such as "instances"."""
        return [
            resource
            for path, collection in self.collections.items()
            if name_of(path) == kind
            for resource in collection.by_name.values()
        ]
