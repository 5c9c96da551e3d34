"""Join Slurm's view of the nodes with the cloud's."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from slurm_gcp.config.names import short_name
from slurm_gcp.constraints.node import NodeProfile
from slurm_gcp.constraints.values import is_number
from slurm_gcp.model.errors import UsageError
from slurm_gcp.policy.forecast.inputs import Demand, SchedulerNode

Outcome = Literal["merged", "metadata_only", "unmanaged", "name_mismatch", "vanished"]

_INDEX = re.compile(r"\d{1,18}$")


class Merged(NamedTuple):
    """`cloud` is in order of index."""

    cloud: list[NodeProfile]
    unmanaged: list[list[NodeProfile]]
    outcomes: dict[str, Outcome]


def merge(demand: Demand, templates: Mapping[str, NodeProfile]) -> Merged:
    """Match nodes by short host name. A VM that Slurm does not report is wholly available."""
    cloud = _cloud_nodes(demand, templates)
    ids = {str(vm.instance_id) for vm in demand.nodes if vm.instance_id is not None}
    merged = Merged([], [], {})
    unmanaged: dict[str, tuple[SchedulerNode, NodeProfile]] = {}

    for index, report in enumerate(demand.scheduler_nodes):
        reported = report.to_node(f"scheduler_nodes[{index}]")
        outcome: Outcome
        if node := cloud.get(short_name(report.name)):
            outcome = "merged" if report.override_resources else "metadata_only"
            if report.override_resources:
                node.resources = node.resources | reported.resources
                node.available |= reported.available
                node.jobs |= reported.jobs
                node.closed |= reported.closed
        elif report.instance_id in (None, ""):
            outcome = "unmanaged"
            unmanaged[short_name(report.name)] = report, _completed(reported)
        elif str(report.instance_id) in ids:
            outcome = "name_mismatch"
        else:
            outcome = "vanished"
        merged.outcomes[report.name] = outcome

    groups: dict[tuple[str, str], list[NodeProfile]] = {}
    for host, (report, node) in unmanaged.items():
        key = ("node", host) if report.group is None else ("group", report.group)
        groups.setdefault(key, []).append(node)
    merged.unmanaged.extend(groups.values())
    merged.cloud.extend(cloud[host] for host in sorted(cloud, key=_index))
    return merged


def _cloud_nodes(demand: Demand, templates: Mapping[str, NodeProfile]) -> dict[str, NodeProfile]:
    nodes: dict[str, NodeProfile] = {}
    for index, vm in enumerate(demand.nodes):
        if vm.bucket not in templates:
            raise UsageError(f"nodes[{index}].bucket: no bucket has the id {vm.bucket!r}.")
        if short_name(vm.name) in nodes:
            raise UsageError(f"nodes[{index}].name: {vm.name!r} is listed twice.")
        node = nodes[short_name(vm.name)] = templates[vm.bucket].blank()
        node.name, node.state, node.exists = vm.name, vm.state, True
    return nodes


def _completed(node: NodeProfile) -> NodeProfile:
    """Give an unmanaged node the shape that its resources imply, as it has no machine type."""
    cpus, gpus, memory = map(node.resources.get, ("ncpus", "ngpus", "mem"))
    node.exists = True
    node.vcpu_count = node.vcpu_count or (int(cpus) if is_number(cpus) else 0)
    node.gpu_count = node.gpu_count or (int(gpus) if is_number(gpus) else 0)
    node.memory = node.memory or (memory if is_number(memory) else 0)
    return node


def _index(host: str) -> float:
    match = _INDEX.search(host)
    return int(match[0]) if match else float("inf")
