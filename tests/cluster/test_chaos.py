import pytest

from slurm_gcp.sync import rules
from tests.cluster import chaos

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]


def table_without(words):
    def kept(rows):
        return tuple(
            row._replace(rules=kept(row.rules)) if isinstance(row, rules.Section) else row
            for row in rows
            if isinstance(row, rules.Section) or words not in row.reason
        )

    return kept(rules.TABLE)


@pytest.mark.slow
def test_after_a_storm_every_job_has_run_and_nothing_is_left(world):
    storm = chaos.Chaos(world, seed=1)
    storm.storm(rounds=9)
    assert storm.calm() == [], storm.faults


@pytest.mark.slow
def test_the_storm_notices_when_orphans_are_not_deleted(world, monkeypatch):
    monkeypatch.setattr(rules, "TABLE", table_without("powered down, but still has a VM"))
    storm = chaos.Chaos(world, seed=1)
    world.cloud.inject("instances.delete", *["operation_error"] * 3)
    storm.submit()
    world.until(lambda: "deleting" in world.log("suspend"), "suspend's delete")
    assert any(each.startswith("VM ") for each in storm.calm(timeout=15))


@pytest.mark.slow
def test_the_storm_notices_when_doubt_does_not_mean_no(world, monkeypatch):
    monkeypatch.setattr(rules, "TABLE", table_without("may exist"))
    monkeypatch.setattr(chaos, "PAYLOAD", chaos.PAYLOAD.replace("sleep 4", "sleep 30"))
    storm = chaos.Chaos(world, seed=1)
    storm.submit()
    world.until(lambda: list(world.cluster.folder.glob("*.started")), "a job runs")
    chaos.unreachable_zones(storm)
    assert any("cut short" in each for each in storm.calm(timeout=1))


@pytest.mark.slow
def test_the_storm_excuses_only_a_launch_that_a_restart_lost(world, monkeypatch):
    monkeypatch.setattr(chaos, "LAUNCH_SECONDS", 0)
    storm = chaos.Chaos(world, seed=1)

    def run_without_a_mark(node):
        job = world.submit("-p", "main", "-w", node)
        world.until_job(job, "RUNNING")
        return job

    lost, preempted = run_without_a_mark("c-n-0"), run_without_a_mark("c-n-1")
    chaos.controller_restart(storm)
    later = run_without_a_mark("c-n-2")
    world.cloud.preempt("c-n-1")

    storm.requeue_lost_launches()

    restarts = [world.field(job, "RestartCnt") for job in (lost, preempted, later)]
    assert restarts == ["1", "0", "0"]
