"""The errors that Google's users report, from the cloud's answer to the job's start."""

import pytest

from slurm_gcp.sandbox.emulator.faults import Fault
from tests.harness import A, B

UNKNOWN = Fault(400, "aReasonFromNextYear", "Something new went wrong.")
N2 = {"machine_type": "n2-standard-8"}


def statuses(world):
    return {(vm["zone"].rpartition("/")[2], vm["status"]) for vm in world.cloud.instances()}


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_spot_vm_that_is_preempted_as_it_starts_is_made_in_the_next_zone(sim, nodes):
    sim.setup(template={"spot": True}, zone_policy_allow=[A, B])
    sim.cloud.preempt_at_start(A)
    sim.start()
    job = sim.submit(f"-N{nodes}")
    sim.until_job(job, "RUNNING", timeout=600)
    sim.advance(200)
    assert statuses(sim) == {(B, "RUNNING")} and len(sim.cloud.names()) == nodes


def test_when_every_zone_preempts_the_standard_fallback_is_reached(sim):
    entries = [{"provisioning_model": "STANDARD"}]
    sim.setup(template={"spot": True}, zone_policy_allow=[A, B], fallback=entries)
    sim.cloud.preempt_at_start()
    sim.start()
    sim.until_job(sim.submit(), "RUNNING", timeout=900)
    sim.advance(200)
    (vm,) = sim.cloud.instances()
    assert vm["scheduling"]["provisioningModel"] == "STANDARD"


def test_a_machine_type_that_is_refused_in_regional_scope_gets_a_zonal_call(world):
    world.cloud.switches.not_in_regional_scope = ("c2-",)
    assert world.resume("c-n-[0-1]", jobs={1: "c-n-[0-1]"}).status == 0
    assert len(world.cloud.names()) == 2


@pytest.mark.parametrize("one_zone_a_call", [False, True])
def test_a_zones_own_quota_leaves_the_other_zones(world, one_zone_a_call):
    world.setup(machine_type="n4-standard-8", zone_policy_allow=[A, B])
    world.cloud.switches.regional_tries_one_zone = one_zone_a_call
    world.cloud.set_quota("HDB_TOTAL_GB", 50)
    assert [world.resume(node).status for node in ("c-n-0", "c-n-1")] == [0, 0]
    assert world.cloud.vms_by_zone() == {A: 1, B: 1}


def test_an_unknown_error_does_not_end_a_launch_that_has_another_zone_or_entry(world):
    world.setup(zone_policy_allow=[A, B], fallback=[N2])
    world.cloud.inject("*.bulkInsert", *[UNKNOWN] * 3)
    assert world.resume("c-n-0").status == 0
    assert world.cloud.instance("c-n-0")["machineType"].endswith("n2-standard-8")


def test_an_unknown_error_closes_nothing_and_its_words_are_kept(sim):
    sim.setup(zone_policy_allow=[A])
    sim.cloud.inject("*.bulkInsert", UNKNOWN)
    sim.start()
    job = sim.submit()
    sim.until(lambda: "Something new went wrong" in sim.field(job, "admin_comment"))
    assert "cooldown" not in sim.scontrol("show", "reservation")
    sim.until_job(sim.submit(), "RUNNING", timeout=120)
    sim.until_job(job, "RUNNING", timeout=300)
    assert "aReasonFromNextYear" in sim.log("resume")
