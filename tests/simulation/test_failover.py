"""Failover when the cloud's operations take as long as they may."""

import pytest

from tests.harness import A, B, C, F
from tests.simulation.world import ON_AN_EMPTY_CLUSTER

SPOT_TYPES = ("c2d-standard-8", "n2-standard-8", "n2d-standard-8")


def zones_of(sim, job):
    vms = (sim.cloud.instance(node.name) for node in sim.cluster.job(job).nodes)
    return {vm["zone"].rpartition("/")[2] for vm in vms}


@pytest.mark.parametrize(("types", "insert"), [(SPOT_TYPES, 12), (SPOT_TYPES[:1], 25)])
def test_the_last_fallback_is_reached_in_the_first_round(sim, types, insert):
    fallback = [*({"machine_type": name} for name in types), {"provisioning_model": "STANDARD"}]
    sim.setup(template={"spot": True}, fallback=fallback)
    sim.cloud.set_durations(insert=insert, boot=60, delete=120)
    sim.cloud.exhaust(model="SPOT")
    sim.start()
    job = sim.submit("-N2")
    sim.until_job(job, "RUNNING")
    assert sim.cluster.job(job).restarts == 0


def test_a_later_round_goes_on_from_where_the_last_stopped(sim):
    fallback = [{"machine_type": name} for name in SPOT_TYPES]
    sim.setup(template={"spot": True}, fallback=[*fallback, {"provisioning_model": "STANDARD"}])
    sim.cloud.set_durations(insert=55, boot=60, delete=120)
    sim.cloud.exhaust(model="SPOT")
    sim.start()
    job = sim.submit("-N2")
    sim.until_job(job, "RUNNING", timeout=600)
    assert sim.cluster.job(job).restarts == 1


def test_a_job_of_two_calls_reaches_the_zone_that_has_room_for_both(sim):
    sim.setup(node_count_dynamic_max=24, enable_placement=True, placement_max_distance=1)
    sim.cloud.set_durations(insert=8, boot=60, delete=100)
    sim.cloud.exhaust(A, remaining=22)
    sim.cloud.exhaust(B, remaining=22)
    sim.cloud.exhaust(F)
    sim.start()
    job = sim.submit("-N24")
    sim.until_job(job, "RUNNING", timeout=700)
    assert zones_of(sim, job) == {C}
    assert sim.cluster.job(job).restarts <= 1
    assert len(sim.cloud.created) <= 22 + 22 + 24


def test_only_its_own_job_waits_for_a_nodes_old_vm_to_be_deleted(sim):
    sim.setup(node_count_dynamic_max=12)
    sim.start(SuspendTimeout=30, sync_every=None)
    sim.until_job(sim.submit(script="sleep 1"), "COMPLETED")
    sim.cloud.set_durations(insert=8, boot=60, delete=240)
    sim.until_node("c-n-0", "POWERED_DOWN")
    jobs = [sim.submit() for _ in range(12)]
    sim.sync_interval = 30
    sim.advance(8 + 60 + 35)
    assert [sim.cluster.job_state(job) for job in jobs].count("RUNNING") == 11
    sim.until(lambda: {*map(sim.cluster.job_state, jobs)} == {"RUNNING"}, timeout=400)
    assert len(sim.cloud.created) == 1 + 12


def test_no_vm_is_made_too_late_to_boot(sim):
    sim.setup(node_count_dynamic_max=100, exclusive=True)
    sim.cloud.set_durations(insert=28, boot=115, delete=120)
    sim.start()
    jobs = [sim.submit(script="sleep 3000") for _ in range(100)]
    sim.until(lambda: {*map(sim.cluster.job_state, jobs)} == {"RUNNING"}, timeout=700)
    assert "resumefailprogram" not in dict(sim.cluster.hook_calls)
    assert len(sim.cloud.created) == 100


def test_a_job_that_an_idle_vm_ties_to_a_dry_zone_starts_elsewhere_at_once(sim):
    sim.start()
    first = sim.submit(script="sleep 1")
    sim.until_job(first, "COMPLETED")
    (zone,) = sim.cloud.vms_by_zone()
    sim.cloud.exhaust(zone)
    job = sim.submit("-N3")
    sim.until_job(job, "RUNNING", timeout=20 + ON_AN_EMPTY_CLUSTER)
    assert zone not in zones_of(sim, job)
