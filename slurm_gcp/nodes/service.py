"""Putting nodes into service, and out of it, without ending any job.

Each function reads the nodes again first, and all but `take_over` leave any that an administrator
has marked.
"""

from collections.abc import Collection, Iterable

from more_itertools import map_reduce

from slurm_gcp.model.cluster import Node
from slurm_gcp.model.slurm_texts import BYGONE
from slurm_gcp.site import Site


def restore(site: Site, seen: Collection[Node], *, vms_are_gone: bool) -> list[str]:
    """Let nodes take jobs again, unless they have been marked anew since they were seen.

    With `vms_are_gone`, one that is powering down does not wait for SuspendTimeout.
    """
    marks = {node.name: _mark(node) for node in seen}
    nodes = [node for node in _unmarked(site, marks) if _mark(node) in (marks[node.name], None)]
    set_state = site.slurm.set_state
    going_down = [node for node in nodes if node.going_down]
    off = [node for node in nodes if node.off]
    # Before Slurm 26.05, RESUME and UNDRAIN leave a node with no VM as not responding. After the
    # next reconfigure it takes no jobs, and only a power-down clears that.
    silent = {node.name for node in off if "not_responding" in node.state}
    site.slurm.lend_addresses(site.slurm.nodes(silent).values())
    set_state(silent, "POWER_DOWN_FORCE")
    closed = (node for node in (*going_down, *off) if node.out_of_service)
    set_state([node.name for node in closed if node.name not in silent], "IDLE")
    going_down = going_down if vms_are_gone else []
    set_state([node.name for node in going_down], "RESUME")
    failed = [node for node in going_down if node.taken_down_by_us]
    # Forced down while booting, a node is lost to the backfill scheduler until its state is set.
    set_state([node.name for node in failed], "IDLE")
    set_state(
        [node.name for node in nodes if node.drained and (node.up or node.booting)], "UNDRAIN"
    )
    return [node.name for node in nodes]


def make_ready(site: Site, name: str) -> bool:
    """Leave a node that has no VM idle and powered down, and say whether it is."""
    for node in _unmarked(site, [name]):
        if node.off or node.going_down:
            site.slurm.set_state([name], "IDLE")
            site.slurm.set_state([name] if node.going_down else [], "RESUME")
    return any(node.off and not node.out_of_service for node in _unmarked(site, [name]))


def mark_failure_as_over(site: Site, names: Collection[str]) -> list[str]:
    nodes = [node for node in _unmarked(site, names) if node.off and not node.out_of_service]
    for reason, alike in _by_reason(nodes).items():
        site.slurm.set_state(alike, "IDLE", BYGONE + reason)
    return [node.name for node in nodes]


def drain(site: Site, names: Collection[str], reason: str) -> list[str]:
    return _set_state(site, names, "DRAIN", reason)


def power_up(site: Site, names: Collection[str], reason: str) -> list[str]:
    """Skip a node that a job or an earlier request has started: Slurm would resume it again."""
    still_off = [node.name for node in _unmarked(site, names) if not node.wanted_up]
    site.slurm.set_state(still_off, "POWER_UP", reason)
    return still_off


def resume_again(site: Site, names: Collection[str]) -> list[str]:
    return _set_state(site, names, "POWER_UP", None)


def power_down_when_idle(site: Site, names: Collection[str], reason: str) -> list[str]:
    """Unlike DRAIN, this does not requeue a job whose node is still booting."""
    return _set_state(site, names, "POWER_DOWN_ASAP", reason)


def take_over(site: Site, seen: Node, reason: str) -> None:
    """At a person's request, put our mark in place of theirs. Sync lifts it when the VM is gone."""
    for node in site.slurm.states([seen.name]).values():
        if _mark(node) == _mark(seen):
            has_vm = node.up or node.booting
            state = "POWER_DOWN_ASAP" if has_vm else "DOWN" if node.down else "DRAIN"
            site.slurm.set_state([node.name], state, reason)


def _set_state(site: Site, names: Collection[str], state: str, reason: str | None) -> list[str]:
    free = [node.name for node in _unmarked(site, names)]
    site.slurm.set_state(free, state, reason)
    return free


def _unmarked(site: Site, names: Collection[str]) -> list[Node]:
    return [node for node in site.slurm.states(names).values() if not node.marked_by_administrator]


def _mark(node: Node) -> str | None:
    return node.reason if node.out_of_service else None


def _by_reason(nodes: Iterable[Node]) -> dict[str, list[str]]:
    return map_reduce(nodes, lambda node: node.reason, lambda node: node.name)
