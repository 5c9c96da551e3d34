"""Deleting all that is ours."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets, node_names, nodeset_of
from slurm_gcp.model.cloud import Instance, InstanceGroup, Policy
from slurm_gcp.model.cluster import Cooldown
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.history import EVERYWHERE, Stop
from slurm_gcp.model.slurm_texts import OUR_MARK
from slurm_gcp.nodes import cooldowns, pauses
from slurm_gcp.policy import ownership
from slurm_gcp.provision import vms
from slurm_gcp.site import Site
from slurm_gcp.sync.observe import SWEPT_ZONES, observe
from slurm_gcp.sync.snapshot import Snapshot

_LONGEST_WAIT = 600


@dataclass(frozen=True, slots=True)
class OurResources:
    snapshot: Snapshot
    instances: list[Instance]
    held: list[Instance]
    busy: list[str]
    policies: list[Policy]
    groups: list[InstanceGroup]

    @property
    def obstacle(self) -> str | None:
        """Say why this must not go ahead unforced."""
        if self.snapshot.slurm_error and self.instances:
            return f"Slurm cannot say which nodes are busy: {self.snapshot.slurm_error}"
        return "Some nodes have jobs." if self.busy else None


def inventory(site: Site) -> OurResources:
    site.state.notes.put(SWEPT_ZONES, None)
    snapshot = observe(site)
    instances = snapshot.all_instances()
    with_job = {node for job in snapshot.jobs if job.holds_nodes for node in job.nodes}
    with_job |= {name for name, node in snapshot.nodes.items() if node.working}
    return OurResources(
        snapshot,
        instances,
        held=[each for each in instances if ownership.held_until(each, snapshot.now)],
        busy=[n for n in with_job if n in snapshot.instances or nodeset_of(site.config, n)],
        policies=[
            each
            for each in snapshot.policies
            if ownership.policy_purpose(site.config, site.signature, each)
        ],
        groups=snapshot.groups,
    )


def tear_down(site: Site, *, force: bool) -> OurResources:
    """Pause, delete, and return what is left. Held VMs go only when forced."""
    pauses.close(site, Stop(EVERYWHERE, "pause", "paused by teardown", clock.now()))
    # Jobs and launches may have started while the question was on the screen.
    deadline = clock.monotonic() + _LONGEST_WAIT
    while _has_live_resume(site) and clock.monotonic() < deadline:
        clock.sleep(1)
    with _no_new_jobs(site):
        return _delete(site, inventory(site), force=force)


@contextmanager
def _no_new_jobs(site: Site) -> Iterator[None]:
    """A pause leaves the nodes that are up in scheduling, and one could take a job meanwhile."""
    config, until = site.config, clock.now() + 2 * _LONGEST_WAIT
    nodesets = (each for each in managed_nodesets(config) if each.size)
    wanted = [Cooldown("detour", e.nodeset_name, node_names(config, e), until) for e in nodesets]
    with site.best_effort("keep jobs off the nodes"):
        cooldowns.create(site, lambda _: wanted)
    try:
        yield
    finally:
        with suppress(SlurmError):  # They end by themselves.
            for cooldown in wanted:
                site.slurm.unreserve(cooldown.name)


def _delete(site: Site, found: OurResources, *, force: bool) -> OurResources:
    if found.obstacle and not force:
        site.problems.append(f"{found.obstacle} Launches are paused, and nothing was deleted.")
        return found
    spared = set() if force else {each.name for each in found.held}
    doomed = [each for each in found.instances if each.name not in spared]
    with site.best_effort("power the nodes down"):
        _power_down(site, found.snapshot, spared)
    errors = vms.delete(site, doomed, wait=_LONGEST_WAIT)
    site.record("deleted", [e.name for e in doomed if e.id not in errors], "deleted by teardown")
    site.problems += {f"Could not delete a VM: {error}" for error in errors.values()}
    for group in found.groups:
        if all(spared.isdisjoint(request.nodes) for request in group.requests):
            with site.best_effort(f"delete instance group {group.name}"):
                site.cloud.groups.delete(group, wait=_LONGEST_WAIT)
    with site.best_effort("delete the placement policies"):
        site.cloud.policies.delete(found.policies, wait=True)
    return inventory(site)


def _has_live_resume(site: Site) -> bool:
    return any(each.alive for each in site.state.locks.claims())


def _power_down(site: Site, snapshot: Snapshot, spared: set[str]) -> None:
    on = [
        node
        for name, node in snapshot.nodes.items()
        if (node.up or node.booting) and name not in spared and nodeset_of(site.config, name)
        if not node.marked_by_administrator
    ]
    reason = f"{OUR_MARK}teardown"
    # A job would otherwise wait in COMPLETING for a slurmd that is gone.
    site.slurm.set_state([each.name for each in on if each.working], "DOWN", reason)
    site.slurm.set_state([each.name for each in on], "POWER_DOWN_FORCE", reason)
