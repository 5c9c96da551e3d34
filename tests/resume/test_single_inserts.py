"""Many small exclusive jobs at once, which ten bulk inserts at a time could not serve in time."""

from collections import Counter

import pytest

from tests.harness import A, B

T4 = [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 1}]


def resume(world, jobs, size=1, *options):
    hosts = {n + 1: f"c-n-[{n * size}-{n * size + size - 1}]" for n in range(jobs)}
    return world.resume(f"c-n-[0-{jobs * size - 1}]", *options, jobs=hosts)


def job_labels(world):
    return {vm["name"]: vm["labels"]["slurm_job_id"] for vm in world.cloud.instances()}


def singles(world):
    return [call.body for call in world.cloud.calls if call.method == "instances.insert"]


def test_each_vm_and_its_disk_have_their_jobs_labels(world):
    world.setup(exclusive=True, node_count_dynamic_max=130)
    world.cloud.enforce_limits()
    assert resume(world, 130).status == 0
    assert job_labels(world) == {f"c-n-{n}": str(n + 1) for n in range(130)}
    disks = {
        body["disks"][0]["initializeParams"]["labels"]["slurm_job_id"] for body in singles(world)
    }
    assert len(disks) == 130 and not world.inserts()
    assert len(world.cli("cost", "--by", "job", "--json").json["rows"]) == 130


def test_a_few_jobs_keep_their_bulk_inserts(world):
    world.setup(exclusive=True)
    assert resume(world, 10).status == 0
    assert len(world.inserts()) == 10 and not singles(world)


def test_a_vm_is_what_a_bulk_insert_would_have_made(world):
    disk = {"boot": True, "initializeParams": {"diskType": "pd-ssd", "sourceImage": "debian"}}
    template = {"guestAccelerators": T4, "disks": [disk], "spot": True}
    keys = {"machine_type": "n1-standard-8", "template": template, "node_count_dynamic_max": 12}
    world.setup(exclusive=True, **keys)
    world.resume("c-n-11", jobs={1: "c-n-11"})
    assert resume(world, 11).status == 0
    single, bulk = world.cloud.instance("c-n-0"), world.cloud.instance("c-n-11")
    for field in ("machineType", "guestAccelerators", "scheduling", "labels", "metadata", "disks"):
        assert single[field] == bulk[field], field


@pytest.mark.parametrize("in_operation", [False, True])
def test_what_one_zone_lacks_comes_from_the_next_and_then_from_a_fallback(world, in_operation):
    fallback = [{"machine_type": "n2-standard-8"}]
    world.setup(
        exclusive=True, node_count_dynamic_max=20, zone_policy_allow=[A, B], fallback=fallback
    )
    world.cloud.switches.errors_in_operation = in_operation
    for zone in (A, B):
        world.cloud.exhaust(zone, machine_type="c2-standard-8", remaining=6)
    assert resume(world, 20).status == 0
    kinds = Counter(vm["machineType"].rpartition("/")[2] for vm in world.cloud.instances())
    assert kinds == {"c2-standard-8": 12, "n2-standard-8": 8} and not world.cloud.deleted


def test_a_zone_that_is_dry_is_not_asked_once_for_every_job(world):
    world.setup(exclusive=True, node_count_dynamic_max=1000, zone_policy_allow=[A])
    world.cloud.exhaust()
    report = resume(world, 1000, 1, "--json").json
    assert [entry["cause"] for entry in report["failed"]] == ["stockout"]
    assert len(singles(world)) <= 500


@pytest.mark.parametrize("fault", ["lost_answer", "503", "rate_limit", "operation_error"])
def test_a_passing_fault_costs_no_job_its_vm_and_makes_none_twice(world, fault):
    world.setup(exclusive=True, node_count_dynamic_max=15)
    world.cloud.inject("instances.insert", fault)
    assert resume(world, 15).status == 0
    assert len(world.cloud.created) == len(world.cloud.names()) == 15


def test_a_limit_admits_only_what_fits(world):
    world.setup(exclusive=True, node_count_dynamic_max=15, top={"limits": {"max_nodes": 12}})
    assert resume(world, 15).status == 1
    assert job_labels(world) == {f"c-n-{n}": str(n + 1) for n in range(12)}


def test_a_job_of_several_nodes_gets_them_all_in_one_zone_or_none(world):
    world.setup(
        exclusive=True, enable_placement=True, node_count_dynamic_max=60, zone_policy_allow=[A]
    )
    world.cloud.exhaust(remaining=50)
    resume(world, 15, 4)
    assert singles(world) and set(Counter(job_labels(world).values()).values()) == {4}


def test_a_dry_run_shows_the_single_inserts(world):
    world.setup(exclusive=True, node_count_dynamic_max=11)
    (group,) = resume(world, 11, 1, "--dry-run", "--json").json["groups"]
    assert [call["body"]["name"] for call in group["requests"]] == [f"c-n-{n}" for n in range(11)]
    assert not world.cloud.names()
