"""`status` for a job's owner: what Slurm shows them, with the same keys as the full report."""

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.nodes import cooldowns
from slurm_gcp.report import counts
from slurm_gcp.report.waiting import by_reason
from slurm_gcp.slurm import hostlist
from slurm_gcp.slurm.controller import Slurm

# These need the cloud, the configuration or the database.
_UNKNOWN = (
    *("problems", "vms", "mismatches", "stops", "closed_windows", "shortages", "holds"),
    *("flex_requests", "warm", "outdated", "outdated_unknown", "replacing", "limits"),
)


def status(slurm: Slurm, budgets: list[Json], *, with_nodes: bool = False) -> Json:
    """`ok` is null, since Slurm alone cannot show that all is well."""
    settings = slurm.settings()
    unavailable = ["VMs, shortages, limits and faults are shown only to an administrator."]
    hidden = {word.removesuffix("s") for word in settings.get("privatedata", "").split(",")}
    for word, what in (("node", "nodes"), ("reservation", "cooldowns"), ("job", "others' jobs")):
        if word in hidden:
            unavailable.append(f"Slurm's PrivateData hides {what} from ordinary users.")
    try:
        nodes = [node for node in slurm.nodes().values() if "cloud" in node.state]
    except SlurmError:
        if "node" not in hidden:
            raise
        nodes = []
    phases = map_reduce(nodes, lambda node: (_nodeset(node), counts.phase(node)))
    out = (node for node in nodes if counts.phase(node) in ("failed", "drained"))
    report: Json = {
        "ok": None,
        "slurm_only": True,
        "unavailable": unavailable,
        "cluster": settings.get("clustername", ""),
        "time": clock.now(),
        "last_sync": None,
        "last_good_sync": None,
        **{key: [] for key in _UNKNOWN},
        "nodesets": [
            {"name": name, "size": len(members), "vms": None}
            | {phase: len(phases.get((name, phase), ())) for phase in counts.PHASES}
            for name, members in map_reduce(nodes, _nodeset).items()
        ],
        "out_of_service": [
            {**_some(some), "state": phase, "reason": reason}
            for (phase, reason), some in map_reduce(
                out, lambda n: (counts.phase(n), n.reason)
            ).items()
        ],
        "cooldowns": [
            {"nodeset": held.nodeset, "kind": held.kind, "until": held.until}
            | {"nodes": hostlist.fold(held.nodes), "count": len(held.nodes)}
            | {"cause": None, "reason": None}
            for held in cooldowns.active(slurm)
        ],
        "waiting": _waiting(slurm),
        "budgets": budgets,
    }
    if with_nodes:
        report["nodes"] = [
            {"nodeset": nodeset, "state": phase, **_some(some)}
            for (nodeset, phase), some in phases.items()
        ]
    return report


def _nodeset(node: Node) -> str:
    """Our nodes are named CLUSTER-NODESET-NUMBER."""
    parts = node.name.split("-")
    return parts[-2] if len(parts) > 2 else node.name.rstrip("0123456789-")


def _some(nodes: list[Node]) -> Json:
    return {"nodes": hostlist.fold(node.name for node in nodes), "count": len(nodes)}


def _waiting(slurm: Slurm) -> list[Json]:
    jobs = (job for job in slurm.jobs(states="PENDING") if not job.reason.startswith("JobHeld"))
    return by_reason((job, slurm_texts.read(job.notice)) for job in jobs)
