"""A faulty host, from sbatch to the deletion of its VM."""

import pytest

from tests.harness import A

pytestmark = pytest.mark.cluster

NODE = "c-n-0"


def start(world, **settings):
    machine = {"machine_type": "a4-highgpu-8g"}
    world.cloud.add_reservation("pool", A, count=2, deploymentType="DENSE", **machine)
    pool = {"reservation_name": "projects/demo/reservations/pool", "zone_policy_allow": [A]}
    world.setup(
        node_count_dynamic_max=2, gpu_health_check=True, top={"orphan_grace": 1}, **pool, **machine
    )
    world.cloud.switches.report_seconds = 3
    world.start(**settings)


def until_reported_and_back(world, *, rejoins):
    deleted = world.cloud.deleted
    world.until(lambda: world.cloud.count("*.reportHostAsFaulty"), "the report", syncing=True)
    world.until(lambda: world.cloud.reported, "the report is done", syncing=not rejoins)
    if rejoins:
        # At this, Slurm 22.05 and 26.05 drop our reason.
        log = world.cluster.controller_log
        world.until(lambda: log.read_text().count("now responding") > 1, "the moved VM registers")
    world.until(lambda: NODE in [vm["name"] for vm in deleted], "the VM is deleted", syncing=True)
    assert [report["name"] for report in world.cloud.reported] == [NODE]
    world.until_node(NODE, "IDLE", "POWERED_DOWN", without=["DRAIN"], syncing=True)
    assert world.cloud.count("instances.reportHostAsFaulty") == 1


@pytest.mark.parametrize("suspend_time", [1, pytest.param(600, marks=pytest.mark.slow)])
def test_a_drained_nodes_host_is_reported_after_its_job_and_the_node_returns(world, suspend_time):
    start(world, SuspendTime=suspend_time)
    job = world.submit("-w", NODE, script="until [ -e go ]; do sleep .2; done")
    world.until_job(job, "RUNNING")
    world.scontrol("update", f"nodename={NODE}", "state=DRAIN", "reason=XID [79]")
    assert world.sync().status == 0
    assert not world.cloud.count("instances.reportHostAsFaulty")
    (world.cluster.folder / "go").touch()
    world.until_job(job, "COMPLETED")
    if suspend_time == 1:
        world.until(lambda: "must first report" in world.log("suspend"), "suspend spares the VM")
    until_reported_and_back(world, rejoins=suspend_time == 1)


@pytest.mark.slow
def test_a_vm_with_a_faulty_gpu_gets_no_job_and_its_host_is_reported(world):
    start(world, ResumeTimeout=600)
    world.cluster.break_boot(NODE)
    job = world.submit(script="true")
    world.until(lambda: NODE in world.cloud.names(), "the VM")
    line = "slurm-gcp: BOOT FAILED while checking the GPUs: faulty hardware: GPU 1 has 2 errors.\n"
    world.cloud.write_console(NODE, line)
    until_reported_and_back(world, rejoins=False)
    world.cluster.repair_boot(NODE)
    world.until_job(job, "COMPLETED", syncing=True)
