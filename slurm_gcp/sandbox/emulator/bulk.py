"""Carrying out a bulk insert."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from slurm_gcp.sandbox.emulator import bulk_request, errors, lifecycle
from slurm_gcp.sandbox.emulator.blueprint import Site
from slurm_gcp.sandbox.emulator.capacity import give_back, refusal, room, take
from slurm_gcp.sandbox.emulator.cloud import Cloud, Vm
from slurm_gcp.sandbox.emulator.errors import ApiError
from slurm_gcp.sandbox.emulator.operations import Operation
from slurm_gcp.sandbox.emulator.spread import Spread, permitted_zones
from slurm_gcp.sandbox.emulator.wire import Json, Request, without_empty

METADATA = "instancesBulkInsertOperationMetadata"


@dataclass(slots=True)
class Attempt:
    """One name of a request. If it makes a VM, it holds its site's claims."""

    name: str
    site: Site
    error: ApiError | None = None
    preempted: bool = False
    vm: Vm | None = None
    operation: Operation | None = None

    @property
    def makes_vm(self) -> bool:
        return self.preempted or not self.error


def insert(cloud: Cloud, request: Request) -> Json:
    switches, accepted = cloud.switches, time.monotonic()
    names, minimum = bulk_request.names_and_minimum(cloud, request)
    bulk_request.admit(cloud, len(names))
    zones = permitted_zones(cloud, request)
    shape = (request.body.get("locationPolicy") or {}).get("targetShape") or "ANY_SINGLE_ZONE"
    sites = bulk_request.sites_of(cloud, request, list(zones))
    spread = Spread.choose(cloud, sites, zones, shape, len(names))

    if switches.skips_first_names:
        names.reverse()
    attempts = _allot(cloud, request, names, spread)
    beyond = names[len(attempts) :]
    # What a reservation could not hold went on demand, so that is what ran short.
    short = next((site for site in spread.sites if not site.reservation), spread.sites[0])
    shortage = _shortage(short) if beyond else None
    if shortage and len(attempts) < minimum and not switches.boots_before_rollback:
        # Found out before anything is made.
        for attempt in attempts:
            if attempt.makes_vm:
                give_back(attempt.site.claims)
        if not (switches.errors_in_operation or switches.bare_min_count_error):
            raise shortage
        attempts, beyond = [], names
    if not switches.skips_names_silently:
        attempts += [Attempt(name, short, shortage) for name in beyond]
    return BulkInsert(cloud, request, attempts, minimum, shortage).start(accepted)


def _allot(cloud: Cloud, request: Request, names: list[str], spread: Spread) -> list[Attempt]:
    """Give each name a site, until there is no more room."""
    attempts = []
    for name in names:
        site = spread.next_site()
        if site is None:
            break
        attempt = Attempt(name, site, _obstacle(cloud, request, name, site))
        spot = site.blueprint.properties["scheduling"]["preemptible"]
        if spot and site.zone in cloud.preempting and not attempt.error:
            attempt.error, attempt.preempted = errors.preempted_at_start(), True
        if attempt.makes_vm:
            take(site.claims)
        attempts.append(attempt)
    return attempts


def _obstacle(cloud: Cloud, request: Request, name: str, site: Site) -> ApiError | None:
    everywhere = not request.zone and cloud.switches.regional_checks_sibling_zones
    for zone in cloud.zones(request.region) if everywhere else [site.zone]:
        path = f"projects/{request.project}/zones/{zone}/instances/{name}"
        if path in cloud.vms:
            return errors.already_exists(path)
    accounts = site.blueprint.properties.get("serviceAccounts")
    if accounts and not cloud.allows("iam.serviceAccounts.actAs"):
        message = f"The user does not have access to service account '{accounts[0].get('email')}'."
        return ApiError(400, "forbidden", message, "SERVICE_ACCOUNT_ACCESS_DENIED")
    return None


def _shortage(site: Site) -> ApiError:
    if room(site.claims):
        return errors.invalid("resource.locationPolicy", "", "Its maxCount allows too few VMs.")
    return refusal(site.claims)


class BulkInsert:
    """An accepted request, from its first VM to its success or rollback."""

    def __init__(
        self,
        cloud: Cloud,
        request: Request,
        attempts: list[Attempt],
        minimum: int,
        shortage: ApiError | None,
    ) -> None:
        self._cloud = cloud
        self._request = request
        self._attempts = attempts
        self._minimum = minimum
        self._shortage = shortage
        self._succeeds = sum(not attempt.error for attempt in attempts) >= minimum
        self._group = cloud.store.new_id()
        self._operation = Operation.accept(
            cloud,
            request,
            f"projects/{request.project}",
            operationGroupId=self._group,
            **{METADATA: self._progress(done=False)},
        )

    def start(self, accepted: float) -> Json:
        cloud, switches = self._cloud, self._cloud.switches
        cloud.bulk_operations += 1
        cloud.peak_bulk_operations = max(cloud.peak_bulk_operations, cloud.bulk_operations)
        cloud.being_created += len(self._attempts)
        self._make_vms()
        if not self._succeeds and switches.boots_before_rollback:
            cloud.clock.after(switches.seconds_to_insert / 2, self._boot)
        # The emulator's own work on thousands of VMs is done within the operation's time.
        spent = time.monotonic() - accepted
        cloud.clock.after(switches.seconds_to_insert - 2 * spent, self._finish_vms)
        cloud.clock.after(switches.seconds_to_insert - spent, self._finish)
        return self._operation.first_answer()

    def _make_vms(self) -> None:
        cloud = self._cloud
        settings = self._request.body.get("perInstanceProperties") or {}
        used = {id(attempt.site): attempt.site for attempt in self._attempts}
        factories = {key: lifecycle.Factory(cloud, site) for key, site in used.items()}
        for attempt in self._attempts:
            scope = attempt.site.scope
            if attempt.makes_vm:
                own = without_empty(hostname=(settings.get(attempt.name) or {}).get("hostname"))
                attempt.vm = factories[id(attempt.site)].make(attempt.name, **own)
                cloud.created.append(cloud.store.get(attempt.vm.path))
            target = f"{scope}/instances/{attempt.name}"
            # A failed insert must not point at the VM that was in its way.
            other = {"targetId": cloud.store.new_id()} if not attempt.makes_vm else {}
            attempt.operation = Operation(
                cloud, scope, "insert", target, operationGroupId=self._group, **other
            )

    def _boot(self) -> None:
        for attempt in self._attempts:
            if attempt.vm and not attempt.preempted:
                lifecycle.boot(self._cloud, attempt.vm)

    def _finish_vms(self) -> None:
        cloud = self._cloud
        if self._succeeds:
            self._boot()
        for attempt in self._attempts:
            if attempt.operation:
                attempt.operation.finish(*filter(None, [attempt.error]))
            if attempt.vm:
                if attempt.preempted:
                    lifecycle.terminate(cloud, attempt.vm, "compute.instances.preempted")
                elif not self._succeeds:
                    self._roll_back(attempt.vm, attempt.site)
                lifecycle.end_creation(attempt.vm)

    def _finish(self) -> None:
        cloud = self._cloud
        cloud.bulk_operations -= 1
        cloud.being_created -= len(self._attempts)
        self._operation.finish(*self._failure(), **{METADATA: self._progress(done=True)})

    def _roll_back(self, vm: Vm, site: Site) -> None:
        Operation(self._cloud, site.scope, "delete", vm.path, operationGroupId=self._group).finish()
        lifecycle.delete(self._cloud, vm)

    def _failure(self) -> list[ApiError]:
        if self._succeeds:
            return []
        summary = errors.min_count_not_reached(self._minimum)
        if self._cloud.switches.bare_min_count_error:
            return [summary]
        causes = [self._shortage, *(attempt.error for attempt in self._attempts)]
        return [summary, *{cause.code: cause for cause in causes if cause}.values()]

    def _progress(self, done: bool) -> Json:
        rolled_back = done and not self._succeeds
        uncounted = rolled_back and self._cloud.switches.rollback_lowers_created_count
        zones: dict[str, Counter[str]] = defaultdict(Counter)
        for attempt in self._attempts:
            counts = zones[f"zones/{attempt.site.zone}"]
            counts["targetVmCount"] += 1
            if done and attempt.error:
                counts["failedToCreateVmCount"] += 1
            elif done:
                counts["createdVmCount"] += not uncounted
                counts["deletedVmCount"] += rolled_back
        status = "DONE" if done else "CREATING"
        by_zone = {zone: without_empty(status=status, **counts) for zone, counts in zones.items()}
        return without_empty(perLocationStatus=by_zone)
