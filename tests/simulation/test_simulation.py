"""The simulation itself: its time, its races and its kills."""

import pytest

from slurm_gcp.slurm.controller import Slurm
from tests.simulation.clock import Clock, Stuck
from tests.simulation.host import KILLED
from tests.simulation.slurm.cluster import SimulatedCommands
from tests.simulation.slurm.records import NotModelled
from tests.simulation.world import simulation


@pytest.mark.parametrize("version", ["22.05", "24.11"])
def test_a_job_gets_vms_runs_and_gives_them_back_with_real_timers(sim, version):
    sim.start(version=version)
    began = sim.now
    job = sim.submit("-N2", script="sleep 100")
    sim.until_job(job, "RUNNING")
    assert 8 + 60 <= sim.now - began <= 8 + 60 + 35
    sim.until_job(job, "COMPLETED")
    ended = sim.now
    sim.until(lambda: not sim.cloud.names())
    assert 300 + 120 <= sim.now - ended <= 300 + 120 + 15
    sim.until_node("c-n-0", "IDLE", "POWERED_DOWN")


def test_the_program_stands_still_at_a_step_while_the_world_goes_on(sim):
    sim.start(sync_every=None)
    seen = []

    def look():
        sim.advance(50)
        seen.append(sim.cloud.names())

    sim.before("bulkInsert.* c-n-0", look)
    sim.after("bulkInsert", look, by="resume")
    sim.until_job(sim.submit(), "RUNNING")
    assert seen == [[], ["c-n-0"]]


def test_a_killed_hook_cleans_nothing_up_but_lets_go_of_its_locks(sim):
    sim.start(sync_every=None)
    sim.before("bulkInsert", sim.kill_caller)
    sim.submit()
    resume = sim.until(lambda: sim.clock.wait(lambda: sim.running("resume"), 5) and sim.running())
    assert resume[0].wait().status == KILLED
    assert len(list((sim.state_dir / "claims").iterdir())) == 1
    sim.until(lambda: sim.cloud.names(), syncing=True, timeout=290)


def test_a_call_that_hangs_times_out_in_simulated_time(sim):
    sim.cloud.inject("*.bulkInsert", "hang")
    began = sim.now
    assert sim.resume("c-n-0").status == 0
    assert 30 + 8 <= sim.now - began <= 45


def test_the_same_seed_tells_the_same_story(tmp_path_factory, monkeypatch):
    def story():
        with simulation(tmp_path_factory.mktemp("run"), monkeypatch, seed=5) as sim:
            sim.start()
            sim.cloud.inject("*.bulkInsert", "503", "lost_answer")
            sim.submit("--array=1-6", script="sleep 20")
            sim.advance(200)
            return sim.story().replace(sim.cloud.url, "")

    first = story()
    assert "Trying again" in first
    assert story() == first


def test_a_step_that_is_never_reached_fails_the_test(tmp_path, monkeypatch):
    with (
        pytest.raises(AssertionError, match="never reached"),
        simulation(tmp_path, monkeypatch) as sim,
    ):
        sim.before("instances.delete", print)


def test_what_is_not_modelled_fails_loudly(sim):
    slurm = Slurm(SimulatedCommands(sim.start(), sim.steps))
    with pytest.raises(NotModelled, match="Wckey"):
        slurm.queue(("JobID", "Wckey"))
    with pytest.raises(NotModelled, match="takeover"):
        slurm.commands.run("scontrol", "takeover")


def test_a_deadlock_is_an_error_and_so_is_a_crash_in_any_task():
    clock = Clock()
    with pytest.raises(Stuck):
        clock.wait(lambda: False)
    clock.later(5, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        clock.sleep(10)
