"""Under a limit a job waits, knows why, and starts when there is room."""

import re
from datetime import datetime

import pytest

from slurm_gcp.model.labels import label_value

pytestmark = pytest.mark.cluster


def deferred(world, job):
    """Wait until the job is kept in the queue, with no start time in the future."""

    def waits():
        kept = "slurm-gcp-saved" in world.field(job, "admin_comment")
        pending = set(world.cluster.job_state(job).split()) == {"PENDING"}
        return kept and pending and not any((world.state_dir / "claims").iterdir())

    world.until(waits, f"job {job} waits for room")
    (record, *_) = world.scontrol("-o", "show", "job", str(job)).splitlines()
    eligible = re.search(r"EligibleTime=(\S+)", record)[1]
    assert eligible == "Unknown" or datetime.fromisoformat(eligible) <= datetime.now()
    return world.field(job, "admin_comment")


def excluded(world, job):
    return world.cluster.run("squeue", "-h", "-j", str(job), "-o", "%x").strip()


def test_room_for_three_vms_gets_six_jobs_done(world):
    world.setup(exclusive=True, top={"limits": {"max_nodes": 3}})
    cluster, counts = world.start(), []
    boot = world.cloud.on_start

    def count_and_boot(vm):
        counts.append(len(world.cloud.created) - len(world.cloud.deleted))
        boot(vm)

    world.cloud.on_start = count_and_boot
    jobs = [world.submit(script="true") for _ in range(6)]
    for job in jobs:
        world.until_job(job, "COMPLETED", syncing=True, timeout=150)
    assert max(counts) == 3
    assert max(int(world.field(job, "RestartCnt")) for job in jobs) <= 1
    assert "slurm-gcp" not in cluster.run("scontrol", "show", "reservation")


@pytest.mark.parametrize("inside", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_one_accounts_limit_holds_up_nobody_else(world, inside):
    def limits(most):
        accounts = {"accounts": {"Physics/2": {"max_nodes": most}}}
        return {"limits": {"partitions": {"main": accounts}} if inside else accounts}

    world.setup(top=limits(1))
    world.start()
    world.until_job(world.submit("--account=Physics/2"), "RUNNING")
    for each in world.state_dir.glob("state.db*"):
        each.unlink()
    second = world.submit("--account=Physics/2")
    comment = deferred(world, second)
    key = f"limits.{'partitions.main.' * inside}accounts.physics/2.max_nodes"
    assert f"over {key} by 1" in comment and "as soon as there is room" in comment
    world.until_job(world.submit("--account=bio"), "RUNNING")
    assert "slurm-gcp" not in world.scontrol("show", "reservation")
    world.sync()
    assert deferred(world, second) and world.field(second, "RestartCnt") == "1"
    world.configure(world.config | limits(2))
    world.until_job(second, "RUNNING", syncing=True)


def test_idle_vms_that_are_too_few_do_not_wake_a_job(world):
    world.setup(top={"limits": {"max_nodes": 2}})
    world.start(SuspendTime=600)
    world.until_job(world.submit("-N2", script="true"), "COMPLETED")
    job = world.submit("-N3")
    deferred(world, job)
    for node in ("c-n-0", "c-n-1"):
        world.until_node(node, "IDLE", without=("COMPLETING", "POWERED_DOWN"))
    world.sync()
    assert "never fit" in deferred(world, job)
    assert world.field(job, "RestartCnt") == "1"


def test_an_idle_vm_that_a_job_cannot_use_makes_room_for_it(world):
    world.setup(top={"limits": {"max_nodes": 1}})
    world.start(SuspendTime=600)
    first = world.submit()
    world.until_job(first, "RUNNING")
    named = world.submit("-w", "c-n-5")
    deferred(world, named)
    world.cluster.run("scancel", str(first))
    world.until_job(named, "RUNNING", syncing=True)
    assert (world.cloud.names(), world.field(named, "RestartCnt")) == (["c-n-5"], "1")


def test_a_job_gets_its_own_exclusions_and_its_priority_back_after_a_lost_database(world):
    world.setup(top={"limits": {"max_nodes": 1}})
    world.start(PriorityType="priority/basic")
    job = world.submit("-N2", "--exclude=c-n-[0-1]")
    priority = world.field(job, "PriorityLong")
    deferred(world, job)
    world.until(lambda: world.field(job, "Reason") == "BadConstraints")
    for path in world.state_dir.glob("state.db*"):
        path.unlink()
    world.scontrol("update", "partitionname=main", "state=DOWN")
    world.configure(world.config | {"limits": {"max_nodes": 2}})
    assert world.sync("--json").json["jobs_woken"] == [str(job)]
    assert (excluded(world, job), world.field(job, "PriorityLong")) == ("c-n-[0-1]", priority)
    assert world.field(job, "admin_comment") in ("", "(null)")


def test_an_array_uses_the_vms_that_its_account_may_have_and_leaves_the_rest(world):
    world.setup(top={"limits": {"accounts": {"x": {"max_nodes": 2}}}})
    cluster = world.start(SuspendTime=600)
    array = world.submit("--account=x", "--array=1-16", script="true")
    world.until(lambda: "slurm-gcp-saved" in world.field(array, "admin_comment"))
    other = world.submit("--account=y")
    world.until_job(other, "RUNNING")
    world.until(lambda: set(cluster.job_state(array).split()) == {"COMPLETED"}, "every task")
    assert len(world.cloud.created) <= 3
    assert set(world.field(array, "RestartCnt").split()) <= {"0", "1"}


def test_a_heterogeneous_job_is_admitted_and_woken_whole(world):
    world.setup(exclusive=True, top={"limits": {"max_nodes": 1}})
    world.start()
    job = world.cluster.sbatch("-N1", ":", "-N1", "--wrap", "sleep 600")
    assert "2 more needed" in deferred(world, f"{job}+0")
    assert not world.inserts()
    world.configure(world.config | {"limits": {"max_nodes": 2}})
    world.until(lambda: world.cluster.job_state(job).split() == ["RUNNING"] * 2, syncing=True)


def test_an_exclusive_jobs_vm_and_disk_are_labelled_and_costed(world):
    world.setup(exclusive=True, top={"prices": {"c2-standard-8": 3600}})
    world.start()
    job = world.submit("--account=Physics/2")
    world.until_job(job, "RUNNING")
    user, account = world.field(job, "UserName"), world.field(job, "Account")
    properties = world.inserts()[0]["instanceProperties"]
    wanted = {
        "slurm_job_id": str(job),
        "slurm_user": label_value(user),
        "slurm_account": label_value(account),
        "slurm_partition": "main",
    }
    assert wanted["slurm_account"].startswith("physics-2--")
    assert world.cloud.instance("c-n-0")["labels"].items() >= wanted.items()
    assert properties["disks"][0]["initializeParams"]["labels"].items() >= wanted.items()

    def busy_row():
        rows = world.cli("cost", "--by", "account,user,job", "--json").json["rows"]
        return next((row for row in rows if row["busy_hours"]), None)

    row = world.until(busy_row, syncing=True)
    assert (row["account"], row["user"], row["job"]) == (account, user, str(job))
    assert row["busy_hours"] > 0 and row["shared_hours"] == 0
    assert row["estimated_cost"] == pytest.approx(row["vm_hours"] * 3600, abs=0.01)


def test_a_vm_that_two_jobs_share_is_charged_to_the_one_with_room(world):
    limits = {"accounts": {"physics": {"max_nodes": 0}}}
    world.setup(node_conf={"CPUs": 2}, top={"limits": limits})
    world.start(resume_program="/bin/true")
    for account in ("physics", "bio"):
        world.until_job(world.submit("-w", "c-n-0", f"--account={account}"), "CONFIGURING")
    assert world.resume("c-n-0", jobs={1: "c-n-0", 2: "c-n-0"}).status == 0
    assert [row["account"] for row in world.cli("cost", "--json").json["rows"]] == ["bio"]


def test_a_job_gets_its_room_while_the_site_has_a_reservation(world):
    world.setup(top={"limits": {"max_nodes": 3}})
    world.start(SuspendTime=600)
    first = world.submit("-N2", "--exclusive")
    world.until_job(first, "RUNNING")
    world.scontrol(
        *("create", "reservation", "ReservationName=class", "Users=root", "Nodes=c-n-9"),
        *("StartTime=now", "Duration=60"),
    )
    job = world.submit("-N4")
    deferred(world, job)
    # Slurm gives this reason, and not BadConstraints, when it has too few nodes left.
    world.until(lambda: world.field(job, "Reason") == "Reservation", syncing=True)
    assert world.cli("why", job, "--json").json["cause"] == "limit"
    world.configure(world.config | {"limits": {"max_nodes": 6}})
    world.until_job(job, "RUNNING", syncing=True)
