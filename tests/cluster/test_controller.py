"""What we say to Slurm and read from it, where its commands are particular."""

import os
import time

import pytest

from slurm_gcp.model.cluster import HOLDING_NODES
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.sandbox.cluster import Nodes, Partition, PrivateCluster
from slurm_gcp.slurm import needs
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.controller import Slurm
from slurm_gcp.slurm.inventory import take_inventory

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, slurm_install):
    folder = tmp_path_factory.mktemp("cluster")
    for number in range(3):
        (folder / f"gpu{number}").symlink_to(os.devnull)
    (folder / "gres.conf").write_text(f"NodeName=g Name=gpu Type=t4 File={folder}/gpu[0-2]\n")
    with PrivateCluster(
        folder,
        slurm_install,
        nodes=[Nodes("n[0-9]", bootable=False), Nodes("g", {"Gres": "gpu:t4:3"}, cloud=False)],
        partitions=[Partition("main")],
        resume_program="/bin/true",
        suspend_program="/bin/true",
        settings={"GresTypes": "gpu"},
    ) as started:
        yield started


@pytest.fixture
def slurm(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
    return Slurm(Commands(str(cluster.bin_dir)))


def held(cluster, *options):
    return cluster.sbatch("--hold", *options, "--wrap", "true")


def configuring(cluster, *options):
    job = cluster.sbatch(*options, "--wrap", "true")
    cluster.wait_until(lambda: cluster.job_state(job) == "CONFIGURING", "the job has its node")
    return job


@pytest.mark.parametrize("tasks", ["1-100%5", "1-99:2", ",".join(str(n * n) for n in range(30))])
def test_a_waiting_array_is_told_as_one_job_along_with_its_neighbour(cluster, slurm, tasks):
    ids = {held(cluster, f"--array={tasks}"), held(cluster)}
    slurm.set_admin_comment([job for job in slurm.jobs() if job.id in ids], "closed")
    told = [job for job in slurm.jobs() if (job.array_id or job.id) in ids]
    assert [job.admin_comment for job in told] == ["[slurm-gcp: closed]"] * 2


def test_a_job_that_has_just_ended_does_not_keep_the_others_from_being_told(cluster, slurm):
    ended, waiting = held(cluster), held(cluster)
    cluster.run("scontrol", "update", f"jobid={waiting}", "AdminComment=ticket 7")
    jobs = sorted(slurm.jobs(ids=[ended, waiting]), key=lambda job: job.id)
    cluster.run("scancel", str(ended))
    slurm.set_admin_comment(jobs, "closed")
    assert slurm.jobs(ids=[waiting])[0].admin_comment == "ticket 7 [slurm-gcp: closed]"


def test_a_refused_requeue_is_not_hidden_by_a_job_that_needed_none(cluster, slurm):
    waiting = held(cluster)
    slurm.requeue([waiting])
    with pytest.raises(SlurmError, match="disabled"):
        slurm.requeue([waiting, configuring(cluster, "--no-requeue", "-w", "n0")])


def test_times_are_right_in_the_hour_that_repeats_when_the_clocks_go_back(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
            time.tzset()
            slurm, job = Slurm(Commands(str(cluster.bin_dir))), held(cluster)
            # Both are 01:30 on 2 November 2036.
            for moment in (2109216600, 2109220200):
                slurm.set_start(slurm.jobs(ids=[job]), moment)
                slurm.reserve("clocks", ["n9"], end=moment)
                assert slurm.jobs(ids=[job])[0].eligible == moment
                assert [each.end for each in slurm.reservations()] == [moment]
    finally:
        time.tzset()


def test_gpus_in_use_are_counted_without_accounting(cluster, slurm):
    job = cluster.sbatch("--gres=gpu:2", "--wrap", "sleep 600")
    cluster.wait_until(lambda: cluster.job_state(job) == "RUNNING", "the job runs")
    use = take_inventory(slurm).use["g"]
    assert (use.gpus, use.gpus_in_use) == (3, 2)


@pytest.mark.parametrize("option", ["--job-name", "--comment"])
@pytest.mark.parametrize("text", ["two\nlines", "x NumNodes=1-9 NumCPUs=1 MinMemoryNode=1"])
def test_a_users_text_changes_nothing_that_the_job_asks_for(cluster, slurm, option, text):
    job = held(cluster, "-N2-3", "--mem-per-cpu=10", option, text)
    ((_, asked),) = needs.pending(slurm, job)
    assert (asked.max_nodes, asked.memory_is_per_cpu) == (3, True)


def test_a_node_that_has_just_got_a_job_keeps_it_when_set_idle(cluster, slurm):
    job = configuring(cluster, "-w", "n7")
    slurm.set_state(["n7"], "IDLE", "too late")
    assert job in [each.id for each in slurm.jobs(states=",".join(HOLDING_NODES))]


def test_one_nodes_state_reads_the_same_by_the_quick_way(cluster, slurm):
    configuring(cluster, "-w", "n8")
    # A node gets its job a moment before it starts to boot.
    cluster.wait_until(lambda: "POWERING_UP" in cluster.node_state("n8"), "n8 boots")
    slurm.set_state(["n9"], "DRAIN", "fan | 3 [rack 2]")
    for name, node in slurm.nodes(["n6", "n8", "n9", "g"]).items():
        quick = slurm.states([name])[name]
        assert (quick.busy, quick.booting, quick.off) == (node.busy, node.booting, node.off)
        assert (quick.drained, quick.reason) == (node.drained, node.reason)
    assert slurm.states(["unknown"]) == {}
