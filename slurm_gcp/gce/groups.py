"""Managed instance groups, whose resize requests queue for flex-start capacity."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from slurm_gcp.gce import errors, operations
from slurm_gcp.gce.client import Client
from slurm_gcp.gce.methods import scoped
from slurm_gcp.model.cloud import Instance, InstanceGroup, Json, ResizeRequest
from slurm_gcp.model.errors import AlreadyExists, NotFound

_MANAGERS = ("instanceGroupManagers", "regionInstanceGroupManagers")
_REQUESTS = ("instanceGroupManagerResizeRequests", "regionInstanceGroupManagerResizeRequests")


class Groups:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._operations = operations.Operations(client)

    def create(self, location: str, group: Json, request: Json) -> None:
        """Make an empty group and queue its request. This returns long before any VM exists."""
        # The names are random, so one that is taken was taken by our own lost request.
        with suppress(AlreadyExists):
            self._mutate(_MANAGERS, "insert", location, body=group)
        with suppress(AlreadyExists):
            self._mutate(
                _REQUESTS, "insert", location, instanceGroupManager=group["name"], body=request
            )

    def in_location(self, location: str, prefix: str) -> list[InstanceGroup]:
        """List the groups whose names start with the prefix, each with its resize requests."""
        fields = "name,description,creationTimestamp,targetSize"
        return [
            InstanceGroup(
                name=item["name"],
                location=location,
                signature=item.get("description", ""),
                created=msgspec.convert(item["creationTimestamp"], datetime).timestamp(),
                size=int(item.get("targetSize", 0)),
                requests=self.requests(location, item["name"]),
            )
            for item in self._items(_MANAGERS, location, fields)
            if item["name"].startswith(prefix)
        ]

    def requests(self, location: str, group: str) -> tuple[ResizeRequest, ...]:
        fields = "name,state,status,instances"
        try:
            items = self._items(_REQUESTS, location, fields, instanceGroupManager=group)
        except NotFound:
            return ()
        return tuple(_request(item) for item in items)

    def delete(self, group: InstanceGroup, *, wait: float | None = None) -> None:
        """Cancel what the group still waits for, then start deleting it with any VMs in it."""
        name = {"instanceGroupManager": group.name}
        with suppress(NotFound):
            for request in group.requests:
                if request.state == "ACCEPTED":
                    self._mutate(
                        _REQUESTS, "cancel", group.location, resizeRequest=request.name, **name
                    )
            answer = self._start(_MANAGERS, "delete", group.location, **name)
            if wait is not None:
                self._operations.finish(answer, wait)

    def delete_members(self, location: str, group: str, instances: Iterable[Instance]) -> None:
        """Start deleting VMs through their group, which otherwise goes on counting them."""
        links = [f"zones/{each.zone}/instances/{each.name}" for each in instances]
        body = {"instances": links, "skipInstancesOnValidationError": True}
        self._start(_MANAGERS, "deleteInstances", location, instanceGroupManager=group, body=body)

    def _items(
        self, resources: tuple[str, str], location: str, fields: str, **more: Any
    ) -> list[Json]:
        resource, scope = scoped(*resources, location)
        return list(self._client.items(f"{resource}.list", fields, **scope, **more))

    def _start(self, resources: tuple[str, str], verb: str, location: str, **more: Any) -> Json:
        resource, scope = scoped(*resources, location)
        answer = self._client.call(f"{resource}.{verb}", **{**scope, **more})
        error = operations.parse(answer).error
        if error:
            raise error
        return answer

    def _mutate(self, resources: tuple[str, str], verb: str, location: str, **more: Any) -> None:
        self._operations.finish(self._start(resources, verb, location, **more))


def _request(item: Json) -> ResizeRequest:
    status = item.get("status", {})
    error = errors.from_operation(status) or errors.from_operation(status.get("lastAttempt", {}))
    return ResizeRequest(
        name=item["name"],
        state=item.get("state", ""),
        nodes=tuple(each["name"] for each in item.get("instances", ())),
        trouble=str(error or ""),
    )
