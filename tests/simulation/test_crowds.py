"""Hundreds of jobs at once, with slow operations and Google's limit on bulk inserts."""

import pytest

from slurm_gcp.resume.overflow import MOST_RESUMES


def never_requeued(sim):
    return {run.state for run in sim.cluster.runs} <= {None, "RUNNING"}


def test_300_exclusive_jobs_have_their_vms_within_three_operations(sim):
    sim.setup(exclusive=True, node_count_dynamic_max=300)
    sim.cloud.enforce_limits()
    sim.start(sync_every=None, hooks=False)
    began = sim.now
    jobs = {n + 1: f"c-n-{n}" for n in range(300)}
    file = sim.resume_file("c-n-[0-299]", jobs).read_bytes()
    assert sim.launch("resume", "c-n-[0-299]", as_script=True, resume_file=file).wait().status == 0
    assert len(sim.cloud.names()) == 300 and sim.now - began <= 3 * 8


@pytest.mark.slow
def test_100_placed_jobs_all_start_at_28_s_an_operation(sim):
    sim.setup(exclusive=True, enable_placement=True, node_count_dynamic_max=400)
    sim.cloud.enforce_limits()
    sim.cloud.set_durations(insert=28, boot=115, delete=120)
    sim.cloud.switches.operation_seconds = 28
    sim.start()
    jobs = [sim.submit("-N4") for _ in range(100)]
    sim.advance(5 + 2 * 28 + 115 + 30 + 10)
    assert set(map(sim.cluster.job_state, jobs)) == {"RUNNING"} and never_requeued(sim)
    assert len(sim.cloud.created) == 400


def test_resumes_that_pile_up_are_taken_on_by_a_few_processes(sim):
    sim.setup(node_count_dynamic_max=60)
    sim.cloud.enforce_limits()
    sim.cloud.set_durations(insert=40, boot=60, delete=120)
    sim.start()
    most = 0
    for number in range(60):
        sim.scontrol("update", f"nodename=c-n-{number}", "state=POWER_UP")
        sim.advance(1)
        most = max(most, len(sim.running("resume")))
    sim.advance(200)
    assert MOST_RESUMES <= most <= MOST_RESUMES + 7
    assert all("POWERING_UP" not in sim.cluster.node_state(f"c-n-{n}") for n in range(60))
    assert len(sim.cloud.created) == len(sim.cloud.names()) == 60
    assert "resume died" not in sim.log("slurmsync")
