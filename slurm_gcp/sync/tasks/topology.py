"""Keep Slurm's tree of switches in step with the physical hosts of the VMs."""

import hashlib
from pathlib import Path

from slurm_gcp.model.cloud import region_of
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.text import counted
from slurm_gcp.site import Site
from slurm_gcp.slurm import generated, hostlist, site_conf, switches
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.sync.snapshot import Snapshot

# A reconfigure holds up the controller and every slurmd, so they are kept this far apart.
SPACING = 300
SPACING_AFTER_FAILURE = 60
# The digest of the file that Slurm last loaded, and when we last asked it to and with what luck.
_LOADED, _TRIED = "topology/loaded", "topology/tried"


def reconcile(site: Site, snapshot: Snapshot) -> list[str]:
    """Return a sentence for each thing done, or in a dry run for each that would be."""
    done: list[str] = []
    if not site.config.enable_topology:
        return done
    with site.best_effort("update the topology"):
        conf = site.slurm.conf
        path = generated.folder(site.config, conf.path) / generated.TOPOLOGY_CONF
        defined = site_conf.nodes(conf)
        if not defined:
            raise SlurmError(f"{conf.path} defines no node. Set SLURM_CONF to the right file.")
        before = switches.read(path)
        nodes = switches.left_to_us(defined, conf.path, path)
        after = switches.build(
            site.config.slurm_cluster_name, nodes, _routes(site, snapshot, before)
        )
        if after != before:
            moved = sum(before.get(node) != after.get(node) for node in before.keys() | after)
            if not site.dry_run:
                _write(site, path, switches.text(after))
            verb = "Would move" if site.dry_run else "Moved"
            done.append(f"{verb} {counted(moved, 'node')} in {path}.")
        done += _apply(site, snapshot, path, unwritten=site.dry_run and after != before)
    return done


def _write(site: Site, path: Path, text: str) -> None:
    # `conf` leaves a link to the state folder where the slurm user may not write beside it.
    kept, files = site.state.folder / path.name, site.state.files
    target = kept if site_conf.same_file(path, kept) else path
    files.replace(files.folder(target.parent) / target.name, text)


def _routes(site: Site, snapshot: Snapshot, before: switches.Tree) -> switches.Tree:
    """Return the route to each node whose VM has a host, or may have one that we cannot see."""
    doubted = {
        name for name, each in site.config.nodeset.items() if each.region in snapshot.unreachable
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


def _apply(site: Site, snapshot: Snapshot, path: Path, *, unwritten: bool) -> list[str]:
    notes = site.state.notes
    digest = "unwritten" if unwritten else hashlib.sha256(path.read_bytes()).hexdigest()
    if digest == notes.get(_LOADED):
        return []
    if tried := notes.get(_TRIED):
        spacing = SPACING if tried["succeeded"] else SPACING_AFTER_FAILURE
        if 0 <= snapshot.now - tried["time"] < spacing:
            return []
    _require_same_nodes(site.slurm.conf, snapshot)
    _require_partition_states_safe(site)
    if site.dry_run:
        return ["Would reconfigure Slurm, to load the topology."]
    attempt = {"time": snapshot.now, "succeeded": False}
    notes.put(_TRIED, attempt)
    if notes.get(_TRIED) != attempt:
        raise SlurmError("without the state database, reconfigures cannot be spaced out.")
    site.slurm.reconfigure()
    notes.put(_TRIED, attempt | {"succeeded": True})
    notes.put(_LOADED, digest)
    return ["Reconfigured Slurm, to load the topology."]


def _require_partition_states_safe(site: Site) -> None:
    """A reconfigure must not reopen a partition that an administrator has closed."""
    conf = site.slurm.conf
    if site_conf.keeps_partition_states(conf):
        return
    written = {name: line.get("state", "UP").upper() for name, line in conf.partitions.items()}
    changed = [
        f"{name} is {each.get('State')}"
        for name, each in site.slurm.partitions().items()
        if each.get("State") != written.get(name)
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
