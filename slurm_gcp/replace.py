"""Asking for new VMs. Sync does the replacing, a few nodes at a time."""

from collections.abc import Collection
from dataclasses import dataclass, field

from more_itertools import map_reduce
from msgspec import structs

from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.slurm_texts import REPLACING
from slurm_gcp.nodes import boot_failures, service
from slurm_gcp.policy import faulty_hosts, ownership, slices
from slurm_gcp.policy.rollout import Out, Rollout
from slurm_gcp.site import Site
from slurm_gcp.sync import outdated
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.rollouts import ASKED


@dataclass
class Plan:
    # VMs of nodes in service, which take their turns.
    in_turn: list[Instance] = field(default_factory=list)
    # Nodes that a person took out of service, with their VMs. They need wait for no turn.
    drained: dict[str, Instance | None] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def nodes(self) -> list[str]:
        return [*(vm.name for vm in self.in_turn), *self.drained]


def plan(
    site: Site, snapshot: Snapshot, names: Collection[str], *, by_name: bool, only_outdated: bool
) -> Plan:
    """A person's mark is lifted only from nodes that were given `by_name`."""
    result, differing = Plan(), outdated.find(site, snapshot) if only_outdated else {}
    known = outdated.known(site, snapshot) if only_outdated else {}
    for name in slices.whole(site.config, names):
        node, vm = snapshot.nodes.get(name), snapshot.vm_of(name)
        marked = node is not None and node.marked_by_administrator
        if node is None or (vm is None and not (marked and by_name)):
            result.skipped |= {name: "it has no running VM"} if by_name else {}
        elif vm and ownership.held_until(vm, snapshot.now):
            result.skipped[name] = "its VM is held; `slurm-gcp release` ends that"
        elif vm and faulty_hosts.keeps_vm(faulty_hosts.report_of(vm, node, snapshot.now)):
            result.skipped[name] = "sync first reports its host as faulty, and then replaces it"
        elif only_outdated and name not in known:
            if by_name or name in differing:
                result.skipped[name] = differing.get(name, "its VM is up to date")
        elif marked and not by_name:
            result.skipped[name] = "an administrator has drained it; name the node to replace it"
        elif marked:
            result.drained[name] = vm
        elif vm:
            result.in_turn.append(vm)
    return result


def begin(site: Site, snapshot: Snapshot, planned: Plan, max_unavailable: int | None) -> list[str]:
    """Return the files in which the consoles of drained nodes were saved."""
    stored, now, changed = site.state.rollouts.all(), snapshot.now, {}
    bad = [vm for vm in planned.drained.values() if vm]
    by_nodeset = map_reduce([*planned.in_turn, *bad], lambda vm: site.nodeset_name(vm.name))
    for nodeset, vms in by_nodeset.items():
        before = stored.get(nodeset) or Rollout(now)
        changed[nodeset] = structs.replace(
            before,
            asked=tuple(dict.fromkeys([*before.asked, *(vm.id for vm in vms)])),
            max_unavailable=max_unavailable or before.max_unavailable,
            out=before.out | {vm.name: Out(vm.id, now) for vm in vms if vm.name in planned.drained},
        )
    site.state.rollouts.put(changed)
    consoles = {vm.name: boot_failures.save_console(site, vm) for vm in bad}
    for name in planned.drained:
        node, console = snapshot.nodes[name], consoles.get(name)
        saved = f"; its console is in {console}" if console else ""
        words = f"gets a new VM, and returns to service. It was drained for: {node.reason}{saved}"
        site.record("replacing", [name], words, console=console)
        service.take_over(site, node, f"{REPLACING}: {ASKED}")
    return list(filter(None, consoles.values()))


def cancel(site: Site, snapshot: Snapshot, names: Collection[str]) -> list[str]:
    """Forget the requests for nodes that have not had their turn, and return those nodes."""
    stored, cancelled = site.state.rollouts.all(), []
    vms = {vm.id: vm.name for vm in map(snapshot.vm_of, names) if vm}
    for nodeset, rollout in stored.items():
        going = {vm for vm in rollout.asked if vm in vms and vms[vm] not in rollout.out}
        cancelled += [vms[vm] for vm in going]
        asked = tuple(vm for vm in rollout.asked if vm not in going)
        stored[nodeset] = structs.replace(rollout, asked=asked)
    site.state.rollouts.put(stored)
    return cancelled
