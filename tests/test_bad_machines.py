"""Nothing hangs, leaks or deletes wrongly when the machine or the network misbehaves."""

import time

import pytest

from slurm_gcp.sandbox.emulator import Fault
from slurm_gcp.slurm import commands
from tests.harness import OURS, A


def test_a_hung_scontrol_stops_no_launch_and_lets_sync_delete_nothing(world, monkeypatch):
    monkeypatch.setattr(commands, "TIMEOUT", 1)
    folder = world.folder / "no-slurm"
    folder.mkdir()
    for name in ("scontrol", "squeue"):
        (folder / name).write_text("#!/bin/sh\nexec sleep 600\n")
        (folder / name).chmod(0o755)
    world.cloud.add_instance("c-n-5", A, labels=OURS, age=600)
    assert world.resume("c-n-0").status == 0
    result = world.sync()
    assert result.status == 1 and "no answer in 1 s" in result.err
    assert world.cloud.names() == ["c-n-0", "c-n-5"]


@pytest.mark.slow
def test_a_cloud_that_accepts_and_never_answers_is_asked_again(world):
    world.cloud.inject("*.bulkInsert", "hang")
    assert world.resume("c-n-[0-1]").status == 0
    assert len(world.cloud.created) == 2


def test_an_expired_token_is_renewed(world):
    world.cloud.switches.token_required = True
    world.cloud.inject("*.bulkInsert", Fault(401, "authError", "Invalid Credentials"))
    assert world.resume("c-n-0").status == 0


@pytest.mark.cluster
@pytest.mark.parametrize("step", [-86400, 86400])
def test_a_clock_step_harms_no_running_job(world, monkeypatch, step):
    world.start()
    job = world.submit()
    world.until_job(job, "RUNNING")
    world.sync()
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + step)
    assert world.sync().status == 0
    assert (world.cluster.job_state(job), world.cloud.deleted) == ("RUNNING", [])


@pytest.mark.cluster
@pytest.mark.parametrize("trouble", ["revoked", "html"])
def test_a_cloud_that_cannot_be_read_takes_no_node_down(world, trouble):
    world.start()
    job = world.submit()
    world.until_job(job, "RUNNING")
    if trouble == "revoked":
        world.cloud.revoke_credentials()
    else:
        world.cloud.inject("instances.*", *["html"] * 200)
    assert world.sync().status == 1
    assert (world.cluster.job_state(job), world.field(job, "RestartCnt")) == ("RUNNING", "0")
