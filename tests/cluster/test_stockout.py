"""When capacity runs out, the job starts somewhere else, or waits and is told why."""

import subprocess
import time

import pytest

from slurm_gcp.sandbox.accounting import accounting
from slurm_gcp.sandbox.slurm_conf import Nodes
from tests.harness import NO_REQUEUE_ENDS, A, B

pytestmark = pytest.mark.cluster


@pytest.fixture(params=["http_answer", "operation"])
def either_path(request, world):
    world.cloud.switches.errors_in_operation = request.param == "operation"
    world.cloud.switches.regional_tries_one_zone = True


def two_nodesets(world, **keys):
    # Slurm 22.05 takes powered-down nodes by name, whatever their weight.
    world.setup({"n": world.nodeset(**keys), "o": world.nodeset("o", "n2-standard-8")})
    world.cloud.exhaust(machine_type="c2-standard-8")


def requeued(world, job, times=1):
    world.until(lambda: int(world.field(job, "RestartCnt")) >= times, "a requeue")


def test_the_job_starts_in_another_zone_with_no_requeue(world, either_path):
    world.cloud.exhaust(A)
    world.start()
    job = world.submit("-N2")
    world.until_job(job, "RUNNING")
    assert world.cloud.vms_by_zone() == {B: 2}
    assert world.field(job, "RestartCnt") == "0"


def test_with_no_spot_anywhere_the_job_starts_on_standard_vms(world, either_path):
    world.setup(template={"spot": True}, fallback=[{"provisioning_model": "STANDARD"}])
    world.cloud.exhaust(model="SPOT")
    world.start()
    world.until_job(world.submit("-N2"), "RUNNING")
    assert {vm["scheduling"]["provisioningModel"] for vm in world.cloud.created} == {"STANDARD"}


@pytest.mark.parametrize("nodes", [1, 3])
def test_the_job_moves_to_the_other_nodeset_without_slurms_delay(world, either_path, nodes):
    two_nodesets(world)
    world.start()
    job = world.submit(f"-N{nodes}")
    world.until_job(job, "RUNNING", timeout=60)
    assert [name[:3] for name in world.cloud.names()] == ["c-o"] * nodes
    assert world.field(job, "RestartCnt") == "1"
    world.until(lambda: world.field(job, "admin_comment") in ("", "(null)"), syncing=True)


def test_when_the_stockout_passes_the_job_runs_unaided(world, either_path):
    world.setup(capacity_cooldown=6)
    world.cloud.exhaust()
    world.start()
    job = world.submit("-N2")
    requeued(world, job)
    world.cloud.restock()
    world.until_job(job, "RUNNING", timeout=100)
    assert not world.cluster.run("sinfo", "-hR")


@pytest.mark.parametrize("epilog", [{}, {"EpilogSlurmctld": None}], ids=["conf", "no_epilog"])
def test_an_exclusive_job_outlives_a_stockout_at_a_site_with_gpus(world, epilog):
    gpus = Nodes(["gpu0"], {"Gres": "gpu:1"}, bootable=False)
    world.cloud.exhaust()
    world.start(GresTypes="gpu", more_nodes=[gpus], **epilog)
    job = world.submit("-N2", "--exclusive")
    requeued(world, job)
    world.until_job(job, "PENDING")
    world.cloud.restock()
    world.cli("reopen")
    world.until_job(job, "RUNNING", timeout=60)


def test_a_job_that_can_never_fit_the_quota_is_told_the_numbers(world, either_path):
    world.cloud.set_quota("C2_CPUS", 12)
    world.start()
    job = world.submit("-N2")
    requeued(world, job)
    assert "quota C2_CPUS: it needs 16, and the limit is 12" in world.field(job, "admin_comment")
    small = world.submit(script="true")
    world.until_job(small, "COMPLETED", timeout=60)
    assert len(world.cloud.created) == 1
    assert len(world.inserts()) == 2
    assert world.field(job, "RestartCnt") == "1"


def test_the_sites_comment_and_an_administrators_drain_survive(world):
    world.cloud.exhaust()
    world.start(SlurmctldParameters="cloud_reg_addrs,power_save_interval=1,idle_on_node_suspend")
    world.scontrol("update", "nodename=c-n-5", "state=DRAIN", "reason=bad disk")
    job = world.submit("--hold")
    world.scontrol("update", f"jobid={job}", "AdminComment=ticket 7")
    world.scontrol("release", str(job))
    requeued(world, job)
    comment = world.field(job, "admin_comment")
    assert comment.startswith("ticket 7 [slurm-gcp: nodeset n: stockout: no capacity for 1 VM")
    assert A in comment and "tried again" in comment
    world.cloud.restock()
    assert world.cli("reopen", "n").status == 0
    world.until_job(job, "RUNNING", timeout=60)
    world.until(lambda: world.field(job, "admin_comment") == "ticket 7", syncing=True)
    assert world.reason("c-n-5") == "bad disk" and "DRAIN" in world.cluster.node_state("c-n-5")


def test_with_nowhere_to_go_the_job_waits_quietly(world):
    world.cloud.exhaust()
    world.start()
    job = world.submit()
    requeued(world, job)
    world.until_node("c-n-0", "POWERED_DOWN")
    time.sleep(4)  # Several scheduler passes, in which nothing must happen.
    assert (world.cluster.job_state(job), world.field(job, "RestartCnt")) == ("PENDING", "1")
    assert "Held" not in world.field(job, "Reason")


def test_a_later_task_of_an_array_keeps_its_own_start_time(world):
    two_nodesets(world)
    world.start()
    job = world.submit("--array=1-3", "--hold")
    world.scontrol("update", f"jobid={job}_1", "StartTime=now+3600")
    world.scontrol("release", str(job))
    for task in (2, 3):
        world.until_job(f"{job}_{task}", "RUNNING", timeout=60)
        assert world.field(f"{job}_{task}", "RestartCnt") == "1"
    assert world.field(f"{job}_1", "Reason") == "BeginTime"


@pytest.mark.parametrize("nodes", [("c-n-0", "c-o-0"), ("c-o-0", "c-n-0")], ids=["first", "second"])
@pytest.mark.slow
def test_a_heterogeneous_job_is_requeued_whole_whichever_part_fails(world, nodes):
    two_nodesets(world, capacity_cooldown=10)
    world.start()
    job = world.submit("-w", nodes[0], ":", "-w", nodes[1])
    world.until(lambda: world.field(job, "RestartCnt").split() == ["1", "1"], "both are requeued")
    world.until(lambda: not world.cloud.names(), "no VM idles")
    world.cloud.restock()
    world.until(
        lambda: world.cluster.job_state(job).split() == ["RUNNING"] * 2, "both run", syncing=True
    )


def test_a_job_placed_on_a_booting_node_moves_too(world):
    two_nodesets(world, node_conf={"CPUs": 2})
    world.cloud.switches.errors_in_operation = True
    world.cloud.switches.operation_seconds = 1
    world.start()
    first = world.submit()
    world.until(world.inserts, "the first insert")
    second = world.submit()
    for job in (first, second):
        world.until_job(job, "RUNNING", timeout=60)


def test_srun_is_told_and_gets_its_node_when_capacity_returns(world):
    world.cloud.exhaust()
    cluster = world.start()
    command = [cluster.bin_dir / "srun", "echo", "ran"]
    output = world.folder / "srun.txt"
    with output.open("w") as file:
        srun = subprocess.Popen(command, env=cluster.env, stdout=file, stderr=file)
    try:
        world.until(lambda: "no capacity" in output.read_text(), "srun hears of it")
        world.cloud.restock()
        assert srun.wait(90) == 0
    finally:
        srun.kill()
    assert output.read_text().endswith("ran\n")


def test_a_no_requeue_job_ends_only_when_time_runs_out(world):
    world.setup(zone_policy_allow=[A], boot_allowance=110)
    world.cloud.exhaust()
    world.start(**NO_REQUEUE_ENDS)
    job = world.submit("--no-requeue")
    world.until_job(job, "NODE_FAIL", timeout=60)
    assert len(world.inserts()) > 1
    assert "cannot be requeued" in world.field(job, "admin_comment")


def test_throttling_starts_no_cooldown(world):
    world.cloud.inject("*.bulkInsert", "rate_limit", "rate_limit")
    world.start()
    world.until_job(world.submit(), "RUNNING")
    assert "slurm-gcp" not in world.scontrol("show", "reservation")


@pytest.mark.slow
def test_the_cooldown_works_under_enforced_associations(world, slurm_install):
    two_nodesets(world)
    with accounting(world.folder / "accounting", slurm_install) as database:
        database.add_account("physics")
        database.add_user(
            subprocess.check_output(["id", "-un"], text=True).strip(), account="physics"
        )
        world.start(**database.settings)
        job = world.submit("-N2", "--account=physics")
        world.until_job(job, "RUNNING", timeout=60)
        assert "slurm-gcp-cooldown-n" in world.scontrol("show", "reservation")
        assert world.cloud.names() == ["c-o-0", "c-o-1"]


def test_large_jobs_and_a_drained_node_do_not_shut_a_small_job_out(world):
    world.cloud.set_quota("C2_CPUS", 8)
    world.start()
    world.scontrol("update", "nodename=c-n-0", "state=DRAIN", "reason=bad disk")
    for nodes in (3, 2):
        # The second may be kept in the queue before Slurm has ever placed it.
        job = world.submit(f"-N{nodes}")
        world.until(lambda job=job: "slurm-gcp-saved" in world.field(job, "admin_comment"))
    world.until_job(world.submit(), "RUNNING", timeout=60)


def test_a_job_moves_to_its_other_partition(world):
    partitions = {name: {"partition_nodeset": [name]} for name in "no"}
    nodesets = {"n": world.nodeset(), "o": world.nodeset("o", "n2-standard-8")}
    world.setup(nodesets, top={"partitions": partitions})
    world.cloud.exhaust(machine_type="c2-standard-8")
    world.start()
    job = world.submit("-N2", "-p", "n,o")
    world.until_job(job, "RUNNING", timeout=60)
    assert world.field(job, "RestartCnt") == "1"


def test_without_squeue_a_release_spares_a_node_that_another_job_runs_on(world):
    world.setup(node_conf={"CPUs": 2})
    cluster = world.start()
    running = world.submit("-w", "c-n-0")
    world.until_job(running, "RUNNING")
    world.cloud.exhaust()
    only_scontrol = world.folder / "only-scontrol"
    only_scontrol.mkdir()
    (only_scontrol / "scontrol").symlink_to(cluster.bin_dir / "scontrol")
    text = world.config_path.read_text()
    world.config_path.write_text(text.replace(str(cluster.bin_dir), str(only_scontrol)))
    assert world.resume("c-n-1", jobs={99: "c-n-[0-1]"}).status == 1
    assert (cluster.job_state(running), world.field(running, "RestartCnt")) == ("RUNNING", "0")


def test_releasing_nodes_that_have_no_address_makes_slurm_look_none_up(world):
    world.cloud.exhaust()
    cluster = world.start()
    world.scontrol("update", "nodename=c-n-[0-1]", "nodeaddr=c-n-0,c-n-1")
    requeued(world, world.submit("-w", "c-n-[0-1]"))
    world.until_node("c-n-1", "POWERED_DOWN")
    assert "Unable to resolve" not in cluster.controller_log.read_text()
    assert "NodeAddr=c-n-1 " in world.scontrol("show", "node", "c-n-1")
