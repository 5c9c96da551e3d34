"""What came of a launch."""

import logging
from collections.abc import Iterable, Mapping
from itertools import filterfalse
from typing import Literal, NamedTuple

from msgspec import Struct

from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Instance, Json
from slurm_gcp.model.errors import (
    Closed,
    CloudError,
    Forbidden,
    SlurmGcpError,
)
from slurm_gcp.model.limit_scopes import LimitScope

log = logging.getLogger(__name__)

# Whom else the failure would strike: any job in the nodeset, only this job, or only this node.
Scope = Literal["nodeset", "job", "node"]


class Failure(Struct, frozen=True, eq=False):
    cause: Cause
    message: str
    scope: Scope = "nodeset"
    # The fewest VMs that could not be had.
    size: int = 1
    # Whether another try within minutes might succeed.
    retryable: bool = False
    # Whether the job's older nodes tied it to a zone.
    pinned: bool = False
    never_fits: bool = False
    # If only quotas that it can never fit stood in its way: their limits, by metric.
    quotas: Mapping[str, float] = {}
    # Whether it befell a job of `doctor --launch`, which no other job must be held up for.
    trial: bool = False


class Outcome(Struct, frozen=True):
    made: dict[str, Instance] = {}
    failures: dict[str, Failure] = {}
    # Failures that another round may yet put right.
    delayed: dict[str, Failure] = {}
    # Nodes whose request waits for flex-start capacity.
    queued: set[str] = set()
    # Nodes that were not tried, because their job had lost another.
    skipped: set[str] = set()
    # Nodes that had a VM, which is or may be at work.
    kept: dict[str, Instance] = {}
    # Nodes whose VM may or may not exist, with why we cannot tell. Sync settles them.
    unsure: dict[str, str] = {}
    replaced: list[Instance] = []
    # For a dry run: each group with its requests.
    groups: list[Json] = []

    def open_among(self, nodes: Iterable[str]) -> list[str]:
        """Return those of the nodes that have no VM, and none that is queued or in doubt."""
        for settled in filter(None, (self.made, self.kept, self.queued, self.unsure)):
            nodes = filterfalse(settled.__contains__, nodes)
        return list(nodes)

    def is_open(self, node: str) -> bool:
        return bool(self.open_among([node]))


class Kept(NamedTuple):
    """Nodes whose room under the limits is for a pending job, and not for one that ranks lower."""

    job: int
    rank: tuple[int, int]
    nodeset: str
    scope: LimitScope
    nodes: tuple[str, ...]


def merged(outcomes: Iterable[Outcome]) -> Outcome:
    total = Outcome()
    for outcome in outcomes:
        total.made.update(outcome.made)
        total.failures.update(outcome.failures)
        total.delayed.update(outcome.delayed)
        total.queued.update(outcome.queued)
        total.skipped.update(outcome.skipped)
        total.kept.update(outcome.kept)
        total.unsure.update(outcome.unsure)
        total.replaced.extend(outcome.replaced)
        total.groups.extend(outcome.groups)
    return total


def failure_of(error: Exception) -> Failure:
    """Turn anything into a failure, so that even a bug of ours strands no job."""
    if isinstance(error, Forbidden):
        return Failure(Cause.PERMISSION, str(error))
    if isinstance(error, CloudError):
        return Failure(Cause(error.kind), str(error), retryable=error.kind == "transient")
    if isinstance(error, Closed):
        return Failure(Cause.WINDOW, str(error))
    if isinstance(error, SlurmGcpError | OSError):
        return Failure(Cause.INVALID, str(error))
    log.error("This is a bug in slurm-gcp.", exc_info=error)
    return Failure(Cause.TRANSIENT, f"slurm-gcp failed: {error!r}")
