"""What bars a job from a kind of node or from a partition, whatever is free."""

import grp
import pwd
from collections.abc import Iterator, Mapping
from contextlib import suppress

from slurm_gcp.constraints import language, tree
from slurm_gcp.constraints.node import NodeProfile
from slurm_gcp.constraints.values import MIB, Value
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.text import counted
from slurm_gcp.slurm import fit, hostlist, output
from slurm_gcp.slurm.fit import NodePool
from slurm_gcp.slurm.needs import Needs


def misfits(wanted: Needs, pool: NodePool, nodes: int) -> list[str]:
    """Say what an empty node of the pool lacks, when the job is spread over so many."""
    shape, taken = pool.shape, fit.share(wanted, nodes)
    has: dict[str, Value] = {
        "the CPU count of a node": shape.cpus,
        "the memory of a node": shape.memory_mb * MIB,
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
    longest = output.time_limit(rules.get("MaxTime", ""))
    if longest and job.time_limit and job.time_limit > longest:
        yield f"the job's time limit is over MaxTime={rules['MaxTime']} of partition {partition}"


def not_modelled(wanted: Needs) -> list[str]:
    options = list(wanted.not_modelled)
    if fit.feature_constraint(wanted.features) is None:
        options.append(f"--constraint={wanted.features}")
    return [f"not modelled, so it may be an obstacle: {option}" for option in options]


def _failures(constraint: Json, resources: Mapping[str, Value] | None = None) -> list[str]:
    node = NodeProfile(resources=dict(resources or {}))
    return tree.objections(language.parse(constraint), node)


def _gres_name(name: str) -> str:
    return f"the {'GPU' if name == 'gpu' else name} count of a node"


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
