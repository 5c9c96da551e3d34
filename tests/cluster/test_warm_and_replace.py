"""What spares, replacement and lifetimes rely on in real Slurm."""

import time

import pytest

pytestmark = pytest.mark.cluster

ONE_NODE = {"node_count_static": 1, "node_count_dynamic_max": 0}


def test_a_spare_outlasts_suspend_time(world):
    world.setup(warm=[{"spare": 1}])
    world.start(SuspendTime=12)
    world.until_node("c-n-0", "IDLE", without={"POWERING_UP", "POWERED_DOWN"}, syncing=True)
    end = time.time() + 18
    world.until(lambda: time.time() > end, "SuspendTime passes", syncing=True)
    assert len(world.cloud.created) == 1 and world.cloud.names() == ["c-n-0"]


def test_a_static_node_gets_a_new_vm_after_its_job_and_after_a_persons_drain(world):
    world.setup(**ONE_NODE)
    world.start(SuspendTime=600)
    first = world.submit()
    world.until_job(first, "RUNNING")
    world.cli("replace", "n", "--yes")
    second = world.submit(script="true")
    world.scontrol("reconfigure")
    world.sync()
    assert world.cluster.job_state(first) == "RUNNING" and len(world.cloud.created) == 1
    world.cluster.run("scancel", str(first))
    world.until_job(second, "COMPLETED", syncing=True)
    assert len(world.cloud.created) == 2

    world.scontrol("update", "nodename=c-n-0", "state=DOWN", "reason=bad host")
    world.cli("replace", "c-n-0", "--yes")
    world.until_job(world.submit(script="true"), "COMPLETED", syncing=True)
    assert len(world.cloud.created) == 3


def test_only_jobs_that_fit_a_vms_lifetime_or_have_no_limit_start_on_it(world):
    lifetime = {"maxRunDuration": {"seconds": "7200"}, "instanceTerminationAction": "DELETE"}
    world.setup(template={"scheduling": lifetime}, **ONE_NODE)
    world.start(SuspendTime=600)
    world.until_job(world.submit("-t", "180", script="true"), "COMPLETED")
    world.sync()
    long, short = world.submit("-t", "180"), world.submit("-t", "60", script="true")
    world.until_job(short, "COMPLETED")
    unlimited = world.submit()
    world.until(lambda: "warning" in world.field(unlimited, "admin_comment"), "it", syncing=True)
    assert world.field(unlimited, "TimeLimit") == "UNLIMITED"
    assert world.cluster.job_state(unlimited) == "RUNNING"
    assert world.cluster.job_state(long) == "PENDING"
