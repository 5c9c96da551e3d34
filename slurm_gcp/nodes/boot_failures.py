"""Noting how VMs boot: the ones that join, and the ones that fail, with their jobs and consoles."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model import labels, slurm_texts
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Instance, Json
from slurm_gcp.model.cluster import Job, Node
from slurm_gcp.model.errors import CloudError, SlurmError, StateError
from slurm_gcp.model.history import Usage
from slurm_gcp.nodes import comments, stops
from slurm_gcp.policy import boots
from slurm_gcp.policy.boots import BootFailure
from slurm_gcp.policy.gpu_check import GpuFailure
from slurm_gcp.provision.deadlines import boot_allowance
from slurm_gcp.site import Site
from slurm_gcp.state import consoles
from slurm_gcp.state.handover import TOOK_OVER

log = logging.getLogger(__name__)

# A note: when sync last got no answer from Slurm.
SLURM_SILENT = "slurm_silent"
BOOT_SECONDS_BUCKETS = (15, 30, 60, 90, 120, 180, 300, 600, 1200)
# When hundreds fail together they fail alike, and each console is a call that delays the delete.
_CONSOLES_AT_A_TIME = 20


class _Failed(NamedTuple):
    vm: Instance
    life: Usage
    failure: BootFailure
    excuse: str | None = None

    @property
    def words(self) -> str:
        lead_in = (
            "failed after it had joined" if self.failure.had_joined else slurm_texts.FAILED_TO_BOOT
        )
        return f"{lead_in}: {self.failure.cause}"


def usage_from_labels(site: Site, instance: Instance) -> Usage:
    """Describe a VM that no resume has told us about."""
    limits = site.config.limits
    accounts = [*limits.accounts, *(a for p in limits.partitions.values() for a in p.accounts)]

    def name(own: str, charged: str, known: Collection[str]) -> str:
        value = instance.labels.get(own) or instance.labels.get(charged, "")
        return next((life for life in known if labels.label_value(life) == value), value)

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


def note_successes(site: Site, moments: Mapping[str, float], usage: Mapping[str, Usage]) -> None:
    """Record registrations by instance id."""
    new = [usage[key] for key in moments if usage[key].registered is None]
    new = [life for life in new if not life.boot_failed]
    if not new:
        return
    state = site.state
    with suppress(StateError), state.database.transaction():
        state.usage.registered((life.instance_id, moments[life.instance_id]) for life in new)
        for nodeset, booted in map_reduce(new, lambda life: life.nodeset).items():
            seconds = [moments[life.instance_id] - (life.asked or life.created) for life in booted]
            state.counters.add("boot_seconds_sum", sum(seconds), nodeset=nodeset)
            for bound in (*BOOT_SECONDS_BUCKETS, float("inf")):
                within = sum(taken <= bound for taken in seconds)
                state.counters.add("boot_seconds_bucket", within, nodeset=nodeset, le=str(bound))
        for job, booted in map_reduce(new, lambda life: life.job).items():
            slowest = max(moments[life.instance_id] - life.created for life in booted)
            message = f"registered with Slurm, {slowest:.0f}s after creation"
            site.record("registered", [life.node for life in booted], message, job_id=job)


def note_waits(site: Site, jobs: Iterable[Job]) -> None:
    waiting = (job for job in jobs if job.state == "CONFIGURING" and job.nodes)
    site.state.boots.note_waits({job.handle: ",".join(job.nodes) for job in waiting}, clock.now())


def note_failures(
    site: Site,
    seen: Iterable[tuple[Instance, Node]],
    gpu_failures: Mapping[str, GpuFailure] | None = None,
) -> None:
    """Note those of the VMs that have failed, before they are deleted. Each counts once.

    This saves their consoles, tells their jobs, and stops a nodeset if that is due.
    """
    told = {
        key: BootFailure(f"the GPU check failed: {failure.words}")
        for key, failure in (gpu_failures or {}).items()
    }
    suspects = [(vm, node) for vm, node in seen if vm.id in told or boots.may_have_failed(node, vm)]
    failed = _find(site, suspects, told)
    if not failed or site.dry_run:
        return
    sample = [vm for vm, *_ in failed[:_CONSOLES_AT_A_TIME]]
    with ThreadPoolExecutor(8) as pool:
        paths = dict(zip(sample, pool.map(lambda vm: save_console(site, vm), sample), strict=True))
    failed = _count(site, failed)
    jobs_by_node: dict[str, list[Job]] = {}
    with site.best_effort("tell the jobs of a boot failure"):
        jobs_by_node = _tell_jobs(site, [one for one in failed if not one.failure.had_joined])
    groups = map_reduce(
        failed, lambda one: (one.words, one.excuse, paths.get(one.vm), one.life.job)
    )
    for (words, excuse, path, job_id), alike in groups.items():
        names = [one.vm.name for one in alike]
        message = words + (f" (not counted, since {excuse})" if excuse else "")
        message += f"; its console is in {path}" if path else ""
        detail: Json = {"console": path}
        if alike[0].failure.had_joined:
            site.record("vm_faulty", names, message, level=logging.ERROR, **detail)
        else:
            jobs = {job.id: job for name in names for job in jobs_by_node.get(name, ())}.values()
            detail |= {"cause": Cause.BOOT_FAILURE, "job_id": job_id}
            site.record("boot_failed", names, message, jobs, level=logging.ERROR, **detail)
    for stop in stops.due(site, {one.life.nodeset for one in failed if not one.excuse}):
        stops.begin(site, stop)


def _find(
    site: Site, seen: Sequence[tuple[Instance, Node]], told: Mapping[str, BootFailure]
) -> list[_Failed]:
    if not seen:
        return []
    known = site.state.boots.failed([vm.id for vm, _ in seen])
    usage = site.state.usage.of([vm.id for vm, _ in seen])
    lives = {vm.id: usage.get(vm.id) or usage_from_labels(site, vm) for vm, _ in seen}
    failed = [
        _Failed(vm, lives[vm.id], failure)
        for vm, node in seen
        if vm.id not in known and not lives[vm.id].boot_failed
        if (failure := told.get(vm.id) or boots.failure_of(node, vm, lives[vm.id]))
    ]
    preempted = {vm.id for vm, *_ in failed if vm.status == "PREEMPTED"}
    spot = (vm for vm, *_ in failed if vm.stopped and vm.model == "SPOT" and not vm.tpu)
    for zone in {vm.zone for vm in spot}:
        with suppress(CloudError):
            preempted |= site.cloud.operations.preempted(zone)
    back = _controller_back(site) if any(one.failure.is_silence for one in failed) else 0
    return [
        one._replace(excuse=_excuse(site, one, back))
        for one in failed
        if one.vm.id not in preempted
    ]


def _controller_back(site: Site) -> float:
    """Return the last time at which the controller is known to have been away."""
    moments = [site.state.notes.get(key) or 0 for key in (SLURM_SILENT, TOOK_OVER)]
    with suppress(SlurmError):
        moments.append(site.slurm.started())
    return float(max(moments))


def _excuse(site: Site, failed: _Failed, controller_back: float) -> str | None:
    nodeset = site.config.nodeset.get(failed.life.nodeset)
    if nodeset is None:
        return "its nodeset has left the configuration"
    timeout = site.resume_timeout(nodeset)
    return boots.excuse_for(
        failed.failure,
        failed.life,
        controller_back=controller_back,
        launch_seconds=timeout - boot_allowance(nodeset, timeout),
    )


def _count(site: Site, failed: list[_Failed]) -> list[_Failed]:
    """Return those that no other process has noted meanwhile."""
    state = site.state
    with suppress(StateError), state.database.transaction():
        known = state.boots.failed([one.vm.id for one in failed])
        failed = [one for one in failed if one.vm.id not in known]
        state.usage.add(one.life for one in failed)
        state.boots.add(((one.life, one.failure.cause, one.excuse) for one in failed), clock.now())
        never_joined = [one.life for one in failed if not one.failure.had_joined]
        state.usage.failed_to_boot(life.instance_id for life in never_joined)
        for nodeset, lives in map_reduce(never_joined, lambda life: life.nodeset).items():
            state.counters.add("boot_failures", len(lives), nodeset=nodeset)
    return failed


def _tell_jobs(site: Site, failed: Sequence[_Failed]) -> dict[str, list[Job]]:
    """Tell the jobs that waited for these VMs, and return them by node."""
    if not failed:
        return {}
    began = {one.vm.name: one.life.asked or one.life.created for one in failed}
    waits = [(one.life.job, one.vm.name) for one in failed if one.life.job] + [
        (handle, node)
        for handle, nodes, seen in site.state.boots.waits(min(began.values()))
        for node in nodes.split(",")
        if node in began and seen >= began[node]
    ]
    nodes_of = map_reduce(waits, lambda wait: wait[0], lambda wait: wait[1])
    jobs = [job for job in site.slurm.jobs(ids=nodes_of) if job.state != "RUNNING"]
    told = {
        job: nodes
        for job in jobs
        if (nodes := nodes_of.get(job.handle) or nodes_of.get(str(job.id)))
    }
    # A job that came after our last look shows only in that Slurm requeued it in the same second.
    requeued = {
        (job.partition, job.submitted): nodes for job, nodes in told.items() if job.restarts
    }
    ids = {job.id for job in told}
    for job in site.slurm.jobs(states="PENDING") if requeued else ():
        if job.restarts and job.id not in ids and (job.partition, job.submitted) in requeued:
            told[job] = requeued[job.partition, job.submitted]
    words = {one.vm.name: slurm_texts.LOST_A_NODE + one.words for one in failed}
    comments.tell(site, map_reduce(told, lambda job: words[told[job][0]]))
    pairs = ((node, job) for job, nodes in told.items() for node in nodes)
    return map_reduce(pairs, lambda pair: pair[0], lambda pair: pair[1])


def save_console(site: Site, vm: Instance) -> str | None:
    if vm.tpu:
        return None  # The TPU API gives no console.
    try:
        text = site.cloud.instances.console(vm, consoles.MAX_BYTES)
        return str(site.state.consoles.save(vm, text))
    except (CloudError, OSError) as error:
        log.warning("%s: could not save its console: %s", vm.name, error)
        return None
