"""The main job: Slurm asks for nodes, VMs appear, the job runs, the VMs go."""

import pytest

from slurm_gcp.sandbox.emulator import Fault
from tests.harness import OURS, A

pytestmark = pytest.mark.cluster


def test_a_job_runs_on_compactly_placed_vms_which_then_go(world):
    world.setup(enable_placement=True, exclusive=True)
    world.start()
    job = world.submit("-N3", script="srun true")
    world.until_job(job, "COMPLETED")
    assert len(world.cloud.created) == 3
    for vm in world.cloud.created:
        assert vm["labels"]["slurm_job_id"] == str(job)
        assert vm["resourcePolicies"][0].endswith(f"/c-slurmgcp-managed-n-{job}-0")
    world.until(lambda: not world.cloud.names(), "the VMs go")
    world.until(lambda: not world.cloud.policies(), "the policy goes", syncing=True)


def test_the_tasks_of_an_array_share_a_call_and_its_id(world):
    world.setup(exclusive=True)
    world.start(SlurmctldParameters="cloud_reg_addrs,power_save_interval=3")
    job = world.submit("--array=1-6")
    world.until(lambda: len(world.cloud.names()) == 6, "six VMs")
    assert {vm["labels"]["slurm_job_id"] for vm in world.cloud.instances()} == {str(job)}
    assert len(world.inserts()) <= 2


def test_a_bad_template_frees_the_job_at_once_with_the_reason(world):
    world.setup(instance_template="projects/demo/global/instanceTemplates/missing")
    world.start()
    job = world.submit()
    world.until(lambda: world.field(job, "RestartCnt") == "1", "a requeue", timeout=60)
    assert "missing" in world.field(job, "admin_comment")
    assert world.reason("c-n-0").startswith("GCP Error: ")
    world.until_node("c-n-0", "IDLE", "POWERED_DOWN")


def test_quotes_and_newlines_in_the_clouds_words_still_reach_the_node(world):
    refusal = Fault(400, "invalid", 'it\'s "bad"\nState=IDLE; $(x)')
    world.cloud.inject("*.bulkInsert", refusal, refusal)
    # Slurm 22.05 drops the reason when suspend makes the node usable again.
    world.start(suspend_program="/bin/true")
    job = world.submit()
    world.until(lambda: world.field(job, "RestartCnt") == "1", "a requeue")
    assert world.reason("c-n-0") == "GCP Error: invalid: it's 'bad' State=IDLE; $(x)"


def test_by_hand_nothing_harms_a_running_job_unless_forced(world):
    world.start()
    job = world.submit("-w", "c-n-0")
    world.until_job(job, "RUNNING")
    assert world.resume("c-n-0").status == 0
    refused = world.cli("suspend", "c-n-0")
    assert refused.status == 1 and "--force" in refused.out
    assert not world.cloud.deleted
    assert world.cli("suspend", "c-n-0", "--force").status == 0
    assert not world.cloud.names()


def test_a_running_leftover_is_replaced_and_the_job_runs(world):
    world.cloud.add_instance("c-n-0", A, labels=OURS, age=3600)
    old = world.cloud.instance("c-n-0")
    world.start()
    world.until_job(world.submit("-w", "c-n-0", script="true"), "COMPLETED")
    assert world.cloud.deleted[0]["id"] == old["id"]


def test_a_slow_insert_outlives_a_reconfigure_and_a_restart(world):
    world.cloud.switches.operation_seconds = 6
    cluster = world.start()
    job = world.submit(script="true")
    world.until(world.inserts, "the insert")
    world.scontrol("reconfigure")
    assert "created" not in world.log("resume")
    cluster.stop_controller()
    cluster.start_controller()
    world.until_job(job, "COMPLETED")
    world.until(lambda: "created 1 VM" in world.log("resume"), "the resume ends")
    world.until(lambda: not list((world.state_dir / "claims").iterdir()), "nothing is left")
