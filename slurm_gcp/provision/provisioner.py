"""What every way of getting VMs must be able to do. `provisioners` lists the ways."""

from collections.abc import Collection, Iterable
from typing import ClassVar, Protocol

from msgspec import Struct

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.gce.errors import most_urgent
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.cloud import Instance, Json
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.offering import Offering
from slurm_gcp.provision.requests import CreateRequest


class CreateResult(Struct, frozen=True):
    made: list[Instance] = []
    # Why the rest do not exist.
    error: CloudError | None = None
    # Whether the rest may exist after all, and whether they may yet come to.
    unsure: bool = False
    may_follow: bool = False
    queued: tuple[str, ...] = ()
    # VMs that were made but have stopped already, and that still hold their names.
    stopped: list[Instance] = []
    operation: str = ""


def combined(parts: Collection[CreateResult]) -> CreateResult:
    """Return the result of several calls as one."""
    errors = [part.error for part in parts if part.error]
    return CreateResult(
        made=[vm for part in parts for vm in part.made],
        error=most_urgent(errors) if errors else None,
        may_follow=any(part.may_follow for part in parts),
        unsure=any(part.unsure for part in parts),
        queued=tuple(node for part in parts for node in part.queued),
        stopped=[vm for part in parts for vm in part.stopped],
        operation=next((part.operation for part in parts), ""),
    )


class Provisioner(Protocol):
    """It has no guards of its own: `delete` and `cancel` are called only by provision/delete."""

    name: ClassVar[str]
    most_vms_a_call: ClassVar[int]

    def serves(self, nodeset: Nodeset, offering: Offering) -> bool:
        """Whether it is the one to create this offering's VMs."""

    def api_calls(self, request: CreateRequest) -> list[Json]:
        """Return the method, location and exact body of each call that `create` makes."""

    def create(self, request: CreateRequest) -> CreateResult:
        """Create the VMs, or queue for them. The cloud's failures are returned, not raised."""

    def list_requests(self, nodesets: Iterable[Nodeset]) -> list[CapacityRequest]:
        """List its requests that are still in the cloud. VMs are listed by provision/vms."""

    def cancel(self, request: CapacityRequest, wait: float | None) -> bool:
        """Remove a request, unless its state has changed since it was listed."""

    def made(self, vm: Instance) -> bool:
        """Whether it is the one to delete this VM."""

    def delete(self, vms: Collection[Instance], wait: float | None) -> dict[str, CloudError]:
        """Return the failures by instance id. With `wait`, a delete that fails late is one too."""
