"""What Google's manuals and users say of Compute Engine, and our requests in the light of it."""

import pytest

from tests.harness import OURS, A, B, C

AI_ZONE = "us-central1-ai1a"


def launched(world, hosts="c-n-0"):
    result = world.resume(hosts)
    assert result.status == 0, result
    return world.cloud.instance("c-n-0")


def disk(disk_type):
    return {"boot": True, "autoDelete": True, "initializeParams": {"diskType": disk_type}}


@pytest.mark.parametrize(("allowed", "expected"), [([], B), ([A, AI_ZONE], AI_ZONE)])
def test_a_region_with_an_ai_zone_is_used_and_that_zone_only_if_named(world, allowed, expected):
    world.cloud.set_zones("us-central1", [A, AI_ZONE, B])
    world.setup(zone_policy_allow=allowed)
    world.cloud.exhaust(A)
    launched(world)
    assert world.cloud.vms_by_zone() == {expected: 1}
    assert world.inserts()[0]["locationPolicy"].keys() == {"zones", "targetShape"}


def test_a_denied_zone_is_not_used_though_it_alone_has_room(world):
    world.setup(zone_policy_deny=[C])
    world.cloud.set_zones("us-central1", [A, B, C])
    world.cloud.exhaust(A)
    world.cloud.exhaust(B)
    assert world.resume("c-n-0").status == 1 and not world.cloud.created


@pytest.mark.parametrize("clears", [True, False])
def test_spot_falls_back_to_standard_whether_or_not_a_null_clears_a_field(world, clears):
    template = {"spot": True, "tags": {"items": ["node"]}}
    world.setup(template=template, fallback=[{"provisioning_model": "STANDARD"}])
    world.cloud.switches.null_clears_template = clears
    world.cloud.exhaust(model="SPOT")
    vm = launched(world)
    assert vm["scheduling"]["provisioningModel"] == "STANDARD"
    assert "instanceTerminationAction" not in vm["scheduling"]
    assert vm["tags"]["items"] == ["node"]


@pytest.mark.parametrize(
    ("first", "second", "gpus"),
    [("a2-highgpu-1g", "a2-highgpu-2g", 2), ("g2-standard-8", "g2-standard-24", 2)],
)
def test_a_fallback_gets_the_gpus_of_its_own_machine_type(world, first, second, gpus):
    world.setup(machine_type=first, fallback=[{"machine_type": second}])
    world.cloud.exhaust(machine_type=first)
    vm = launched(world)
    assert vm["machineType"].endswith(second)
    assert [gpu["acceleratorCount"] for gpu in vm["guestAccelerators"]] == [gpus]


def test_a_match_passes_over_machine_types_that_cannot_boot_from_the_disk(world):
    entry = {"match": {"node.family": ["n4", "n2d"]}}
    world.setup(template={"disks": [disk("pd-balanced")]}, fallback=[entry])
    world.cloud.exhaust(machine_type="c2-standard-8")
    assert "/n2d-" in launched(world)["machineType"]
    assert "n4-" not in str(world.inserts())


def test_flex_start_leaves_out_a_placement_that_the_machine_type_cannot_have(world):
    world.setup(machine_type="a3-highgpu-8g", dws_flex={"enabled": True}, enable_placement=True)
    world.cloud.switches.refuses_unsold_models = True
    launched(world, "c-n-[0-1]")
    assert world.cloud.policies() == []


def test_the_cause_of_a_bare_failure_is_found_without_a_scan_of_all_operations(world):
    world.setup(zone_policy_allow=[A])
    switches = world.cloud.switches
    switches.throttles_operation_scans = switches.bare_min_count_error = True
    world.cloud.set_quota("C2_CPUS", 0)
    assert "C2_CPUS" in world.resume("c-n-0").out


def test_a_throttled_search_for_the_cause_holds_up_the_next_entry_for_seconds(sim):
    sim.setup(zone_policy_allow=[A], fallback=[{"machine_type": "n2-standard-8"}])
    sim.cloud.switches.bare_min_count_error = True
    sim.cloud.exhaust(machine_type="c2-standard-8")
    sim.cloud.inject("zoneOperations.list", *["rate_limit"] * 100)
    started = sim.now
    launched(sim)
    assert sim.now - started < 2 * sim.cloud.switches.insert_seconds + 10


def test_a_reservation_that_is_not_specific_is_used_without_naming_it(world):
    world.cloud.add_reservation("r", A, count=2, specificReservationRequired=False)
    world.setup(reservation_name="r", zone_policy_allow=[A])
    world.cloud.exhaust()
    assert launched(world, "c-n-[0-1]")["reservationAffinity"] == {
        "consumeReservationType": "ANY_RESERVATION"
    }


def test_a_resize_request_that_names_its_vms_goes_to_beta(world):
    world.setup(machine_type="a3-highgpu-8g", dws_flex={"enabled": True})
    world.cloud.switches.v1_takes_named_resize_requests = False
    assert launched(world)["scheduling"]["provisioningModel"] == "FLEX_START"


def test_a_silent_zone_elsewhere_does_not_stop_the_sweep(sim):
    sim.cloud.set_zones("europe-west4", ["europe-west4-a", "europe-west4-b"])
    sim.cloud.add_instance("c-old-0", "europe-west4-a", labels=OURS)
    sim.cloud.make_unreachable("europe-west4-b")
    sim.start()
    sim.until(lambda: not sim.cloud.names(), "the stray VM to go", timeout=900)


def test_a_disk_with_no_type_is_labelled(world):
    (template,) = world.cloud.templates()
    assert "diskType" not in template["properties"]["disks"][0]["initializeParams"]
    launched(world)
    (sent,) = world.inserts()[0]["instanceProperties"]["disks"]
    assert sent["initializeParams"]["labels"].items() >= OURS.items()
