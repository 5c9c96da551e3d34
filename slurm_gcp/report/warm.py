"""The warm nodes that there are, and those that have been asked for."""

from slurm_gcp.model.cloud import Json
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.state.warm import WarmRequest
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks import warm


def nodesets(site: Site, snapshot: Snapshot) -> list[Json]:
    if snapshot.slurm_error or site.state.database.trouble:
        return []
    return [
        {
            "nodeset": found.nodeset.nodeset_name,
            "nodes": hostlist.fold(ready := [n for n in found.keep if snapshot.nodes[n].up]),
            "count": len(ready),
            "coming": len(found.keep) - len(ready) + len(found.power_up),
            "lacking": found.lacking,
            "reason": found.reason,
        }
        for found in warm.survey(site, snapshot)
    ]


def describe(site: Site, request: WarmRequest) -> Json:
    nodeset = site.config.nodeset.get(request.nodeset)
    return {
        "id": request.id,
        "nodeset": request.nodeset,
        "count": request.count,
        "power_up": nodeset and request.start - warm.lead_time(site, nodeset),
        "start": request.start,
        "end": request.end,
    }


def line(entry: Json) -> str:
    parts = [f"{entry['nodeset']}: {entry['count']:,} ready"]
    parts += [f"{entry['coming']:,} on the way"] if entry["coming"] else []
    parts += [f"{entry['lacking']:,} lacking: {entry['reason']}"] if entry["lacking"] else []
    return ", ".join(parts)
