"""Whether VMs boot: noting the ones that do, and stopping a nodeset whose VMs do not."""

import logging
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model import labels, slurm_texts
from slurm_gcp.model.cloud import Instance, Json
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.errors import CloudError, StateError
from slurm_gcp.model.history import Stop, Usage
from slurm_gcp.nodes import comments, pauses
from slurm_gcp.site import Site
from slurm_gcp.state import consoles

log = logging.getLogger(__name__)

FAILURES_IN_A_ROW = "boot_failures_in_a_row"
BOOT_SECONDS_BUCKETS = (15, 30, 60, 90, 120, 180, 300, 600, 1200)
# When hundreds fail together they fail alike, and each console is a call that delays the delete.
_CONSOLES_AT_A_TIME = 20
# Between the controller's clock and the cloud's.
_CLOCK_SKEW = 5


def usage_from_labels(site: Site, instance: Instance) -> Usage:
    """Describe a VM that no resume has told us about."""
    limits = site.config.limits
    accounts = [*limits.accounts, *(a for p in limits.partitions.values() for a in p.accounts)]

    def name(own: str, charged: str, known: Collection[str]) -> str:
        value = instance.labels.get(own) or instance.labels.get(charged, "")
        return next((each for each in known if labels.label_value(each) == value), value)

    return Usage(
        instance.id,
        instance.name,
        site.nodeset_name(instance.name),
        instance.zone,
        instance.machine_type,
        instance.model,
        instance.created,
        job=instance.labels.get(labels.JOB, ""),
        user=instance.labels.get(labels.USER, ""),
        account=name(labels.ACCOUNT, labels.CHARGED_ACCOUNT, accounts),
        partition=name(labels.PARTITION, labels.CHARGED_PARTITION, site.config.partitions),
        exclusive=labels.JOB in instance.labels,
    )


def registration(node: Node, instance: Instance, now: float) -> float | None:
    """Return when this VM's slurmd joined the cluster, if it has."""
    if node.invalid or node.booting or node.timed_out:
        return None
    if node.slurmd_started and node.slurmd_started >= instance.created - _CLOCK_SKEW:
        return max(node.slurmd_started, instance.created)
    return now if node.up and not node.down and not instance.stopped else None


def note_successes(site: Site, moments: Mapping[str, float], usage: Mapping[str, Usage]) -> None:
    """Record registrations by instance id. One success ends a nodeset's run of failures."""
    new = [usage[key] for key in moments if usage[key].registered is None]
    new = [each for each in new if not each.boot_failed]
    if not new:
        return
    state = site.state
    with suppress(StateError), state.database.transaction():
        state.usage.registered((each.instance_id, moments[each.instance_id]) for each in new)
        for nodeset, booted in map_reduce(new, lambda each: each.nodeset).items():
            seconds = [moments[e.instance_id] - (e.asked or e.created) for e in booted]
            state.counters.reset(FAILURES_IN_A_ROW, nodeset=nodeset)
            state.counters.add("boot_seconds_sum", sum(seconds), nodeset=nodeset)
            for bound in (*BOOT_SECONDS_BUCKETS, float("inf")):
                within = sum(each <= bound for each in seconds)
                state.counters.add("boot_seconds_bucket", within, nodeset=nodeset, le=str(bound))
        for job, booted in map_reduce(new, lambda each: each.job).items():
            slowest = max(moments[each.instance_id] - each.created for each in booted)
            message = f"registered with Slurm, {slowest:.0f}s after creation"
            site.record("registered", [each.node for each in booted], message, job_id=job)


def note_failures(site: Site, instances: Collection[Instance], reason: str) -> None:
    """Save the consoles of VMs that are about to be deleted for not booting, and count them."""
    state = site.state
    state.usage.add(usage_from_labels(site, each) for each in instances)
    usage = state.usage.of([each.id for each in instances])
    counted = {key for key, each in usage.items() if each.boot_failed or each.registered}
    new = [each for each in instances if each.id not in counted]
    with ThreadPoolExecutor(8) as pool:
        saved = list(pool.map(lambda each: _save_console(site, each), new[:_CONSOLES_AT_A_TIME]))
    paths = dict(zip((each.id for each in new), saved, strict=False))
    with suppress(StateError), state.database.transaction():
        # Suspend and sync may both be here, and a VM counts once.
        usage = state.usage.of([each.id for each in new])
        new = [each for each in new if each.id in usage and not usage[each.id].boot_failed]
        state.usage.failed_to_boot(each.id for each in new)
        for each in new:
            state.counters.add(FAILURES_IN_A_ROW, nodeset=usage[each.id].nodeset)
            state.counters.add("boot_failures", nodeset=usage[each.id].nodeset)
    words = f"{slurm_texts.FAILED_TO_BOOT}: {reason}"
    groups = map_reduce(new, lambda e: (paths.get(e.id), usage[e.id].job if e.id in usage else ""))
    for (path, job), failed in groups.items():
        message = f"{words}; its console is in {path}" if path else words
        names = [each.name for each in failed]
        detail: Json = {"cause": "boot_failure", "console": path}
        site.record("boot_failed", names, message, level=logging.ERROR, job_id=job, **detail)
    with site.best_effort("tell the jobs of a boot failure"):
        jobs = site.slurm.jobs(states="PENDING", ids={job for _, job in groups if job})
        comments.tell(site, {slurm_texts.LOST_A_NODE + words: jobs})
    for name in {site.nodeset_name(each.name) for each in new}:
        _stop_if_hopeless(site, name, reason)


def _save_console(site: Site, instance: Instance) -> str | None:
    try:
        text = site.cloud.instances.console(instance, consoles.MAX_BYTES)
        return str(site.state.consoles.save(instance, text))
    except (CloudError, OSError) as error:
        log.warning("%s: could not save its console: %s", instance.name, error)
        return None


def _stop_if_hopeless(site: Site, name: str, reason: str) -> None:
    nodeset = site.config.nodeset.get(name)
    failures = int(site.state.counters.get(FAILURES_IN_A_ROW, nodeset=name))
    stopped = any(e.nodeset == name and e.kind == "boot_failures" for e in site.state.stops.all())
    if nodeset and failures >= nodeset.max_boot_failures and not stopped:
        why = f"{failures} {slurm_texts.BOOT_FAILURES} ({reason})"
        with site.best_effort(f"stop nodeset {name}"):
            pauses.close(site, Stop(name, "boot_failures", why, clock.now()))
