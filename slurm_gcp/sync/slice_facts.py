"""What the other nodes of a TPU slice mean for each of them. Pure."""

from collections.abc import Callable, Sequence
from functools import cache

from slurm_gcp.config.schema import Config
from slurm_gcp.policy import slices
from slurm_gcp.sync.rules import ALONE, SliceFacts
from slurm_gcp.sync.snapshot import Snapshot


def by_node(config: Config, snapshot: Snapshot) -> Callable[[str], SliceFacts]:
    @cache
    def of_slice(names: Sequence[str]) -> SliceFacts:
        nodes = [snapshot.nodes[name] for name in names if name in snapshot.nodes]
        can_see = not snapshot.silent and snapshot.unlisted.isdisjoint(names)
        lost = (
            node.up and can_see and all(vm.stopped for vm in snapshot.instances.get(node.name, ()))
            for node in nodes
        )
        return SliceFacts(
            broken=any(node.off or node.going_down for node in nodes) or any(lost),
            in_use=any(node.booting or (node.up and not node.told_to_go) for node in nodes),
            all_off=all(node.off and not node.out_of_service for node in nodes),
            marked=any(node.marked_by_administrator for node in nodes),
        )

    def facts(name: str) -> SliceFacts:
        # A TPU that Google's scripts made may be cut elsewhere than ours are.
        own = (vm.slice_nodes for vm in snapshot.instances.get(name, ()))
        names = next(own, ()) or slices.of(config, name)
        return of_slice(names) if len(names) > 1 else ALONE

    return facts if slices.any_in(config) else lambda _: ALONE
