import copy
import random

import pytest

from slurm_gcp.constraints.language import parse
from slurm_gcp.constraints.node import JobContext, NodeProfile
from slurm_gcp.constraints.tree import preference, take
from slurm_gcp.policy.forecast.demand import forecast
from slurm_gcp.policy.saved_inputs import read_demand


def bucket(name, cpus=4, **more):
    return {"id": name, "nodeset": name, "vcpu_count": cpus, "resources": {"ncpus": cpus}} | more


def job(name, constraints=None, **more):
    return {"id": name, "constraints": constraints or {"ncpus": 1}} | more


def vm(name, **more):
    return {"name": name, "bucket": "a"} | more


def plan(*jobs, **more):
    return forecast(read_demand({"buckets": [bucket("a")], "jobs": list(jobs)} | more))


def placed(result):
    return [placement.placed for placement in result.jobs.values()]


def test_the_first_limit_to_bind_and_the_jobs_that_wait_are_named():
    result = plan(
        job("spills", slots=12),
        job("waits", slots=8),
        job("odd", {"ngpus": 1}, slots=1),
        buckets=[bucket("a", draws={"GPUS": 2}), bucket("b", draws={"cost": 0.1, "unread": 1})],
        limits={
            "named": {"GPUS": {"limit": 8, "used": 5}, "cost": {"limit": 0.3}, "unread": {}},
        },
    )
    assert result.new_nodes == {"a": 1, "b": 3}
    assert (result.first_limit, result.bound) == ("GPUS", ("GPUS", "cost"))
    assert [job for job, each in result.jobs.items() if "cost" in each.limits] == ["waits"]
    assert result.meters["unread"].planned == 3
    assert result.jobs["odd"].reasons == tuple(
        f"{name}: has no ngpus; wanted at least 1" for name in "ab"
    )


def test_new_nodes_are_costed_where_their_bucket_has_a_price():
    buckets = [bucket("a", max_nodes=3, hourly_cost=0.1), bucket("b")]
    assert plan(job(1, nodes=3), job(2, nodes=4), buckets=buckets).hourly_cost == {"a": 0.3}


def test_a_node_that_needs_no_licence_takes_work_after_they_run_out():
    either = {"ncpus": 4, "or": [{"node.name": "a-2"}, {"shared": {"pools": ["licence"]}}]}
    result = plan(job(1, either, slots=3), nodes=[vm("a-1"), vm("a-2")], shared={"licence": 1})
    assert (placed(result), result.new_nodes) == ([2], {})


def test_partly_used_nodes_are_filled_when_there_is_no_headroom():
    result = plan(job(1, slots=1), job(2, slots=9), buckets=[bucket("a", max_nodes=1)])
    assert placed(result) == [1, 3]


def test_a_job_that_does_not_fit_whole_leaves_no_trace():
    licensed = {"ncpus": 1, "shared": {"pools": ["licence"], "amount": 1}}
    result = plan(
        job("large", licensed, nodes=3),
        job("small", licensed, slots=2),
        job("late", licensed, slots=1),
        nodes=[vm("a-1"), vm("a-2")],
        shared={"licence": 2},
    )
    assert (placed(result), result.new_nodes, result.unmatched) == ([0, 2, 0], {}, ["a-2"])
    assert "licence" in result.jobs["late"].reasons[0]


def test_existing_nodes_fill_by_index_and_failed_or_kept_ones_are_not_unmatched():
    nodes = [vm("a-10"), vm("a-9"), vm("a-1", state="failed"), vm("a-11", keep_alive=True)]
    result = plan(job(1, slots=1), nodes=nodes)
    assert (result.unmatched, result.failed) == (["a-10"], ["a-1"])


def test_a_new_node_in_a_preferred_bucket_beats_an_idle_one():
    prefers_b = job(1, {"node.nodeset": ["b*", "a"]}, slots=1)
    result = plan(prefers_b, buckets=[bucket("a"), bucket("b")], nodes=[vm("a-1")])
    assert (result.new_nodes, result.unmatched) == ({"b": 1}, ["a-1"])


def test_names_join_on_the_short_host_and_a_repeated_report_adds_nothing():
    reports = [
        {"name": "a-1.example.org", "available": {"ncpus": 1}, "metadata": {"note": "x"}},
        {"name": "rack", "resources": {"ncpus": 2}},
    ]
    result = plan(
        job(1, slots=9),
        buckets=[bucket("a", max_nodes=1)],
        nodes=[vm("a-1")],
        scheduler_nodes=reports * 2,
    )
    assert placed(result) == [3]
    assert result.merged.outcomes == {"a-1.example.org": "merged", "rack": "unmanaged"}


def test_strays_take_no_work_and_are_told_apart():
    strays = [{"name": f"x{i}", "instance_id": i, "resources": {"ngpus": 1}} for i in (1, 9)]
    result = plan(
        job(1, {"ngpus": 1}, slots=1),
        nodes=[vm("a-1", instance_id="1"), vm("a-2", instance_id="2")],
        scheduler_nodes=strays,
    )
    assert (placed(result), result.unmatched) == ([0], ["a-1", "a-2"])
    assert result.merged.outcomes == {"x1": "name_mismatch", "x9": "vanished"}


@pytest.mark.parametrize(("group", "new_nodes"), [(None, {"a": 2}), ("racks", {})])
def test_a_job_spreads_over_unmanaged_nodes_only_within_a_group(group, new_nodes):
    racks = [{"name": f"rack-{i}", "resources": {"ncpus": 2}, "group": group} for i in (1, 2)]
    assert plan(job(1, nodes=2), scheduler_nodes=racks).new_nodes == new_nodes


TERMS = [
    {"ncpus": 1},
    {"ncpus": 3},
    {"mem": 2},
    {"mem": 7},
    {"ncpus": 2, "mem": 3},
    {"ncpus": [1, 2, 8]},
    {"exclusive": True},
    {"exclusive_task": True},
    {"unallocated": True},
    {"node.nodeset": ["b", "a", None]},
    {"node.exists": False},
    {"not": {"ncpus": 5}},
    {"or": [{"ncpus": 4}, {"mem": 1}]},
    {"xor": [{"ncpus": 5}, {"mem": 9}]},
    {"alias": {"name": "mem", "of": "ncpus"}},
    {"shared": {"pools": ["licence"], "amount": 1}},
    {"shared": {"pools": ["licence"], "amount": 2, "once": True}},
    {"or": [{"shared": {"pools": ["licence"], "amount": 3}}, {"node.nodeset": "a"}]},
]


def random_demand(rng):
    shapes = {"a": {"ncpus": 4, "mem": 16}, "b": {"ncpus": 8, "mem": 12}}
    homes = {f"n-{i}": rng.choice("aab") for i in range(rng.choice([0, 10, 130]))}
    racks = {f"rack-{i}": rng.choice("ab") for i in range(rng.choice([0, 12]))}
    kinds = [rng.sample(TERMS, rng.randint(1, 3)) for _ in range(rng.randint(2, 8))]
    return {
        "buckets": [
            bucket(name, resources=shape, max_nodes=rng.randint(0, 90))
            for name, shape in shapes.items()
        ],
        "nodes": [vm(name, bucket=home) for name, home in homes.items()],
        "scheduler_nodes": [
            {
                "name": name,
                "resources": shapes[home],
                "available": {key: rng.randint(0, n) for key, n in shapes[home].items()},
                "jobs": rng.choice([[], ["old"], [str(rng.randrange(40))]]),
            }
            for name, home in (homes | racks).items()
        ],
        "shared": {"licence": rng.randint(0, 60)},
        "jobs": [
            job(str(i), rng.choice(kinds), colocated=rng.random() < 0.3)
            | {rng.choice(["slots", "slots", "nodes"]): rng.choice([1, 1, 2, 5, 30])}
            for i in range(40)
        ],
    }


def plan_by_trying_every_node(data):
    """The rules of placement with no index and no memory, undoing by copy."""
    homes = {node["name"]: node["bucket"] for node in data["nodes"]}
    pools = [
        {"template": NodeProfile(nodeset=b["id"], resources=b["resources"]), "nodes": [], **b}
        for b in data["buckets"]
    ]
    for report in data["scheduler_nodes"]:
        home = homes.get(report["name"])
        node = NodeProfile(**report | {"jobs": set(report["jobs"])}, nodeset=home, exists=True)
        if home is None:
            pools.append({"id": None, "template": node.blank(), "nodes": [node], "max_nodes": 0})
        else:
            next(pool for pool in pools if pool["id"] == home)["nodes"].append(node)

    shared, amounts = dict(data["shared"]), []
    for entry in data["jobs"]:
        constraint, job_context = parse(entry["constraints"]), JobContext(entry["id"], shared)
        scatter = "nodes" in entry
        left = wanted = entry["nodes" if scatter else "slots"]
        fitting = [p for p in pools if constraint.evaluate(p["template"], job_context).satisfied]
        fitting.sort(
            key=lambda p: (bool(p["id"]), -preference(constraint, p["template"], job_context))
        )
        for pool in fitting:
            if not left or not constraint.evaluate(pool["template"], job_context).satisfied:
                continue
            nodes, saved = list(pool["nodes"]), (dict(shared), job_context.paid)
            for index, node in enumerate(nodes):
                if left and constraint.evaluate(node, job_context).satisfied:
                    nodes[index] = node = copy.copy(node)
                    node.available, node.jobs = dict(node.available), set(node.jobs)
                    left -= take(constraint, node, job_context, 1 if scatter else left)
            while left and len(nodes) < pool["max_nodes"]:
                node = pool["template"].blank()
                if not (taken := take(constraint, node, job_context, 1 if scatter else left)):
                    break
                nodes.append(node)
                left -= taken
            if left and (scatter or entry["colocated"]):
                left, job_context.paid = wanted, saved[1]
                shared.update(saved[0])
            else:
                pool["nodes"] = nodes
        amounts.append(wanted - left)
    nodes = [node for pool in pools for node in pool["nodes"]]
    new = {p["id"]: n for p in pools if (n := sum(not node.exists for node in p["nodes"]))}
    return amounts, new, {node.name: node.jobs for node in nodes if node.name in homes}


def test_the_shortcuts_give_the_same_plan_as_trying_every_node():
    for seed in range(120):
        data = random_demand(random.Random(seed))
        result = forecast(read_demand(data))
        jobs = {node.name: node.jobs for node in result.merged.cloud}
        assert (placed(result), result.new_nodes, jobs) == plan_by_trying_every_node(data), seed
        assert all(p.limits or p.reasons for p in result.jobs.values() if p.placed < p.wanted)
