"""Managed instance groups whose VMs are asked for by name."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from more_itertools import chunked

from slurm_gcp.gce import errors, operations
from slurm_gcp.gce.client import Client
from slurm_gcp.gce.groups import region_of_location
from slurm_gcp.gce.methods import needs_beta, scoped
from slurm_gcp.model.cloud import Json, last_segment
from slurm_gcp.model.errors import AlreadyExists, CloudError, NotFound
from slurm_gcp.model.managed_group import ManagedGroup, Member

_MANAGERS = ("instanceGroupManagers", "regionInstanceGroupManagers")
_FIELDS = "name,description,creationTimestamp,instanceTemplate,versions(instanceTemplate)"
_MEMBER_FIELDS = "managedInstances(name,instance,instanceStatus,currentAction,lastAttempt)"
_MOST_DELETED_A_CALL = 1000


class ManagedGroups:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._operations = operations.Operations(client)
        self._found: dict[tuple[str, str], ManagedGroup | None] = {}

    def find(self, location: str, name: str) -> ManagedGroup | None:
        """Look for a group that somebody else made. The answer is remembered."""
        if (location, name) not in self._found:
            try:
                answer = self._call("get", ManagedGroup(name, location), fields=_FIELDS)
                self._found[location, name] = _group(answer, location)
            except NotFound:
                self._found[location, name] = None
        return self._found[location, name]

    def in_location(self, location: str) -> list[ManagedGroup]:
        resource, scope = scoped(*_MANAGERS, location)
        items = self._client.items(f"{resource}.list", _FIELDS, **scope)
        return [_group(item, location) for item in items]

    def create(self, location: str, template: Json, group: Json) -> None:
        """Make an empty group, and its template."""
        resource, scope = scoped(*_MANAGERS, location)
        region, beta = region_of_location(location), needs_beta(template["properties"])
        # The names are random, so one that is taken was taken by our own lost request.
        with suppress(AlreadyExists):
            self._operations.finish(
                self._client.call(
                    "regionInstanceTemplates.insert", beta=beta, region=region, body=template
                )
            )
        with suppress(AlreadyExists):
            self._operations.finish(self._client.call(f"{resource}.insert", body=group, **scope))

    def members(self, group: ManagedGroup) -> dict[str, Member]:
        resource, scope = scoped(*_MANAGERS, group.location)
        pages = self._client.pages(
            f"{resource}.listManagedInstances",
            instanceGroupManager=group.name,
            fields=_MEMBER_FIELDS,
            **scope,
        )
        found = (_member(item) for page in pages for item in page.get("managedInstances", ()))
        return {member.name: member for member in found}

    def bulk_error(self, group: ManagedGroup) -> CloudError | None:
        """Say why a group that makes all its VMs at once is still waiting, if it knows."""
        status = self._call("get", group, fields="status").get("status", {})
        bulk = status.get("bulkInstanceOperation", {})
        check = bulk.get("lastProgressCheck", {}) if bulk.get("inProgress") else {}
        return errors.from_operation(check)

    def add_members(self, group: ManagedGroup, body: Json) -> None:
        """This returns before any VM exists."""
        self._operations.finish(self._call("createInstances", group, body=body))

    def delete_members(self, group: ManagedGroup, members: Collection[Member], zone: str) -> None:
        """Start deleting members. `zone` serves for one that has not been given a zone yet."""
        links = [member.link or f"zones/{zone}/instances/{member.name}" for member in members]
        for some in chunked(links, _MOST_DELETED_A_CALL):
            body = {"instances": some, "skipInstancesOnValidationError": True}
            operations.accepted(self._call("deleteInstances", group, body=body))

    def _call(self, verb: str, group: ManagedGroup, **more: Any) -> Json:
        resource, scope = scoped(*_MANAGERS, group.location)
        parameters = {"instanceGroupManager": group.name, **scope, **more}
        return self._client.call(f"{resource}.{verb}", **parameters)


def _group(item: Json, location: str) -> ManagedGroup:
    version = (item.get("versions") or [item])[0]
    return ManagedGroup(
        name=item["name"],
        location=location,
        description=item.get("description", ""),
        created=msgspec.convert(item["creationTimestamp"], datetime).timestamp(),
        template=version.get("instanceTemplate") or item.get("instanceTemplate", ""),
    )


def _member(item: Json) -> Member:
    link, failures = item.get("instance", ""), item.get("lastAttempt", {}).get("errors", {})
    return Member(
        name=item.get("name") or last_segment(link),
        link=link,
        status=item.get("instanceStatus", ""),
        deleting=item.get("currentAction") in ("DELETING", "ABANDONING"),
        error=errors.from_operation({"error": failures}),
    )
