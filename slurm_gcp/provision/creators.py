"""The ways to create VMs. The launcher knows them only as a Creator."""

import itertools
import logging
import os
import uuid
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.gce.client import back_off
from slurm_gcp.gce.errors import most_urgent
from slurm_gcp.model.cloud import Instance, Json, Operation
from slurm_gcp.model.errors import CloudError, Throttled, Transient, Unexplained
from slurm_gcp.model.history import Attempt
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import ownership
from slurm_gcp.policy.launch_plan import MOST_VMS_A_CALL
from slurm_gcp.provision import flex_start, requests, vms
from slurm_gcp.provision.requests import CreateRequest
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist

log = logging.getLogger(__name__)

# An operation that fails inside the cloud is tried this often before it counts as a failure.
_OPERATION_TRIES = 4
_LOOKS = 3


@dataclass(frozen=True, slots=True)
class CreateResult:
    made: list[Instance] = field(default_factory=list)
    # Why the rest do not exist.
    error: CloudError | None = None
    # Whether the rest may exist after all, and whether they may yet come to.
    unsure: bool = False
    may_follow: bool = False
    queued: tuple[str, ...] = ()
    operation: str = ""


class Creator(Protocol):
    most_vms: ClassVar[int]

    def requests(self, order: CreateRequest) -> list[Json]:
        """Return the method, location and exact body of each request that `create` sends."""

    def create(self, order: CreateRequest) -> CreateResult:
        """Create the VMs, or queue for them. The cloud's failures are returned, not raised."""


def creator_for(site: Site, nodeset: Nodeset, offering: Offering) -> Creator:
    queues = nodeset.queues_for_capacity and offering.model == flex_start.MODEL
    return FlexStart(site) if queues else BulkInsert(site)


class BulkInsert:
    most_vms: ClassVar[int] = MOST_VMS_A_CALL

    def __init__(self, site: Site) -> None:
        self._site = site

    def requests(self, order: CreateRequest) -> list[Json]:
        body = requests.bulk_insert(order)
        return [{"method": "bulkInsert", "location": order.location, "body": body}]

    def create(self, order: CreateRequest) -> CreateResult:
        made: list[Instance] = []
        for tries in itertools.count(1):
            delivery = self._insert(order)
            made += delivery.made
            # The client has done the resending. A finished operation needs a new request.
            again = isinstance(delivery.error, Transient) and delivery.operation
            patient = tries < _OPERATION_TRIES or isinstance(delivery.error, Throttled)
            in_doubt = delivery.unsure or delivery.may_follow
            if in_doubt or not (again and patient) or not order.deadlines.left_to_launch():
                break
            log.info("%s: %s Trying again.", hostlist.fold(order.nodes), delivery.error)
            clock.sleep(back_off(tries))
            have = {each.name for each in made}
            order = replace(order, nodes=tuple(node for node in order.nodes if node not in have))
        return replace(delivery, made=made)

    def _insert(self, order: CreateRequest) -> CreateResult:
        site, now = self._site, clock.now()
        left = order.deadlines.wait_for_operation()
        hosts = hostlist.compress(order.nodes)
        attempt = Attempt(
            str(uuid.uuid4()), site.invocation, order.location, hosts, None, now, now + left
        )
        operation, error = None, None
        try:
            with site.state.locks.insert_slot(order.deadlines.left_to_launch()):
                site.state.attempts.put(attempt)
                within = order.deadlines.wait_for_answer()
                body = requests.bulk_insert(order)
                operation = site.cloud.instances.bulk_insert(
                    order.location, body, attempt.request_id, within
                )
                site.state.attempts.put(attempt._replace(operation=operation.name))
                operation = site.cloud.operations.wait(operation, left)
                error = operation.error
        except CloudError as raised:
            error = raised
        name = operation.name if operation else ""
        if operation and not operation.done:
            return CreateResult(error=error, unsure=True, operation=name)
        # An unanswered request may yet take effect, so sync keeps an eye on it.
        unanswered = (
            not operation and isinstance(error, Transient) and not isinstance(error, Throttled)
        )
        if not unanswered:
            site.state.attempts.finish([attempt.request_id])
        made, doubt = self._look(order, operation, error)
        if len(made) == len(order.nodes):
            return CreateResult(made, operation=name)
        if doubt and operation and not error:
            return CreateResult(made, doubt, unsure=True, operation=name)
        if operation and not error and len(made) < operation.created:
            unseen = Transient("VMs that the cloud says it made cannot be found.")
            return CreateResult(made, unseen, may_follow=True, operation=name)
        cause = self._cause(order, operation, error)
        return CreateResult(made, cause, may_follow=unanswered, operation=name)

    def _look(
        self, order: CreateRequest, operation: Operation | None, error: CloudError | None
    ) -> tuple[list[Instance], CloudError | None]:
        """Ask which VMs exist: neither an error nor the lack of one can be trusted to say."""
        succeeded = operation is not None and error is None
        zones = (operation.zones if operation and succeeded else ()) or order.offering.zones
        found: dict[str, Instance] = {}
        for look in range(_LOOKS if succeeded else 1):
            # A read may lag behind a success.
            clock.sleep(back_off(look) if look else 0)
            missing = [node for node in order.nodes if node not in found]
            listing = vms.named(self._site, missing, zones)
            found |= {
                each.name: each
                for each in listing.instances
                if vms.is_ours(self._site, each) and each.id not in order.old_ids
            }
            zones = order.offering.zones
            if operation and len(found) >= (operation.created or len(order.nodes)):
                break
        return list(found.values()), next(iter(listing.unreachable.values()), None)

    def _cause(
        self, order: CreateRequest, operation: Operation | None, error: CloudError | None
    ) -> CloudError:
        if operation and (error is None or isinstance(error, Unexplained)):
            zones = operation.zones or order.offering.zones
            with suppress(CloudError):
                if causes := self._site.cloud.operations.errors_by_instance(operation, zones):
                    return most_urgent(causes.values())
        return error or Unexplained("it made fewer VMs than were asked for.", code="SKIPPED")


class FlexStart:
    """Queue for capacity. The wait may take hours, so sync carries it from here."""

    most_vms: ClassVar[int] = 1000

    def __init__(self, site: Site) -> None:
        self._site = site

    def requests(self, order: CreateRequest) -> list[Json]:
        config = self._site.config
        name = ownership.group_name(
            config.slurm_cluster_name, order.nodeset.nodeset_name, order.job, os.urandom(4).hex()
        )
        group = requests.instance_group(order, name, config.project, self._site.signature)
        resize = requests.resize_request(order)
        template = requests.group_template(order, name, self._site.signature)
        region = f"regions/{order.nodeset.region}"
        return [
            {"method": "instanceTemplates.insert", "location": region, "body": template},
            {"method": "instanceGroupManagers.insert", "location": order.location, "body": group},
            {"method": "resizeRequests.insert", "location": order.location, "body": resize},
        ]

    def create(self, order: CreateRequest) -> CreateResult:
        template, group, resize = (each["body"] for each in self.requests(order))
        flex_start.remember_location(self._site, order.location)
        try:
            self._site.cloud.groups.create(order.location, template, group, resize)
        except CloudError as error:
            return CreateResult(error=error, operation=group["name"])
        return CreateResult(queued=order.nodes, operation=group["name"])
