"""What newer releases of Slurm offer. Older ones do without."""

import re

import pytest

pytestmark = pytest.mark.cluster


def shown(world):
    nodes = world.scontrol("-o", "show", "node")
    return set(re.findall(r"NodeName=(\S+) .* InstanceId=(\S+) InstanceType=(\S+)", nodes))


def test_a_node_shows_its_vm_for_as_long_as_it_has_one(world, slurm_install):
    world.setup(node_count_dynamic_max=11, fallback=[{"machine_type": "n2-standard-8"}])
    world.start()
    jobs = [world.submit("-w", "c-n-[2,10]")]
    world.until_job(jobs[0], "RUNNING")
    world.cloud.exhaust(machine_type="c2-standard-8")
    jobs.append(world.submit("-w", "c-n-3"))
    world.until_job(jobs[1], "RUNNING")
    world.scontrol("update", "nodename=c-n-2", "state=DRAIN", "reason=a b", "comment=c d")
    is_new, first = slurm_install.version >= (23, 11), world.sync("--debug")
    assert (first.status, "InstanceId=" in first.err) == (0, is_new)
    vms = {
        (vm["name"], vm["id"], vm["machineType"].rpartition("/")[2])
        for vm in world.cloud.instances()
    }
    assert len({machine_type for *_, machine_type in vms}) == 2
    assert shown(world) == (vms if is_new else set())
    assert "InstanceId=" not in world.sync("--debug").err

    world.cluster.run("scancel", *map(str, jobs))
    world.until(lambda: not shown(world), "Slurm forgets the VMs")


@pytest.mark.slow
def test_a_no_requeue_job_outlives_a_failed_boot_but_never_runs_twice(world, slurm_install):
    if slurm_install.version < (25, 5):
        pytest.skip("requeue_on_resume_failure came with Slurm 25.05.")
    world.setup(template={"spot": True})
    world.start(ResumeTimeout=30).break_boot("c-n-0")
    unborn = world.submit("--no-requeue", "-w", "c-n-0")
    running = world.submit("--no-requeue", "-w", "c-n-1")
    world.until_job(running, "RUNNING")
    world.cloud.preempt("c-n-1")
    world.until_job(running, "NODE_FAIL", syncing=True)
    world.until(lambda: world.field(unborn, "RestartCnt") == "1", "the job is requeued")
    assert world.field(running, "RestartCnt") == "0"


def test_a_no_requeue_job_waits_out_a_stockout_and_stays_no_requeue(world, slurm_install):
    if slurm_install.version < (25, 5):
        pytest.skip("requeue_on_resume_failure came with Slurm 25.05.")
    world.cloud.exhaust()
    world.start()
    job = world.submit("--no-requeue")
    world.until(lambda: world.field(job, "RestartCnt") == "1", "the job is requeued")
    world.cloud.restock()
    world.until(lambda: world.cli("reopen") and world.cluster.job_state(job) == "RUNNING")
    assert world.field(job, "Requeue") == "0"
