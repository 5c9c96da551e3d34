"""The settings that put a nodeset's VMs in managed instance groups."""

from slurm_gcp.config.problem import KeyPath, Problem, quoted
from slurm_gcp.config.schema import Nodeset

_WITHOUT_GROUPS = ("AUTO", "BULK_INSERT", "BULK")


def check_groups(nodeset: Nodeset, path: KeyPath, warnings: list[Problem]) -> None:
    engine, here = (nodeset.provisioning_engine or "AUTO").upper(), (*path, "provisioning_engine")
    if engine not in ("MIG", *_WITHOUT_GROUPS):
        message = f"{quoted(engine)} has no effect. Write MIG, BULK_INSERT or AUTO."
        warnings.append(Problem(here, message))
    elif engine == "MIG" and not (nodeset.node_count_static or nodeset.dws_flex.enabled):
        warnings.append(Problem(here, '"MIG" has no effect. Only static nodes are in groups.'))
    elif nodeset.has_static_groups and nodeset.instance_properties:
        message = "has no effect on the nodes in groups. Put the same in the groups' template."
        warnings.append(Problem((*path, "instance_properties"), message))
    if nodeset.has_slice_groups:
        _check_slices(nodeset, path)


def _check_slices(nodeset: Nodeset, path: KeyPath) -> None:
    hosts, shape = nodeset.hosts_per_slice, quoted(str(nodeset.accelerator_topology))
    here = (*path, "accelerator_topology")
    if nodeset.node_count_static % hosts or nodeset.node_count_dynamic_max % hosts:
        problem = (
            f"{shape} is a TPU slice of {hosts} nodes. Make both node counts multiples of that."
        )
        raise Problem(here, problem)
    if nodeset.dws_flex.enabled:
        raise Problem(here, f"{shape} is a TPU slice, and cannot go with dws_flex. Keep one.")
    if nodeset.has_static_groups:
        problem = (
            f"{shape} is a TPU slice, and gets a group of its own. Remove provisioning_engine."
        )
        raise Problem(here, problem)
