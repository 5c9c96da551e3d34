"""Clearing away the cooldowns, and the records of put-off jobs, whose time is over."""

from collections.abc import Sequence

from slurm_gcp.nodes import cooldowns
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task


def plan(site: Site, snapshot: Snapshot) -> list[Step[None]]:
    over = any(deferral.until < snapshot.now for deferral in site.state.deferrals.all())
    return [Step(None)] if over or snapshot.has_expired_cooldowns else []


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[None]]) -> None:
    if snapshot.has_expired_cooldowns:
        cooldowns.delete_expired(site)
    site.state.deferrals.remove_before(snapshot.now)


TASK = Task("delete the cooldowns that have ended", plan, apply)
