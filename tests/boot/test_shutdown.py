"""shutdown.sh against real Slurm, as the metadata of a VM that runs a job holds it."""

import subprocess

import pytest

from tests.boot.machine import MetadataServer

pytestmark = pytest.mark.cluster

# The trap exits with success, which would end a job that was only signalled.
JOB = """
trap 'sleep 1; echo saved >>events; exit 0' TERM
echo "run ${SLURM_RESTART_COUNT:-0}" >>events
sleep 600 & wait
"""
NODE = "c-n-0"


def events(world):
    file = world.cluster.folder / "events"
    return file.read_text().splitlines() if file.exists() else []


def running_job(world, *options):
    world.setup(top={"enable_shutdown_script": True})
    world.start()
    job = world.submit(*options, script=JOB)
    world.until(lambda: events(world), "the job runs")
    return job


def shut_down(world, *, preempted):
    items = world.inserts()[0]["instanceProperties"]["metadata"]["items"]
    script = next(each["value"] for each in items if each["key"] == "shutdown-script")
    with MetadataServer(NODE) as metadata:
        metadata.values["preempted"] = "TRUE" if preempted else "FALSE"
        env = world.cluster.env | {"GCE_METADATA_HOST": metadata.host}
        subprocess.run(["bash", "-c", script], env=env, check=True, timeout=60)


def test_a_job_is_warned_and_runs_again_but_only_on_a_preemption(world):
    job = running_job(world)

    shut_down(world, preempted=False)
    assert world.cluster.job_state(job) == "RUNNING"
    assert world.cluster.node_state(NODE).isdisjoint({"DOWN", "DRAIN"})

    shut_down(world, preempted=True)
    assert events(world)[:2] == ["run 0", "saved"]
    assert world.reason(NODE).startswith("Preempted instance")
    world.until(lambda: "run 1" in events(world), "the job runs again, without the usual delay")

    world.cloud.preempt(NODE)
    world.until_node(NODE, "POWERED_DOWN", without=["DOWN", "DRAIN"], syncing=True)


def test_an_administrators_mark_stays_and_a_job_that_cannot_be_requeued_is_still_warned(world):
    job = running_job(world, "--no-requeue")
    world.scontrol("update", f"nodename={NODE}", "state=drain", "reason=bad disk")

    shut_down(world, preempted=True)

    assert events(world) == ["run 0", "saved"]
    assert world.field(job, "RestartCnt") == "0"
    assert world.reason(NODE) == "bad disk"
    assert "DOWN" not in world.cluster.node_state(NODE)


def test_a_node_that_was_to_power_down_after_its_job_is_marked_too(world):
    running_job(world)
    world.scontrol("update", f"nodename={NODE}", "state=power_down")

    shut_down(world, preempted=True)

    assert world.reason(NODE).startswith("Preempted instance")


def test_a_job_gets_the_whole_of_a_long_notice(world):
    notice = {"preemptionNoticeDuration": {"seconds": "120"}}
    world.setup(template={"spot": True, "scheduling": notice})
    world.start()
    assert "KillWait=120" in world.cli("doctor").out
    job = world.submit(script=JOB)
    world.until(lambda: events(world), "the job runs")
    items = {item["key"]: item["value"] for item in world.cloud.instance(NODE)["metadata"]["items"]}

    with MetadataServer(NODE) as metadata:
        env = world.cluster.env | {"GCE_METADATA_HOST": metadata.host}
        script, seconds = items["slurm_gcp_notice_script"], items["slurm_gcp_notice_seconds"]
        with subprocess.Popen(["bash", "-c", script, "notice", seconds], env=env) as watcher:
            try:
                world.sync()
                assert watcher.poll() is None and world.cluster.job_state(job) == "RUNNING"
                metadata.values["preempted"] = "TRUE"
                assert watcher.wait(timeout=60) == 0
            finally:
                watcher.kill()

    assert events(world)[:2] == ["run 0", "saved"]
    world.until(lambda: "run 1" in events(world), "the job runs again", syncing=True)
    assert len(world.cloud.created) == 2
