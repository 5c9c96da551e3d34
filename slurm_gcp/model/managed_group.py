"""A managed instance group whose VMs are asked for by name, and its members."""

from msgspec import Struct

from slurm_gcp.model.errors import CloudError

_BEING_MADE = ("", "PENDING", "PROVISIONING", "STAGING")


class ManagedGroup(Struct, frozen=True):
    name: str
    # `zones/Z` or `regions/R`
    location: str
    description: str = ""
    created: float = 0
    template: str = ""


class Member(Struct, frozen=True):
    """It keeps its name in the group while it has no VM."""

    name: str
    link: str
    # Its VM's, or empty if it has none.
    status: str
    deleting: bool
    # Why the group's last try to make its VM failed. The group goes on trying.
    error: CloudError | None

    @property
    def is_made(self) -> bool:
        return self.status not in _BEING_MADE
