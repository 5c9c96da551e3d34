"""The VMs that are outdated, and how far their replacement has come."""

from more_itertools import map_reduce

from slurm_gcp.model.cloud import Json
from slurm_gcp.policy.outdated import UNKNOWN
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync import outdated
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks import rollouts


def describe(site: Site, snapshot: Snapshot) -> Json:
    """Return these keys of `status`."""
    differing = outdated.find(site, snapshot)
    entries = [
        {"nodes": hostlist.fold(nodes), "count": len(nodes), "reason": reason}
        for reason, nodes in map_reduce(differing, differing.__getitem__).items()
    ]
    under_way = () if snapshot.slurm_error else rollouts.survey(site, snapshot)
    return {
        "outdated": [entry for entry in entries if entry["reason"] != UNKNOWN],
        "outdated_unknown": [entry for entry in entries if entry["reason"] == UNKNOWN],
        "replacing": [
            {
                "nodeset": progress.nodeset,
                "out": hostlist.fold(out := rollout.out.keys() - set(progress.moves.close)),
                "waiting": len(progress.due.keys() - out),
                "max_unavailable": progress.limit,
                "halted": progress.halted,
                "failing": progress.halted == rollouts.FAILING,
            }
            for progress in under_way
            if (rollout := progress.moves.rollout)
        ],
    }


def line(entry: Json) -> str:
    out = f"{entry['out']} out now" if entry["out"] else "none out now"
    halted = f"; stopped, since {entry['halted']}" if entry["halted"] and entry["waiting"] else ""
    rest = f"{entry['waiting']:,} to go, {entry['max_unavailable']:,} at a time"
    return f"{entry['nodeset']}: {out}, {rest}{halted}"
