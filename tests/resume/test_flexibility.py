"""One call offers the cloud several fallback machine types, where nodes need not be alike."""

from collections import Counter

import pytest

from tests.harness import A, B

C2, N2, N2D, C2D = (f"{series}-standard-8" for series in ("c2", "n2", "n2d", "c2d"))
ENTRIES = [{"machine_type": name} for name in (N2, N2D, C2D)]


@pytest.fixture
def short(world):
    world.setup(zone_policy_allow=[A, B], fallback=ENTRIES)
    world.cloud.exhaust(machine_type=C2)
    return world


def kinds(world):
    """Count the VMs by what they are, and by what their labels say."""
    return Counter(
        (vm["machineType"].rpartition("/")[2], vm["labels"]["slurm_fallback"])
        for vm in world.cloud.instances()
        if vm["machineType"].endswith(vm["labels"]["slurm_machine_type"])
    )


def flexible(world):
    return [body for body in world.inserts() if "instanceFlexibilityPolicy" in body]


def test_one_call_takes_what_each_machine_type_has_in_the_listed_order(short):
    short.cloud.exhaust(machine_type=N2, remaining=2)
    short.cloud.exhaust(machine_type=N2D, remaining=1)
    assert short.resume("c-n-[0-4]").status == 0
    assert kinds(short) == {(N2, "1"): 2, (N2D, "2"): 1, (C2D, "3"): 2}
    assert flexible(short) == short.inserts()[-1:]
    assert f"created 1 VM, {N2D}" in short.log("resume")


def test_a_healthy_launch_offers_only_the_nodesets_own_type(short):
    short.cloud.restock()
    assert short.resume("c-n-[0-4]").status == 0 and not flexible(short)


@pytest.mark.parametrize("switch", ["first rank only", "refused"])
def test_the_walk_goes_on_where_the_cloud_does_not_play_along(short, switch):
    short.cloud.switches.instance_flexibility = switch
    short.cloud.exhaust(machine_type=N2, remaining=1)
    short.cloud.exhaust(machine_type=N2D)
    assert short.resume("c-n-[0-2]").status == 0
    assert kinds(short) == {(N2, "1"): 1, (C2D, "3"): 2}


def test_a_shortage_of_one_of_the_types_is_not_held_against_another(short):
    short.cloud.switches.regional_tries_one_zone = True
    short.cloud.exhaust(A, machine_type=N2)
    short.cloud.set_quota("N2D_CPUS", 0)
    short.cloud.set_quota("C2D_CPUS", 0)
    assert short.resume("c-n-0").status == 0
    assert (kinds(short), short.cloud.vms_by_zone()) == ({(N2, "1"): 1}, {B: 1})


def test_a_job_of_several_nodes_gets_one_machine_type(short):
    short.cloud.exhaust(machine_type=N2, remaining=2)
    assert short.resume("c-n-[0-2]", jobs={1: "c-n-[0-2]"}).status == 0
    assert kinds(short) == {(N2D, "2"): 3} and not flexible(short)


def test_under_limits_each_type_is_admitted_by_itself(short):
    larger = [{"machine_type": N2}, {"machine_type": "n2d-standard-32"}]
    short.setup(top={"limits": {"max_vcpus": 16}}, zone_policy_allow=[A, B], fallback=larger)
    short.cloud.exhaust(machine_type=N2)
    assert short.resume("c-n-0").status == 1 and not short.cloud.created


@pytest.mark.parametrize(
    "between",
    [{"provisioning_model": "SPOT"}, {"machine_type": N2D, "zones": [B]}],
    ids=["another model", "fewer zones"],
)
def test_no_entry_is_passed_over_or_taken_outside_its_zones(short, between):
    between = {"machine_type": N2D} | between
    short.setup(zone_policy_allow=[A, B], fallback=[ENTRIES[0], between, ENTRIES[2]])
    short.cloud.exhaust(machine_type=N2)
    assert short.resume("c-n-0").status == 0
    assert kinds(short) == {(N2D, "2"): 1} and not flexible(short)


def test_the_types_of_a_match_share_a_call_of_at_most_ten(short):
    entry = {"match": {"node.family": ["n2", "n2d", "c2d"]}}
    short.setup(zone_policy_allow=[A, B], fallback=[entry, *ENTRIES])
    assert short.resume("c-n-0").status == 0
    (body,) = flexible(short)
    assert 2 < len(body["instanceFlexibilityPolicy"]["instanceSelections"]) <= 10
