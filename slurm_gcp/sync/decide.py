"""From a snapshot to a decision for every node. Pure."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from slurm_gcp.config.names import managed_nodesets, split_name
from slurm_gcp.config.schema import Config
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.capacity_request import queued_nodes
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import SIGNAL_LINGERS, Node
from slurm_gcp.nodes import pauses
from slurm_gcp.policy import faulty_hosts, ownership
from slurm_gcp.provision.in_flight import claimed
from slurm_gcp.sync import rules, slice_facts
from slurm_gcp.sync.rules import IN_ORDER, UNKNOWN, Action, NodeFacts, Rule
from slurm_gcp.sync.snapshot import Snapshot

# A resume that Slurm has just started takes a moment to stake its claim.
_LONGEST_TO_CLAIM = 20
_JUST_DELETED = 60
_STUCK_AFTER = 600
_MOST_RELAUNCHES = 2
_CLOCK_SKEW = 30


@dataclass(frozen=True, slots=True)
class PassMemory:
    """What earlier passes saw, by node."""

    # Since when it has been powering up with no VM, or down or powering down with one.
    suspect_since: Mapping[str, float] = field(default_factory=dict)
    relaunches: Mapping[str, int] = field(default_factory=dict)
    # When it was taken down under a job.
    lost_at: Mapping[str, float] = field(default_factory=dict)

    def still_signalled(self, now: float) -> dict[str, float]:
        """Return the part of `lost_at` whose jobs Slurm may still be trying to end."""
        return {name: at for name, at in self.lost_at.items() if 0 <= now - at < SIGNAL_LINGERS}


class Decision(NamedTuple):
    facts: NodeFacts
    rule: Rule

    @property
    def target(self) -> Instance | None:
        """Return the VM that a delete is for."""
        facts = self.facts
        return facts.duplicate if facts.duplicate_is_surplus and not facts.unwanted else facts.vm


def decide(
    config: Config, snapshot: Snapshot, past: PassMemory, names: Collection[str] | None = None
) -> list[Decision]:
    """Decide about `names`, or else about every node of ours that is not plainly in order."""
    return [
        Decision(facts, rule)
        for facts in _facts(config, snapshot, past, names)
        if (rule := rules.decide(facts)) is not IN_ORDER
        or facts.node.booting
        or facts.node.down
        or names is not None
    ]


def memory_after(decisions: Sequence[Decision], past: PassMemory, now: float) -> PassMemory:
    """Return what the next pass should know."""
    suspects, relaunches = {}, {}
    lost = past.still_signalled(now)
    for facts, rule in decisions:
        node, name = facts.node, facts.name
        if rule.action is Action.TAKE_DOWN and node.working:
            lost[name] = now
        again = rule.action is Action.RELAUNCH
        if node.booting and (count := past.relaunches.get(name, 0) + again):
            relaunches[name] = count
        no_resume = node.booting and facts.lost and not facts.launching and not again
        no_suspend = node.going_down and facts.vm and not facts.vm.stopping
        if no_resume or no_suspend or (node.down and node.up):
            suspects[name] = min(now, past.suspect_since.get(name, now))
    return PassMemory(suspects, relaunches, lost)


def _facts(
    config: Config, snapshot: Snapshot, past: PassMemory, names: Collection[str] | None
) -> Iterator[NodeFacts]:
    now, cluster = snapshot.now, config.slurm_cluster_name
    nodesets = {nodeset.nodeset_name: nodeset for nodeset in managed_nodesets(config)}
    sizes = {name: (nodeset.node_count_static, nodeset.size) for name, nodeset in nodesets.items()}
    held_nodes = {vm.name for vm in snapshot.all_instances() if ownership.held_until(vm, now)}
    just_lost = past.still_signalled(now)
    time_to_claim = min(_LONGEST_TO_CLAIM, config.orphan_grace or 1)
    with_job = {node for job in snapshot.jobs if job.state != "PENDING" for node in job.nodes}
    queued = queued_nodes(snapshot.requests)
    orphaned = claimed(snapshot.dead_claims) | claimed(snapshot.ended_attempts)
    cooling = {node for cooldown in snapshot.cooldowns for node in cooldown.nodes}
    lives = {life.node: life for life in snapshot.usage.values() if life.ended is None}
    recently = now - min(_JUST_DELETED, config.orphan_grace)
    just_deleted = {key for key, life in snapshot.usage.items() if (life.ended or 0) > recently}
    marks = {name: pauses.node_reason(why) for name, why in snapshot.closed_reasons.items()}
    slice_of = slice_facts.by_node(config, snapshot)
    time_to_suspend, old_enough = (
        min(_LONGEST_TO_CLAIM, config.orphan_grace),
        now - config.orphan_grace,
    )

    for name in {**snapshot.nodes, **snapshot.instances} if names is None else names:
        parts = split_name(cluster, name)
        if parts is None:
            continue
        nodeset, number = parts.nodeset, parts.number
        static_count, size = sizes.get(nodeset, (0, 0))
        node, namesakes = snapshot.nodes.get(name, UNKNOWN), snapshot.instances.get(name, ())
        if number >= size and not namesakes:
            continue
        vm, duplicate = (namesakes[0], None) if len(namesakes) == 1 else _pair(namesakes)
        life, held = lives.get(name), name in held_nodes
        mark = marks.get(nodeset) if marks and (node.off or node.going_down) else None
        mark = None if name in snapshot.trial_nodes else mark
        its_slice = slice_of(name)
        mark = mark or (slurm_texts.SLICE_SHORT if its_slice.marked else None)
        report = faulty_hosts.report_of(vm, node, now) if vm else None
        mark = (report and report.drain_reason) or (slurm_texts.HELD if held else mark)
        suspect_for = now - past.suspect_since.get(name, now)
        in_doubt = bool(snapshot.silent) and snapshot.may_hide_vm(config, name, life)
        # Python is far slower over one call with all of these keywords than over two.
        of_node = NodeFacts(
            name,
            node,
            vm,
            configured=number < size,
            static=number < static_count,
            has_job=name in with_job,
            slurm_complete=snapshot.slurm_complete,
            abandoned=name in orphaned or suspect_for >= time_to_claim,
            may_relaunch=(
                past.relaunches.get(name, 0) < _MOST_RELAUNCHES
                and not (nodeset in marks or node.out_of_service)
            ),
            stuck=suspect_for >= _STUCK_AFTER,
            cooling=name in cooling,
            just_lost=name in just_lost,
            mark=mark,
            mark_unknown=nodeset in snapshot.maybe_closed,
            slice=its_slice,
            window_closed=nodeset in snapshot.closed_windows,
        )
        yield replace(
            of_node,
            launching=(
                name in queued
                or (node.booting if snapshot.launching is None else name in snapshot.launching)
            ),
            vm_unknown=(
                (name in snapshot.foreign_vms or name in snapshot.unlisted or in_doubt)
                and not (vm and life and vm.id == life.instance_id)
            ),
            young=vm is not None and vm.created > old_enough,
            held=held,
            preempted=(vm.id if vm else life and life.instance_id) in snapshot.preempted,
            had_vm=life is not None and life.registered is None and not life.boot_failed,
            duplicate=duplicate,
            duplicate_is_surplus=(
                duplicate is not None and not held and _is_surplus(duplicate, node, old_enough)
            ),
            being_suspended=(
                (node.going_down and suspect_for < time_to_suspend)
                or (vm is not None and vm.id in just_deleted)
            ),
            in_maintenance=bool(vm and vm.maintenance and vm.maintenance.ongoing),
            gpu_failure=snapshot.gpu_failures.get(vm.id) if vm else None,
            host_report=report,
        )


def _pair(namesakes: Sequence[Instance]) -> tuple[Instance | None, Instance | None]:
    """Return the VM that is likeliest to be the node's, and the one that is least likely."""
    if not namesakes:
        return None, None
    ranked = sorted(namesakes, key=lambda vm: (vm.stopped, vm.created))
    return ranked[0], ranked[-1]


def _is_surplus(duplicate: Instance, node: Node, old_enough: float) -> bool:
    if duplicate.created > old_enough or duplicate.stopping:
        return False
    started = node.slurmd_started if node.up else None
    return duplicate.stopped or (started is not None and duplicate.created > started + _CLOCK_SKEW)
