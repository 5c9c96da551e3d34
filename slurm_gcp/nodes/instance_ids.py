"""Telling Slurm which VM is behind a node, for scontrol and for accounting."""

from collections.abc import Sequence

from more_itertools import chunked

from slurm_gcp.model.cloud import Instance
from slurm_gcp.site import Site

_SINCE = (23, 11)
# Slurm 24.11 would give each node the whole list, so it takes a call for each.
_LISTS_SINCE = (26, 5)
_IDS_IN_A_LIST = 1000
_MOST_CALLS = 100


def show_on_nodes(site: Site, vms: Sequence[Instance]) -> bool:
    """Do as many as take about a second, and say whether this Slurm takes them at all.

    Slurm forgets them when the node powers down.
    """
    if site.slurm.version >= _SINCE:
        size = _IDS_IN_A_LIST if site.slurm.version >= _LISTS_SINCE else 1
        for some in chunked(vms[: size * _MOST_CALLS], size):
            site.slurm.set_instances(some)
    return site.slurm.version >= _SINCE
