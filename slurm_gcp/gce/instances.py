"""VMs: finding, creating, labelling and deleting them."""

import itertools
import sys
import uuid
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import TypedDict

import msgspec
from more_itertools import flatten

from slurm_gcp import clock
from slurm_gcp.gce import operations
from slurm_gcp.gce.client import Client
from slurm_gcp.gce.methods import needs_beta, scoped
from slurm_gcp.model.cloud import (
    Instance,
    Json,
    Listing,
    Maintenance,
    Operation,
    last_segment,
    model_of,
)
from slurm_gcp.model.errors import CloudError, InUse, NotFound, Transient

_FIELDS = (
    "name,id,status,creationTimestamp,labels,machineType,"
    "scheduling(provisioningModel,preemptible),"
    "resourceStatus(physicalHost,upcomingMaintenance,scheduling/terminationTimestamp)"
)
_SILENCES = "items/*/warning(code),unreachables"
_ZONES_AT_ONCE = 8
_SharedLabels = dict[tuple[tuple[str, str], ...], dict[str, str]]


class _Window(msgspec.Struct, rename="camel"):
    window_start_time: datetime | None = None
    window_end_time: datetime | None = None
    start_time_window: dict[str, datetime] = {}
    maintenance_status: str = ""
    can_reschedule: bool = False


class _Lifetime(msgspec.Struct, rename="camel"):
    termination_timestamp: datetime | None = None


class _Status(msgspec.Struct, rename="camel"):
    scheduling: _Lifetime | None = None
    physical_host: str | None = None
    upcoming_maintenance: _Window | None = None


class _Reply(msgspec.Struct, rename="camel"):
    name: str
    id: str
    creation_timestamp: datetime
    status: str = ""
    labels: dict[str, str] = {}
    machine_type: str = ""
    scheduling: Json = {}
    resource_status: _Status | None = None


class _Page(TypedDict, total=False):
    items: list[_Reply]
    nextPageToken: str


class Instances:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._operations = operations.Operations(client)

    def in_zones(self, zones: Iterable[str], label: tuple[str, str] | None) -> Listing:
        """List the VMs that carry a label, or all of them, in several zones side by side."""

        def in_zone(zone: str) -> list[Instance] | CloudError:
            query = f"labels.{label[0]}={label[1]}" if label else None
            pages = self._client.pages(
                "instances.list", shape=_Page, fields=f"items({_FIELDS})", zone=zone, filter=query
            )
            # VMs of one launch have equal labels. Sharing them keeps a large listing small.
            shared: _SharedLabels = {}

            def parse(page: Json) -> list[Instance]:
                return [
                    _instance(reply, zone, shared)
                    for reply in page.pop("items", ())
                    if not label or reply.labels.get(label[0]) == label[1]
                ]

            try:
                # One page is read while the next is on its way.
                with ThreadPoolExecutor(1) as reader:
                    return list(flatten(reader.map(parse, pages)))
            except CloudError as error:
                return error

        zones = sorted(zones)
        with ThreadPoolExecutor(_ZONES_AT_ONCE) as pool:
            answers = dict(zip(zones, pool.map(in_zone, zones), strict=True))
        return Listing(
            [vm for found in answers.values() if isinstance(found, list) for vm in found],
            {zone: error for zone, error in answers.items() if isinstance(error, CloudError)},
        )

    def at(self, places: Iterable[tuple[str, str]]) -> Listing:
        """Look up VMs by zone and name, whoever they belong to."""
        calls = {
            (zone, name): {"zone": zone, "instance": name, "fields": _FIELDS}
            for zone, name in places
        }
        found: list[Instance] = []
        unreachable: dict[str, CloudError] = {}
        for (zone, _), answer in self._client.batch("instances.get", calls).items():
            try:
                if isinstance(answer, dict):
                    found += _parse([answer], zone)
                elif not isinstance(answer, NotFound):
                    unreachable[zone] = answer
            except Transient as error:
                unreachable[zone] = error
        return Listing(found, unreachable)

    def search(self, name: str, zones: Collection[str]) -> list[Instance] | None:
        """Find these zones' VMs of one name in one call. None if its answer is not the whole."""
        try:
            page = self._client.call(
                "instances.aggregatedList",
                within=0,
                filter=f'name="{name}"',
                fields=f"items/*/instances({_FIELDS}),{_SILENCES},nextPageToken",
                returnPartialSuccess="true",
            )
            scopes = page.get("items", {})
            found = [
                vm
                for zone in zones
                for vm in _parse(scopes.get(f"zones/{zone}", {}).get("instances", []), zone)
            ]
        except CloudError:
            return None
        is_whole = not page.get("nextPageToken") and _silent_zones(page).isdisjoint(zones)
        return [vm for vm in found if vm.name == name] if is_whole else None

    def zones_with(self, label: tuple[str, str]) -> tuple[set[str], set[str]]:
        """Return the project's zones in which a VM has this label, and those that were silent."""
        pages = self._client.pages(
            "instances.aggregatedList",
            filter=f"labels.{label[0]}={label[1]}",
            fields=f"items/*/instances(name),{_SILENCES}",
            # Otherwise one silent zone fails the whole listing.
            returnPartialSuccess="true",
        )
        zones: set[str] = set()
        unreachable: set[str] = set()
        for page in pages:
            scopes = page.get("items", {}).items()
            unreachable |= _silent_zones(page)
            zones.update(last_segment(scope) for scope, found in scopes if found.get("instances"))
        return zones, unreachable

    def bulk_insert(self, location: str, body: Json, request_id: str, within: float) -> Operation:
        method, scope = scoped("instances.bulkInsert", "regionInstances.bulkInsert", location)
        beta = needs_beta(body["instanceProperties"])
        answer = self._client.call(
            method, beta=beta, within=within, body=body, requestId=request_id, **scope
        )
        return operations.parse(answer)

    def insert(
        self, zone: str, bodies: Mapping[str, Json], within: float
    ) -> dict[str, Operation | CloudError]:
        """Start one VM for each body, in a batch. Bodies and results are by request id."""
        calls = {
            key: {"zone": zone, "body": body, "requestId": key} for key, body in bodies.items()
        }
        answers = self._client.batch("instances.insert", calls, within)
        return {key: operations.parsed(answer) for key, answer in answers.items()}

    def delete(self, instances: Collection[Instance]) -> dict[str, Operation | CloudError | None]:
        """Start deleting VMs, and return each one's operation by id; None if it is already gone.

        A delete goes by name, and names are reused. So before any resend, the VM is looked up
        again, and left alone if its id has changed, or the labels that say who owns and holds it.
        """
        request_ids = {vm.id: str(uuid.uuid4()) for vm in instances}
        results: dict[str, Operation | CloudError | None] = {}
        pending = sendable = list(instances)
        started = clock.monotonic()
        for attempt in itertools.count():
            calls = {
                vm.id: {
                    "zone": vm.zone,
                    "instance": vm.name,
                    "requestId": request_ids[vm.id],
                }
                for vm in sendable
            }
            for key, answer in self._client.batch_once("instances.delete", calls).items():
                results[key] = _deletion(answer)
            failures = {vm.id: r for vm in pending if isinstance(r := results[vm.id], Transient)}
            error = next(iter(failures.values()), None)
            if error is None or not self._client.pause("instances.delete", error, attempt, started):
                break
            again = self.at((vm.zone, vm.name) for vm in pending if vm.id in failures)
            alive = {vm.id: vm.labels for vm in again.instances}
            pending = [vm for vm in pending if vm.id in failures]
            results |= {
                vm.id: None
                for vm in pending
                if vm.id not in alive and vm.zone not in again.unreachable
            }
            sendable = [vm for vm in pending if alive.get(vm.id) == vm.labels]
            relabelled = InUse("its labels changed while the delete was being sent.")
            results |= {
                vm.id: relabelled for vm in pending if alive.get(vm.id, vm.labels) != vm.labels
            }
        return results

    def delete_once(self, instance: Instance) -> Operation | CloudError | None:
        """Return the cloud's first answer to a delete, whatever it is."""
        call = {instance.id: {"zone": instance.zone, "instance": instance.name}}
        return _deletion(self._client.batch_once("instances.delete", call)[instance.id])

    def add_labels(
        self, instances: Collection[Instance], labels: Mapping[str, str]
    ) -> list[CloudError]:
        """Start labelling many VMs, with no wait and no retry. Return the failures."""
        places = {vm.id: {"zone": vm.zone, "instance": vm.name} for vm in instances}
        reads = {key: at | {"fields": "id,labels,labelFingerprint"} for key, at in places.items()}
        found = self._client.batch_once("instances.get", reads)
        writes: dict[str, Json] = {}
        for key, now in found.items():
            if isinstance(now, dict) and now.get("id") == key:
                merged = {**now.get("labels", {}), **labels}
                body = {"labels": merged, "labelFingerprint": now.get("labelFingerprint")}
                writes[key] = {**places[key], "body": body}
        answers = found | self._client.batch_once("instances.setLabels", writes)
        return [answer for answer in answers.values() if isinstance(answer, CloudError)]

    def relabel(self, instance: Instance, changes: Mapping[str, str | None]) -> None:
        """Set labels, or with None remove them, keeping all others."""
        where: Json = {"zone": instance.zone, "instance": instance.name}
        now = self._client.call("instances.get", fields="id,labels,labelFingerprint", **where)
        if now["id"] != instance.id:
            raise NotFound(f"{instance.name} has been replaced by another VM.")
        merged = {**now.get("labels", {}), **changes}
        labels = {key: value for key, value in merged.items() if value is not None}
        body = {"labels": labels, "labelFingerprint": now.get("labelFingerprint")}
        self._operations.finish(self._client.call("instances.setLabels", body=body, **where))

    def set_metadata(self, instance: Instance, key: str, value: str | None) -> None:
        """Set one metadata item, or with None remove it, keeping all others."""
        where: Json = {"zone": instance.zone, "instance": instance.name}
        now = self._client.call("instances.get", fields="id,metadata", **where)
        if now["id"] != instance.id:
            raise NotFound(f"{instance.name} has been replaced by another VM.")
        metadata = now.get("metadata", {})
        items = [item for item in metadata.get("items", ()) if item["key"] != key]
        items += [] if value is None else [{"key": key, "value": value}]
        if items != metadata.get("items", []):
            body = {"items": items, "fingerprint": metadata.get("fingerprint")}
            self._operations.finish(self._client.call("instances.setMetadata", body=body, **where))

    def console(self, instance: Instance, last_bytes: int) -> str:
        answer = self._client.call(
            "instances.getSerialPortOutput",
            # Of a stopped VM the API may say "not ready", and waiting would not help.
            within=0 if instance.stopped else 10,
            zone=instance.zone,
            instance=instance.name,
            start=-last_bytes,
        )
        return str(answer.get("contents", ""))[-last_bytes:]

    def consoles(self, instances: Collection[Instance], last_bytes: int) -> dict[str, str]:
        """Return by id the consoles that can be read at the first try."""
        calls = {
            vm.id: {"zone": vm.zone, "instance": vm.name, "start": -last_bytes} for vm in instances
        }
        answers = self._client.batch_once("instances.getSerialPortOutput", calls).items()
        return {key: str(got.get("contents", "")) for key, got in answers if isinstance(got, dict)}

    def start_maintenance(self, instance: Instance) -> None:
        answer = self._client.call(
            "instances.performMaintenance", zone=instance.zone, instance=instance.name
        )
        operations.accepted(answer)


def _silent_zones(page: Json) -> set[str]:
    """Read both of the ways in which an aggregated list may say that it left a zone out."""
    warned = (
        scope
        for scope, found in page.get("items", {}).items()
        if found.get("warning", {}).get("code") == "UNREACHABLE"
    )
    return set(map(last_segment, (*page.get("unreachables", ()), *warned)))


def _deletion(answer: Json | CloudError) -> Operation | CloudError | None:
    try:
        if isinstance(answer, CloudError):
            raise answer
        return operations.accepted(answer)
    except NotFound:
        return None
    except CloudError as error:
        return error


def _parse(items: list[Json], zone: str) -> list[Instance]:
    try:
        return [_instance(reply, zone, {}) for reply in msgspec.convert(items, list[_Reply])]
    except msgspec.ValidationError as error:
        raise Transient(f"a VM's description cannot be read: {error}.") from error


def _instance(reply: _Reply, zone: str, shared: _SharedLabels) -> Instance:
    status = reply.resource_status
    ends = status.scheduling.termination_timestamp if status and status.scheduling else None
    return Instance(
        name=reply.name,
        id=reply.id,
        zone=zone,
        status=sys.intern(reply.status),
        created=reply.creation_timestamp.timestamp(),
        labels=shared.setdefault(tuple(reply.labels.items()), reply.labels),
        machine_type=sys.intern(last_segment(reply.machine_type)),
        model=sys.intern(model_of(reply.scheduling)),
        physical_host=status.physical_host if status else None,
        maintenance=_maintenance(status.upcoming_maintenance) if status else None,
        ends=ends.timestamp() if ends else None,
    )


def _maintenance(window: _Window | None) -> Maintenance | None:
    start = window and (window.window_start_time or window.start_time_window.get("earliest"))
    if not window or not start:
        return None
    end = window.window_end_time or window.start_time_window.get("latest") or start
    ongoing = window.maintenance_status == "ONGOING"
    return Maintenance(start.timestamp(), end.timestamp(), ongoing, window.can_reschedule)
