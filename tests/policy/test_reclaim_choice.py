import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from slurm_gcp.config.schema import Reclaim
from slurm_gcp.model.cluster import Job
from slurm_gcp.policy.reclaim_choice import Goal, Work, choose, node_seconds
from slurm_gcp.policy.reclaim_order import rank

NODES = "abcdef"


def job(number, nodes, **fields):
    usual = {"state": "RUNNING", "batch_host": nodes[0], "started": 0, "partition": "main"}
    return Job(number, str(number), nodes=tuple(nodes), **usual | fields)


def count(wanted, nodes=NODES):
    return Goal("count", "nodes", wanted, dict.fromkeys(nodes, 1))


def test_the_nodes_that_a_choice_empties_come_next():
    work = Work([job(1, "ab"), job(2, "cd", started=-50)], Reclaim())
    assert choose([count(2)], "abcd", work, 100) == ["b", "a"]
    assert [node_seconds(each, 100) for each in work.jobs_on("ab")] == [200]


def test_a_node_counts_towards_every_goal_that_it_is_under():
    account = Goal("account", "gpus", 5, {"e": 4, "f": 4})
    assert choose([account, count(3)], NODES, Work([], Reclaim()), 0) == ["e", "f", "a"]


@pytest.mark.parametrize(
    ("fields", "opened", "taken"),
    [
        ({}, Reclaim(), True),
        ({"batch": False}, Reclaim(), False),
        ({"may_requeue": False}, Reclaim(partitions=("main",)), False),
        ({"may_requeue": False, "state": "SUSPENDED"}, Reclaim(), False),
        ({"may_requeue": False, "state": "COMPLETING"}, Reclaim(), True),
        ({}, Reclaim(partitions=("spot",)), False),
        ({"qos": "low"}, Reclaim(partitions=("spot",), qos=("low",)), True),
    ],
)
def test_only_jobs_that_can_and_may_run_again_are_put_at_stake(fields, opened, taken):
    assert bool(choose([count(1)], "a", Work([job(1, "a", **fields)], opened), 0)) == taken


def test_one_protected_part_protects_a_heterogeneous_job():
    parts = [job(1, "a", het_id=1), job(2, "b", het_id=1, partition="gpu")]
    assert choose([count(1)], "a", Work(parts, Reclaim(partitions=("main",))), 0) == []
    assert Work(parts, Reclaim()).jobs_on("a") == parts


def test_priorities_compare_across_partitions_only_on_request():
    jobs = [job(1, "a", priority=900), job(2, "b", priority=1, partition="low")]
    assert choose([count(1)], "ab", Work(jobs, Reclaim()), 0) == ["a"]
    assert choose([count(1)], "ab", Work(jobs, Reclaim(), one_scale=True), 0) == ["b"]


JOBS = st.builds(
    job,
    st.just(0),
    st.lists(st.sampled_from(NODES), min_size=1, max_size=3, unique=True),
    state=st.sampled_from(["RUNNING", "RUNNING", "CONFIGURING", "COMPLETING"]),
    partition=st.sampled_from("pq"),
    priority=st.integers(0, 5),
    started=st.integers(0, 3),
    may_requeue=st.sampled_from([True] * 7 + [False]),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(JOBS, min_size=3, max_size=8))
def test_the_choice_is_that_of_ranking_afresh_each_time(jobs):
    work = Work([replace(each, id=n) for n, each in enumerate(jobs, 1)], Reclaim())
    expected = []
    while True:
        left = set(NODES).difference(expected)
        ended = {job.whole_id for job in work.jobs_on(expected)}
        order = rank(left, [task for node in left for task in work.tasks(node, ended)], 9).order
        if not order:
            break
        expected.append(order[0])
    assert choose([count(6)], NODES, work, 9) == expected
