"""Why a job is pending. An old failure is the cause only while something of it still stands."""

from collections.abc import Sequence

from more_itertools import map_reduce

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cause import CLOSED_NODESET, Cause
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.history import Event
from slurm_gcp.model.text import clock_time
from slurm_gcp.policy.job_restrictions import is_put_off
from slurm_gcp.report.why import causes
from slurm_gcp.report.why.evidence import Evidence
from slurm_gcp.report.why.verdict import ACCIDENTS, Explanation, Verdict, because
from slurm_gcp.slurm import fit, hostlist
from slurm_gcp.slurm.fit_reasons import misfits

# Slurm keeps a requeued job back for 121 s, unless we lift that.
_REQUEUE_DELAY = 125
# How long the first release put off a job that was over a limit.
_OLD_LIMIT_WAIT = 1800
_SLURMS_WORDS = {
    "Resources": "the nodes that it needs are busy",
    "Priority": "other jobs are ahead of it",
    "Dependency": "it depends on another job",
    "DependencyNeverSatisfied": "it depends on a job that did not end as required",
    "JobHeldUser": "its owner holds it",
    "JobHeldAdmin": "an administrator holds it",
    "BeginTime": "its start time has not come",
    "Licenses": "the licences that it needs are in use",
    "JobArrayTaskLimit": "its array runs as many tasks as it may",
    "": "the scheduler has yet to look at it",
}
# A VM that is up has been charged already, perhaps to another partition or account.
_OVER_THE_LIMIT = (
    "It waits for a higher limit, unless Slurm can give it other nodes, such as ones that are up."
)
_UNTIL = {
    Cause.WINDOW: "It can start when the window is open.",
    Cause.BOOT_FAILURE: "Sync puts the nodes back in service, and it is tried again.",
    Cause.REPLACEMENT: "It can start when the nodes have new VMs.",
    Cause.NODE_DOWN: "It can start when the nodes are back in service.",
}


def pending(evidence: Evidence, job: Job, events: Sequence[Event]) -> Verdict:
    comment = slurm_texts.our_text(job.admin_comment)
    if restricted := _restricted(evidence, job, comment):
        return restricted
    if not (job.lacks_nodes or job.reason in ("", "BeginTime")):
        return _slurms_own(job, job.reason)
    last = _last_failure(job, events, comment)
    later = job.eligible if job.eligible and job.eligible > evidence.now else None
    wait = later - (job.submitted or 0) if later else 0
    deferred = later and last and _is_deferred(evidence, job, last, comment, wait)
    # A closed nodeset's notice takes the place of the text that would show whose delay this is.
    hidden = not events and comment.startswith(slurm_texts.CLOSED_NOTICE)
    if later and not deferred and not (job.restarts and (hidden or wait <= _REQUEUE_DELAY)):
        return _slurms_own(job, "BeginTime")._replace(next="It may start", due=later)

    blocked = _blocked(evidence, job, comment)
    if blocked and (blocked.cause in CLOSED_NODESET or not deferred):
        if blocked.due and later:
            return blocked._replace(due=max(blocked.due, later))
        # The history knows more of a failed boot than the node's reason does.
        same = last and last.cause == blocked.cause and last.cause in ACCIDENTS
        return blocked._replace(detail=last.detail) if last and same else blocked
    if last and last.cause == Cause.LIMIT and deferred:
        then = _OVER_THE_LIMIT if last.never_fits else "It starts as soon as there is room."
        return _waiting(job, last, then)
    if last and later:
        return _waiting(job, last, "It is tried again", later)
    if later:
        sentence = f"Job {job.handle} was requeued, and Slurm keeps it back for a moment."
        return Verdict("slurm", sentence, next="It may start", due=later)
    just_requeued = evidence.now - (job.submitted or 0) <= _REQUEUE_DELAY
    if last and last.cause in ACCIDENTS and just_requeued and job.reason != "Priority":
        return _waiting(job, last, "Slurm starts it again as soon as it has nodes for it.")
    if too_long := _outlasts_its_nodes(evidence, job):
        return too_long
    if job.reason == "Priority" and evidence.has_restricted_job_ahead(job):
        sentence = f"Job {job.handle} is behind jobs that wait for room under a limit."
        then = "Slurm's backfill scheduler lets it pass them, usually within 30 seconds."
        if _has_free_nodes(evidence, job):
            return Verdict(Cause.LIMIT, sentence, next=then)
    # Slurm's reason lags by a scheduler pass.
    return _slurms_own(job, "" if job.reason == "BeginTime" else job.reason)


def _restricted(evidence: Evidence, job: Job, comment: str) -> Verdict | None:
    """Explain a job that waits because we keep it off nodes, for a limit or a quota."""
    about_nodes = job.lacks_nodes or job.reason in ("BadConstraints", "BeginTime")
    is_due = (job.eligible or 0) <= evidence.now or is_put_off(job)
    if not (job.saved.checksum and is_due and (about_nodes or not job.reason)):
        return None
    if slurm_texts.waits_for(comment) and (why := causes.from_text(comment)):
        if why.cause is Cause.BUDGET:
            return _waiting(job, why, "It starts as soon as the budget allows.")
        raised = f"It starts as soon as the {why.cause} is raised."
        then = _OVER_THE_LIMIT if why.cause is Cause.LIMIT else raised
        return _waiting(job, why, then if why.never_fits else "It starts as soon as there is room.")
    if job.reason in ("BadConstraints", "Reservation"):
        why = Explanation(Cause.LIMIT, "it is kept to the nodes that the limit has room for.")
        return _waiting(job, why, "It starts as soon as there is room.")
    return None


def _outlasts_its_nodes(evidence: Evidence, job: Job) -> Verdict | None:
    """Explain a job that would have enough free nodes, if their VMs lasted longer."""
    ends = evidence.vm_ends
    if not (ends and job.time_limit):
        return None
    suitable, _, count = _suitable(evidence, job)
    nodes = (evidence.inventory.nodes[name] for name in suitable)
    free = {node.name for node in nodes if not (node.busy or node.out_of_service)}
    ending = {name for name in free & ends.keys() if ends[name] < evidence.now + job.time_limit}
    if not len(free - ending) < count <= len(free):
        return None
    last = max(ends[name] for name in ending)
    detail = f"{hostlist.fold(ending)}: the last ends at {clock_time(last)}."
    then = "It starts on other nodes, or on these when they have new VMs."
    return _waiting(job, Explanation(Cause.LIFETIME, detail), then)


def _has_free_nodes(evidence: Evidence, job: Job) -> bool:
    suitable, _, count = _suitable(evidence, job)
    nodes = (evidence.inventory.nodes[name] for name in suitable)
    return 0 < count <= sum(not (node.busy or node.out_of_service) for node in nodes)


def _last_failure(job: Job, events: Sequence[Event], comment: str) -> Explanation | None:
    """Return what caused the last requeue, which is when Slurm last set the time of submission."""
    if not job.restarts:
        return None
    recent = [event for event in events if event.time >= (job.submitted or 0) - _REQUEUE_DELAY]
    return causes.unresolved(recent) or causes.from_text(comment)


def _is_deferred(
    evidence: Evidence, job: Job, last: Explanation, comment: str, wait: float
) -> bool:
    """Whether the job's start time is one that we set, and not its owner's."""
    if deferral := evidence.deferrals.get(job.id):
        return deferral.holds_back(job)
    if last.cause == Cause.LIMIT:
        return wait <= _OLD_LIMIT_WAIT + 5
    return slurm_texts.names_moment(comment, job.eligible or 0)


def _waiting(job: Job, trouble: Explanation, then: str, due: float | None = None) -> Verdict:
    verb = "was requeued" if trouble.cause in ACCIDENTS and job.restarts else "is waiting"
    return because(f"Job {job.handle} {verb}", trouble, then)._replace(due=due)


def _slurms_own(job: Job, reason: str) -> Verdict:
    words = _SLURMS_WORDS.get(reason)
    why = f"{words} ({reason})" if words and reason else words or reason
    advice = {
        "JobHeldUser": f"`scontrol release {job.handle}`",
        "JobHeldAdmin": "Ask an administrator to release it.",
        "DependencyNeverSatisfied": f"It will never start: `scancel {job.handle}`",
    }
    due = job.started if reason in ("Resources", "Priority") else None
    return Verdict(
        "slurm",
        f"Job {job.handle} is waiting for Slurm's own reasons, not for the cloud: {why}.",
        next="Slurm expects it to start" if due else "",
        due=due,
        advice=advice.get(reason, ""),
    )


def _blocked(evidence: Evidence, job: Job, comment: str) -> Verdict | None:
    """Return what keeps the job off nodes that would do for it, if that is why it waits."""
    suitable, required, count = _suitable(evidence, job)
    nodes = evidence.inventory.nodes
    cooldowns = {
        node: cooldown.name for cooldown in reversed(evidence.cooldowns) for node in cooldown.nodes
    }
    marks: dict[tuple[frozenset[str], str], Explanation | None] = {}

    def barrier(name: str) -> Explanation | str | None:
        node = nodes[name]
        if (kind := (node.state, node.reason)) not in marks:
            # Until its VM is gone, a node that we took down takes no job.
            is_leaving = node.going_down and node.taken_down_by_us
            marks[kind] = causes.from_node(node) or (
                causes.from_text(node.reason) if is_leaving else None
            )
        mark = marks[kind]
        lasting = mark and mark.cause in (*CLOSED_NODESET, Cause.DRAIN, Cause.HOLD)
        return mark if lasting else cooldowns.get(name, mark)

    groups = map_reduce(sorted(suitable), barrier)
    usable = groups.pop(None, [])
    free = sum(not nodes[name].busy for name in usable)
    culprits = {why: names for why, names in groups.items() if required.intersection(names)}
    if not culprits and free < count <= len(suitable):
        # A few drained nodes are not why a job waits in a busy cluster; a closed nodeset is.
        culprits = {
            why: names
            for why, names in groups.items()
            if len(usable) < count or isinstance(why, str) or (why and why.cause in CLOSED_NODESET)
        }
    if not culprits:
        return None
    why = max(culprits, key=lambda culprit: (isinstance(culprit, str), len(culprits[culprit])))
    if not isinstance(why, Explanation):
        cooldown = next(cooldown for cooldown in evidence.cooldowns if cooldown.name == why)
        return _waiting(
            job, evidence.behind(cooldown, comment), "It is tried again", cooldown.until
        )
    hosts = hostlist.fold(required.intersection(culprits[why]) or culprits[why])
    then = _UNTIL.get(why.cause, "It waits until an administrator acts.")
    if all(nodes[name].going_down and nodes[name].taken_down_by_us for name in culprits[why]):
        then = "It can start as soon as the nodes' old VMs are gone."
    verdict = _waiting(job, why._replace(detail=f"{hosts}: {why.detail or why.clause}"), then)
    if why.cause == Cause.DRAIN:
        words = "an administrator has taken nodes that it needs out of service"
        return verdict._replace(sentence=f"Job {job.handle} is waiting because {words}.")
    return verdict


def _suitable(evidence: Evidence, job: Job) -> tuple[set[str], frozenset[str], int]:
    """Return the nodes that the job could use, those that it names, and how many it needs."""
    wanted = evidence.wants(job)
    if wanted is None:
        return set(), frozenset(), 0
    shapes, partitions = evidence.inventory.shapes, set(job.partition.split(","))
    suitable: set[str] = set()
    counts = []
    for shape, names in map_reduce(shapes, shapes.__getitem__).items():
        count = fit.fewest_nodes(wanted, shape)
        pool = fit.NodePool("", None, shape, frozenset(names))
        if partitions.intersection(shape.partitions) and not misfits(wanted, pool, count):
            suitable |= pool.nodes - wanted.excluded
            counts.append(count)
    count = min(counts, default=0)
    if len(wanted.required) >= count:
        suitable &= wanted.required
    return suitable, wanted.required, count
