"""A short storm, and proof that the referee sees each kind of wrong. `make bench` runs longer."""

import pytest

from tests.simulation.storm.faults import FAULTS
from tests.simulation.storm.weather import Storm


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_after_every_kind_of_fault_all_jobs_have_run_and_all_nodes_are_back(simulate, seed):
    with simulate(seed) as sim:
        storm = Storm(sim, seed, kinds=FAULTS)
        storm.blow(faults=40)
        assert storm.calm() == [], sim.story(last=400)


def complaints(storm, timeout=0):
    return "\n".join(storm.calm(timeout))


def test_the_referee_sees_a_job_that_waits_beside_free_nodes(sim):
    storm = Storm(sim, seed=0)
    sim.scontrol("update", "nodename=c-n-[0-11]", "state=DRAIN", "reason=for no reason")
    storm.referee.follow(sim.submit())
    found = complaints(storm, timeout=180)
    assert "job 1 has waited 155 s beside free capacity" in found
    assert "job 1 is PENDING" in found
    assert "node c-n-0 is ['CLOUD', 'DRAIN'" in found


def test_the_referee_sees_a_limit_exceeded_a_run_cut_short_and_a_vm_left(sim):
    storm = Storm(sim, seed=0)
    sim.configure(sim.config | {"limits": {"accounts": {"x": {"max_nodes": 4}}}})
    job = sim.submit("-N4", "-A", "x")
    storm.referee.follow(job)
    sim.until_job(job, "RUNNING")
    sim.cloud.vanish("c-n-0")
    sim.until(lambda: sim.cluster.runs)
    found = complaints(storm)
    assert "made 4 under limits ('accounts', 'x')" in found
    assert "job 1 was cut short" in found
    assert "VM c-n-1 is left" in found


def test_the_referee_sees_a_failed_launch_that_is_recorded_as_a_node_failure(sim):
    storm = Storm(sim, seed=0)
    job = sim.submit()
    storm.referee.follow(job)
    sim.until_job(job, "CONFIGURING")
    sim.scontrol("update", "nodename=c-n-0", "state=POWER_DOWN_FORCE")
    assert "job 1 is recorded as NODE_FAIL" in complaints(storm)
