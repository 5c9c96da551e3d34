"""What came of a launch, and the words for it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from more_itertools import map_reduce

from slurm_gcp.model.cloud import Instance, Json
from slurm_gcp.model.errors import CloudError, QuotaExceeded, SlurmGcpError, Stockout
from slurm_gcp.model.history import Need
from slurm_gcp.model.text import counted
from slurm_gcp.resume.offerings import Closed
from slurm_gcp.resume.walk import Miss

log = logging.getLogger(__name__)

# Whom else the failure would strike: any job in the nodeset, only this job, or only this node.
Scope = Literal["nodeset", "job", "node"]


@dataclass(frozen=True, eq=False, slots=True)
class Failure:
    """`kind` is stockout, quota, transient, invalid, limit, closed or conflict."""

    kind: str
    message: str
    scope: Scope = "nodeset"
    # The fewest VMs that could not be had.
    size: int = 1
    # Whether it might pass within minutes.
    passing: bool = False
    # Whether the job's older nodes tied it to a zone.
    pinned: bool = False
    need: Need | None = None


@dataclass(slots=True)
class Outcome:
    made: dict[str, Instance] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    # Failures that another round may yet put right.
    delayed: dict[str, Failure] = field(default_factory=dict)
    # Nodes whose request waits for flex-start capacity.
    queued: set[str] = field(default_factory=set)
    # Nodes that were not tried, because their job had lost another.
    skipped: set[str] = field(default_factory=set)
    # Nodes that had a VM, which is or may be at work.
    kept: dict[str, Instance] = field(default_factory=dict)
    # Nodes whose VM may or may not exist, with why we cannot tell. Sync settles them.
    unsure: dict[str, str] = field(default_factory=dict)
    replaced: list[Instance] = field(default_factory=list)
    # For a dry run: each group with its requests.
    groups: list[Json] = field(default_factory=list)

    def is_open(self, node: str) -> bool:
        settled = (self.made, self.queued, self.kept, self.unsure)
        return not any(node in each for each in settled)

    def absorb(self, other: "Outcome") -> None:
        self.made |= other.made
        self.failures |= other.failures
        self.delayed |= other.delayed
        self.queued |= other.queued
        self.skipped |= other.skipped
        self.kept |= other.kept
        self.unsure |= other.unsure
        self.replaced += other.replaced
        self.groups += other.groups


def failure_of(error: Exception) -> Failure:
    """Turn anything into a failure, so that even a bug of ours strands no job."""
    if isinstance(error, CloudError):
        return Failure(error.kind, str(error), passing=error.kind == "transient")
    if isinstance(error, Closed):
        return Failure("closed", str(error))
    if isinstance(error, SlurmGcpError | OSError):
        return Failure("invalid", str(error))
    log.error("This is a bug in slurm-gcp.", exc_info=error)
    return Failure("transient", f"slurm-gcp failed: {error!r}")


def explain(misses: Sequence[Miss], wanted: int, job_size: int, scope: Scope) -> Failure:
    """Sum up a walk that found nothing. `job_size` is how many VMs the job cannot do without."""
    short = [miss for miss in misses if isinstance(miss.error, Stockout | QuotaExceeded)]
    if not short:
        error = misses[0].error
        return Failure(error.kind, str(error), passing=error.kind == "transient")
    hopeless = [text for miss in short if (text := _never_fits(miss, job_size))]
    # Stock would not have helped where the quota is short too.
    quotas = [miss for miss in short if isinstance(miss.error, QuotaExceeded)]
    over_quota = {miss.offering.kind for miss in quotas}
    stockouts = [miss for miss in short if miss.offering.kind not in over_quota]
    cause = (stockouts or quotas)[0].error
    zones = map_reduce(short, lambda miss: miss.offering.kind, lambda miss: miss.offering.zones)
    tried = "; ".join(
        f"{kind} in {', '.join(dict.fromkeys(zone for each in lists for zone in each))}"
        for kind, lists in zones.items()
    )
    sentences = [
        f"no {'capacity' if stockouts else 'quota'} for {counted(wanted, 'VM')} ({cause.code}).",
        *hopeless[:1],
        f"Tried {tried}.",
        f"The cloud said: {cause}",
        *dict.fromkeys(
            f"Also, {miss.offering.kind}: {miss.error}"
            for miss in misses
            if miss.error.kind != cause.kind
        ),
    ]
    # A call that never got through may have had capacity behind it.
    proven = all(miss.error.kind != "transient" for miss in misses)
    return Failure(
        cause.kind if proven else "transient",
        " ".join(sentences),
        scope,
        size=max(miss.size for miss in short),
        passing=bool(stockouts) or len(hopeless) < len(quotas),
    )


def _never_fits(miss: Miss, job_size: int) -> str | None:
    error, offering = miss.error, miss.offering
    if not isinstance(error, QuotaExceeded) or error.limit is None:
        return None
    per_vm = {"CPUS": offering.vcpus, "GPUS": offering.gpus, "INSTANCES": 1}
    needed = job_size * next((each for word, each in per_vm.items() if word in error.metric), 0)
    if needed <= error.limit:
        return None
    numbers = f"it needs {needed}, and the limit is {error.limit:g}"
    return f"It can never fit quota {error.metric}: {numbers}."
