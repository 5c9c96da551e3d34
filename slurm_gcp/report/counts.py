"""What `status`, `why` and the metrics share."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from more_itertools import last

from slurm_gcp.config.names import managed_nodesets, node_names
from slurm_gcp.config.schema import Config
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Cooldown, Job, Node
from slurm_gcp.model.errors import StateError
from slurm_gcp.model.history import Event
from slurm_gcp.model.limit_scopes import LimitScope, ancestors
from slurm_gcp.policy import charges
from slurm_gcp.site import Site

PHASES = ("up", "booting", "going_down", "off", "drained", "failed")
# Between a failed launch and the cooldown that it starts.
_COOLDOWN_LAG = 60
_NODESET_WIDE = ("stockout", "quota", "invalid", "permission")


class VmKind(NamedTuple):
    nodeset: str
    zone: str
    machine_type: str
    provisioning_model: str
    stopped: bool


class LimitUse(NamedTuple):
    # As the configuration names it.
    limit: str
    used: float
    maximum: float


def phase(node: Node) -> str:
    """Put a node in one of PHASES. A drained one counts as up for as long as it has a job."""
    if node.invalid or (
        (node.down or (node.drained and node.fault)) and not node.marked_by_administrator
    ):
        return "failed"
    if node.down or (node.drained and not node.busy and not node.going_down):
        return "drained"
    if node.going_down:
        return "going_down"
    return "up" if node.up else "off" if node.off else "booting"


def nodes_by_phase(config: Config, nodes: Mapping[str, Node]) -> dict[str, dict[str, list[str]]]:
    """Return the names of each nodeset's nodes, by phase."""
    phases: dict[tuple[frozenset[str], str], str] = {}
    found: dict[str, dict[str, list[str]]] = {}
    for nodeset in managed_nodesets(config):
        sorted_out = found[nodeset.nodeset_name] = {name: [] for name in PHASES}
        for node in filter(None, map(nodes.get, node_names(config, nodeset))):
            # Most of a large cluster is alike.
            kind = (node.state, node.reason)
            if kind not in phases:
                phases[kind] = phase(node)
            sorted_out[phases[kind]].append(node.name)
    return found


def vms_by_kind(site: Site, instances: Iterable[Instance]) -> Counter[VmKind]:
    kinds = Counter(
        (site.nodeset_name(vm.name), vm.zone, vm.machine_type, vm.model, vm.stopped)
        for vm in instances
    )
    return Counter({VmKind(*kind): count for kind, count in kinds.items()})


def waiting_jobs(site: Site, jobs: Iterable[Job]) -> Counter[str]:
    """Count by cause. An array's pending tasks are one job, as they are one line of squeue."""
    counted = Counter(dict.fromkeys(("booting", "stockout", "quota", "limit", "budget"), 0))
    for job in jobs:
        if job.state == "CONFIGURING" and any(map(site.nodeset_name, job.nodes)):
            counted["booting"] += 1
        elif job.state == "PENDING" and (told := slurm_texts.our_text(job.admin_comment)):
            stated = slurm_texts.read(told)
            counted[str(stated.cause) if stated else "other"] += 1
    return counted


def failure_behind(site: Site, cooldown: Cooldown) -> Event | None:
    """Return the failed launch that started a cooldown, or last extended it."""
    nodeset = site.config.nodeset.get(cooldown.nodeset)
    since = cooldown.until - (nodeset.capacity_cooldown if nodeset else 0) - _COOLDOWN_LAG
    causes = ("conflict",) if cooldown.kind == "blocked" else _NODESET_WIDE
    events = site.state.events.of_nodeset(cooldown.nodeset, since)
    return last(
        (event for event in events if event.kind == "released" and event.detail["cause"] in causes),
        None,
    )


def limit_use(site: Site, scopes: Iterable[LimitScope] | None = None) -> list[LimitUse]:
    """Return the use of every limit, or of those that bind these scopes, the fullest first."""
    maxima = charges.maxima(site.config)
    if not maxima:
        return []
    binding = (
        set(maxima)
        if scopes is None
        else {ancestor for scope in scopes for ancestor in ancestors(scope)}
    )
    with suppress(StateError), site.state.ledger(maxima) as ledger:
        usage = ledger.usage()
        found = [
            LimitUse(
                charges.limit_key(level, resource),
                charges.as_configured(resource, usage.get(level, {}).get(resource, 0)),
                charges.as_configured(resource, maximum),
            )
            for level, amounts in maxima.items()
            if level in binding
            for resource, maximum in amounts.items()
        ]
        return sorted(found, key=lambda use: -use.used / use.maximum if use.maximum else -1)
    return []
