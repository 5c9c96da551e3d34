"""Sync on real Slurm: nothing leaks, nothing stays stuck, running work is never harmed."""

import os
import signal
import time

import pytest

from tests.harness import OURS, A, B

pytestmark = pytest.mark.cluster

WIPING = {"SlurmctldParameters": "cloud_reg_addrs,power_save_interval=1,idle_on_node_suspend"}
NO_HOOK = "/bin/true"


def orphan(world, name, zone=A, **fields):
    world.cluster.break_boot(name)
    world.cloud.add_instance(name, zone, **{"labels": OURS, "age": 600, **fields})


def running_job(world, *options):
    job = world.submit(*options)
    world.until_job(job, "RUNNING")
    return job


def decisions(world, *options):
    return {e["nodes"]: e["action"] for e in world.sync("--json", *options).json["decisions"]}


@pytest.mark.parametrize(
    ("event", "action", "words"),
    [
        ("preempt", "STOP", "Preempted instance"),
        ("preempt", "DELETE", "Preempted instance"),
        ("stop", "STOP", "Instance terminated"),
        ("vanish", "STOP", "Unbacked instance"),
    ],
)
def test_a_lost_vm_requeues_its_job_in_one_pass_and_the_node_returns(world, event, action, words):
    spot = {"provisioningModel": "SPOT", "instanceTerminationAction": action}
    world.setup(template={"spot": True, "scheduling": spot})
    world.start()
    job = running_job(world, "-w", "c-n-0")
    getattr(world.cloud, event)("c-n-0")
    orphan(world, "c-n-5")
    assert world.sync().status == 0
    assert world.field(job, "RestartCnt") == "1"
    assert words in world.reason("c-n-0") and words in world.field(job, "admin_comment")
    assert "c-n-5" not in world.cloud.names()
    world.until_job(job, "RUNNING", syncing=True)


def test_orphans_go_and_everybody_elses_things_stay(world):
    world.start()
    orphan(world, "c-n-0")
    orphan(world, "c-n-0", B)
    orphan(world, "c-n-1", status="TERMINATED")
    orphan(world, "c-gone-0", "europe-west4-a")
    orphan(world, "c-n-2", age=10)
    orphan(world, "c-n-3", labels={})
    orphan(world, "c-n-4", labels={**OURS, "slurm_controller": "production"})
    orphan(world, "c-n-5", labels={**OURS, "slurm_cluster_name": "c-n"})
    orphan(world, "c-login-0", labels={**OURS, "slurm_instance_role": "login"})
    orphan(world, "c-controller")
    for name in ("c-n-7-0", "c-slurmgcp-managed-n-7-0", "c-backup", "c-lab-n-7-0"):
        world.cloud.add_policy(name)
    rehearsed = decisions(world, "--dry-run")
    assert not world.cloud.deleted
    assert decisions(world) == rehearsed
    world.sync()
    assert world.cloud.names() == ["c-controller", "c-login-0", "c-n-2", "c-n-3", "c-n-4", "c-n-5"]
    assert sorted(each["name"] for each in world.cloud.policies()) == ["c-backup", "c-lab-n-7-0"]


def test_a_failed_delete_is_retried_and_a_pass_deletes_only_so_many(world):
    world.setup(top={"max_deletions_per_sync": 3})
    world.start()
    for number in range(4):
        orphan(world, f"c-n-{number}")
    world.cloud.inject("instances.delete", "forbidden")
    assert (world.sync().status, len(world.cloud.names())) == (1, 2)
    assert (world.sync().status, world.cloud.names()) == (0, [])


def test_nothing_is_deleted_while_the_controller_is_down(world):
    world.start(MessageTimeout=2).stop_controller()
    orphan(world, "c-n-0")
    assert world.sync().status == 1
    assert not world.cloud.deleted


@pytest.mark.parametrize("cut", ["head -c 0", "head -c 1500", "head -n 1"])
def test_nothing_in_doubt_is_deleted_when_slurms_answer_is_cut_short(world, cut):
    cluster = world.start()
    orphan(world, "c-n-9")
    orphan(world, "c-gone-0")
    wrappers = world.folder / "cut"
    wrappers.mkdir()
    (wrappers / "squeue").symlink_to(cluster.bin_dir / "squeue")
    (wrappers / "scontrol").write_text(f'#!/bin/sh\n{cluster.bin_dir}/scontrol "$@" | {cut}\n')
    (wrappers / "scontrol").chmod(0o755)
    text = world.config_path.read_text()
    world.config_path.write_text(text.replace(str(cluster.bin_dir), str(wrappers)))
    world.sync()
    assert not world.cloud.deleted


def test_a_vm_that_is_only_out_of_sight_keeps_its_job(world):
    world.start()
    job = running_job(world)
    world.cloud.hide_once("c-n-0")
    assert world.sync().status == 0
    (world.state_dir / "state.db").unlink()
    world.cloud.hide_once("c-n-0")
    world.cloud.hide_once("c-n-0")
    world.sync()
    world.cloud.make_unreachable(A)
    assert world.sync().status == 1
    assert (world.cluster.job_state(job), world.field(job, "RestartCnt")) == ("RUNNING", "0")


def test_a_vm_that_left_the_configuration_goes_only_after_its_job(world):
    world.setup({"n": world.nodeset(), "old": world.nodeset("old")}, top={"orphan_grace": 0})
    world.start()
    job = running_job(world, "-w", "c-old-0")
    world.setup(top={"orphan_grace": 0})
    assert decisions(world) == {"c-old-0": "wait"}
    world.cluster.run("scancel", str(job))
    world.until(lambda: not world.cloud.names(), "the VM goes", syncing=True)
    world.until_node("c-old-0", "POWERED_DOWN")


def test_of_two_vms_with_one_name_neither_goes_under_the_job(world):
    world.start(SuspendTime=600)
    job = running_job(world)
    world.cloud.add_instance("c-n-0", B, labels=OURS, age=600)
    assert decisions(world) == {"c-n-0": "retire"}
    assert (world.cluster.job_state(job), world.cloud.deleted) == ("RUNNING", [])
    world.cluster.run("scancel", str(job))
    world.until(lambda: not world.cloud.names(), "both go")
    world.until_node("c-n-0", "IDLE", "POWERED_DOWN", without={"DRAIN"}, syncing=True)


def resume_pid(world):
    """Find the detached resume by the lock that it holds on its claim."""
    (claim,) = (world.state_dir / "claims").iterdir()
    with open("/proc/locks") as locks:  # noqa: PTH123
        return next(int(e.split()[4]) for e in locks if f":{claim.stat().st_ino} " in e)


def test_a_launch_whose_resume_was_killed_is_finished(world):
    world.cloud.inject("instanceTemplates.get", "hang")
    world.start()
    job = world.submit("-N2")
    world.until(lambda: world.cloud.count("instanceTemplates.get"), "the resume starts")
    assert decisions(world) == {}
    os.kill(resume_pid(world), signal.SIGKILL)
    world.until_job(job, "RUNNING", syncing=True, timeout=60)
    assert (world.field(job, "RestartCnt"), len(world.cloud.created)) == ("0", 2)


def test_an_insert_that_outlives_its_resume_is_not_repeated(world):
    world.cloud.switches.operation_seconds = 4
    world.start()
    job = world.submit()
    world.until(lambda: world.cloud.count("*Operations.wait"), "the insert is under way")
    os.kill(resume_pid(world), signal.SIGKILL)
    world.until_job(job, "RUNNING", syncing=True)
    assert len(world.inserts()) == 1


def test_a_resume_that_never_runs_does_not_strand_the_job(world):
    world.setup(top={"orphan_grace": 1})
    world.start(resume_program=NO_HOOK, suspend_program=NO_HOOK)
    job = world.submit()
    world.until(lambda: world.field(job, "RestartCnt") == "1", "a requeue", syncing=True)
    assert "resume died" in world.reason("c-n-0")


def test_static_nodes_are_kept_up_and_replaced(world):
    world.setup(node_count_static=1)
    world.start()
    up = {"without": {"POWERED_DOWN", "POWERING_UP", "POWERING_DOWN", "DOWN"}, "syncing": True}
    world.until_node("c-n-0", "IDLE", **up)
    world.cloud.stop("c-n-0")
    world.until(lambda: len(world.cloud.created) == 2, "a new VM", syncing=True)
    world.until_node("c-n-0", "IDLE", **up)


@pytest.mark.parametrize("settings", [{}, WIPING], ids=["plain", "idle_on_node_suspend"])
def test_an_administrators_marks_stay(world, settings):
    world.start(SuspendTime=600, **settings)
    job = running_job(world, "-w", "c-n-0")
    marks = {"c-n-0": "DRAIN", "c-n-1": "DOWN", "c-n-2": "DRAIN"}
    for node, state in marks.items():
        world.scontrol("update", f"nodename={node}", f"state={state}", "reason=bad State=IDLE")
    world.cloud.vanish("c-n-0")
    world.sync()
    assert world.field(job, "RestartCnt") == "1"
    for command in ("pause", "sync", "reopen", "sync"):
        assert world.cli(command).status == 0
    for node, state in marks.items():
        assert state in world.cluster.node_state(node)
        assert world.reason(node) == "bad State=IDLE"


@pytest.mark.parametrize("fail_program", [{}, {"ResumeFailProgram": None}], ids=["hook", "sync"])
@pytest.mark.slow
def test_boot_failures_save_the_console_and_stop_the_nodeset(world, fail_program):
    world.setup(max_boot_failures=2, top={"orphan_grace": 0})
    world.start(ResumeTimeout=12, **fail_program).break_boot("c-n-[0-9]")
    job = world.submit("-N2")
    world.until(lambda: len(world.cloud.names()) == 2, "the VMs")
    world.cloud.write_console("c-n-0", "mount.nfs: Connection timed out")
    world.until(lambda: "boot failures" in world.field(job, "admin_comment"), syncing=True)
    world.until(lambda: not world.cloud.names(), "the VMs go", syncing=True)
    (console,) = (world.state_dir / "consoles").glob("c-n-0.*")
    assert "mount.nfs" in console.read_text()
    assert "slurm-gcp reopen n" in world.reason("c-n-9")
    world.cluster.repair_boot("c-n-[0-9]")
    assert world.cli("reopen", "n").status == 0
    world.scontrol("update", f"jobid={job}", "StartTime=now")
    world.until(lambda: not world.cluster.run("sinfo", "-hR"), "no node is left down", syncing=True)
    world.until(lambda: len(world.cloud.created) > 2, "launches go on")


def test_an_invalid_registration_counts_as_a_boot_failure(world):
    world.setup(max_boot_failures=2, node_count_dynamic_max=1, node_conf={"RealMemory": 99_999_999})
    world.start(SlurmdParameters=None)

    def fail_once():
        world.scontrol("update", "nodename=c-n-0", "state=POWER_UP")
        world.until_node("c-n-0", "INVALID_REG")
        assert decisions(world) == {"c-n-0": "fail_boot"}
        world.until_node("c-n-0", "POWERED_DOWN")
        world.sync()

    fail_once()
    assert "DRAIN" not in world.cluster.node_state("c-n-0")
    fail_once()
    assert "2 boot failures among 2 new VMs" in world.reason("c-n-0")


def test_boots_that_only_suspend_saw_count_against_a_stop(world):
    world.setup(max_boot_failures=2)
    world.start().break_boot("c-n-[0-1]")

    def stop_while_booting(node):
        world.scontrol("update", f"nodename={node}", "state=POWER_UP")
        world.until(lambda: f"{node}: created" in world.log("resume"), "its VM")
        world.cloud.stop(node)
        world.until(lambda: f"{node}: failed to boot" in world.log("slurmsync"), syncing=True)

    stop_while_booting("c-n-0")
    world.until_job(world.submit("-w", "c-n-[5-6]", script="true"), "COMPLETED")
    world.until(lambda: len(world.cloud.deleted) == 3, "they come and go")
    stop_while_booting("c-n-1")
    assert "DRAIN" not in world.cluster.node_state("c-n-9")


def test_a_held_vm_is_kept_out_of_scheduling_until_the_hold_expires(world):
    world.setup(top={"orphan_grace": 0})
    world.start(**WIPING)
    job = running_job(world, "-w", "c-n-0")
    assert world.cli("hold", "c-n-0", "--for", "1h").status == 0
    world.cluster.run("scancel", str(job))
    world.until(lambda: "held until" in world.log("suspend"), "suspend leaves it")
    world.until_node("c-n-0", "DRAIN", "POWERED_DOWN", syncing=True)
    assert world.cloud.names() == ["c-n-0"]
    world.cli("hold", "c-n-0", "--for", "1s")
    world.until(lambda: not world.cloud.names(), "the VM goes", syncing=True)
    world.until_node("c-n-0", "IDLE", without={"DRAIN"}, syncing=True)


def test_a_pause_tells_waiting_jobs_and_ends_with_reopen(world):
    world.start()
    assert world.cli("pause", "n", "--reason", "new image").status == 0
    job = world.submit()
    world.sync()
    assert "paused: new image" in world.field(job, "admin_comment")
    assert world.resume("c-n-0").status == 1
    time.sleep(2)  # Two scheduler passes, in which nothing must happen.
    assert not world.inserts()
    world.cli("reopen")
    assert "paused" not in world.field(job, "admin_comment")
    world.until_job(job, "RUNNING")


def test_teardown_asks_refuses_busy_nodes_and_leaves_nothing(world):
    world.setup(enable_placement=True, exclusive=True)
    world.start()
    world.cloud.add_instance("database", A, labels={})
    job = running_job(world, "-N2")
    assert world.cli("teardown", "--yes").status == 1
    declined = world.cli("teardown", "--force", stdin="n\n")
    assert "c-n-[0-1]" in declined.out and not world.cloud.deleted
    assert world.cli("teardown", "--force", stdin="y\n").status == 0
    assert (world.cloud.names(), world.cloud.policies()) == (["database"], [])
    world.until_job(job, "PENDING")


def test_a_second_pass_at_the_same_time_exits_0(world):
    world.start()
    world.cloud.inject("instances.list", "hang")
    first = world.spawn("slurmsync.py")
    try:
        world.until(lambda: world.cloud.count("instances.list"), "the first pass")
        second = world.sync("--json")
    finally:
        first.kill()
        first.communicate()
    assert (second.status, second.json["skipped"]) == (0, "another pass is running")


@pytest.mark.parametrize(("first", "acts"), [("UP", False), ("DOWN", True)])
def test_only_the_active_controller_acts(world, monkeypatch, first, acts):
    cluster = world.start()
    orphan(world, "c-n-0")
    # The real controller's port under another name is a primary that answers.
    address = "127.0.0.1" if first == "UP" else "127.0.0.3"
    paired = world.folder / "paired.conf"
    paired.write_text(
        f"SlurmctldHost=primary({address})\nMessageTimeout=2\n{cluster.conf.read_text()}"
    )
    monkeypatch.setenv("SLURM_CONF", str(paired))
    world.sync()
    assert bool(world.cloud.deleted) is acts


def test_a_corrupt_database_is_set_aside(world):
    world.start()
    world.sync()
    (world.state_dir / "state.db").write_bytes(b"x" * 8192)
    assert world.sync().status == 0
    assert world.cli("pause").status == 0


def test_a_stopped_namesake_is_not_taken_for_the_vm_in_an_unreachable_zone(world):
    world.start()
    job = running_job(world)
    world.cloud.add_instance("c-n-0", B, labels=OURS, status="STOPPING")
    assert decisions(world, "--dry-run") == {}
    world.cloud.make_unreachable(A)
    assert decisions(world, "--dry-run") == {"c-n-0": "wait"}
    assert world.cluster.job_state(job) == "RUNNING"


def test_a_timed_out_static_node_returns_despite_an_old_reason(world):
    world.setup(node_count_static=1, top={"orphan_grace": 0})
    world.start(ResumeTimeout=5).break_boot("c-n-0")
    world.scontrol("update", "nodename=c-n-0", "state=DRAIN", "reason=kernel update")
    world.scontrol("update", "nodename=c-n-0", "state=RESUME")
    world.until(lambda: len(world.cloud.created) > 1, "a second try", syncing=True)


def test_reopen_lifts_its_own_drain_whatever_the_reason_and_leaves_a_hold(world):
    world.start()
    orphan(world, "c-n-0")
    world.cli("hold", "c-n-0")
    world.cli("pause", "--reason", "ask [ops@example.org]")
    assert decisions(world) == {}
    world.cli("reopen")
    assert world.cluster.run("sinfo", "-hR", "-o", "%N").split() == ["c-n-0"]


def test_by_hand_suspend_refuses_while_the_controller_is_down(world):
    world.start(MessageTimeout=2).stop_controller()
    orphan(world, "c-n-0")
    assert world.cli("suspend", "c-n-0").status == 1
    assert world.cli("suspend", "c-n-0", "--force").status == 0
    assert not world.cloud.names()
