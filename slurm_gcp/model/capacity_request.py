"""A request for VMs that outlives the resume that made it, and that sync must see to its end."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

State = Literal["empty", "queued", "filled", "failed", "cancelled"]


class CapacityRequest(Struct, frozen=True):
    name: str
    # What to call it in a message, such as "flex-start request".
    noun: str
    region: str
    created: float
    # The job that it was made for, or 0.
    job: int
    nodes: tuple[str, ...]
    state: State
    # The cloud's words on why it failed or still waits.
    note: str
    # Whether its VMs' lifetime was cut to that job's time limit.
    fits_only_its_job: bool
    # The provisioner that made it, and whatever that needs to cancel it.
    provisioner: str
    handle: Any
    # False for one member of a group that stays.
    is_group: bool = True

    @property
    def queued(self) -> bool:
        return self.state == "queued"

    def __str__(self) -> str:
        return f"{self.noun} {self.name}"


def queued_nodes(requests: Iterable[CapacityRequest]) -> set[str]:
    return {node for request in requests if request.queued for node in request.nodes}
