"""What a user may do to a running sandbox. Each returns a sentence that says what it did."""

import re
from contextlib import suppress

import msgspec

from slurm_gcp.config.names import node_names, nodeset_of
from slurm_gcp.gce.role import FEATURES
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import counted
from slurm_gcp.sandbox import fixtures
from slurm_gcp.sandbox.cluster import PrivateCluster
from slurm_gcp.sandbox.environment import Environment
from slurm_gcp.slurm import hostlist


class Exhaust(msgspec.Struct, tag=True):
    zone: str | None = None
    machine_type: str | None = None
    model: str | None = None
    remaining: int = 0


class Restock(msgspec.Struct, tag=True):
    pass


class SetQuota(msgspec.Struct, tag=True):
    metric: str
    limit: int
    region: str | None = None


class Permission(msgspec.Struct, tag=True):
    name: str
    granted: bool


class Preempt(msgspec.Struct, tag=True):
    nodes: str


class Boot(msgspec.Struct, tag=True):
    """`nodes` is a hostlist or a nodeset; None means every node."""

    broken: bool
    nodes: str | None = None


class NewTemplate(msgspec.Struct, tag=True):
    name: str
    nodeset: str
    machine_type: str | None = None


SandboxFault = Exhaust | Restock | SetQuota | Permission | Preempt | Boot | NewTemplate


def inflict(fault: SandboxFault, environment: Environment, cluster: PrivateCluster) -> str:
    match fault:
        case Exhaust():
            return _exhaust(fault, environment)
        case Restock():
            environment.cloud.restock()
            return "Every zone has capacity again. `slurm-gcp reopen` ends a cooldown early."
        case SetQuota():
            return _quota(fault, environment)
        case NewTemplate():
            return _template(fault, environment)
        case Permission():
            return _permission(fault, environment)
        case Preempt():
            return _preempt(_nodes(fault.nodes, environment), environment)
        case Boot(broken=True):
            hosts = hostlist.fold(_nodes(fault.nodes, environment))
            cluster.break_boot(hosts)
            return (
                f"New VMs of {hosts} will not start slurmd. "
                "Slurm gives up on each after ResumeTimeout."
            )
        case Boot():
            hosts = hostlist.fold(_nodes(fault.nodes, environment))
            cluster.repair_boot(hosts)
            return f"New VMs of {hosts} will boot."


def _exhaust(order: Exhaust, environment: Environment) -> str:
    zones = [
        zone for in_region in fixtures.zones_of(environment.config).values() for zone in in_region
    ]
    if order.zone not in (None, *zones):
        raise UsageError(f"There is no zone {order.zone!r}. Choose from: {', '.join(zones)}.")
    if order.machine_type:
        fixtures.require_machine_type(order.machine_type)
    environment.cloud.exhaust(
        order.zone, machine_type=order.machine_type, model=order.model, remaining=order.remaining
    )
    model = order.model and order.model.replace("_", "-").capitalize()
    kind = " ".join(filter(None, (model, order.machine_type, "VM")))
    if order.remaining:
        room = counted(order.remaining, f"more {kind}")
        return f"There is room for {room} in {order.zone or 'all zones together'}."
    return f"No more {kind}s can be had in {order.zone or 'any zone'}."


def _quota(order: SetQuota, environment: Environment) -> str:
    regions = list(fixtures.zones_of(environment.config))
    if order.region not in (None, *regions):
        raise UsageError(f"There is no region {order.region!r}. Choose from: {', '.join(regions)}.")
    chosen = [order.region] if order.region else regions
    for region in chosen:
        try:
            environment.cloud.set_quota(order.metric, order.limit, region)
        except ValueError as error:
            raise UsageError(str(error)) from None
    return f"The quota {order.metric} is {order.limit:,} in {', '.join(chosen)}."


def _template(order: NewTemplate, environment: Environment) -> str:
    config = environment.config
    if order.nodeset not in config.nodeset:
        known = ", ".join(config.nodeset)
        raise UsageError(f"There is no nodeset {order.nodeset!r}. Choose from: {known}.")
    if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", order.name):
        raise UsageError("A template's name takes only lower-case letters, digits and hyphens.")
    shape = environment.shapes[config.nodeset[order.nodeset].instance_template]
    if order.machine_type:
        fixtures.require_machine_type(order.machine_type)
        shape = shape._replace(machine_type=order.machine_type)
    link = f"projects/{config.project}/global/instanceTemplates/{order.name}"
    fixtures.add_template(environment.cloud, config, link, shape)
    return f"Made the template {order.name}, for {shape}. Name it in {environment.lab.config_path}."


def _permission(change: Permission, environment: Environment) -> str:
    if not any(change.name in feature.permissions for feature in FEATURES):
        raise UsageError(f"{change.name!r} is not in the role; see `slurm-gcp doctor --role`.")
    if not change.granted:
        environment.cloud.deny(change.name)
        return f"The controller's account lacks {change.name}."
    with suppress(KeyError):  # It was never denied.
        environment.cloud.allow(change.name)
    return f"The controller's account has {change.name}."


def _preempt(nodes: list[str], environment: Environment) -> str:
    running = {vm["name"] for vm in environment.cloud.instances() if vm["status"] == "RUNNING"}
    running.update(environment.cloud.running_workers())
    preempted = []
    for node in running.intersection(nodes):
        with suppress(LookupError):  # Deleted meanwhile.
            environment.cloud.preempt(node)
            preempted.append(node)
    if not preempted:
        others = f"These have one: {hostlist.fold(running)}." if running else "Submit a job first."
        raise UsageError(f"{hostlist.fold(nodes)}: no running VM. {others}")
    return f"Preempted {hostlist.fold(preempted)}."


def _nodes(named: str | None, environment: Environment) -> list[str]:
    config = environment.config
    if named is None or named in config.nodeset:
        chosen = (nodeset for name, nodeset in config.nodeset.items() if named in (None, name))
        return [node for nodeset in chosen for node in node_names(config, nodeset)]
    nodes = hostlist.expand(named)
    if not nodes or not all(nodeset_of(config, node) for node in nodes):
        raise UsageError(
            f"{named!r} is neither a nodeset nor nodes of the sandbox. "
            f"It has {hostlist.fold(_nodes(None, environment))}."
        )
    return nodes
