import contextlib
import copy
import json
import random
from pathlib import Path

import pytest

from slurm_gcp.constraints.language import InvalidConstraint
from slurm_gcp.model.errors import UsageError
from slurm_gcp.policy.saved_inputs import (
    match_snapshot,
    read_demand,
    reclaim_snapshot,
    write_demand,
)
from slurm_gcp.report.forecast.outlook import report


def forecast_snapshot(data):
    return report(read_demand(data))


READERS = {"constraints": match_snapshot, "demand": forecast_snapshot, "reclaim": reclaim_snapshot}
BUCKET = {"id": "b", "vcpu_count": 4, "resources": {"ncpus": 4}}
JOB = {"id": "j", "constraints": [{"ncpus": 1}], "slots": 5}
VM = {"name": "n", "bucket": "b"}


def cases(name):
    return json.loads((Path(__file__).parents[1] / f"cases/capacity/{name}.json").read_text())[
        "cases"
    ]


@pytest.mark.parametrize(
    ("reader", "case"),
    [pytest.param(read, c, id=c["id"]) for name, read in READERS.items() for c in cases(name)],
)
def test_each_case_gives_the_expected_answer(reader, case):
    try:
        answer = json.loads(json.dumps(reader(case)))
    except InvalidConstraint:
        answer = {"invalid": True}
    assert {key: answer.get(key, "absent") for key in case["expect"]} == case["expect"]


def test_a_saved_demand_reads_back_the_same():
    extended = {
        "buckets": [BUCKET | {"draws": {"GPUS": 2}, "zone": "z", "hourly_cost": 0.5}],
        "limits": {"named": {"GPUS": {"limit": 4, "used": 1}}},
        "nodes": [VM | {"keep_alive": True}],
        "shared": {"licence": 3},
        "jobs": [JOB],
    }
    for case in [*cases("demand"), extended]:
        demand = read_demand(case)
        assert read_demand(json.loads(json.dumps(write_demand(demand)))) == demand


def test_reclaim_does_not_depend_on_the_order_of_the_input():
    for case in cases("reclaim"):
        backwards = case | {"nodes": case["nodes"][::-1], "tasks": case["tasks"][::-1]}
        assert reclaim_snapshot(backwards) == case["expect"]


def test_reclaim_breaks_ties_that_floats_would_miss():
    def task(node, priority):
        return {"node": node, "state": "running", "priority": priority, "preemptible": True}

    tasks = [task("a", 0.1), task("a", 0.2), task("b", 0.3), task("b", 0)]
    assert reclaim_snapshot({"now": 0, "nodes": ["b", "a"], "tasks": tasks})["order"] == ["a", "b"]


def test_a_task_is_protected_unless_it_says_otherwise():
    snapshot = {"now": 0, "nodes": ["a"], "tasks": [{"node": "a", "state": "RUNNING"}]}
    assert reclaim_snapshot(snapshot) == {"order": [], "excluded": ["a"]}


def test_quoted_numbers_and_nulls_read_like_clean_ones():
    typed = {
        "buckets": [BUCKET | {"vcpu_count": "4", "max_nodes": None, "available": None}],
        "jobs": [JOB | {"slots": "5", "colocated": "false"}],
        "limits": {"nodesets": None, "region_vcpus": {"limit": "4", "used": None}},
        "nodes": None,
    }
    clean = {"buckets": [BUCKET], "jobs": [JOB], "limits": {"region_vcpus": {"limit": 4}}}
    assert forecast_snapshot(typed) == forecast_snapshot(clean)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"jobs": [JOB | {"slots": -1}]}, r"^jobs\[0\]\.slots: "),
        ({"jobs": [JOB | {"nodes": 1}]}, r"^jobs\[0\]: give either slots or nodes"),
        ({"jobs": [JOB, JOB]}, r"^jobs\[1\]\.id: 'j' is listed twice"),
        ({"jobs": [JOB | {"constraints": [{"or": []}]}]}, r"^jobs\[0\]\.constraints\[0\]\.or: "),
        ({"jobs": [JOB | {"slots": 10**12}]}, "past 1,000,000 new nodes"),
        ({"limits": {"cluster_max_vcpus": 10**400}}, r"^limits\.cluster_max_vcpus: "),
        ({"buckets": [BUCKET, BUCKET]}, r"^buckets\[1\]\.id: "),
        ({"buckets": [BUCKET | {"max_node": 1}]}, r"^buckets\[0\]: .*max_node"),
        ({"buckets": [BUCKET | {"memory": "4g"}]}, r"^buckets\[0\]\.memory: .*memory::4g"),
        ({"buckets": [BUCKET | {"resources": {"a": {}}}]}, r"^buckets\[0\]\.resources\.a: "),
        ({"buckets": [BUCKET | {"draws": {"GPUS": 1}}]}, "'GPUS', which is not in limits.named"),
        ({"nodes": [VM | {"bucket": "c"}]}, r"^nodes\[0\]\.bucket: "),
        ({"nodes": [VM, VM]}, r"^nodes\[1\]\.name: "),
        ({"limits": {"region_vcpus": {"limit": float("nan")}}}, r"^limits\.region_vcpus\.limit: "),
        ({"limit": {}}, "^snapshot: .*limit"),
        ({"cases": []}, "Give one object"),
    ],
)
def test_a_malformed_snapshot_names_the_faulty_part(change, message):
    with pytest.raises(UsageError, match=message):
        forecast_snapshot({"buckets": [BUCKET], "jobs": [JOB]} | change)


@pytest.mark.parametrize("reader", READERS.values())
@pytest.mark.parametrize("data", [None, [], {}, "text", {"constraint": {}}])
def test_something_that_is_no_snapshot_is_a_usage_error(reader, data):
    with pytest.raises(UsageError):
        reader(data)


def waiting_by_limit(buckets, jobs, limits):
    found = forecast_snapshot({"buckets": buckets, "jobs": jobs, "limits": limits})["limits"]
    return {each["name"]: each["waiting"] for each in found}


def test_a_job_is_listed_under_a_limit_that_is_tightest_only_for_another():
    buckets = [
        BUCKET | {"id": "x", "nodeset": "x", "draws": {"cost": 5, "gpus": 2}},
        BUCKET | {"id": "y", "nodeset": "y", "draws": {"cost": 2, "gpus": 5}},
    ]
    jobs = [{"id": name, "nodes": 3, "constraints": {"node.nodeset": name}} for name in "xy"]
    limits = {"named": {"cost": {"limit": 4}, "gpus": {"limit": 4}}}
    assert waiting_by_limit(buckets, jobs, limits) == {"cost": ["x", "y"], "gpus": ["x", "y"]}


def test_a_quota_shows_behind_a_full_nodeset_and_its_lack_of_nodes_does_not():
    bucket = BUCKET | {"nodeset": "n", "draws": {"CPUS": 4, "startable_nodes.n": 1}}
    named = {"CPUS": {"limit": 8}, "startable_nodes.n": {"limit": 1}}
    limits = {"nodesets": {"n": {"max_nodes": 1}}, "named": named}
    assert waiting_by_limit([bucket], [{"id": "j", "nodes": 3}], limits) == {
        "nodesets.n.max_nodes": ["j"],
        "CPUS": ["j"],
    }


@pytest.mark.parametrize(
    "node",
    [
        {"name": "n" * 100_000},
        {"resources": {"os": "x" * 100_000}},
        {"resources": {"os": list(range(20_000))}},
    ],
)
def test_a_reason_stays_short_however_large_the_node(node):
    (reason,) = match_snapshot({"constraint": {"os": "linux"}, "node": node})["reasons"]
    assert len(reason) < 200 and reason.endswith("wanted 'linux'")


def test_each_character_of_a_pattern_counts_as_a_part():
    with pytest.raises(InvalidConstraint, match="more than 100,000 parts"):
        match_snapshot({"constraint": {"os": ["[" * 900] * 200}, "node": {}})


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list) and key != "expect":
            yield from places(tree[key])


@pytest.mark.parametrize("name", READERS)
def test_an_odd_value_anywhere_gives_an_answer_or_a_usage_error(name):
    odd = [None, "", [], {}, True, -1, 0, 10**400, 5e-324, float("nan"), "²", "[", [[1]], {"": 1}]
    chance, originals, answered = random.Random(1), cases(name), 0
    for _ in range(300):
        case = copy.deepcopy(chance.choice(originals))
        parent, key = chance.choice(list(places(case)))
        parent[key] = chance.choice(odd)
        with contextlib.suppress(UsageError):
            json.dumps(READERS[name](case), allow_nan=False)
            answered += 1
    assert 0 < answered < 300
