import copy
import random

import pytest

from slurm_gcp.constraints.language import FORMS, MAX_DEPTH, InvalidConstraint, parse
from slurm_gcp.constraints.node import JobContext, NodeProfile
from slurm_gcp.constraints.tree import obstacles, preference, take

GIB = 1024**3


def node(**changes):
    resources = {"ncpus": 8, "mem": 32 * GIB, "disk": "ssd", "gvnic": True, "one": 1}
    return NodeProfile(name="cpu-3", family="n2", zone="us-east1-b", resources=resources, **changes)


def job_context():
    return JobContext("j1", {"site": 10, "team": 3})


def shared(amount, *pools, once=False):
    return {"shared": {"pools": list(pools), "amount": amount, "once": once}}


@pytest.mark.parametrize(
    ("data", "status", "slots"),
    [
        ([{"ncpus": 6}, {"ncpus": 6}], "InsufficientResource", 0),
        ([{"ncpus": 1}, {"or": [{"ncpus": 3}, {"mem": 1}]}], "success", 2),
        ([{"ncpus": 6}, {"ncpus": 6}, {"ngpus": 1}], "UndefinedResource", 0),
        ([{"ncpus": 6}, {"not": {"not": {"ncpus": 6}}}], "success", 1),
        ({"disk": 1}, "InsufficientResource", 0),
        ({"gvnic": 1}, "InsufficientResource", 0),
        ({"gvnic": [1]}, "InvalidOption", 0),
        ({"one": True}, "InvalidOption", 0),
        ({"one": 0.1}, "success", 10),
        ({"ncpus": "*"}, "InvalidOption", 0),
        ({"mem": 8 * GIB}, "success", 4),
        ({"mem": "size::0.5g"}, "success", 64),
        ({"mem": ["memory::32768m"]}, "success", None),
        ({"disk": "[rs]sd"}, "success", None),
        ({"disk": []}, "InvalidOption", 0),
        ({"node.zone": "us-east1-*", "node.reservation": None}, "success", None),
        ({"node.colocated": False, "in-a-placement-group": False}, "success", None),
        ({"exclusive": "TRUE", "ncpus": 1}, "success", 1),
        ({"exclusive": "00", "ncpus": 1}, "success", 8),
        ({"exclusive_task": 2, "ncpus": 1}, "success", 8),
        ({"unallocated": True}, "success", None),
        (shared(1, "site", "team"), "success", 3),
        (shared(1, "absent"), "SharedLimitReached", 0),
        (shared(2, "team", once=True), "success", None),
        ([shared(2, "team"), shared(2, "team")], "SharedLimitReached", 0),
        ([shared(2, "site"), shared(4, "site", once=True)], "success", 3),
        ({"shared-value": {"name": "absent", "equals": None}}, "InvalidSharedValue", 0),
        ({"allow-user": {"who": "ana", "list": ["a*"]}}, "InvalidUser", 0),
        ({}, "success", None),
    ],
)
def test_status_and_slots(data, status, slots):
    verdict = parse(data).evaluate(node(), job_context())
    assert (verdict.status, verdict.slots) == (status, slots)


def test_a_node_in_a_group_fails_the_opposite_test():
    verdict = parse({"in-a-placement-group": False}).evaluate(
        node(placement_group="p"), job_context()
    )
    assert verdict.status == "InAPlacementGroup"


def test_true_and_one_are_different_constraints():
    assert len({parse({"a": [True]}), parse({"a": [1]}), parse({"a": [1.0]})}) == 2


def test_taking_slots_stops_at_what_fits_and_leaves_the_totals():
    target, job = node(), job_context()
    assert take(parse({"ncpus": 2} | shared(1, "site", "team")), target, job, slots=9) == 3
    assert (target.available["ncpus"], target.resources["ncpus"]) == (2, 8)
    assert (target.jobs, job.shared) == ({"j1"}, {"site": 7, "team": 0})


def test_a_closed_node_refuses_even_what_it_satisfies():
    target = node(closed=True)
    assert take(parse({"ncpus": 1}), target, job_context()) == 0
    assert target == node(closed=True)


def test_a_one_off_charge_is_paid_once_and_then_holds():
    constraint, job = parse(shared(3, "team", once=True)), job_context()
    assert [take(constraint, node(), job, 4) for _ in range(2)] == [4, 4]
    assert job.shared["team"] == 0
    assert take(constraint, node(), JobContext("j2", job.shared)) == 0


def test_preference_sums_lists_and_or_terms_through_nested_and():
    data = {
        "disk": ["ssd", "a", "b"],
        "and": [{"node.family": "n2"}, {"or": [{"ncpus": 1}, {"disk": "x"}]}],
        "xor": [{"disk": ["ssd", "a"]}, {"never": "no"}],
        "not": {"ngpus": 1},
        "ncpus": 1,
    }
    assert preference(parse(data), node(), job_context()) == 3 + 1 + 2


def test_every_obstacle_names_the_node_the_key_and_both_values():
    data = [{"mem": "memory::64g", "ncpus": 6}, {"node.family": ["c2", "c3"]}, {"ncpus": 6}]
    assert [
        reason for v in obstacles(parse(data), node(), job_context()) for reason in v.reasons
    ] == [
        "cpu-3: mem is 32g; wanted at least 64g",
        "cpu-3: node.family is 'n2'; wanted 'c2' or 'c3'",
        "cpu-3: ncpus is 8, less than the 12 wanted in all",
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"or": [{}, {"mem": "memory::4gb"}]}, r"match\.or\[1\]\.mem: 'memory::4gb' is not a size"),
        ({"xor": [{}]}, r"match\.xor: needs at least two"),
        ({"or": {"a": 1, "b": 2}}, r"match\.or: expected a list"),
        ({"not": [{"a": 1}]}, r"match\.not: expected an object"),
        ([[{"a": 1}]], r"match\[0\]: expected an object"),
        ({"disk": {"type": "ssd"}}, r"match\.disk: .*not an object"),
        ({"node.family": ["n2", {}]}, r"match\.node\.family\[1\]: "),
        ({"node.colour": "red"}, r"match\.node\.colour: no such property"),
        ({"exclusive": 1.0}, r"match\.exclusive: "),
        ({"exclusive": None}, r"match\.exclusive: "),
        ({"ncpus": -1}, r"match\.ncpus: "),
        ({"ncpus": float("nan")}, r"match\.ncpus: "),
        ({"alias": {"name": "a"}}, r"match\.alias: of is missing"),
        ({"shared": {"pool": ["a"]}}, r"match\.shared: unknown key 'pool'"),
        ({True: 1}, "match: expected a name"),
        ({"disk": "[" * 2000}, r"match\.disk: .*longer than"),
    ],
)
def test_an_invalid_constraint_names_the_faulty_part(data, message):
    with pytest.raises(InvalidConstraint, match=f"^{message}"):
        parse(data, "match")


def test_nesting_works_up_to_the_limit_and_is_refused_past_it():
    data = {"ncpus": 4}
    for _ in range(MAX_DEPTH):
        data = {"or": [{"ngpus": 1}, data], "disk": "ssd"}
    assert parse(data) in {parse(data)}
    assert parse(data).evaluate(node(), job_context()).slots == 2
    with pytest.raises(InvalidConstraint, match="nested more than"):
        parse({"not": data})


def test_a_small_value_that_unfolds_without_end_is_refused():
    data = {"ncpus": 1}
    for _ in range(40):
        data = {"and": [data, data]}
    with pytest.raises(InvalidConstraint, match="more than 100,000 parts"):
        parse(data)


KEYS = [*FORMS, "ncpus", "mem", "disk", "node.family", "node.x", "who", "list", "name", "of", 3]
SCALARS = [None, True, 0, 3, -1, 0.5, float("inf"), 10**40, "", "ssd", "[z-a]*", "²", b"x"]
SCALARS += ["memory::4g", "size::", "memory::1e9", "site", shared(1, "site")["shared"]]


def random_data(rng, depth):
    kind = rng.random() if depth else 1
    if kind < 0.5:
        return {rng.choice(KEYS): random_data(rng, depth - 1) for _ in range(rng.randint(0, 2))}
    if kind < 0.7:
        return [random_data(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return rng.choice(SCALARS)


def test_any_data_is_refused_or_evaluates_without_changing_anything():
    rng = random.Random(8)
    statuses = set()
    for _ in range(8000):
        data = random_data(rng, rng.randint(1, 5))
        try:
            constraint = parse(data)
        except InvalidConstraint:
            continue
        assert constraint == parse(copy.deepcopy(data))
        target, job = node(), job_context()
        verdict = constraint.evaluate(target, job)
        assert (target, job) == (node(), job_context())
        assert (
            verdict.satisfied == (not verdict.reasons) == (not obstacles(constraint, target, job))
        )
        assert take(constraint, target, job) == verdict.satisfied
        assert verdict.satisfied or (target, job) == (node(), job_context())
        statuses.add(verdict.status)
    assert len(statuses) >= 7
