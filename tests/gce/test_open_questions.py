"""The product is right on the other side, too, of what Google's documentation leaves open."""

import time

import pytest

from tests.harness import OURS, A, B


@pytest.mark.parametrize(
    ("switch", "value"),
    [
        ("first_status", "PENDING"),
        ("first_status", "DONE"),
        ("rollback_lowers_created_count", True),
        ("regional_checks_sibling_zones", True),
        ("policy_needs_one_zone", False),
        ("empty_list_clears_template", False),
        ("v1_drops_beta_fields", True),
    ],
)
def test_a_job_gets_all_its_vms_in_the_zone_that_has_room(world, switch, value):
    world.setup(zone_policy_allow=[A, B], enable_placement=True, placement_max_distance=2)
    switches = world.cloud.switches
    switches.regional_tries_one_zone = switches.boots_before_rollback = True
    setattr(switches, switch, value)
    world.cloud.exhaust(A, remaining=2)
    world.cloud.add_instance("c-n-1", B, labels=OURS, status="TERMINATED")
    assert world.resume("c-n-[0-2]", jobs={1: "c-n-[0-2]"}).status == 0
    assert world.cloud.vms_by_zone() == {B: 3}
    assert {each["groupPlacementPolicy"]["maxDistance"] for each in world.cloud.policies()} == {2}


@pytest.mark.parametrize("refuses", [False, True])
def test_a_vm_may_be_suspended_twice(world, refuses):
    world.cloud.switches.refuses_second_delete, world.cloud.switches.delete_seconds = refuses, 1
    world.cloud.add_instance("c-n-0", A, labels=OURS)
    assert world.cli("suspend", "c-n-0").status == 0
    assert world.cli("suspend", "c-n-0", "--wait").status == 0
    assert world.cloud.names() == []


@pytest.mark.parametrize("refuses", [False, True])
def test_a_vm_may_be_suspended_while_it_is_being_created(world, refuses):
    switches = world.cloud.switches
    switches.refuses_delete_during_creation, switches.operation_seconds = refuses, 1
    switches.delete_seconds = 0
    with world.spawn("resume.py", "c-n-0") as resume:
        while not world.cloud.created and resume.poll() is None:
            time.sleep(0.01)
        resume.kill()
    assert world.cli("suspend", "c-n-0", "--wait").status == 0
    assert (len(world.cloud.created), world.cloud.names()) == (1, [])


def test_a_bulk_insert_that_takes_no_flex_start_fails_in_the_clouds_words(world):
    scheduling = {"provisioningModel": "FLEX_START"}
    flex = {"enabled": True, "use_bulk_insert": True}
    world.setup(template={"scheduling": scheduling}, dws_flex=flex)
    world.cloud.switches.bulk_accepts_flex_start = False
    result = world.resume("c-n-0")
    assert result.status == 1 and "Not for bulk inserts" in result.out


@pytest.mark.parametrize("accepts", [True, False])
def test_a_regional_template_works_whether_or_not_a_bulk_insert_takes_one(world, accepts):
    world.setup(template={"region": "us-central1", "tags": {"items": ["node"]}})
    world.cloud.switches.bulk_accepts_regional_template = accepts
    assert world.resume("c-n-0").status == 0
    assert world.cloud.instance("c-n-0")["tags"]["items"] == ["node"]
