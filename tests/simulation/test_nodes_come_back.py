"""A node that was taken back is usable again at once, and not after SuspendTimeout."""

import pytest

from tests.simulation.world import ON_AN_EMPTY_CLUSTER, SCHEDULER_PASS

pytestmark = pytest.mark.parametrize("version", ["22.05", "24.11", "26.05"])
SYNC = 30


def test_reopen_after_a_stockout_gives_vms_at_slurms_next_pass(sim, version):
    sim.start(version=version)
    sim.cloud.exhaust()
    job = sim.submit("-N10")
    sim.until(lambda: sim.cluster.runs_of(job))
    sim.advance(10)
    sim.cloud.restock()
    assert sim.cli("reopen", "n").status == 0
    sim.until(lambda: len(sim.cloud.names()) == 10, timeout=SCHEDULER_PASS)


@pytest.mark.parametrize("meanwhile", [True, False], ids=["during the requeue", "after it"])
def test_a_job_that_a_pause_turned_away_starts_when_the_nodeset_reopens(sim, version, meanwhile):
    sim.start(version=version, hooks=False)
    job = sim.submit()
    sim.until(lambda: sim.cluster.hook_calls)
    sim.cli("pause", "n")
    if meanwhile:
        sim.before("scontrol requeue", lambda: sim.cli("reopen", "n"), by="resume")
    sim.launch("resume", "c-n-0", as_script=True, by_slurm=True).wait()
    if not meanwhile:
        assert sim.cluster.job_state(job) == "PENDING"
        sim.cli("reopen", "n")
    assert sim.cluster.runs_of(job)
    sim.until_job(job, "CONFIGURING", timeout=SCHEDULER_PASS)


@pytest.mark.parametrize(("action", "delete"), [("STOP", 120), ("DELETE", 0)])
def test_preempted_jobs_run_again_as_soon_as_the_old_vms_are_gone(sim, version, action, delete):
    template = {"spot": True, "scheduling": {"instanceTerminationAction": action}}
    sim.setup(node_count_dynamic_max=12, template=template)
    sim.start(version=version)
    jobs = [sim.submit(script="sleep 3000") for _ in range(12)]
    sim.until(lambda: {*map(sim.cluster.job_state, jobs)} == {"RUNNING"})
    for name in sim.cloud.names():
        sim.cloud.preempt(name)
    sim.until(lambda: all(sim.cluster.job(job).restarts for job in jobs), timeout=SYNC + 10)
    sim.until(
        lambda: {*map(sim.cluster.job_state, jobs)} == {"RUNNING"},
        timeout=delete + SYNC + ON_AN_EMPTY_CLUSTER,
    )


def test_a_heterogeneous_job_that_loses_one_part_is_not_delayed(sim, version):
    sim.setup(template={"spot": True})
    sim.start(version=version)
    job = sim.submit("-N1", ":", "-N1")
    sim.until_job(job, "RUNNING\nRUNNING")
    sim.cloud.preempt("c-n-1")
    sim.until(lambda: sim.cluster.runs_of(job), timeout=SYNC + 10)
    # Only backfill starts such a job.
    sim.until(lambda: "CONFIGURING" in sim.cluster.job_state(job), timeout=30 + 10)


def pause_and_reopen(sim):
    assert sim.cli("pause", "n").status == 0
    assert sim.cli("reopen", "n").status == 0


def preempt(sim):
    job = sim.submit("-N2")
    sim.until_job(job, "RUNNING")
    sim.cloud.preempt("c-n-0")
    sim.until(lambda: sim.cluster.runs_of(job))
    sim.cluster.run("scancel", job)


def time_out(sim):
    sim.cluster.break_boot("c-n-0")
    job = sim.submit()
    sim.until(lambda: sim.cluster.runs_of(job))
    sim.cluster.run("scancel", job)
    sim.cluster.repair_boot("c-n-0")


def run_out(sim):
    sim.cloud.exhaust()
    job = sim.submit("-N2")
    sim.until(lambda: sim.cluster.runs_of(job))
    sim.cluster.run("scancel", job)
    sim.cloud.restock()


@pytest.mark.parametrize("trouble", [pause_and_reopen, preempt, time_out, run_out])
def test_nodes_that_were_taken_back_take_jobs_after_a_reconfigure(sim, version, trouble):
    sim.setup(node_count_dynamic_max=2, template={"spot": True})
    sim.start(version=version)
    trouble(sim)
    sim.advance(400)
    sim.scontrol("reconfigure")
    sim.until_job(sim.submit("-N2"), "RUNNING", timeout=400 + ON_AN_EMPTY_CLUSTER)


def test_nodes_that_somebody_else_left_unresponsive_take_jobs_again(sim, version):
    sim.setup(node_count_dynamic_max=2)
    sim.start(version=version)
    sim.scontrol("update", "nodename=c-n-[0-1]", "state=DRAIN", "reason=wait")
    sim.scontrol("update", "nodename=c-n-[0-1]", "state=RESUME")
    sim.scontrol("reconfigure")
    sim.until_job(sim.submit("-N2"), "RUNNING", timeout=2 * SYNC + ON_AN_EMPTY_CLUSTER)
