"""VMs from before a change of project, cluster name or controller."""

import re

from tests.harness import A


def running_job(sim, seconds=600):
    job = sim.submit(script=f"sleep {seconds}")
    sim.until_job(job, "RUNNING")
    return job


def kinds(sim):
    return [problem["kind"] for problem in sim.cli("status", "--json").json["problems"]]


def test_an_old_vm_counts_against_limits_and_sync_deletes_it_if_suspend_does_not(sim):
    sim.setup(top={"limits": {"max_nodes": 1}})
    sim.start(SuspendProgram=None)
    job = running_job(sim)
    conf = sim.cluster.conf_path
    conf.write_text(re.sub(r"SlurmctldHost=[^(]+", "SlurmctldHost=new", conf.read_text()))
    theirs = sim.cloud.instance("c-n-0")["labels"]
    sim.cluster.break_boot("c-n-7")
    sim.cloud.add_instance("c-n-7", A, labels=theirs, age=600)
    sim.advance(60)
    assert sim.resume("c-n-5").status == 1
    sim.until_job(job, "COMPLETED")
    sim.until(lambda: "c-n-0" not in sim.cloud.names(), "the old VM goes")
    # The old controller may still run, and this VM never spoke to ours.
    assert sim.cloud.names() == ["c-n-7"] and len(sim.cluster.runs_of(job)) == 1
    assert "former" in kinds(sim)


def test_after_a_new_cluster_name_and_a_restart_the_old_vms_are_deleted(sim):
    sim.start()
    sim.until_job(running_job(sim, 100), "COMPLETED")
    sim.configure(sim.config | {"slurm_cluster_name": "d"})
    conf = sim.cluster.conf_path
    conf.write_text(conf.read_text().replace("c-n-", "d-n-"))
    sim.cluster.start_controller()
    sim.until(lambda: not sim.cloud.names(), "the old VM goes", timeout=200)
    assert kinds(sim) == []


def test_teardown_includes_the_old_projects_vms(sim):
    sim.start()
    running_job(sim)
    sim.configure(sim.config | {"project": "other"})
    assert sim.cli("teardown", "--yes").status == 1 and sim.cloud.names()
    sim.cli("teardown", "--yes", "--force")
    assert not sim.cloud.names()


def test_a_typo_that_is_put_right_leaves_no_trace(sim):
    sim.start()
    job = running_job(sim)
    sim.configure(sim.config | {"project": "dmeo"})
    sim.advance(100)
    assert "former" in kinds(sim)
    sim.configure(sim.config)
    sim.advance(70)
    assert kinds(sim) == [] and sim.cluster.job(job).restarts == 0


def test_an_old_project_that_cannot_be_read_is_reported_until_it_is_forgotten(sim):
    sim.start()
    job = running_job(sim)
    sim.configure(sim.config | {"project": "other"})
    sim.cloud.make_unreachable(sim.cloud.instance("c-n-0")["zone"].rpartition("/")[2])
    assert "--forget-old-vms" in sim.sync().err and sim.cluster.job(job).restarts == 0
    assert "--forget-old-vms" not in sim.sync("--forget-old-vms").err
