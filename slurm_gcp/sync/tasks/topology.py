"""Where Slurm reads topology.conf, keep its switches in step with the VMs' physical hosts."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from slurm_gcp.model.cloud import region_of
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.text import counted
from slurm_gcp.site import Site
from slurm_gcp.slurm import generated, hostlist, site_conf, switches, version
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.node_places import yaml_is_in_force
from slurm_gcp.sync.tasks.task import Step, Task

# A reconfigure holds up the controller and every slurmd, so they are kept this far apart.
SPACING = 300
SPACING_AFTER_FAILURE = 60
# The digest of the file that Slurm last loaded, and when we last asked it to and with what luck.
_LOADED, _TRIED = "topology/loaded", "topology/tried"


class _Tried(TypedDict):
    time: float
    succeeded: bool


class Write(NamedTuple):
    path: Path
    text: str


class Load(NamedTuple):
    """Have Slurm load the file that has this digest."""

    digest: str


def plan(site: Site, snapshot: Snapshot) -> list[Step[Write | Load]]:
    if not site.config.enable_topology or yaml_is_in_force(site):
        return []
    conf, steps = site.slurm.conf, list[Step[Write | Load]]()
    path = generated.folder(site.config, conf.path) / generated.TOPOLOGY_CONF
    defined = site_conf.nodes(conf)
    if not defined:
        raise SlurmError(f"{conf.path} defines no node. Set SLURM_CONF to the right file.")
    everything = [*defined, *_registered(site, snapshot)]
    before, nodes = switches.read(path), switches.left_to_us(everything, conf.path, path)
    after = switches.build(site.config.slurm_cluster_name, nodes, _routes(site, snapshot, before))
    content = path.read_bytes() if after == before else switches.text(after).encode()
    if after != before:
        moved = sum(before.get(node) != after.get(node) for node in before.keys() | after)
        sentence = (
            f"{'Would move' if site.dry_run else 'Moved'} {counted(moved, 'node')} in {path}."
        )
        steps.append(Step(Write(path, content.decode()), sentence))
    digest = hashlib.sha256(content).hexdigest()
    if digest != site.state.notes.get(_LOADED) and _may_reconfigure_again(site, snapshot):
        with site.best_effort(TASK.purpose):
            _require_same_nodes(conf, snapshot)
            _require_partition_states_safe(site)
            verb = "Would reconfigure" if site.dry_run else "Reconfigured"
            steps.append(Step(Load(digest), f"{verb} Slurm, to load the topology."))
    return steps


def apply(
    site: Site, snapshot: Snapshot, steps: Sequence[Step[Write | Load]]
) -> list[Step[Write | Load]]:
    done = []
    with site.best_effort(TASK.purpose):
        for step in steps:
            if isinstance(step.subject, Write):
                _write(site, *step.subject)
            else:
                _load(site, snapshot, step.subject.digest)
            done.append(step)
    return done


def _write(site: Site, path: Path, text: str) -> None:
    # `conf` leaves a link to the state folder where the slurm user may not write beside it.
    kept, files = site.state.folder / path.name, site.state.files
    target = kept if site_conf.same_file(path, kept) else path
    files.replace(files.folder(target.parent) / target.name, text)


def _registered(site: Site, snapshot: Snapshot) -> list[str]:
    """Return the nodes that are in no file, if a switch is what their jobs need and can get."""
    nodes = [name for name, node in snapshot.nodes.items() if "dynamic_norm" in node.state]
    if not nodes or switches.is_optional(site.slurm.conf):
        return []
    running = version.parse(f"slurm {site.slurm.settings().get('slurm_version')}")
    return nodes if running and running >= (23, 11) else []


def _routes(site: Site, snapshot: Snapshot, before: switches.Tree) -> switches.Tree:
    """Return the route to each node whose VM has a host, or may have one that we cannot see."""
    doubted = {
        name
        for name, nodeset in site.config.nodeset.items()
        if nodeset.region in snapshot.unreachable
    }
    routes = {node: route for node, route in before.items() if site.nodeset_name(node) in doubted}
    for node, namesakes in snapshot.instances.items():
        live = [vm for vm in namesakes if not vm.stopped]
        if not live or site.nodeset_name(node) in doubted:
            continue
        vm = live[0]
        # Of two VMs with one name, there is no telling which is the node.
        if len(live) > 1 or region_of(vm.zone) in snapshot.unreachable:
            route = before.get(node)
        else:
            route = switches.route_to_host(vm.zone, vm.physical_host or "")
        if route:
            routes[node] = route
    return routes


def _may_reconfigure_again(site: Site, snapshot: Snapshot) -> bool:
    tried = site.state.notes.read(_TRIED, _Tried)
    spacing = SPACING if tried and tried["succeeded"] else SPACING_AFTER_FAILURE
    return not (tried and 0 <= snapshot.now - tried["time"] < spacing)


def _load(site: Site, snapshot: Snapshot, digest: str) -> None:
    notes, attempt = site.state.notes, _Tried(time=snapshot.now, succeeded=False)
    notes.put(_TRIED, attempt)
    if notes.get(_TRIED) != attempt:
        raise SlurmError("without the state database, reconfigures cannot be spaced out.")
    site.slurm.reconfigure()
    notes.put(_TRIED, _Tried(time=snapshot.now, succeeded=True))
    notes.put(_LOADED, digest)


def _require_partition_states_safe(site: Site) -> None:
    """A reconfigure must not reopen a partition that an administrator has closed."""
    conf = site.slurm.conf
    if site_conf.keeps_partition_states(conf):
        return
    written = {name: line.get("state", "UP").upper() for name, line in conf.partitions.items()}
    changed = [
        f"{name} is {partition.get('State')}"
        for name, partition in site.slurm.partitions().items()
        if partition.get("State") != written.get(name)
    ]
    if changed:
        raise SlurmError(
            f"partition {', '.join(changed)}, which slurm.conf does not say and a reconfigure "
            "would undo. Add KeepPartState to ReconfigFlags; until then sync will not reconfigure."
        )


def _require_same_nodes(conf: SlurmConf, snapshot: Snapshot) -> None:
    """Adding or removing nodes is the administrator's step, and before 23.11 takes a restart."""
    defined = site_conf.nodes(conf)
    visible = {name for name, line in defined.items() if line.get("state", "").upper() != "FUTURE"}
    registered = ("dynamic_norm", "dynamic_future", "dynamic")
    loaded = {name for name, node in snapshot.nodes.items() if node.state.isdisjoint(registered)}
    if differing := (visible - snapshot.nodes.keys()) | (loaded - defined.keys()):
        raise SlurmError(
            f"slurm.conf and the running slurmctld disagree on {hostlist.fold(differing)}. "
            "Reconfigure or restart it yourself; until then sync will not."
        )


TASK: Task[Write | Load] = Task("update the topology", plan, apply)
