"""What must be known before a launch: the jobs, and for each nodeset what the cloud holds."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.config.names import nodeset_of
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.config.tpu_nodesets import fault
from slurm_gcp.model.capacity_request import queued_nodes
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import Invalid, SlurmError, StateError
from slurm_gcp.model.launch import Failure, failure_of
from slurm_gcp.model.offering import Shortage
from slurm_gcp.nodes import disagreements, stops
from slurm_gcp.policy.failover import FailedTry
from slurm_gcp.provision import vms
from slurm_gcp.provision.in_flight import claimed, other_resumes
from slurm_gcp.provision.properties import Identity
from slurm_gcp.provision.provisioners import capacity_requests
from slurm_gcp.resume.offerings import Offerings
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist

log = logging.getLogger(__name__)

_LONGEST_WAIT_FOR_ANOTHER = 120


@dataclass(frozen=True, slots=True)
class Prepared:
    offerings: Offerings
    # The VMs that have the names of the nodes, or of their jobs' other nodes.
    existing: Mapping[str, list[Instance]]
    # Nodes whose VMs a queued request is waiting for already.
    queued: set[str]
    silent_zones: Collection[str]
    # Groups take turns, so that each knows of the shortages that those before it met.
    turns: threading.Semaphore
    # What had run out when this resume began, and what any of its groups has met since.
    known_shortages: Collection[Shortage]
    shortages_met: list[FailedTry] = field(default_factory=list)
    # By template, so that the boot scripts are read once.
    identities: dict[str, Identity] = field(default_factory=dict)


def prepare(site: Site, nodes: Sequence[str], jobs: Callable[[], list[Job]]) -> Prepared | Failure:
    """Look at one nodeset. `jobs` waits for Slurm's answer, so that it and the cloud's overlap."""
    name, nodeset = site.nodeset_name(nodes[0]), nodeset_of(site.config, nodes[0])
    if site.config_error:
        why = "config.yaml does not load, so no VM is created. `slurm-gcp status` has the error."
        return Failure(Cause.INVALID, why)
    if nodeset is None:
        why = f"Slurm has {hostlist.fold(nodes)}, which the configuration does not."
        return Failure(Cause.INVALID, f"{why} {disagreements.REGENERATE}", "node")
    if not isinstance(nodeset, Nodeset):
        return Failure(Cause.INVALID, f"nodeset_tpu.{name} makes no TPUs: {fault(nodeset)}")
    if stop := stops.against_launch(site, name, nodes):
        return Failure(Cause(stop.cause), stop.explanation)
    try:
        with ThreadPoolExecutor(1) as pool:
            offerings = pool.submit(_offerings, site, nodeset)
            zones = site.region_zones(nodeset.region)
            peers = set().union(*(job.nodes for job in jobs_on(nodes, jobs()))).difference(nodes)
            names = {*nodes, *(node for node in peers if site.nodeset_name(node) == name)}
            listing = vms.leftovers(site, names, zones)
            requests = capacity_requests(site, [nodeset]) if nodeset.queues_for_capacity else []
            for zone, error in listing.unreachable.items():
                log.warning("Could not look for leftover VMs in %s: %s", zone, error)
            return Prepared(
                offerings.result(),
                map_reduce(listing.instances, lambda vm: vm.name),
                queued_nodes(requests) & {*nodes},
                listing.unreachable.keys(),
                threading.Semaphore(2 * site.config.max_concurrent_inserts),
                site.state.shortages.current(clock.now()),
            )
    except Exception as error:
        return failure_of(error)


def _offerings(site: Site, nodeset: Nodeset) -> Offerings:
    offerings = Offerings(site, nodeset)
    if why := disagreements.too_small(site, nodeset):
        raise Invalid(why)
    stops.note_image(site, nodeset)
    return offerings


def waiting_jobs(site: Site, nodes: Collection[str], listed: Sequence[Job]) -> list[Job]:
    """Return the jobs that wait for the nodes. The resume file gives their order, and no more."""
    live = {job.id: job for job in live_jobs(site, "CONFIGURING") or ()}
    return jobs_on(nodes, [*(live.pop(job.id, job) for job in listed), *live.values()])


def live_jobs(site: Site, states: str) -> list[Job] | None:
    """Return the jobs in these states, or None if Slurm does not say."""
    try:
        return site.slurm.jobs(states=states)
    except SlurmError as error:
        log.warning("Going on without Slurm's list of jobs: %s", error)
        return None


def jobs_on(nodes: Collection[str], jobs: Iterable[Job]) -> list[Job]:
    wanted = set(nodes)
    return [job for job in jobs if not wanted.isdisjoint(job.nodes)]


def wait_for_earlier_resumes(site: Site, nodes: Collection[str]) -> float | None:
    """Let other resumes of these nodes finish. If there were any, return when the first began."""
    began, deadline = None, clock.monotonic() + _LONGEST_WAIT_FOR_ANOTHER
    with suppress(StateError):
        while not site.dry_run and clock.monotonic() < deadline:
            earlier = [c for c in other_resumes(site) if not claimed([c]).isdisjoint(nodes)]
            if not earlier:
                break
            began = began or earlier[0].since
            clock.sleep(0.2)
    return began
