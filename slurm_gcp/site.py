"""One cluster, with the adapters that reach it."""

import logging
import re
import socket
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import filterfalse
from typing import Any

from more_itertools import map_reduce
from msgspec import Struct, field
from msgspec.structs import asdict, replace

from slurm_gcp import clock
from slurm_gcp.config.names import short_name, split_name
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.gce.cloud import Cloud
from slurm_gcp.gce.shared_reads import SharedReads
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Instance, MachineType, is_ai_zone, region_of
from slurm_gcp.model.cluster import Job, Node
from slurm_gcp.model.errors import CloudError, SlurmError, SlurmGcpError, Transient
from slurm_gcp.model.history import Event
from slurm_gcp.slurm import hostlist
from slurm_gcp.slurm.controller import Slurm
from slurm_gcp.state.last_good import LastGood, Settings
from slurm_gcp.state.store import State

log = logging.getLogger(__name__)

_DAY = 86400
# An earlier project may be out of reach for good, and must not hold up the present one.
_RETRY_SECONDS_BEFORE = 4


class Site(Struct, dict=True):
    config: Config
    cloud: Cloud
    slurm: Slurm
    state: State
    # Ties this run's log lines, events and claims together.
    invocation: str
    dry_run: bool = False
    # Steps that failed without stopping the rest.
    problems: list[str] = []
    listings: SharedReads = field(default_factory=SharedReads)
    last_good: LastGood | None = None
    # Set while `config` is the last good copy of a file that does not load.
    config_error: str | None = None
    # Set in a site from `as_before`, if the controller has been renamed since.
    former_controller: str | None = None

    @cached_property
    def controller(self) -> str:
        """Name the primary controller. slurm.conf comes first, because config.yaml gets copied."""
        if self.former_controller:
            return self.former_controller
        hosts = [*self.slurm.conf.controllers, self.config.slurm_control_host, socket.gethostname()]
        return short_name(next(filter(None, hosts)))

    @property
    def signature(self) -> str:
        return labels.signature(self.config.slurm_cluster_name, self.controller)

    @property
    def former(self) -> tuple[Settings, ...]:
        """Return the earlier projects, cluster names and controllers that may still have VMs."""
        return self.last_good.former if self.last_good else ()

    def as_before(self, settings: Settings) -> "Site":
        """Return the site through which the VMs of those settings are found and deleted."""
        old, config, cloud = settings.config, self.config, self.cloud
        config = replace(
            config,
            slurm_cluster_name=old.slurm_cluster_name,
            nodeset=old.nodeset,
            nodeset_tpu={
                name: replace(tpus, preserve_tpu=False) for name, tpus in old.nodeset_tpu.items()
            },
        )
        if old.project != config.project:
            key_file = old.google_app_cred_path
            config = replace(config, project=old.project, google_app_cred_path=key_file)
            cloud = Cloud(config, retry_seconds=_RETRY_SECONDS_BEFORE, read_only=self.dry_run)
        renamed = None if settings.controller == self.controller else settings.controller
        return replace(
            self,
            config=config,
            cloud=cloud,
            listings=SharedReads(),
            last_good=None,
            former_controller=renamed,
        )

    def has_heard_from(self, vm: Instance) -> bool:
        """Whether this VM's slurmd has registered with this slurmctld."""
        node = self._nodes.get(vm.name)
        return node is not None and node.started_on(vm)

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        with suppress(SlurmError):
            return self.slurm.nodes()
        return {}

    @contextmanager
    def best_effort(self, what: str) -> Iterator[None]:
        """Report a step's failure and carry on with the next."""
        try:
            yield
        except (SlurmGcpError, OSError) as error:
            self.problems.append(f"Could not {what}: {error}")
            log.error("%s", self.problems[-1])

    def record(
        self,
        kind: str,
        nodes: Collection[str],
        message: str,
        jobs: Iterable[Job] = (),
        *,
        job_id: str = "",
        level: int = logging.INFO,
        **detail: Any,
    ) -> None:
        """Write what happened to the log and to the history. `job_id` names a job not at hand."""
        jobs = list(jobs)
        if number := re.match(r"\d+", job_id):
            jobs.append(Job(int(number[0]), job_id))
        for nodeset, names in map_reduce(nodes, self.nodeset_name).items():
            # They differ only in their numbers, and this sort is far cheaper than Slurm's.
            hosts = hostlist.compress(sorted(sorted(dict.fromkeys(names)), key=len))
            if not self.dry_run:
                log.log(level, "%s: %s", hosts, message)
            mine = set(names)
            theirs = [job for job in jobs if not job.nodes or not mine.isdisjoint(job.nodes)]
            event = Event(clock.now(), self.invocation, kind, nodeset, hosts, message, detail)
            self.state.events.add(event, theirs)

    def record_for_job(self, kind: str, job: Job, nodeset: str, message: str) -> None:
        """Record what happened to a job that has no nodes."""
        log.info("Job %s: %s", job.handle, message)
        self.state.events.add(
            Event(clock.now(), self.invocation, kind, nodeset, "", message), [job]
        )

    def nodeset_name(self, node: str) -> str:
        name = split_name(self.config.slurm_cluster_name, node)
        return name.nodeset if name else ""

    def region_zones(self, region: str) -> tuple[str, ...]:
        """Return every zone of a region in which a VM of ours could be."""
        named = {zone for nodeset in self.config.nodeset.values() for zone in _named_zones(nodeset)}
        named = {zone for zone in named if region_of(zone) == region}
        key = f"zones/{region}"
        zones = self.state.notes.get(key, max_age=_DAY)
        if zones is None:
            try:
                zones = self.cloud.catalog.region(region).zones
                self.state.notes.put(key, zones)
            except CloudError as error:
                zones = self.state.notes.get(key)
                there = [
                    nodeset for nodeset in self.config.nodeset.values() if nodeset.region == region
                ]
                # Without the right to read regions, nodesets that list their zones still work.
                listed = all(nodeset.zone_policy_allow for nodeset in there)
                if zones is None and (isinstance(error, Transient) or not listed):
                    raise
        return tuple(sorted(named.union(zones or ())))

    def allowed_zones(self, nodeset: Nodeset) -> tuple[str, ...]:
        if nodeset.future_reservation:
            return (nodeset.future_reservation.partition("zones/")[2].partition("/")[0],)
        zones = nodeset.zone_policy_allow or filterfalse(
            is_ai_zone, self.region_zones(nodeset.region)
        )
        return tuple(zone for zone in zones if zone not in nodeset.zone_policy_deny)

    def machine_type(self, zones: Iterable[str], name: str) -> MachineType:
        """Return a machine type's size, which is the same in every zone that offers it."""
        key = f"machine/{name}"
        known = self.state.notes.get(key, max_age=7 * _DAY)
        # An earlier release noted less.
        if known and known.keys() == set(MachineType.__struct_fields__):
            return MachineType(**known)
        machine = self.cloud.catalog.machine_type_in_any(list(zones), name)
        self.state.notes.put(key, asdict(machine))
        return machine

    def resume_timeout(self, nodeset: Nodeset) -> int:
        """Return the nodeset's ResumeTimeout: as in Slurm, the longest of its partitions'."""
        conf, partitions = self.slurm.conf, self.config.partitions_of(nodeset.nodeset_name)
        if conf.get("ResumeProgram") or conf.get("ResumeTimeout"):
            own = [
                conf.partitions.get(p.partition_name, {}).get("resumetimeout") for p in partitions
            ]
            general = conf.get("ResumeTimeout") or "60"
        else:
            settings = [{k.lower(): v for k, v in p.partition_conf.items()} for p in partitions]
            own = [partition.get("resumetimeout") for partition in settings]
            general = str(self.config.cloud_parameters.resume_timeout or 300)
        values = [value for value in own if value] or [general]
        return max(int(value) if value.isdecimal() else 65535 for value in values)


def _named_zones(nodeset: Nodeset) -> list[str]:
    return [*nodeset.zone_policy_allow, *(z for entry in nodeset.fallback for z in entry.zones)]
