"""Which nodes the launches in flight are working on."""

from collections.abc import Iterable

from slurm_gcp.model.history import Attempt
from slurm_gcp.slurm import hostlist
from slurm_gcp.state.locks import Claim


def claimed(launches: Iterable[Claim | Attempt]) -> set[str]:
    nodes: set[str] = set()
    for each in launches:
        finished = each.finished if isinstance(each, Claim) else ""
        nodes |= {*hostlist.expand(each.nodes)} - {*hostlist.expand(finished)}
    return nodes
