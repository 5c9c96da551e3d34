"""The sizes that Slurm gives our nodes, and so what part of them a job holds."""

from collections.abc import Collection
from contextlib import suppress

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.shares import Allocation, Size
from slurm_gcp.policy.shares import fraction_of
from slurm_gcp.site import Site
from slurm_gcp.slurm import allocations, output

_MAX_AGE = 600


class NodeSizes:
    """The nodes of a nodeset are alike, so Slurm is asked about one of each."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._known: dict[str, Size] = {}

    def of(self, node: str) -> Size:
        nodeset, notes = self._site.nodeset_name(node), self._site.state.notes
        if nodeset not in self._known:
            size = notes.get(f"size/{nodeset}", max_age=_MAX_AGE)
            if size is None:
                size = self._ask(node)
                notes.put(f"size/{nodeset}", size)
            self._known[nodeset] = Size(*size)
        return self._known[nodeset]

    def spread_evenly(self, job: Allocation, nodes: Collection[str]) -> dict[str, float]:
        sizes = [self.of(node) for node in nodes]
        scale = max(job.node_count, len(nodes)) / len(nodes)
        whole = Size(*(sum(amounts) * scale for amounts in zip(*sizes, strict=True)))
        return dict.fromkeys(nodes, fraction_of(job.total, whole))

    def looked_up(self, job: Allocation, among: Collection[str]) -> dict[str, float]:
        held = {}
        with suppress(SlurmError):
            held = allocations.by_node(self._site.slurm, job)
        return {node: fraction_of(held[node], self.of(node)) for node in held if node in among}

    def _ask(self, node: str) -> Size:
        slurm = self._site.slurm
        answer = slurm.show("node", node, harmless=r"^Node \S+ not found")
        found = output.node_resources(answer).get(node)
        if found is None:
            return Size(0, 0, 0)
        # Unless Slurm hands memory out, it credits each job with all of the node's.
        by_memory = "memory" in (slurm.conf.get("SelectTypeParameters") or "memory").lower()
        return Size(found.cpus, found.memory_mb * by_memory, found.gpus)
