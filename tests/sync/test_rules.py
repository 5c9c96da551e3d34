"""Every combination of node state, VM state and knowledge, held against the promises."""

import itertools
from pathlib import Path

import pytest
from msgspec.structs import astuple, replace

from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Node
from slurm_gcp.sync.rules import IN_ORDER, RULES, UNKNOWN, Action, Case, decide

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
    {"twin": replace(VM, id="2")},
    {"twin": replace(VM, id="2"), "twin_is_surplus": True},
    {"abandoned": True},
    {"may_relaunch": False},
    {"stuck": True},
    {"cooling": True},
    {"just_lost": True},
    {"mark": "slurm-gcp: ours"},
    {"mark_unknown": True},
    {"window_closed": True},
    {"in_maintenance": True},
)
HANDS_OFF = (Action.NONE, Action.WAIT)


def nodes():
    yield UNKNOWN
    for base, power, flag in itertools.product(
        ("idle", "mixed", "allocated", "down"),
        ("", "powered_down", "powering_up", "powering_down", "power_down"),
        ("", "drain", "drain+invalid_reg", "completing"),
    ):
        state = frozenset(filter(None, f"{base}+cloud+{power}+{flag}".split("+")))
        for reason in REASONS if state & {"down", "drain"} else ("", REASONS[1]):
            yield Node("c-n-0", state, reason)


@pytest.fixture(scope="module")
def decided():
    """Every node and VM state, under every fact and every pair of facts."""
    facts = [{}, *KNOWLEDGE, *(a | b for a, b in itertools.combinations(KNOWLEDGE, 2))]
    vms = [None, *(replace(VM, status=status) for status in STATUSES)]
    cases = [
        Case("c-n-0", node, vm, has_job=node.busy, **known)
        for node, vm, known in itertools.product(nodes(), vms, facts)
        if vm or not known.keys() & {"twin", "held", "young"}
        if not (known.get("held") and known.get("twin_is_surplus"))
    ]
    return [(case, decide(case)) for case in cases]


def test_the_table_keeps_the_promises_and_has_no_dead_row(decided):
    assert {rule for _, rule in decided} == {*RULES, IN_ORDER}
    for case, (_, action, *_) in decided:
        node, alive = case.node, case.vm and not case.vm.stopped
        surplus = case.twin_is_surplus and action is Action.DELETE
        if case.launching or (node is UNKNOWN and case.configured):
            assert action in HANDS_OFF, case
        if node.working and alive and not node.down:
            assert surplus or not action.destructive, case
        if case.lost and case.vm_unknown and not node.off:
            assert not action.destructive, case
        if (case.held or case.young) and not surplus:
            assert action is not Action.DELETE, case
        if node.marked_by_administrator:
            assert action in (*HANDS_OFF, Action.DELETE, Action.END_JOBS), case
        if not case.configured:
            assert action in (*HANDS_OFF, Action.DELETE), case


def test_nothing_leaks_and_nothing_stays_stuck(decided):
    plain = Case("", UNKNOWN, None)
    for case, (_, action, *_) in decided:
        node = case.node
        if (
            astuple(case)[5:] != astuple(replace(plain, has_job=node.busy))[5:]
            or not case.configured
        ):
            continue
        if node.off and case.vm:
            assert action is (Action.NONE if case.vm.status in GOING else Action.DELETE), case
        if node.working and not node.down and (case.vm is None or case.vm.stopped):
            assert action in (Action.TAKE_DOWN, Action.END_JOBS), case
        resting = node.off and not (case.vm or node.marked_by_administrator or node.invalid)
        if resting and (node.down or node.drained):
            assert action in (Action.RESTORE, Action.UNDRAIN), case


def test_the_architecture_page_shows_the_table_as_it_is():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    assert "\n".join(f"| `{rule.action.value}` | {rule.reason} |" for rule in RULES) in page
