"""A fallback's `match` chooses machine types, and its `only_for` chooses jobs."""

import pytest

from slurm_gcp.sandbox.emulator.faults import Fault
from tests.harness import A

DEAR = {"machine_type": "n2-standard-16", "only_for": {"account": ["bio", 4711]}}


def ranking(world, match, machine_type="c2-standard-8", **keys):
    world.setup(
        machine_type=machine_type, zone_policy_allow=[A], fallback=[{"match": match}], **keys
    )
    (group,) = world.resume("c-n-0", "--dry-run", "--json").json["groups"]
    return [offering.split()[0] for offering in group["offerings"][1:]]


def made(world):
    return {vm["name"]: vm["machineType"].rpartition("/")[2] for vm in world.cloud.instances()}


def test_families_come_in_order_each_from_its_smallest_type_that_holds_the_node(world):
    types = ranking(world, {"node.family": ["c2d", "n2d"]})
    assert types[:3] == ["c2d-standard-8", "c2d-highmem-8", "c2d-highcpu-16"]
    assert [name.partition("-")[0] for name in types] == ["c2d"] * 5 + ["n2d"] * 5
    assert "2. c2d-standard-8 in" in world.resume("c-n-0", "--dry-run").out


def test_the_constraint_raises_the_minimum_and_cannot_lower_it(world):
    assert ranking(world, {"node.family": "c2", "ncpus": 30}) == [
        "c2-standard-30",
        "c2-standard-60",
    ]
    assert ranking(world, {"node.family": "t2d", "ncpus": 1})[0] == "t2d-standard-8"


def test_architecture_and_gpus_are_kept(world):
    assert {n[:3] for n in ranking(world, {"node.family": ["t2a", "g2", "t2d"]})} == {"t2d"}
    assert ranking(world, {"node.family": ["a2", "n2", "g2"]}, "g2-standard-16") == [
        "g2-standard-16",
        "g2-standard-32",
    ]
    t4 = {"guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 1}]}
    types = ranking(world, {"node.family": ["n2", "n1"]}, "n1-standard-8", template=t4)
    assert {name[:2] for name in types} == {"n1"}


def test_a_type_that_the_cloud_refuses_is_skipped(world):
    match = {"node.machine_type": ["n4-standard-8", "n2-standard-8"]}
    world.setup(zone_policy_allow=[A], fallback=[{"match": match}])
    stockout = Fault(400, "ZONE_RESOURCE_POOL_EXHAUSTED")
    refusal = Fault(400, "badRequest", "pd-standard cannot be used by n4-standard-8")
    world.cloud.inject("*.bulkInsert", stockout, refusal)
    assert world.resume("c-n-0").status == 0
    assert made(world) == {"c-n-0": "n2-standard-8"}
    assert "n4-standard-8" in str(world.inserts()[1])


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"match": {"ncpus": 8}}, "lists no families"),
        ({"match": {"node.family": "*"}}, "lists no families"),
        ({"match": {"or": [{"node.family": "n2"}, {"ncpus": 8}]}}, "lists no families"),
        ({"match": {"node.famly": "n2"}}, "no such property"),
        (DEAR | {"only_for": {"users": ["a"]}}, "says nothing of a job"),
        (DEAR | {"only_for": {"not": {"account": False}}}, "Write it in quotes"),
    ],
)
def test_an_entry_that_could_never_work_is_a_configuration_error(world, entry, words):
    world.setup(fallback=[entry])
    result = world.resume("c-n-0", "--dry-run")
    assert result.status == 2
    assert "fallback[0]" in result.err
    assert words in result.err


def test_a_node_with_no_job_never_gets_a_restricted_entry(world):
    world.setup(fallback=[DEAR])
    world.cloud.exhaust(machine_type="c2-standard-8")
    assert (world.resume("c-n-0").status, made(world)) == (1, {})


def resume_together(world, jobs):
    """Let Slurm place the jobs, and then resume all their nodes in one call."""
    world.setup(fallback=[DEAR], node_conf={"CPUs": 2})
    world.cloud.exhaust(machine_type="c2-standard-8")
    world.start(resume_program="/bin/true")
    nodes = {world.submit("-A", account, "-w", hosts): hosts for account, hosts in jobs.items()}
    for job in nodes:
        world.until_job(job, "CONFIGURING")
    world.resume(",".join(jobs.values()), jobs=nodes)
    return made(world)


@pytest.mark.cluster
def test_in_a_shared_call_only_the_listed_accounts_get_the_dear_entry(world):
    jobs = {"bio": "c-n-0", "geo": "c-n-1", "4711": "c-n-2"}
    assert resume_together(world, jobs) == dict.fromkeys(["c-n-0", "c-n-2"], "n2-standard-16")


@pytest.mark.cluster
def test_sharing_a_node_with_a_listed_account_does_not_earn_the_dear_entry(world):
    jobs = {"bio": "c-n-0", "geo": "c-n-[0-1]", "4711": "c-n-2"}
    assert resume_together(world, jobs) == {"c-n-2": "n2-standard-16"}
