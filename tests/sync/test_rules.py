"""Every combination of node state, VM state and knowledge, held against the promises."""

import itertools
from pathlib import Path

import pytest
from msgspec.structs import astuple, replace

from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Node
from slurm_gcp.policy.faulty_hosts import Report, Stage, keeps_vm
from slurm_gcp.policy.gpu_check import GpuFailure
from slurm_gcp.sync.rules import (
    IN_ORDER,
    TABLE,
    UNKNOWN,
    Action,
    NodeFacts,
    Section,
    SliceFacts,
    decide,
)

RULES = [rule for row in TABLE for rule in (row.rules if isinstance(row, Section) else [row])]
VM = Instance("c-n-0", "1", "us-central1-a", "RUNNING", 0, {})
GOING = ("PENDING_STOP", "STOPPING")
STATUSES = ("STAGING", "RUNNING", "REPAIRING", *GOING, "TERMINATED", "SOMETHING_NEW")
REASONS = ("bad disk", "slurm-gcp: ours", "ResumeTimeout reached", "Low RealMemory")
KNOWLEDGE = (
    {"configured": False},
    {"static": True},
    {"launching": True},
    {"vm_unknown": True},
    {"slurm_complete": False},
    {"young": True},
    {"held": True, "mark": "slurm-gcp: ours"},
    {"preempted": True},
    {"had_vm": True},
    {"duplicate": replace(VM, id="2")},
    {"duplicate": replace(VM, id="2"), "duplicate_is_surplus": True},
    {"abandoned": True},
    {"may_relaunch": False},
    {"being_suspended": True},
    {"stuck": True},
    {"cooling": True},
    {"just_lost": True},
    {"mark": "slurm-gcp: ours"},
    {"mark_unknown": True},
    {"window_closed": True},
    {"in_maintenance": True},
    {"slice": SliceFacts(broken=True, in_use=True, all_off=False)},
)
# These have rows of their own, so they are not paired with the rest.
FAULTS = (
    *({"gpu_failure": GpuFailure("", is_hardware)} for is_hardware in (False, True)),
    *({"host_report": Report(stage)} for stage in Stage),
)
HANDS_OFF = (Action.NONE, Action.WAIT)


def nodes():
    yield UNKNOWN
    for base, power, flag in itertools.product(
        ("idle", "mixed", "allocated", "down"),
        ("", "powered_down", "powering_up", "powering_down", "power_down"),
        ("", "drain", "drain+invalid_reg", "completing", "not_responding"),
    ):
        state = frozenset(filter(None, f"{base}+cloud+{power}+{flag}".split("+")))
        for reason in REASONS if state & {"down", "drain"} else ("", REASONS[1]):
            yield Node("c-n-0", state, reason)


@pytest.fixture(scope="module")
def decided():
    """Every node and VM state, under every fact and every pair of facts."""
    facts = [{}, *FAULTS, *KNOWLEDGE, *(a | b for a, b in itertools.combinations(KNOWLEDGE, 2))]
    vms = [None, *(replace(VM, status=status) for status in STATUSES)]
    cases = [
        NodeFacts("c-n-0", node, vm, has_job=node.busy, **known)
        for node, vm, known in itertools.product(nodes(), vms, facts)
        if vm or not known.keys() & {"duplicate", "held", "young"}
        if not (known.get("held") and known.get("duplicate_is_surplus"))
    ]
    return [(facts, decide(facts)) for facts in cases]


def test_the_table_keeps_the_promises_and_has_no_dead_row(decided):
    assert {rule for _, rule in decided} == {*RULES, IN_ORDER}
    for facts, (_, action, *_) in decided:
        node, alive = facts.node, facts.vm and not facts.vm.stopped
        surplus = facts.duplicate_is_surplus and action is Action.DELETE
        if facts.launching or (node is UNKNOWN and facts.configured):
            assert action in HANDS_OFF, facts
        if node.working and alive and not node.down:
            assert surplus or not action.destructive, facts
        if facts.lost and facts.vm_unknown and not node.off:
            assert not action.destructive, facts
        if (facts.held or facts.young or keeps_vm(facts.host_report)) and not surplus:
            assert action is not Action.DELETE, facts
        if node.marked_by_administrator:
            assert action in (*HANDS_OFF, Action.DELETE, Action.END_JOBS), facts
        if not facts.configured:
            assert action in (*HANDS_OFF, Action.DELETE), facts


def test_nothing_leaks_and_nothing_stays_stuck(decided):
    plain = NodeFacts("", UNKNOWN, None)
    for facts, (_, action, *_) in decided:
        node = facts.node
        if (
            astuple(facts)[5:] != astuple(replace(plain, has_job=node.busy))[5:]
            or not facts.configured
        ):
            continue
        if node.off and facts.vm:
            assert action is (Action.NONE if facts.vm.status in GOING else Action.DELETE), facts
        if node.working and not node.down and (facts.vm is None or facts.vm.stopped):
            assert action in (Action.TAKE_DOWN, Action.END_JOBS), facts
        resting = node.off and not (facts.vm or node.marked_by_administrator or node.invalid)
        if resting and (node.down or node.drained):
            assert action in (Action.RESTORE, Action.UNDRAIN), facts


def test_the_architecture_page_shows_the_table_as_it_is():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    assert "\n".join(f"| `{rule.action.value}` | {rule.reason} |" for rule in RULES) in page
