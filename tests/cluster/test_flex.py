"""Flex-start: a job queues for capacity, and nothing is left behind however that ends."""

import pytest

from tests.harness import NO_REQUEUE_ENDS, A

pytestmark = pytest.mark.cluster

GPU = "a4-highgpu-8g"


def flex(world, *, top=None, dws=None, **keys):
    """Start a cluster whose flex-start requests wait until the cloud is restocked."""
    dws_flex = {"enabled": True, **(dws or {})}
    world.setup(machine_type=GPU, dws_flex=dws_flex, exclusive=True, top=top, **keys)
    world.cloud.exhaust(model="FLEX_START")
    world.start(ResumeTimeout=3600)


def queued(world):
    return [each for each in world.cloud.resize_requests() if each["state"] == "ACCEPTED"]


def submit_and_queue(world, *options, **script):
    job = world.submit(*options, **script)
    world.until(lambda: f"-job-{job}-" in str(queued(world)), "a queued request")
    world.until(lambda: "flex-start" in world.field(job, "admin_comment"), syncing=True)
    return job


def leftovers(world):
    cloud = world.cloud
    templates = [each for each in cloud.templates() if each["name"] != "n"]
    return [*cloud.instances(), *cloud.groups(), *cloud.policies(), *templates]


def until_clean(world):
    world.until(lambda: not leftovers(world), "nothing left in the cloud", syncing=True)
    for node in ("c-n-0", "c-n-1"):
        world.until_node(node, "IDLE", "POWERED_DOWN", without=["DRAIN"], syncing=True)


def test_a_job_waits_in_the_queue_runs_and_leaves_nothing(world):
    flex(world, enable_placement=True, placement_max_distance=2)
    job = submit_and_queue(world, "-N2", script="true")
    assert world.cluster.job_state(job) == "CONFIGURING"
    assert not world.cloud.names()

    world.cloud.restock()
    world.until_job(job, "COMPLETED", syncing=True)
    assert world.field(job, "RestartCnt") == "0"
    assert [vm["scheduling"]["provisioningModel"] for vm in world.cloud.created] == [
        "FLEX_START"
    ] * 2
    until_clean(world)


def test_cancelling_the_job_cancels_the_request_and_frees_the_nodes(world):
    flex(world, zone_policy_allow=[A])
    job = submit_and_queue(world, "-N2")
    world.cluster.run("scancel", str(job))
    world.until_node("c-n-0", "IDLE")
    assert "its job was cancelled" in world.sync("--dry-run").out
    assert queued(world)

    until_clean(world)
    world.cloud.restock()
    assert not world.cloud.created


@pytest.mark.slow
def test_the_next_job_does_not_inherit_a_lifetime_cut_for_a_cancelled_one(world):
    flex(world, dws={"use_job_duration": True}, node_count_dynamic_max=1, boot_allowance=300)
    short = submit_and_queue(world, "-t", "20")
    assert queued(world)[0]["requestedRunDuration"] == {"seconds": "1500"}
    long = world.submit("-t", "600")
    world.cluster.run("scancel", str(short))
    world.until_job(long, "CONFIGURING")

    world.until(lambda: f"-job-{long}-" in str(queued(world)), "a new request", syncing=True)
    assert [each["requestedRunDuration"] for each in queued(world)] == [{"seconds": "36300"}]


@pytest.mark.slow
def test_a_failed_request_requeues_the_job_and_says_why(world):
    flex(world, zone_policy_allow=[A])
    job = submit_and_queue(world, "-N2")
    world.cloud.on_start = None
    world.cloud.add_instance("c-n-1", A, status="TERMINATED")
    world.cloud.restock()
    world.until(lambda: not queued(world), "the request to fail")
    world.cloud.vanish("c-n-1")

    world.until(lambda: world.field(job, "RestartCnt") == "1", "a requeue", syncing=True)
    assert "failed" in world.field(job, "admin_comment")
    assert "already exists" in world.field(job, "admin_comment")
    until_clean(world)


@pytest.mark.slow
def test_a_queued_request_counts_against_the_limits_until_it_is_cancelled(world):
    flex(world, top={"limits": {"max_gpus": 16}})
    first = submit_and_queue(world, "-N2")
    second = world.submit("-N1")
    world.until(lambda: "max_gpus" in world.field(second, "admin_comment"), "a refusal")
    assert len(queued(world)) == 1

    world.cluster.run("scancel", str(first))
    world.until(lambda: f"-job-{second}-" in str(queued(world)), "its request", syncing=True)
    assert [len(each["instances"]) for each in queued(world)] == [1]


@pytest.mark.slow
def test_teardown_cancels_a_request_that_a_job_waits_for_only_when_forced(world):
    flex(world, enable_placement=True)
    submit_and_queue(world, "-N2")
    assert world.cli("teardown", "--yes").status == 1
    assert queued(world)

    result = world.cli("teardown", "--yes", "--force")
    assert result.status == 0, result.err
    assert not leftovers(world)


@pytest.mark.slow
def test_resume_timeout_withdraws_the_request(world):
    world.setup(machine_type=GPU, dws_flex={"enabled": True})
    world.cloud.exhaust()
    world.start(ResumeTimeout=12, **NO_REQUEUE_ENDS)
    job = world.submit("--no-requeue")
    world.until(lambda: queued(world), "a queued request")
    world.until_job(job, "NODE_FAIL")
    world.until(lambda: not world.cloud.groups(), "the group to go")


@pytest.mark.slow
def test_the_bulk_form_runs_a_job_on_vms_with_a_lifetime(world):
    flex(world, dws={"use_bulk_insert": True, "max_run_duration": 7200})
    world.until_job(world.submit("-N2", script="true"), "COMPLETED")
    lifetimes = [vm["scheduling"]["maxRunDuration"] for vm in world.cloud.created]
    assert lifetimes == [{"seconds": "7200"}] * 2
    assert not world.cloud.count("*GroupManagers.*")
    until_clean(world)
