"""What one pass knows."""

from collections.abc import Mapping
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from slurm_gcp.config.names import nodeset_of
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.cloud import Instance, Policy, region_of
from slurm_gcp.model.cluster import Cooldown, Job, Node, SlurmReservation
from slurm_gcp.model.history import Attempt, Usage
from slurm_gcp.policy.gpu_check import GpuFailure
from slurm_gcp.policy.ownership import may_be_in
from slurm_gcp.state.last_good import Settings
from slurm_gcp.state.locks import Claim


class FormerVms(Struct):
    """What is left of an earlier project, cluster name or controller name."""

    settings: Settings
    instances: list[Instance] = []
    requests: list[CapacityRequest] = []
    # VMs of an earlier controller name that have not registered with this controller.
    unproven: list[Instance] = []
    # Why they could not all be listed, and whether our records have VMs that this may hide.
    error: str | None = None
    may_have_more: bool = False


class Snapshot(Struct):
    now: float
    # The last event that was recorded before anything was read.
    last_event: int = 0
    # When the pass before this one ran.
    last_pass: float | None = None
    # Why Slurm's side is missing, if it is.
    slurm_error: str | None = None
    nodes: dict[str, Node] = {}
    # Whether they include every configured node.
    slurm_complete: bool = False
    jobs: list[Job] = []
    reservations: list[SlurmReservation] = []
    cooldowns: list[Cooldown] = []
    has_expired_cooldowns: bool = False

    # Our VMs by name, and VMs with our label or a node's name that are somebody else's.
    instances: dict[str, list[Instance]] = {}
    foreign_vms: dict[str, Instance] = {}
    former: list[FormerVms] = []
    # Nodes that have a VM, or may have, which is not among `instances`.
    unlisted: set[str] = set()
    # By region, why a VM that was not listed there may exist all the same.
    unreachable: dict[str, str] = {}
    # The zones at fault, or the region's name if the doubt covers all of it.
    silent: set[str] = set()
    policies: list[Policy] = []
    requests: list[CapacityRequest] = []
    preempted: set[str] = set()
    # By instance id, of VMs that are booting.
    gpu_failures: dict[str, GpuFailure] = {}

    # Nodes that a live resume or a request still at work may be creating; None if unknown.
    launching: set[str] | None = None
    dead_claims: list[Claim] = []
    ended_attempts: list[Attempt] = []
    usage: dict[str, Usage] = {}
    # By nodeset: why it is closed. A closed window concerns nodes that are up, too.
    closed_reasons: dict[str, str] = {}
    closed_windows: set[str] = set()
    # Nodes that stay open in a stopped nodeset, to try a VM.
    trial_nodes: set[str] = set()
    maybe_closed: set[str] = set()
    # Lesser things that could not be read.
    gaps: list[str] = []
    # Why regions that no nodeset uses could not be searched, if they could not.
    unswept: str | None = None
    # Filled in by sync/outdated, when it is first asked.
    outdated: dict[str, str] | None = None

    def identify(self, instances: Mapping[str, Instance]) -> None:
        """Move records from their provisional ids to the VMs' own."""
        for key, vm in instances.items():
            if life := self.usage.pop(key, None):
                self.usage.setdefault(vm.id, replace(life, instance_id=vm.id, created=vm.created))

    def is_silent(self, zone: str) -> bool:
        return zone in self.silent or region_of(zone) in self.silent

    def may_hide_vm(self, config: Config, node: str, life: Usage | None) -> bool:
        """Whether the node's VM could be where we cannot see. `life` is of the VM that we know."""
        if life:
            return self.is_silent(life.zone)
        nodeset = nodeset_of(config, node)
        if isinstance(nodeset, Nodeset) and nodeset.region in self.silent:
            return True
        return any(may_be_in(config, node, zone) for zone in self.silent)

    def vm_of(self, node: str) -> Instance | None:
        """Return the node's running VM. Of two with one name, there is no telling which it is."""
        running = self.instances.get(node, ())
        if len(running) != 1 or running[0].stopped:
            running = [vm for vm in running if not vm.stopped]
        return running[0] if len(running) == 1 else None

    def all_instances(self) -> list[Instance]:
        return list(chain.from_iterable(self.instances.values()))
