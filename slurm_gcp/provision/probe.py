"""Two short-lived VMs that show how this project answers where Google's manuals are silent.

They are never nodes. Should we be killed, sync deletes them as strays, and the cloud does so itself
when their lifetime ends.
"""

import random
import uuid
from collections.abc import Generator, Iterator
from contextlib import suppress

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import tpu
from slurm_gcp.model.cloud import Instance, Json, Operation
from slurm_gcp.model.errors import AlreadyExists, CloudError, Forbidden, Invalid, Transient
from slurm_gcp.model.offering import Offering
from slurm_gcp.provision import properties
from slurm_gcp.site import Site

MOST_VMS = 2
_LIFETIME, _ANSWER_SECONDS, _SECONDS_TO_APPEAR = 600, 30, 5
_NO_SCRIPTS = dict.fromkeys(("startup-script", "startup-script-url"), "")

# The name of an emulator's switch or of a fact that we rely on, and what was seen.
Observation = tuple[str, object]


def can_probe(offering: Offering) -> bool:
    """Whether a plain bulk insert with a lifetime can make it."""
    is_tpu = tpu.is_type_link(offering.template.link) or tpu.chips_of(offering.machine_type)
    return offering.model in ("STANDARD", "SPOT") and not (offering.reservation or is_tpu)


class Probe:
    def __init__(self, site: Site, nodeset: Nodeset, offering: Offering, zone: str) -> None:
        """`zone` has just given such a VM."""
        self._site = site
        self._cloud = site.cloud
        self._offering = offering
        self._zone = zone
        self._region = f"regions/{nodeset.region}"
        number = random.randrange(10**8, 10**9 - 1)
        self._names = [f"{site.config.slurm_cluster_name}-doctor-{number + n}" for n in (0, 1)]
        config = site.config
        identity = properties.Identity(
            config.slurm_cluster_name, site.controller, config.universe_domain, _NO_SCRIPTS
        )
        ours = properties.instance_properties(identity, nodeset, offering.template)
        ours = properties.with_fallback(ours, offering)
        ours["scheduling"] = (ours.get("scheduling") or {}) | {
            "maxRunDuration": {"seconds": str(_LIFETIME)},
            "terminationTime": None,
            "instanceTerminationAction": "DELETE",
        }
        # The nodeset's own metadata may replace ours, and must not start slurmd here.
        ours["metadata"] = {"items": [{"key": key, "value": ""} for key in _NO_SCRIPTS]}
        self._source = properties.source_fields(offering.template, ours)
        self._operations: list[Operation] = []
        self._unanswered = False

    def observations(self) -> Iterator[Observation]:
        """Raise CloudError when no more can be learnt. Call `clean_up` whatever happens."""
        first = yield from self._first_vm()
        yield from self._second_vm()
        if isinstance(self._cloud.instances.delete_once(first), Operation):
            again = self._cloud.instances.delete_once(first)
            if again is not None:
                yield "refuses_second_delete", isinstance(again, CloudError)

    def clean_up(self) -> list[str]:
        """Delete the VMs, and return the names of those that may be left."""
        clock.sleep(_SECONDS_TO_APPEAR if self._unanswered else 0)
        for operation in self._operations:
            with suppress(CloudError):
                self._cloud.operations.wait(operation, _LIFETIME)
        places = [(zone, name) for zone in self._offering.zones for name in self._names]
        deadline = clock.monotonic() + _LIFETIME
        while (listing := self._cloud.instances.at(places)).instances:
            untouched = [vm for vm in listing.instances if vm.status != "STOPPING"]
            answers = self._cloud.instances.delete(untouched).values()
            if clock.monotonic() > deadline or any(isinstance(a, Invalid) for a in answers):
                return sorted({vm.name for vm in listing.instances})
            clock.sleep(2)
        return self._names if listing.unreachable else []

    def _first_vm(self) -> Generator[Observation, None, Instance]:
        """Ask in the newest way first. A request that is refused makes no VM."""
        name, machine_type = self._names[0], self._offering.machine_type
        regional = self._body(name, self._zone)
        selection = {"instanceSelections": {"only": {"machineTypes": [machine_type]}}}
        ways: list[tuple[str, Json, dict[str, object]]] = [
            (
                self._region,
                regional | {"instanceFlexibilityPolicy": selection},
                {"takes_instance_flexibility": True, "not_in_regional_scope": False},
            ),
            (
                self._region,
                regional,
                {"takes_instance_flexibility": False, "not_in_regional_scope": False},
            ),
            (f"zones/{self._zone}", self._body(name, None), {"not_in_regional_scope": True}),
        ]
        for location, body, shown in ways:
            request_id = str(uuid.uuid4())
            try:
                answer = self._insert(location, body, request_id)
                operation = self._finish(answer)
                yield from shown.items()
                break
            except Invalid as error:
                if isinstance(error, Forbidden) or location != self._region:
                    raise
        yield "first_status", answer.status
        made = self._cloud.instances.at((zone, name) for zone in self._offering.zones).instances
        if not made:
            raise Transient(f"{name} was made, and cannot be found.")
        if location == self._region and len(self._offering.zones) > 1:
            yield "keeps_to_listed_zones", made[0].zone == self._zone
        yield (
            "lists_inserts_by_user",
            name in self._cloud.operations.inserts(operation, made[0].zone),
        )
        try:
            repeated = self._insert(location, body, request_id).name != operation.name
        except AlreadyExists:
            repeated = True
        yield "repeated_request_runs_again", repeated
        return made[0]

    def _second_vm(self) -> Iterator[Observation]:
        """Give it the first one's name in another zone, and delete it while it is being made."""
        name, zone = self._names[0], next((z for z in self._offering.zones if z != self._zone), "")
        if zone:
            try:
                answer = self._insert(self._region, self._body(name, zone), str(uuid.uuid4()))
                yield from self._delete_early(answer, name, zone)
                self._finish(answer)
                yield "regional_checks_sibling_zones", False
                return
            except AlreadyExists:
                yield "regional_checks_sibling_zones", True
            except CloudError:
                pass  # That zone may have no stock, which leaves the first one.
        name, zone = self._names[1], self._zone
        answer = self._insert(f"zones/{zone}", self._body(name, None), str(uuid.uuid4()))
        yield from self._delete_early(answer, name, zone)

    def _delete_early(self, operation: Operation, name: str, zone: str) -> Iterator[Observation]:
        deadline = clock.monotonic() + _SECONDS_TO_APPEAR
        while clock.monotonic() < deadline and not operation.done:
            for vm in self._cloud.instances.at([(zone, name)]).instances:
                if vm.status in ("PROVISIONING", "STAGING"):
                    answer = self._cloud.instances.delete_once(vm)
                    yield "refuses_delete_during_creation", isinstance(answer, CloudError)
                return
            clock.sleep(0.25)

    def _body(self, name: str, zone_in_region: str | None) -> Json:
        body = {"count": 1, "perInstanceProperties": {name: {}}, **self._source}
        if zone_in_region:
            body["locationPolicy"] = {"zones": [{"zone": f"zones/{zone_in_region}"}]}
        return body

    def _insert(self, location: str, body: Json, request_id: str) -> Operation:
        self._unanswered = True
        try:
            operation = self._cloud.instances.bulk_insert(
                location, body, request_id, _ANSWER_SECONDS
            )
        except CloudError as error:
            self._unanswered = isinstance(error, Transient)
            raise
        self._operations.append(operation)
        self._unanswered = False
        return operation

    def _finish(self, operation: Operation) -> Operation:
        operation = self._cloud.operations.wait(operation, _LIFETIME)
        if operation.error:
            raise operation.error
        return operation
