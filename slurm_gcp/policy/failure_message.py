"""What one walk has met, and the words for it if it finds nothing. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from more_itertools import map_reduce

from slurm_gcp.model.cause import Cause
from slurm_gcp.model.errors import QuotaExceeded, Stockout
from slurm_gcp.model.launch import Failure, Scope, failure_of
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.slurm_texts import NEVER_FITS
from slurm_gcp.model.text import counted
from slurm_gcp.policy.failover import FailedTry


@dataclass
class Trail:
    misses: list[FailedTry] = field(default_factory=list)
    served_by: Offering | None = None
    # By node, the first refusal by a limit.
    refusals: dict[str, Failure] = field(default_factory=dict)
    # Whether the job's older nodes tied it to a zone.
    pinned: bool = False
    out_of_time: bool = False

    def failures(
        self,
        missing: Sequence[str],
        job_size: int,
        notes: Iterable[str],
        *,
        withheld: bool,
        cut_short: bool,
    ) -> dict[str, Failure]:
        """Say why each node has no VM. `job_size` is how many the job cannot do without.

        `withheld`: only_for kept a fallback entry from it. `cut_short`: a miss ended the walk.
        """
        failure = self._failure(
            len(missing), job_size, "job" if self.pinned or withheld else "nodeset"
        )
        sentences = [failure.message, *notes]
        if self.out_of_time:
            sentences.append("No time was left to try the rest before ResumeTimeout.")
        failure = replace(failure, message=" ".join(sentences), pinned=self.pinned)
        failures: dict[str, Failure] = {}
        for refusal, nodes in map_reduce(missing, self.refusals.get).items():
            why = failure if refusal is None or cut_short else refusal
            if why is refusal and self.misses and why.cause is Cause.LIMIT:
                message = f"{why.message} Otherwise: {failure.message}"
                why = replace(why, retryable=True, message=message)
            failures |= dict.fromkeys(nodes, why)
        return failures

    def _failure(self, wanted: int, job_size: int, scope: Scope) -> Failure:
        if any(isinstance(miss.error, Stockout | QuotaExceeded) for miss in self.misses):
            return _shortage(self.misses, wanted, job_size, scope)
        if self.misses:
            return failure_of(self.misses[0].error)
        if self.out_of_time:
            return Failure(Cause.TRANSIENT, "its turn under max_concurrent_inserts did not come.")
        return Failure(Cause.STOCKOUT, "no offering fits beside the job's other VMs.", "job")


def _shortage(misses: Sequence[FailedTry], wanted: int, job_size: int, scope: Scope) -> Failure:
    short = [miss for miss in misses if isinstance(miss.error, Stockout | QuotaExceeded)]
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
        Cause(cause.kind) if proven else Cause.TRANSIENT,
        " ".join(sentences),
        scope,
        size=max(miss.size for miss in short),
        retryable=bool(stockouts) or len(hopeless) < len(quotas),
        never_fits=bool(hopeless),
    )


def _never_fits(miss: FailedTry, job_size: int) -> str | None:
    error, offering = miss.error, miss.offering
    if not isinstance(error, QuotaExceeded) or error.limit is None:
        return None
    per_vm = {"CPUS": offering.vcpus, "GPUS": offering.gpus, "INSTANCES": 1}
    needed = job_size * next((each for word, each in per_vm.items() if word in error.metric), 0)
    if needed <= error.limit:
        return None
    numbers = f"it needs {needed}, and the limit is {error.limit:g}"
    return f"{NEVER_FITS} quota {error.metric}: {numbers}."
