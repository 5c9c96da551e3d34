"""Every reason that a pending job cannot run in a nodeset. It asks Slurm, and never the cloud."""

import grp
import pwd
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from slurm_gcp.capacity import constraints, language
from slurm_gcp.capacity.node import Asker, Node
from slurm_gcp.capacity.values import Value
from slurm_gcp.fleet.site import Site
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.text import counted, one_line
from slurm_gcp.report import fit
from slurm_gcp.report.fit import Pool
from slurm_gcp.slurm import hostlist, needs
from slurm_gcp.slurm.needs import Inventory, Needs

_MIB = 2**20


def obstacles(site: Site, job: Job) -> dict[str, list[str]]:
    """Return the reasons for each nodeset of the job's partitions. With none, it can run there.

    A job that is not pending gives no nodesets.
    """
    found = needs.pending(site.slurm, job.id)
    if not found:
        return {}
    job, wanted = next((each for each in found if each[0].id == job.id), found[0])
    inventory = needs.inventory(site.slurm)
    asked = job.partition.split(",")
    everywhere = [*_licences(wanted, inventory), *not_modelled(wanted)]
    reasons = {
        name: ["Slurm has none of its nodes in this partition; see `slurm-gcp conf`"]
        for partition in asked
        if partition in site.config.partitions
        for name in site.config.partitions[partition].partition_nodeset
    }
    for pool in fit.pools(site.config, inventory):
        partitions = [name for name in asked if name in pool.shape.partitions]
        if pool.nodeset and partitions:
            nodes = fit.fewest_nodes(wanted, pool.shape)
            barred = [
                [*_closed(name, rules), *barriers(job, nodes, name, rules)]
                for name in partitions
                for rules in [inventory.partitions.get(name, {})]
            ]
            reasons[pool.name] = [
                *_misfits_in_doubt(wanted, pool, nodes, inventory),
                *_too_few(wanted, pool, nodes, inventory),
                *(reason for each in barred if all(barred) for reason in each),
                *everywhere,
            ]
    return {name: [one_line(each, 400) for each in found] for name, found in reasons.items()}


def misfits(wanted: Needs, pool: Pool, nodes: int) -> list[str]:
    """Say what an empty node of the pool lacks, when the job is spread over so many."""
    shape, taken = pool.shape, fit.share(wanted, nodes)
    has: dict[str, Value] = {
        "the CPU count of a node": shape.cpus,
        "the memory of a node": shape.memory_mb * _MIB,
        **{_gres_name(name): dict(shape.gres).get(name, 0) for name in taken.gres},
        **{f"feature {name}": True for name in shape.features},
    }
    sizes: Json = {
        "the CPU count of a node": taken.cpus,
        "the memory of a node": f"memory::{taken.memory_mb}m",
        **{_gres_name(name): count for name, count in taken.gres.items()},
    }
    reasons = _failures(sizes, has)
    if _failures(fit.feature_constraint(wanted.features) or {}, has):
        features = ",".join(shape.features) or "none"
        reasons.append(f"the job wants the features {wanted.features}; its nodes have {features}")
    if len(wanted.required) >= nodes and wanted.required.isdisjoint(pool.nodes):
        reasons.append(f"the job asks for {hostlist.fold(wanted.required)} by name")
    return reasons


def barriers(job: Job, nodes: int, partition: str, rules: Mapping[str, str]) -> Iterator[str]:
    """Say why a partition does not admit the job."""
    for noun, who, key in (("account", job.account, "Accounts"), ("QOS", job.qos, "Qos")):
        allowed, denied = rules.get(f"Allow{key}", "ALL"), rules.get(f"Deny{key}", "")
        # Slurm ignores the deny list when there is an allow list.
        if allowed != "ALL":
            if _failures({"allow-project": {"who": who, "list": allowed.split(",")}}):
                yield f"{noun} {who!r} is not in Allow{key}={allowed} of partition {partition}"
        elif denied and _failures({"deny-project": {"who": who, "list": denied.split(",")}}):
            yield f"{noun} {who!r} is in Deny{key} of partition {partition}"
    groups = rules.get("AllowGroups", "ALL")
    if groups != "ALL" and job.user != "root" and not _is_member(job.user, groups.split(",")):
        yield f"user {job.user!r} is not in AllowGroups={groups} of partition {partition}"
    most = rules.get("MaxNodes", "")
    if most.isdecimal() and nodes > int(most):
        yield f"the job needs {counted(nodes, 'node')}; partition {partition} has MaxNodes={most}"
    longest = _seconds(rules.get("MaxTime", ""))
    if longest and job.time_limit and job.time_limit > longest:
        yield f"the job's time limit is over MaxTime={rules['MaxTime']} of partition {partition}"


def not_modelled(wanted: Needs) -> list[str]:
    options = list(wanted.not_modelled)
    if fit.feature_constraint(wanted.features) is None:
        options.append(f"--constraint={wanted.features}")
    return [f"not modelled, so it may be an obstacle: {option}" for option in options]


def _misfits_in_doubt(wanted: Needs, pool: Pool, nodes: int, inventory: Inventory) -> list[str]:
    """Mark what would not hold if the job's one node is only Slurm's guess."""
    reasons = misfits(wanted, pool, nodes)
    if wanted.max_nodes != 1 or not inventory.guesses_look_given:
        return reasons
    free = replace(wanted, max_nodes=None)
    if misfits(free, pool, fit.fewest_nodes(free, pool.shape)):
        return reasons
    return [f"{each}, if the job gave -N1, which Slurm does not show" for each in reasons]


def _failures(constraint: Json, resources: Mapping[str, Value] | None = None) -> list[str]:
    node = Node(resources=dict(resources or {}))
    verdicts = constraints.obstacles(language.parse(constraint), node, Asker())
    return [each.removeprefix(f"{node.label}: ") for v in verdicts for each in v.reasons]


def _gres_name(name: str) -> str:
    return f"the {'GPU' if name == 'gpu' else name} count of a node"


def _closed(partition: str, rules: Mapping[str, str]) -> Iterator[str]:
    if rules.get("State") in ("DOWN", "INACTIVE"):
        yield f"partition {partition} is {rules['State']}"


def _too_few(wanted: Needs, pool: Pool, nodes: int, inventory: Inventory) -> Iterator[str]:
    allowed = [inventory.nodes[name] for name in pool.nodes - wanted.excluded]
    out = {node.name for node in allowed if node.down or node.drained}
    start = f"the job needs {counted(nodes, 'node')}"
    if nodes > len(allowed):
        which = " that it does not exclude" if len(allowed) < len(pool.nodes) else ""
        yield f"{start}; the nodeset has {len(allowed)}{which}"
    elif nodes > len(allowed) - len(out):
        yield f"{start}; {len(out)} of the nodeset's {len(allowed)} are down or drained"
    elif named := out & wanted.required:
        yield f"the job asks for {hostlist.fold(named)} by name, which is down or drained"


def _licences(wanted: Needs, inventory: Inventory) -> Iterator[str]:
    for name, count in wanted.licences:
        free = inventory.free_licences.get(name, 0)
        if free < count:
            yield f"the job needs {count} of licence {name}; {free} free"


def _is_member(user: str, groups: list[str]) -> bool:
    primary = None
    with suppress(KeyError):
        primary = pwd.getpwnam(user).pw_gid
    for name in groups:
        with suppress(KeyError):
            group = grp.getgrnam(name)
            if user in group.gr_mem or group.gr_gid == primary:
                return True
    return False


def _seconds(time: str) -> int:
    days, _, clock = time.rpartition("-")
    parts = [days or "0", *clock.split(":")]
    if len(parts) != 4 or not all(part.isdecimal() for part in parts):
        return 0
    return sum(int(part) * unit for part, unit in zip(parts, (86400, 3600, 60, 1), strict=True))
