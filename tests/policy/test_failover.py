"""What to try next, and what follows a failure."""

import math

import pytest
from msgspec import convert
from msgspec.structs import replace

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Template
from slurm_gcp.model.cluster import Job, Node
from slurm_gcp.model.errors import (
    Forbidden,
    Invalid,
    QuotaExceeded,
    Stockout,
    Throttled,
    Unrecognised,
)
from slurm_gcp.model.launch import Failure
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.slurm_texts import HELD
from slurm_gcp.policy import after_failure, failover
from slurm_gcp.policy.take_down import Target, VmState, node_objection

TEMPLATE = Template("t", {})
OFFERINGS = [
    Offering(TEMPLATE, TEMPLATE, name, "SPOT", ("r-a", "r-b"), entry=entry)
    for entry, name in enumerate(("c2-standard-8", "n2-standard-8", "e2-standard-8"))
]
EVERY_TRY = ["0", "0a", "0b", "1", "1a", "1b", "2", "2a", "2b"]
NODESET = convert({"nodeset_name": "n", "instance_template": "t", "subnetwork": "s"}, Nodeset)


def tries(error, *, budget=math.inf, last_round=()):
    """Fail every try with this error, and return each one's entry and zone."""
    failed, keys = [], []
    while budget > len(keys) and not any(attempt.fatal for attempt in failed):
        progress = failover.Progress(
            count=1,
            all_or_nothing=False,
            may_span_zones=False,
            companions=(),
            policy_has_a_zone=False,
            has_policy=False,
            failed=failed,
            tried=keys,
            untried_entries={0, 1, 2} - {key[0] for key in (*keys, *last_round)},
            tries_left=budget - len(keys),
        )
        steps = failover.steps(OFFERINGS, 1, (), (), last_round, regional=True)
        if not (attempt := failover.next_try(steps, progress)):
            break
        keys.append(attempt.key)
        failed.append(failover.failed_try(attempt.offering, 1, error(attempt.offering)))
    return [f"{key[0]}{key[2][-1:]}" for key in keys], keys


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (lambda _: Stockout(""), EVERY_TRY),
        (lambda _: Unrecognised(""), EVERY_TRY),
        (lambda offering: Stockout("", zone=offering.zones[0]), ["0", "0b", "1", "1b", "2", "2b"]),
        (lambda _: QuotaExceeded("", metric="C2_CPUS"), ["0", "1", "2"]),
        (lambda _: QuotaExceeded("", metric="PREEMPTIBLE_CPUS"), ["0"]),
        (lambda _: Invalid(""), ["0", "0a"]),
        (lambda _: Forbidden(""), ["0"]),
        (lambda _: Throttled(""), ["0"]),
    ],
)
def test_a_failure_rules_out_only_what_it_proves(error, expected):
    assert tries(error)[0] == expected


@pytest.mark.parametrize("budget", range(3, 10))
def test_every_entry_gets_a_try_if_one_each_fits_and_no_time_is_wasted(budget):
    names, _ = tries(lambda _: Stockout(""), budget=budget)
    assert {"0", "1", "2"} <= set(names) and len(names) == budget


def test_later_rounds_repeat_nothing_until_everything_has_been_tried():
    names, keys = [], []
    for _ in range(4):
        more, more_keys = tries(lambda _: Stockout(""), budget=2, last_round=keys)
        names, keys = names + more, keys + more_keys
    assert len(set(names)) == 8 and {"0", "1", "2"} <= set(names[:4])


@pytest.mark.parametrize(
    ("failure", "elsewhere", "start", "closed"),
    [
        (Failure(Cause.STOCKOUT, "", size=1), False, 0, 4),
        (Failure(Cause.STOCKOUT, "", size=3), False, NODESET.capacity_cooldown, 2),
        (Failure(Cause.STOCKOUT, "", size=3), True, 0, 2),
        (Failure(Cause.OUT_OF_TIME, "", "job"), False, 0, 0),
        (Failure(Cause.LIMIT, "", "job"), False, 0, 0),
        (Failure(Cause.QUOTA, "", "job", size=3, quotas={"CPUS": 16}), False, 0, 0),
        (Failure(Cause.TRANSIENT, ""), True, None, 0),
    ],
)
def test_only_a_failure_that_others_would_meet_closes_nodes(failure, elsewhere, start, closed):
    found = after_failure.cooldowns(NODESET, {"d": failure}, "abc", detour=False, now=0)
    assert sum(len(cooldown.nodes) for cooldown in found) == closed
    assert (
        after_failure.next_start(failure, NODESET, elsewhere=elsewhere, looping=False, now=0)
        == start
    )
    assert after_failure.next_start(failure, NODESET, elsewhere=elsewhere, looping=True, now=0) != 0


def test_a_failed_job_takes_along_only_the_nodes_that_no_other_job_needs():
    why = Failure(Cause.STOCKOUT, "")
    part = Job(1, "1+0", nodes=("a", "b", "c"), het_id=1)
    jobs = [part, Job(2, "1+1", nodes=("d",), het_id=1), Job(3, "3", nodes=("c",))]
    assert after_failure.impact({"a": why}, jobs) == ({1: why, 2: why}, {"b": why, "d": why})
    assert after_failure.impact({"e": replace(why)}, jobs) == ({}, {})


@pytest.mark.parametrize("reason", ["bad disk", HELD])
@pytest.mark.parametrize("vm", VmState)
def test_a_marked_nodes_jobs_are_ended_only_if_its_vm_is_gone(vm, reason):
    node = Node("n", frozenset({"allocated", "drain"}), reason)
    assert (node_objection(Target(vm, ""), node) is None) == (vm in (VmState.LOST, VmState.FORCED))
