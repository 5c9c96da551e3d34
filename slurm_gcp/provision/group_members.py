"""Asking a managed group for VMs by name, and waiting to see which it makes."""

from collections.abc import Callable, Mapping, Sequence

from slurm_gcp import clock
from slurm_gcp.gce.client import back_off
from slurm_gcp.gce.errors import most_urgent
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import AlreadyExists, CloudError, Transient, Unexplained
from slurm_gcp.model.managed_group import ManagedGroup, Member
from slurm_gcp.provision import vms
from slurm_gcp.provision.bulk_insert import is_unanswered
from slurm_gcp.provision.provisioner import CreateResult
from slurm_gcp.provision.requests import CreateRequest
from slurm_gcp.site import Site

_LONGEST_POLL = 5
_LOOKS = 3


def fill(
    site: Site,
    request: CreateRequest,
    group: ManagedGroup,
    bodies: Sequence[Json],
    bulk_error: Callable[[], CloudError | None] = lambda: None,
) -> CreateResult:
    """Add the request's nodes to the group. It goes on trying for those that are not `made`."""
    started, error = clock.monotonic(), None
    for body in bodies:
        try:
            site.cloud.managed_groups.add_members(group, body)
        except CloudError as raised:
            error = raised
            # After those, the members may have been added all the same.
            if not (is_unanswered(raised) or isinstance(raised, AlreadyExists)):
                break
    try:
        members, failure = _wait(site, request, group, bulk_error)
    except CloudError as raised:
        return CreateResult(error=error or raised, unsure=True, operation=group.name)
    names = [member.name for member in members if member.is_made]
    for look in range(_LOOKS):
        # A read may lag behind the group's word.
        clock.sleep(back_off(look) if look else 0)
        listing = vms.named(site, names, site.region_zones(request.nodeset.region))
        new = (vm for vm in listing.instances if vm.id not in request.old_ids)
        if len(made := [vm for vm in new if vms.is_ours(site, vm)]) >= len(names):
            break
    else:
        unseen = Transient(f"VMs that the group {group.name} says it made cannot be found.")
        return CreateResult(made, unseen, unsure=True, operation=group.name)
    complete = len(made) == len(request.nodes)
    request.deadlines.inserts.add(clock.monotonic() - started, succeeded=complete)
    cause = failure or error or Unexplained(f"the group {group.name} did not make them in time.")
    return CreateResult(made, None if complete else cause, operation=group.name)


def poll(
    site: Site,
    group: ManagedGroup,
    is_over: Callable[[Mapping[str, Member]], object],
    seconds: float,
) -> Mapping[str, Member]:
    """Return the members as they are when the wait is over, or time is up."""
    deadline, pause = clock.monotonic() + seconds, 0.25
    while not is_over(members := site.cloud.managed_groups.members(group)):
        if clock.monotonic() > deadline:
            break
        clock.sleep(pause)
        pause = min(2 * pause, _LONGEST_POLL)
    return members


def _wait(
    site: Site,
    request: CreateRequest,
    group: ManagedGroup,
    bulk_error: Callable[[], CloudError | None],
) -> tuple[list[Member], CloudError | None]:
    """Wait until each member has its VM or a reason why not."""

    def asked_for(members: Mapping[str, Member]) -> list[Member]:
        return [members[node] for node in request.nodes if node in members]

    def is_over(members: Mapping[str, Member]) -> object:
        pending = [member for member in asked_for(members) if not member.is_made]
        return all(member.error and not member.status for member in pending) or bulk_error()

    # Short of ResumeTimeout, so that there is time to tell the job why.
    seconds = request.deadlines.wait_for_answer() + request.deadlines.inserts.expected()
    members = asked_for(poll(site, group, is_over, seconds))
    pending = [member for member in members if not member.is_made]
    if errors := [member.error for member in pending if member.error]:
        return members, most_urgent(errors)
    return members, bulk_error() if pending else None
