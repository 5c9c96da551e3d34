"""Faults and bad edits that need no person, on real Slurm."""

import socket
import time

import pytest

from tests.harness import OURS

pytestmark = pytest.mark.cluster


def running_job(world, *options):
    job = world.submit(*options)
    world.until_job(job, "RUNNING")
    return job


def problems(world):
    report = world.cli("status", "--json")
    assert report.status == bool(report.json["problems"])
    return {problem["kind"]: problem["message"] for problem in report.json["problems"]}


def failed_checks(world):
    findings = world.cli("doctor", "--json").json["findings"]
    return [f"{f['subject']}: {f['message']}" for f in findings if f["status"] == "failed"]


def fails_once(world):
    script = world.folder / "fails-once"
    script.write_text(f"#!/bin/sh\n! /bin/mkdir {script}.done\n")
    script.chmod(0o755)
    return script


def is_unharmed(world, job):
    return (world.cluster.job_state(job), world.field(job, "RestartCnt")) == ("RUNNING", "0")


def test_a_failed_epilog_gets_a_static_node_a_new_vm(world):
    world.setup(node_count_static=1, node_count_dynamic_max=0)
    world.start(Epilog=fails_once(world))
    world.submit(script="true")
    world.until_node("c-n-0", "DRAIN", "IDLE")
    assert "failed" in problems(world)
    world.until(lambda: len(world.cloud.created) > 1, "a new VM", syncing=True)
    world.until_job(world.submit(script="true"), "COMPLETED", syncing=True)
    assert len(world.cloud.created) == 2 and "Epilog error" in world.cli("why", "c-n-0").out


def test_a_failed_prolog_costs_neither_the_node_nor_the_job(world):
    world.setup(node_count_dynamic_max=1)
    world.start(Prolog=fails_once(world), AuthInfo="cred_expire=5")
    job = world.submit(script="true")
    # With no sync, Slurm powers the drained node down by itself.
    world.until_node("c-n-0", "DRAIN", "POWERED_DOWN")
    assert "Prolog error" in world.log("suspend")
    world.until_job(job, "COMPLETED", syncing=True)


def test_a_health_checks_drain_waits_for_the_job_and_a_persons_mark_stays(world):
    world.setup(top={"health_check_reasons": ["NHC:"]})
    world.start(SuspendTime=600)
    job = running_job(world, "-w", "c-n-0")
    world.scontrol("update", "nodename=c-n-0", "state=DRAIN", "reason=NHC: /home is gone")
    mark = "Not responding to ssh, keep off"
    world.scontrol("update", "nodename=c-n-1", "state=DOWN", f"reason={mark}")
    world.sync()
    assert is_unharmed(world, job) and world.reason("c-n-0") == "NHC: /home is gone"
    world.cluster.run("scancel", str(job))
    world.until_node("c-n-0", "POWERED_DOWN", without={"DRAIN"}, syncing=True)
    assert not world.cloud.names()
    assert "DOWN" in world.cluster.node_state("c-n-1") and world.reason("c-n-1") == mark


def test_a_stopped_nodeset_tries_a_new_template_and_reopens(world):
    world.setup(max_boot_failures=1, node_count_dynamic_max=2)
    world.start().break_boot("c-n-[0-1]")
    world.scontrol("update", "nodename=c-n-0", "state=POWER_UP")
    world.until(lambda: "c-n-0: created" in world.log("resume"), "its VM")
    world.cloud.stop("c-n-0")
    world.until(lambda: "boot failures" in world.reason("c-n-1"), "the stop", syncing=True)
    job = world.submit(script="true")
    world.cluster.repair_boot("c-n-[0-1]")
    world.setup(max_boot_failures=1, node_count_dynamic_max=2, name="mended")
    world.until_job(job, "COMPLETED", syncing=True)
    assert "stop" not in problems(world)


@pytest.mark.slow
def test_a_controller_that_is_down_through_a_boot_stops_nothing(world):
    world.setup(max_boot_failures=2)
    cluster = world.start(ResumeTimeout=12)
    cluster.break_boot("c-n-[0-1]")
    world.submit("-N2")
    world.until(lambda: "c-n-[0-1]: created" in world.log("resume"), "the VMs")
    made = time.time()
    cluster.stop_controller()
    world.until(lambda: time.time() > made + 13, "ResumeTimeout passes")
    cluster.start_controller()
    world.until(lambda: not world.cloud.names(), "the VMs go")
    assert "the controller was away" in world.log("suspend") and "stop" not in problems(world)


def test_with_a_broken_configuration_vms_are_deleted_and_none_is_made(world):
    world.start()
    job = running_job(world)
    world.configure(world.config | {"prices": {"c2-standard-8": "$3.0"}})
    assert "$3.0" in problems(world)["config"]
    second = world.submit()
    world.until(lambda: "does not load" in world.field(second, "admin_comment"), "it is told")
    world.cluster.run("scancel", str(second), str(job))
    world.until(lambda: not world.cloud.names(), "suspend deletes the VM")
    assert "does not load" in world.log("suspend") and len(world.cloud.created) == 1

    # Nothing is left of the file, not even the name of the state folder.
    world.config_path.write_text("")
    world.cluster.break_boot("c-n-7")
    world.cloud.add_instance("c-n-7", "us-central1-a", labels=OURS, age=600)
    assert world.sync().status == 1 and not world.cloud.names()


def rename_controller(world):
    conf, name = world.cluster.conf, socket.gethostname().partition(".")[0]
    conf.write_text(conf.read_text().replace(f"SlurmctldHost={name}(", "SlurmctldHost=localhost("))


@pytest.mark.parametrize(
    "edit",
    [
        lambda world: world.configure(world.config | {"project": "other"}),
        lambda world: world.configure(world.config | {"slurm_cluster_name": "d"}),
        rename_controller,
    ],
    ids=["project", "cluster", "controller"],
)
@pytest.mark.slow
def test_a_change_of_identity_harms_no_job_and_loses_no_vm(world, edit):
    world.start()
    job = running_job(world)
    edit(world)
    world.sync()
    assert is_unharmed(world, job) and world.cloud.names() == ["c-n-0"]
    assert "c-n-0" in problems(world)["former"]
    world.cluster.run("scancel", str(job))
    world.until(lambda: not world.cloud.names(), "suspend deletes the VM")
    world.sync()
    assert "former" not in problems(world)


def test_vms_that_vanish_together_are_doubted_while_their_slurmds_answer(world):
    world.start()
    job = running_job(world, "-N3")
    on_stop, world.cloud.on_stop = world.cloud.on_stop, lambda vm: None
    for name in world.cloud.names():
        world.cloud.vanish(name)
    assert world.sync().status == 1 and is_unharmed(world, job)
    assert "their slurmds answer" in problems(world)["unread"]
    for number in range(3):
        on_stop({"name": f"c-n-{number}"})
    world.until(lambda: world.field(job, "RestartCnt") == "1", "the requeue", syncing=True)


def test_a_node_that_left_the_configuration_is_given_back_and_kept_off(world):
    world.setup(node_count_dynamic_max=4)
    world.start()
    world.setup(node_count_dynamic_max=2)
    assert "c-n-[2-3]" in problems(world)["nodes"]
    assert any("c-n-[2-3]" in finding for finding in failed_checks(world))
    job = world.submit("-w", "c-n-[1-2]")
    world.until(lambda: "configuration" in world.field(job, "admin_comment"), "it is told")
    assert "DRAIN" in world.cluster.node_state("c-n-3")
    world.until_node("c-n-2", "DRAIN", syncing=True)
    assert world.cluster.job_state(job) == "PENDING" and not world.inserts()
    world.setup(node_count_dynamic_max=4)
    world.until_job(world.submit("-w", "c-n-3"), "RUNNING", syncing=True)


def test_a_template_that_is_smaller_than_slurms_node_is_refused(world):
    world.setup(machine_type="c2-standard-60", node_conf={"CPUs": 60})
    world.start()
    world.setup(machine_type="c2-standard-8", name="small")
    assert "60 CPUs" in problems(world)["nodes"]
    assert any("60 CPUs" in finding for finding in failed_checks(world))
    job = world.submit()
    world.until(lambda: "60 CPUs" in world.field(job, "admin_comment"), "it is told")
    assert not world.inserts()
