"""What to write on a pending job to keep it in the queue, and how to undo that. Pure.

The job's own values are saved in its AdminComment, in the same update that replaces them. So
they can be put back from Slurm alone.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.launch import Failure
from slurm_gcp.policy.after_failure import when_there_is_room
from slurm_gcp.policy.room import Ruling

# The backfill scheduler looks at 500 jobs by default. Other accounts' jobs must be among them.
_MOST_IN_VIEW = 100
_PUT_OFF_SECONDS = 3600


class Change(NamedTuple):
    job: Job
    # The nodes to keep it off, its own included; None if they stay as they are.
    excluded: frozenset[str] | None
    text: str
    saved: slurm_texts.Saved
    # 0 to start at once, and None to leave its start time.
    start: int | None = None
    # Its priority before Slurm held it for BadConstraints, if that is over.
    priority: int = 0
    # Whether it was waiting for room, and need not any more.
    woken: bool = False
    nodeset: str = ""


@lru_cache
def checksum(nodes: frozenset[str]) -> str:
    return hashlib.sha256(",".join(sorted(nodes)).encode()).hexdigest()[:8]


def is_restricted(job: Job, excluded: frozenset[str]) -> bool:
    """Whether the job's ExcNodeList is the one that we set. Its owner may have replaced it."""
    return job.saved.checksum == checksum(excluded)


def is_put_off(job: Job) -> bool:
    return bool(job.saved.start) and abs((job.eligible or 0) - job.saved.start) <= 2


def too_deep(rulings: Sequence[Ruling]) -> Iterator[int]:
    """Yield the jobs so far back in a restricted queue that they are better out of its way."""
    runnable = [ruling for ruling in rulings if ruling.demand.runnable]
    last = {ruling.demand.job.account: place for place, ruling in enumerate(runnable)}
    latest = sorted(last.items(), key=lambda pair: -pair[1])[:2]
    depth: Counter[str] = Counter()
    for place, ruling in enumerate(runnable):
        job = ruling.demand.job
        depth[job.account] += bool(ruling.failure)
        hides_others = any(account != job.account and end > place for account, end in latest)
        is_deep = ruling.failure and depth[job.account] > max(_MOST_IN_VIEW, 2 * ruling.allowed)
        # A job that is left too few nodes takes a call of its own, to save its priority.
        if is_deep and (hides_others or ruling.blocked or is_put_off(job)):
            yield job.id


def change(
    ruling: Ruling,
    current: frozenset[str],
    own_list: str,
    put_off: Collection[int],
    now: float,
) -> Change | None:
    """Return what must change. `current` is the job's ExcNodeList, and `own_list` its owner's."""
    demand, job = ruling.demand, ruling.demand.job
    old, told = job.saved, job.notice
    wanted = _union(ruling.excluded, demand.excluded)
    # If Slurm finds too few nodes where we count enough, only placing the job will show its size.
    misjudged = job.reason == "BadConstraints" and wanted == current and not ruling.blocked
    restricted = bool(ruling.excluded) and not (misjudged and ruling.allowed >= old.nodes)
    wanted = wanted if restricted else demand.excluded
    start = None
    if job.id in put_off and not (is_put_off(job) and old.start > now):
        start = int(now) + _PUT_OFF_SECONDS
    elif job.id not in put_off and is_put_off(job) and old.start > now:
        start = 0
    blocked = restricted and (ruling.blocked or misjudged)
    saved = old._replace(
        checksum=checksum(wanted) if restricted else "",
        exclude=own_list if restricted else "",
        priority=(old.priority or job.priority * (job.id not in put_off)) if blocked else 0,
        start=(start or old.start) if job.id in put_off else 0,
        nodes=old.nodes if restricted else 0,
    )
    text = told
    if restricted and ruling.failure:
        text = _text(ruling, ruling.failure, told)
    elif (old.checksum or old.start) and demand.runnable and slurm_texts.waits_for(told):
        text = ""
    if wanted == current and start is None and (saved, text) == (old, told):
        return None
    return Change(
        job,
        None if wanted == current else wanted,
        text,
        saved,
        start,
        priority=0 if blocked else old.priority,
        woken=bool((old.checksum or old.start) and told and not text),
        nodeset=next((option.nodeset for option in demand.options), ""),
    )


def _text(ruling: Ruling, why: Failure, told: str) -> str:
    if not ruling.demand.runnable or told.startswith(slurm_texts.CLOSED_NOTICE):
        return told
    text = slurm_texts.failure_notice(
        ruling.nodeset, why.cause, why.message, when_there_is_room(why)
    )
    # The numbers change all the time, and to rewrite them would take a call for each job.
    same_cause = slurm_texts.waits_for(told) == slurm_texts.waits_for(text)
    return told if same_cause else text


@lru_cache
def _union(ours: frozenset[str], own: frozenset[str]) -> frozenset[str]:
    return ours | own
