"""Nothing hangs, leaks or deletes wrongly when the machine or the network misbehaves."""

import sqlite3
import time
from contextlib import closing

import pytest

from slurm_gcp.gce import transport
from slurm_gcp.sandbox.emulator import Fault
from slurm_gcp.slurm import commands
from tests.harness import OURS, A

LASTING = [
    ("token", "revoked"),
    ("*", "html"),
    *(
        pytest.param(where, fault, marks=pytest.mark.slow)
        for where, fault in [
            ("*", "hang"),
            ("*", "trickle"),
            ("*", "no_content"),
            ("token", "hang"),
        ]
    ),
]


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


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(transport, "ANSWER_TIMEOUT", 1)


def break_for_good(cloud, where, fault):
    if fault == "revoked":
        cloud.revoke_credentials()
    else:
        cloud.inject(where, *[fault] * 1000)


@pytest.mark.parametrize("fault", ["hang", "trickle", "login_page"])
@pytest.mark.parametrize("where", ["token", "instances.get", "mutation"])
def test_a_passing_fault_stops_neither_resume_nor_suspend(world, short_timeouts, where, fault):
    world.cloud.inject(where.replace("mutation", "*.bulkInsert"), fault)
    assert world.resume("c-n-[0-1]").status == 0
    world.cloud.inject(where.replace("mutation", "instances.delete"), fault)
    assert world.cli("suspend", "c-n-0").status == 0
    assert (len(world.cloud.created), world.cloud.names()) == (2, ["c-n-1"])


@pytest.mark.parametrize(("where", "fault"), LASTING)
def test_a_lasting_fault_fails_suspend_and_names_the_node(world, short_timeouts, where, fault):
    world.resume("c-n-0")
    break_for_good(world.cloud, where, fault)
    result = world.cli("suspend", "c-n-0")
    assert result.status == 1 and "c-n-0: not deleted" in result.err
    assert world.cloud.names() == ["c-n-0"]


@pytest.mark.slow
def test_a_lasting_fault_fails_resume_with_its_cause(world, short_timeouts):
    break_for_good(world.cloud, "*", "trickle")
    result = world.resume("c-n-0")
    assert result.status == 1 and "timed out" in result.out
    assert world.cloud.created == []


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
@pytest.mark.parametrize(("where", "fault"), LASTING)
def test_a_cloud_that_cannot_be_read_takes_no_node_down(world, short_timeouts, where, fault):
    world.start()
    job = world.submit()
    world.until_job(job, "RUNNING")
    break_for_good(world.cloud, where, fault)
    assert world.sync().status == 1
    assert (world.cluster.job_state(job), world.field(job, "RestartCnt")) == ("RUNNING", "0")
    assert world.cloud.deleted == []


def test_a_damaged_row_stops_no_launch_and_sync_sets_it_aside(world):
    world.resume("c-n-0")
    world.cli("suspend", "c-n-0", "--wait")
    with closing(sqlite3.connect(world.state_dir / "state.db")) as database, database:
        database.execute("UPDATE usage SET exclusive = 7")
    assert world.resume("c-n-0").status == 0
    world.sync()
    assert (world.state_dir / "state.db.corrupt").exists()
    assert world.cloud.names() == ["c-n-0"]
