"""Which nodes the launches in flight are working on."""

from collections.abc import Iterable
from itertools import takewhile

from slurm_gcp.model.history import Attempt
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.state.locks import Claim


def claimed(launches: Iterable[Claim | Attempt]) -> set[str]:
    nodes: set[str] = set()
    for launch in launches:
        finished = launch.finished if isinstance(launch, Claim) else ""
        nodes |= {*hostlist.expand(launch.nodes)} - {*hostlist.expand(finished)}
    return nodes


def other_resumes(site: Site) -> list[Claim]:
    """Return the claims of the live resumes, the oldest first, or raise StateError.

    A resume leaves out those that began after it, because they wait for it.
    """
    claims = sorted(site.state.locks.claims(), key=lambda claim: (claim.since, claim.invocation))
    earlier = takewhile(lambda claim: claim.invocation != site.invocation, claims)
    return [claim for claim in earlier if claim.alive]


def claimed_by_others(site: Site) -> set[str]:
    return claimed(other_resumes(site))
