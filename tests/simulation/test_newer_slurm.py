"""Ways of requeueing that Slurm gained in 25.05 and 25.11."""

from tests.simulation.test_waiting import SOON, account_limit


def test_an_expedited_job_over_a_limit_waits_like_any_other(sim):
    sim.setup(top=account_limit(2))
    sim.start(version="26.05", SlurmctldParameters="cloud_reg_addrs,enable_expedited_requeue")
    first = sim.submit("-A", "x", "-N2")
    sim.until_job(first, "RUNNING")
    job = sim.submit("-A", "x", "-N2", "--requeue=expedite")
    sim.advance(120)
    sim.until_job(sim.submit("-A", "y"), "RUNNING", timeout=SOON)
    assert len(sim.cluster.runs_of(job)) <= 1
    assert "max_nodes" in sim.cli("why", job).out
    sim.cluster.run("scancel", first)
    sim.until_job(job, "RUNNING", timeout=SOON)


def test_a_job_that_slurm_requeues_after_a_failed_resume_is_not_told_that_it_ends(sim):
    sim.setup({"n": sim.nodeset(), "o": sim.nodeset("o", "n2-standard-8")})
    sim.cloud.exhaust(machine_type="c2-standard-8")
    sim.start(version="26.05", SchedulerParameters="requeue_on_resume_failure")
    job = sim.submit("--no-requeue")
    sim.until_job(job, "RUNNING", timeout=2 * SOON)
    assert "so it ends" not in sim.story()
