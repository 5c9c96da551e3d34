"""`why` names the true cause, to an administrator and to a job's owner, and never a stale one."""

import os
import signal
import subprocess

import pytest

from tests.harness import NO_REQUEUE_ENDS, A

pytestmark = pytest.mark.cluster

HOSTILE = "[bold red]x[/] [/nope] \x1b[2J\x1b]0;title\x07 :smile:"


@pytest.fixture
def owner(world):
    """Ask as on a login node, which has Slurm's commands and nothing else."""

    def ask(*argv):
        result = world.cli_on_login_node("why", *argv)
        assert (result.status, result.err) == (0, "")
        return result

    return ask


@pytest.fixture
def causes(world, owner):
    """Return the causes that the administrator and the owner are given."""
    return lambda subject: {why(world, subject)["cause"], owner(subject, "--json").json["cause"]}


def why(world, subject):
    result = world.cli("why", subject, "--json")
    assert result.status == 0, result.err
    return result.json


def page(world, subject):
    return " ".join(world.cli("why", subject).out.split())


def requeued(world, job, **options):
    """Wait until the job is back in the queue, and its resume has nothing left to do."""

    def settled():
        restarts, states = world.field(job, "RestartCnt"), world.cluster.job_state(job)
        back = "0" not in restarts.split() and set(states.split()) == {"PENDING"}
        return back and not list((world.state_dir / "claims").glob("*"))

    world.until(settled, "a requeue", **options)


def test_a_stockout_is_the_cause_only_while_it_lasts(world, owner, causes):
    world.setup(zone_policy_allow=[A], node_count_dynamic_max=2)
    world.cloud.switches.errors_in_operation = True
    world.cloud.exhaust()
    world.start()
    job = world.submit()
    requeued(world, job)
    assert causes(job) == causes("c-n-1") == {"stockout"}
    report = why(world, job)
    assert 200 < report["next_time"] - report["time"] <= 302
    (attempt,) = (each for each in report["timeline"] if each["event"] == "attempt_failed")
    assert (attempt["zones"], attempt["machine_type"]) == ([A], "c2-standard-8")
    assert attempt["operation"] in world.cli("why", job).out
    assert "does not have enough resources" in " ".join(owner(job).out.split())

    never_tried = world.submit()
    assert causes(never_tried) == {"stockout"}
    world.scontrol("hold", str(job))
    assert causes(job) == {"slurm"}
    world.scontrol("update", f"jobid={job}", "StartTime=now+600")
    world.scontrol("release", str(job))
    assert causes(job) == {"slurm"}

    world.cloud.restock()
    world.cli("reopen")
    world.scontrol("update", f"jobid={job}", "StartTime=now")
    world.until_job(job, "RUNNING")
    assert causes(job) == {"running"}
    assert why(world, job)["earlier"]["cause"] == "stockout"


@pytest.mark.parametrize(
    ("cause", "words"),
    [("quota", "C2_CPUS"), ("invalid", "absent"), ("permission", "compute.instances.create")],
)
def test_a_refusal_is_named_in_the_clouds_own_words(world, owner, causes, cause, words):
    if cause == "quota":
        world.cloud.set_quota("C2_CPUS", 12)
    elif cause == "invalid":
        world.setup(instance_template="absent")
    else:
        world.cloud.deny("compute.instances.create")
    world.start()
    job = world.submit("-N2")
    requeued(world, job)
    assert causes(job) == {cause}
    assert words in why(world, job)["detail"] and words in owner(job, "--json").json["detail"]
    world.cluster.run("scancel", str(job))
    assert causes(job) == {cause}
    assert "CANCELLED" in why(world, job)["verdict"]


def test_a_limit_and_then_a_pause(world, causes):
    world.setup(top={"limits": {"max_nodes": 1}})
    world.start()
    world.until_job(world.submit(), "RUNNING")
    job = world.submit()
    requeued(world, job)
    assert causes(job) == {"limit"}
    assert "1 of 1 (full): limits.max_nodes" in page(world, job)
    world.until_node("c-n-1", "POWERED_DOWN")
    world.cli("pause", "--reason", HOSTILE)
    assert causes(job) == causes("c-n-5") == {"pause"}
    assert "[bold red]x[/] [/nope]" in page(world, job)
    world.cli("reopen")
    assert causes(job) == {"limit"}
    assert causes("c-n-5") == {"off"}


@pytest.mark.slow
def test_a_boot_failure_shows_the_console(world, causes):
    world.start(ResumeTimeout=8).break_boot("c-n-0")
    job = world.submit("-w", "c-n-0")
    world.until(world.cloud.names)
    world.cloud.write_console("c-n-0", "noise\n" * 99 + f"{HOSTILE}\nmount: \x1b[31mno route\n")
    requeued(world, job)
    world.until(lambda: not world.cloud.names() and why(world, job)["console"])
    assert causes(job) == causes("c-n-0") == {"boot_failure"}
    shown = page(world, job)
    assert shown.endswith(":smile: mount: no route") and "\x1b" not in shown
    world.sync()
    assert why(world, job)["cause"] == why(world, "c-n-0")["cause"] == "boot_failure"


def test_a_preemption_before_and_after_sync_has_seen_it(world, causes):
    world.setup(template={"spot": True}, node_count_dynamic_max=1)
    world.start(SuspendTimeout=60)
    job = world.submit()
    world.until_job(job, "RUNNING")
    assert "Spot c2-standard-8" in why(world, "c-n-0")["verdict"]
    world.cloud.preempt("c-n-0")
    assert why(world, job)["cause"] == why(world, "c-n-0")["cause"] == "preemption"
    requeued(world, job, syncing=True)
    assert causes(job) == causes("c-n-0") == {"preemption"}


def test_a_killed_resume(world):
    hook = world.folder / "hook.sh"
    hook.write_text("#!/bin/sh\n")
    hook.chmod(0o755)
    world.start(resume_program=hook)
    job = world.submit()
    world.until_node("c-n-0", "POWERING_UP")
    world.cloud.inject("token", "hang")
    resume = world.spawn("slurm-gcp", "resume", "c-n-0")
    try:
        world.until(lambda: "asked to power up" in world.log("resume"), "the resume")
    finally:
        resume.send_signal(signal.SIGKILL)
        resume.communicate()
    world.cloud.clear_faults()
    assert why(world, job)["cause"] == why(world, "c-n-0")["cause"] == "resume_died"
    world.sync()
    assert "was killed" in page(world, job)


def test_a_drain_is_the_cause_only_for_jobs_that_need_the_node(world, causes):
    world.setup(node_count_dynamic_max=2)
    world.start()
    world.scontrol("update", "nodename=c-n-1", "state=DRAIN", "reason=no quota for bad disk")
    world.until_job(world.submit(), "RUNNING")
    assert causes("c-n-1") == causes(world.submit("-w", "c-n-1")) == {"drain"}
    assert causes(world.submit()) == {"slurm"}
    wide = world.submit("-N2")
    assert causes(wide) == {"drain"}
    assert "c-n-1: no quota for bad disk" in page(world, wide)
    assert "1 of the nodeset's 2 are down or drained" in page(world, wide)


def test_slurms_own_reasons_are_not_blamed_on_the_cloud(world, causes):
    small, big = world.nodeset(), world.nodeset("m", node_conf={"Features": "big"})
    world.setup({"n": small, "m": big})
    world.start()
    world.cli("pause", "n")
    held = world.submit("--hold")
    after = world.submit(f"--dependency=afterok:{held}")
    later = world.submit("--begin=now+3600")
    world.until(lambda: world.field(after, "Reason") == "Dependency")
    for job, words in ((held, "JobHeld"), (after, "Dependency"), (later, "BeginTime")):
        assert causes(job) == {"slurm"} and words in why(world, job)["verdict"]
    world.scontrol("update", "nodename=c-m-[0-9]", "state=DRAIN", "reason=moving")
    assert causes(world.submit("--constraint=big")) == {"drain"}


@pytest.mark.slow
def test_array_and_heterogeneous_ids_also_when_slurm_has_forgotten_them(world, causes):
    world.setup({"n": world.nodeset(), "m": world.nodeset("m", "n2-standard-8")})
    world.cloud.exhaust(machine_type="c2-standard-8")
    world.start(MinJobAge=2)
    array = world.submit("--array=1-4", "-w", "c-n-0")
    requeued(world, f"{array}_1")
    for name in (array, f"{array}_1", f"{array}_4", f"{array}_[2-4]"):
        assert causes(name) == {"stockout"}
    world.cluster.run("scancel", str(array))
    world.cli("reopen")
    het = world.cluster.sbatch("-w", "c-m-0", ":", "-w", "c-n-1", "--wrap", "sleep 600")
    requeued(world, f"{het}+1")
    assert causes(het) == causes(f"{het}+1") == {"stockout"}
    assert {name for part in why(world, het)["parts"] for name in part["jobs"]} == {
        f"{het}+0",
        f"{het}+1",
    }
    assert world.cli("why", f"{het}+2").status == 2
    world.cluster.run("scancel", str(het))
    world.until(lambda: not world.cluster.run("squeue", "-hat", "all").strip(), timeout=150)
    for name in (array, f"{array}_1", het, f"{het}+1"):
        report = why(world, name)
        assert (report["cause"], report["state"]) == ("stockout", None)


def test_unknown_names_and_unreadable_files(world):
    world.start()
    for name in ("999", "999_1", "c-n-77", "nowhere", "c-n-[0-1]", "0", HOSTILE, "9" * 40):
        result = world.cli("why", name)
        assert (result.status, result.out) == (2, ""), name
        assert "\x1b" not in result.err and result.err.count("\n") == 1
    job = world.submit("--hold")
    report = why(world, job)
    assert report["slurm_only"] and report["obstacles"] == {"n": []}
    assert not world.state_dir.exists() and not world.cloud.calls

    world.sync()
    assert not why(world, job)["slurm_only"]
    rights = "-dac_override,-dac_read_search"
    as_a_user = ["setpriv", f"--bounding-set={rights}", f"--inh-caps={rights}"]
    command = [*(as_a_user if os.geteuid() == 0 else ()), world.bin / "slurm-gcp", "why", str(job)]
    path = f"{world.cluster.bin_dir}{os.pathsep}{os.environ['PATH']}"
    for private in (world.state_dir / "state.db", world.config_path):
        private.chmod(0)
        done = subprocess.run(
            command, env=os.environ | {"PATH": path}, capture_output=True, text=True, check=True
        )
        assert "holds it" in " ".join(done.stdout.split()) and "Slurm alone" in done.stdout
        assert done.stderr == ""


def test_a_queued_flex_start_request_is_shown(world, causes):
    world.setup(dws_flex={"enabled": True})
    world.cloud.exhaust()
    world.start()
    job = world.submit()
    world.until(lambda: "flex-start" in world.field(job, "admin_comment"), syncing=True)
    assert causes(job) == {"flex_start"} == {why(world, "c-n-0")["cause"]}
    assert world.cloud.resize_requests()[0]["name"] in why(world, job)["detail"]


@pytest.mark.slow
def test_a_job_that_cannot_be_requeued_is_told_while_it_waits_and_after(world, causes):
    world.setup(zone_policy_allow=[A], boot_allowance=100)
    world.cloud.exhaust()
    world.start(**NO_REQUEUE_ENDS)
    job = world.submit("--no-requeue")
    world.until(lambda: "Trying until" in world.field(job, "admin_comment"))
    assert causes(job) == {"stockout"}
    world.until_job(job, "NODE_FAIL")
    assert causes(job) == {"stockout"} and "NODE_FAIL" in why(world, job)["verdict"]


def test_with_slurm_down_the_history_still_answers(world):
    world.cloud.exhaust()
    world.resume("c-n-0", jobs={7: "c-n-0"})
    for name in (7, "c-n-0.c.demo.internal"):
        report = why(world, name)
        assert report["cause"] == "stockout" and "Slurm cannot be read" in report["unread"][0]
    assert world.cli("why", 8).status == 1


def test_a_quota_that_can_never_fit_is_not_to_be_waited_for(world, owner):
    world.cloud.set_quota("C2_CPUS", 8)
    world.start()
    job = world.submit("-N3")
    requeued(world, job)
    for report in (why(world, job), owner(job, "--json").json):
        assert "too small for the job" in report["verdict"]
        assert report["advice"].startswith("Have that quota raised")


def test_a_limit_that_can_never_fit_is_not_to_be_waited_for(world):
    world.setup(top={"limits": {"max_nodes": 1}})
    world.start()
    job = world.submit("-N2")
    requeued(world, job)
    shown = page(world, job)
    assert "larger than one of this cluster's limits" in shown and "ones that are up" in shown
    assert "Wait for other VMs" not in shown and "job fits" not in shown


def test_what_the_cloud_says_of_every_zone_is_shown_once(world):
    world.cloud.switches.regional_tries_one_zone = True
    world.cloud.exhaust()
    world.resume("c-n-0", jobs={7: "c-n-0"})
    attempts = sum(each["event"] == "attempt_failed" for each in why(world, 7)["timeline"])
    timeline = page(world, 7).partition("Timeline")[2]
    assert attempts > 1 and timeline.count("as above") == attempts - 1
    assert timeline.count("does not have enough resources") == 1
    assert "as above" not in " ".join(world.cli("why", 7, "--all").out.split())


@pytest.mark.slow
def test_a_boot_failure_is_the_cause_for_every_task_that_shared_the_node(world):
    world.setup(node_count_dynamic_max=1, node_conf={"CPUs": 4})
    world.start(ResumeTimeout=8).break_boot("c-n-0")
    array = world.submit("--array=1-3")
    requeued(world, array)
    world.until(lambda: not world.cloud.names())
    tasks = [f"{array}_{number}" for number in (1, 2, 3)]
    world.until(lambda: not why(world, array)["obstacles"]["n"], "the node", syncing=True)
    for task in tasks:
        assert "boot_failed" in [each["event"] for each in why(world, task)["timeline"]]
    assert why(world, array)["parts"] == [
        {"jobs": tasks, "state": "PENDING", "cause": "boot_failure"}
    ]
    assert {why(world, task)["cause"] for task in tasks} == {"boot_failure"}


def test_a_cause_is_not_guessed_from_the_clouds_words(world, causes):
    world.setup(instance_template="no-permission")
    world.start()
    job = world.submit()
    requeued(world, job)
    assert "no-permission" in why(world, job)["detail"]
    assert causes(job) == causes("c-n-0") == {"invalid"}


def test_a_reclaimed_job_is_not_told_that_its_launch_failed(world, causes):
    world.setup(node_count_dynamic_max=1)
    world.start(SuspendTimeout=60)
    job = world.submit()
    world.until_job(job, "RUNNING")
    assert world.cli("reclaim", 1, "--requeue", "--yes").status == 0
    requeued(world, job)
    world.cluster.run("scancel", str(job))
    assert "reclaimed" in world.field(job, "admin_comment")
    assert causes(job) == {"ended"}


def test_a_node_that_has_been_told_to_power_down_is_not_called_up(world, causes):
    world.start()
    world.scontrol("update", "nodename=c-n-0", "state=POWER_UP")
    world.until_node("c-n-0", "IDLE", without=("POWERED_DOWN", "POWERING_UP", "POWER_UP"))
    world.scontrol("update", "nodename=c-n-0", "state=POWER_DOWN_FORCE", "reason=test")
    # Until its VM has gone, the administrator may be told of that instead.
    assert causes("c-n-0") - {"mismatch"} == {"off"}
