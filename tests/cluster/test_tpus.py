"""TPUs, from sbatch to deletion."""

import pytest

pytestmark = pytest.mark.cluster


def states(world):
    return [tpu["state"] for tpu in world.cloud.tpus()]


def until_clean(world, *nodes):
    world.until(lambda: not states(world), "no TPU is left", syncing=True)
    for node in nodes:
        world.until_node(node, "IDLE", "POWERED_DOWN", without=["DRAIN"], syncing=True)


def test_a_tpu_of_one_worker_runs_a_job_and_is_deleted(world):
    world.setup_tpus("v2-8", node_count_dynamic_max=2)
    world.start()
    world.until_job(world.submit(script="true"), "COMPLETED")
    assert world.cloud.count("tpu.nodes.create") == 1
    until_clean(world, "c-t-0")


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_tpu_of_four_workers_through_a_stockout_and_a_preemption(world):
    world.setup_tpus("v3-32", node_count_dynamic_max=4, preemptible=True, capacity_cooldown=8)
    world.cloud.exhaust()
    world.start()
    done = world.folder / "done"
    job = world.submit("-N4", script=f"until [ -e {done} ]; do sleep 0.2; done; srun true")
    world.until(lambda: "no more capacity" in world.field(job, "admin_comment"), "it is told")
    assert "stockout" in world.cli("why", job).out

    world.cloud.restock()
    world.until_job(job, "RUNNING", syncing=True)
    (first,) = world.cloud.tpus()
    world.cloud.preempt("c-t-2")
    world.until(lambda: "Preempted" in world.field(job, "admin_comment"), syncing=True)
    done.touch()
    world.until(lambda: "READY" in states(world), "another TPU", syncing=True)
    assert [tpu["id"] == first["id"] for tpu in world.cloud.tpus()] == [False]
    world.until_job(job, "COMPLETED", syncing=True)
    until_clean(world, "c-t-0", "c-t-3")
