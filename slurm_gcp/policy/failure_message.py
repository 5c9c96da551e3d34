"""From the tries of a failover that found nothing, to the failure of its nodes. Pure."""

from collections.abc import Iterable, Mapping, Sequence

from more_itertools import map_reduce
from msgspec.structs import replace

from slurm_gcp.model.cause import Cause
from slurm_gcp.model.errors import OutOfTime, QuotaExceeded
from slurm_gcp.model.launch import Failure, Scope, failure_of
from slurm_gcp.model.slurm_texts import NEVER_FITS
from slurm_gcp.model.text import counted
from slurm_gcp.policy.failover import FailedTry

NO_TIME_LEFT = "No time was left to try the rest before ResumeTimeout."


def summed_up(failed: Sequence[FailedTry], wanted: int, job_size: int, scope: Scope) -> Failure:
    """`wanted` VMs are missing, and `job_size` is how many the job cannot do without."""
    if any(attempt.is_shortage for attempt in failed):
        return _shortage(failed, wanted, job_size, scope)
    if failed:
        return failure_of(failed[0].error)
    return Failure(
        Cause.STOCKOUT,
        "no allowed zone and type suit the job's other VMs.",
        "job",
    )


def out_of_time(failed: Sequence[FailedTry], wanted: int, waited_for: str = "") -> Failure:
    """What has not been tried may have capacity, so this is no stockout, whatever the rest met."""
    so_far = [summed_up(failed, wanted, 1, "job").message] if failed else []
    words = [*so_far, waited_for or ("" if failed else str(OutOfTime())), NO_TIME_LEFT]
    return Failure(Cause.OUT_OF_TIME, " ".join(filter(None, words)), "job")


def by_node(
    missing: Sequence[str],
    failure: Failure,
    refusals: Mapping[str, Failure],
    notes: Iterable[str],
    *,
    any_call_failed: bool,
) -> dict[str, Failure]:
    """Give each node the refusal of a limit if it met one, and otherwise the cloud's failure."""
    failure = replace(failure, message=" ".join([failure.message, *notes]))
    failures: dict[str, Failure] = {}
    for refusal, nodes in map_reduce(missing, refusals.get).items():
        why = refusal or failure
        if refusal and any_call_failed and refusal.cause is Cause.LIMIT:
            message = f"{refusal.message} Otherwise: {failure.message}"
            why = replace(refusal, retryable=True, message=message)
        failures |= dict.fromkeys(nodes, why)
    return failures


def _shortage(failed: Sequence[FailedTry], wanted: int, job_size: int, scope: Scope) -> Failure:
    short = [attempt for attempt in failed if attempt.is_shortage]
    quotas = [attempt for attempt in short if isinstance(attempt.error, QuotaExceeded)]
    ceilings = [found for attempt in quotas if (found := _ceiling(attempt, job_size))]
    # Stock would not have helped where the quota is short too.
    over_quota = {attempt.offering.kind for attempt in quotas}
    stockouts = [attempt for attempt in short if attempt.offering.kind not in over_quota]
    error = (stockouts or quotas)[0].error
    zones = map_reduce(short, lambda one: one.offering.kind, lambda one: one.offering.zones)
    tried = "; ".join(
        f"{kind} in {', '.join(dict.fromkeys(zone for some in lists for zone in some))}"
        for kind, lists in zones.items()
    )
    others = (attempt for attempt in failed if attempt.error.kind != error.kind)
    sentences = [
        f"no {'capacity' if stockouts else 'quota'} for {counted(wanted, 'VM')} ({error.code}).",
        *(
            f"{NEVER_FITS} quota {metric}: "
            f"it needs {per_vm * job_size}, and the limit is {limit:g}."
            for metric, limit, per_vm in ceilings[:1]
        ),
        f"Tried {tried}.",
        f"The cloud said: {error}",
        *dict.fromkeys(f"Also, {other.offering.kind}: {other.error}" for other in others),
    ]
    # A call that never got through may have had capacity behind it.
    proven = all(attempt.error.kind != "transient" for attempt in failed)
    failure = Failure(
        Cause(error.kind) if proven else Cause.TRANSIENT,
        " ".join(sentences),
        scope,
        size=max(attempt.size for attempt in short),
        retryable=bool(stockouts) or len(ceilings) < len(quotas),
        never_fits=bool(ceilings),
    )
    most = max((int(limit // per_vm) for _, limit, per_vm in ceilings), default=0)
    if failure.retryable or not (most and proven and scope == "nodeset"):
        return failure
    # Smaller jobs fit, so only jobs of this size are kept off the nodeset.
    limits = {metric: limit for metric, limit, _ in ceilings}
    return replace(failure, scope="job", size=most + 1, quotas=limits)


def _ceiling(failed: FailedTry, job_size: int) -> tuple[str, float, int] | None:
    """Return a quota, its limit and one VM's use of it, if the job alone would exceed it."""
    error, offering = failed.error, failed.offering
    if not isinstance(error, QuotaExceeded) or error.limit is None:
        return None
    uses = {"CPUS": offering.vcpus, "GPUS": offering.gpus, "INSTANCES": 1}
    per_vm = next((use for word, use in uses.items() if word in error.metric), 0)
    return (error.metric, error.limit, per_vm) if job_size * per_vm > error.limit else None
