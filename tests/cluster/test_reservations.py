"""Reserved and closely placed capacity, from sbatch to clean-up."""

import time

import pytest

from slurm_gcp.model.text import clock_time
from tests.harness import A

pytestmark = pytest.mark.cluster

POOL = "projects/demo/reservations/pool"


def reserved(world, name=POOL, **keys):
    world.setup(reservation_name=name, zone_policy_allow=[A], **keys)
    world.start()


def consumers(world):
    return [
        vm["name"]
        for vm in world.cloud.created
        if "reservationConsumptionInfo" in vm["resourceStatus"]
    ]


def until_clean(world):
    cloud = world.cloud
    world.until(lambda: not (cloud.names() or cloud.policies()), "an empty cloud", syncing=True)


def test_a_job_runs_in_a_sub_block_of_a_dense_reservation_with_a_gpu_topology(world):
    machine = {"machine_type": "a4x-highgpu-4g"}
    blocks = {"b1": ["s1"]}
    world.cloud.add_reservation(
        "pool", A, count=18, blocks=blocks, deploymentType="DENSE", **machine
    )
    name = f"{POOL}/reservationBlocks/b1/reservationSubBlocks/s1"
    reserved(world, name, enable_placement=True, accelerator_topology="1x72", **machine)
    world.until_job(world.submit("-N2", script="true"), "COMPLETED")
    assert len(consumers(world)) == 2
    assert [vm["reservationAffinity"]["values"] for vm in world.cloud.created] == [[name]] * 2
    until_clean(world)


@pytest.mark.slow
def test_a_job_runs_at_the_distance_asked_for_and_its_policy_goes_after_it(world):
    world.setup(enable_placement=True, placement_max_distance=1, exclusive=True)
    world.start()
    job = world.submit("-N2")
    world.until_job(job, "RUNNING", syncing=True)
    assert [each["groupPlacementPolicy"]["maxDistance"] for each in world.cloud.policies()] == [1]
    world.cluster.run("scancel", str(job))
    until_clean(world)


@pytest.mark.slow
def test_a_shrinking_reservation_spares_running_work_and_holds_back_the_next_job(world):
    world.cloud.add_reservation("pool", A, count=3)
    reserved(world, capacity_cooldown=6)
    first = world.submit()
    world.until_job(first, "RUNNING")
    world.cloud.resize_reservation("pool", 3, assured=2)
    second = world.submit("-N2")
    world.until(lambda: "has 1 of 2 free" in world.field(second, "admin_comment"), "the numbers")
    assert len(world.cloud.created) == 1

    world.cloud.resize_reservation("pool", 3)
    world.until_job(second, "RUNNING", syncing=True)
    assert len(consumers(world)) == 3
    assert (world.cluster.job_state(first), world.field(first, "RestartCnt")) == ("RUNNING", "0")


@pytest.mark.slow
def test_a_full_shared_reservation_that_cannot_be_read_spills_through_the_fallback(world):
    world.cloud.add_reservation("pool", A, count=1, project="owner", readable=False)
    reserved(world, "projects/owner/reservations/pool", fallback=[{"reservation_name": "none"}])
    world.until_job(world.submit(), "RUNNING")
    second = world.submit("-N2")
    world.until_job(second, "RUNNING")
    assert (len(consumers(world)), len(world.cloud.created)) == (1, 3)
    assert world.field(second, "RestartCnt") == "0"


def test_nodes_of_a_future_reservation_work_only_inside_its_window(world):
    def book(start, end):
        return world.cloud.add_future_reservation(
            "spring", A, start=start, end=end, count=2, reservationMode="CALENDAR"
        )

    now = int(time.time())
    link = book(now + 3600, now + 7200)
    world.setup(future_reservation=link, zone_policy_allow=[A])
    world.start()
    world.sync()
    job = world.submit("-N2")
    opens = f"opens at {clock_time(now + 3600)}"
    world.until(lambda: opens in world.field(job, "admin_comment"), "a notice", syncing=True)
    assert opens in world.reason("c-n-0")
    assert not world.inserts()

    book(now - 10, now + 3600)
    world.until_job(job, "RUNNING", syncing=True)
    models = [vm["scheduling"]["provisioningModel"] for vm in world.cloud.instances()]
    assert models == ["RESERVATION_BOUND"] * 2

    world.cloud.end_reservation("spring-auto")
    book(now - 10, now - 5)
    world.until_job(job, "PENDING", syncing=True)
    for node in ("c-n-0", "c-n-9"):
        world.until(lambda n=node: "ended at" in world.reason(n), "closed nodes", syncing=True)
    assert len(world.inserts()) == 1
    until_clean(world)
