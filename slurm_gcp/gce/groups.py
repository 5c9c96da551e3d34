"""Managed instance groups, whose resize requests queue for flex-start capacity.

A VM made by a resize request gets nothing from its group's all-instances configuration. So each
group has a regional instance template of its own, under the same name.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from more_itertools import chunked

from slurm_gcp.gce import errors, operations
from slurm_gcp.gce.client import Client
from slurm_gcp.gce.methods import needs_beta, scoped
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Instance, InstanceGroup, Json, ResizeRequest, region_of
from slurm_gcp.model.errors import AlreadyExists, CloudError, InUse, Invalid, NotFound

_MANAGERS = ("instanceGroupManagers", "regionInstanceGroupManagers")
_REQUESTS = ("instanceGroupManagerResizeRequests", "regionInstanceGroupManagerResizeRequests")
_MOST_DELETED_A_CALL = 1000
_REQUEST_FIELDS = "name,state,status,instances"


def region_of_location(location: str) -> str:
    kind, _, place = location.partition("/")
    return place if kind == "regions" else region_of(place)


class Groups:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._operations = operations.Operations(client)

    def create(self, location: str, template: Json, group: Json, request: Json) -> None:
        """Make an empty group and queue its request. This returns long before any VM exists."""
        # The names are random, so one that is taken was taken by our own lost request.
        with suppress(AlreadyExists):
            answer = self._client.call(
                "regionInstanceTemplates.insert",
                beta=needs_beta(template["properties"]),
                region=region_of_location(location),
                body=template,
            )
            self._operations.finish(answer)
        with suppress(AlreadyExists):
            self._mutate(_MANAGERS, "insert", location, body=group)
        with suppress(AlreadyExists):
            self._mutate(
                _REQUESTS, "insert", location, instanceGroupManager=group["name"], body=request
            )

    def in_location(self, location: str, prefix: str) -> list[InstanceGroup]:
        """List the groups whose names start with the prefix, each with its resize requests."""
        listed = self._items(_MANAGERS, location, "name,description,creationTimestamp,targetSize")
        items = {item["name"]: item for item in listed if item["name"].startswith(prefix)}
        resource, scope = scoped(*_REQUESTS, location)
        scope["fields"] = f"items({_REQUEST_FIELDS}),nextPageToken"
        calls = {name: {"instanceGroupManager": name, **scope} for name in items}
        groups = []
        for name, answer in self._client.batch(f"{resource}.list", calls).items():
            if isinstance(answer, CloudError) or answer.get("nextPageToken"):
                requests = self.requests(location, name)
            else:
                requests = tuple(map(_request, answer.get("items", ())))
            groups.append(_group(items[name], location, requests))
        return sorted(groups, key=lambda group: group.name)

    def templates(self, region: str, prefix: str) -> list[InstanceGroup]:
        """List a region's templates as empty groups, which is what one without its group is."""
        fields = "name,description,creationTimestamp"
        items = self._client.items("regionInstanceTemplates.list", fields, region=region)
        return [
            _group(item, f"regions/{region}", ())
            for item in items
            if item["name"].startswith(prefix)
        ]

    def requests(self, location: str, group: str) -> tuple[ResizeRequest, ...]:
        try:
            items = self._items(_REQUESTS, location, _REQUEST_FIELDS, instanceGroupManager=group)
        except NotFound:
            return ()
        return tuple(_request(item) for item in items)

    def delete(self, group: InstanceGroup, *, wait: float | None = None) -> None:
        """Cancel what the group still waits for, then start deleting it with any VMs in it.

        Its template can go only after it: with `wait`, or else at a later call.
        """
        for request in group.requests:
            if request.state == "ACCEPTED":
                self._cancel(group, request)
        with suppress(NotFound):
            answer = self._start(
                _MANAGERS, "delete", group.location, instanceGroupManager=group.name
            )
            if wait is None:
                return
            self._operations.finish(answer, wait)
        # A group that Google's scripts made uses the site's template, which is not ours to delete.
        if group.signature.startswith(labels.SIGNATURE_PREFIX):
            with suppress(NotFound, InUse):
                answer = self._client.call(
                    "regionInstanceTemplates.delete",
                    region=region_of_location(group.location),
                    instanceTemplate=group.name,
                )
                if wait is not None:
                    self._operations.finish(answer, wait)

    def delete_members(self, location: str, group: str, instances: Iterable[Instance]) -> None:
        """Start deleting VMs through their group, which otherwise goes on counting them."""
        links = [f"zones/{vm.zone}/instances/{vm.name}" for vm in instances]
        for some in chunked(links, _MOST_DELETED_A_CALL):
            body = {"instances": some, "skipInstancesOnValidationError": True}
            self._start(
                _MANAGERS, "deleteInstances", location, instanceGroupManager=group, body=body
            )

    def _cancel(self, group: InstanceGroup, request: ResizeRequest) -> None:
        names = {"instanceGroupManager": group.name, "resizeRequest": request.name}
        try:
            self._mutate(_REQUESTS, "cancel", group.location, **names)
        except Invalid:
            # Suspend and sync may both be at it. One that was filled meanwhile must not pass.
            now = {
                request.name: request.state for request in self.requests(group.location, group.name)
            }
            if now.get(request.name) not in (None, "CANCELLED", "FAILED"):
                raise

    def _items(
        self, resources: tuple[str, str], location: str, fields: str, **more: Any
    ) -> list[Json]:
        resource, scope = scoped(*resources, location)
        return list(self._client.items(f"{resource}.list", fields, **scope, **more))

    def _start(self, resources: tuple[str, str], verb: str, location: str, **more: Any) -> Json:
        resource, scope = scoped(*resources, location)
        answer = self._client.call(f"{resource}.{verb}", **{**scope, **more})
        operations.accepted(answer)
        return answer

    def _mutate(self, resources: tuple[str, str], verb: str, location: str, **more: Any) -> None:
        self._operations.finish(self._start(resources, verb, location, **more))


def _group(item: Json, location: str, requests: tuple[ResizeRequest, ...]) -> InstanceGroup:
    return InstanceGroup(
        name=item["name"],
        location=location,
        signature=item.get("description", ""),
        created=msgspec.convert(item["creationTimestamp"], datetime).timestamp(),
        size=int(item.get("targetSize", 0)),
        requests=requests,
    )


def _request(item: Json) -> ResizeRequest:
    status = item.get("status", {})
    error = errors.from_operation(status) or errors.from_operation(status.get("lastAttempt", {}))
    return ResizeRequest(
        name=item["name"],
        state=item.get("state", ""),
        nodes=tuple(vm["name"] for vm in item.get("instances", ())),
        trouble=str(error or ""),
    )
