"""A TPU slice is whole or absent, whatever befalls one of its nodes."""

import pytest

from tests.harness import B

FIRST, SECOND = ({f"c-t-{n}" for n in range(start, start + 4)} for start in (0, 4))


def slices(sim):
    """Return what the cloud holds, by an id that a replacement does not have."""
    return {tpu["id"] for tpu in sim.cloud.tpus()}


def nodes_of(sim, job):
    return {node.name for node in sim.cluster.job(job).nodes}


def running(sim, *options):
    job = sim.submit("-N4", *options, script="sleep 3000")
    sim.until_job(job, "RUNNING")
    return job


def until_clean(sim, *jobs):
    for job in jobs:
        sim.cluster.run("scancel", str(job))
    sim.until(lambda: not slices(sim), "nothing left in the cloud")
    for node in sorted(FIRST | SECOND):
        sim.until_node(node, "IDLE", "POWERED_DOWN", without=["DRAIN", "DOWN"])


@pytest.mark.parametrize(
    ("version", "state"), [("22.05", "PREEMPTED"), ("24.11", "TERMINATED"), ("24.11", "STOPPED")]
)
def test_a_lost_tpu_is_deleted_and_its_job_gets_another(sim, version, state):
    sim.setup_tpus(preemptible=True)
    sim.start(version=version)
    job = running(sim)
    sim.cloud.halt_tpu("c-t-0", state)
    sim.until_job(job, "PENDING", timeout=90)
    assert ("Preempted" in sim.field(job, "admin_comment")) == (state == "PREEMPTED")
    sim.until_job(job, "RUNNING", timeout=500)
    assert nodes_of(sim, job) in (FIRST, SECOND)
    until_clean(sim, job)
    assert sim.cloud.count("tpu.nodes.create") == 2


def test_one_node_that_powers_down_takes_its_slice_with_it_but_ends_no_job(sim):
    sim.setup_tpus()
    sim.start(SuspendTime=3000)
    sim.until_job(sim.submit("-N4", script="true"), "COMPLETED")
    job = sim.submit("-w", "c-t-3", script="sleep 500")
    sim.until_job(job, "RUNNING")
    sim.scontrol("update", "nodename=c-t-0", "state=POWER_DOWN")
    sim.advance(400)
    assert sim.cluster.job_state(job) == "RUNNING" and sim.cloud.tpus()[0]["state"] == "READY"
    sim.until(lambda: not slices(sim), "the TPU is deleted", timeout=400)
    assert sim.cluster.job_state(job) == "COMPLETED"
    until_clean(sim)


def test_a_drained_node_closes_its_slice_until_it_is_back(sim):
    sim.setup_tpus()
    sim.start()
    sim.scontrol("update", "nodename=c-t-1", "state=DRAIN", "reason=looking into it")
    assert nodes_of(sim, running(sim)) == SECOND
    assert "TPU slice" in sim.reason("c-t-0")
    sim.scontrol("update", "nodename=c-t-1", "state=UNDRAIN")
    assert nodes_of(sim, running(sim)) == FIRST


def test_a_job_of_the_wrong_size_is_told_and_holds_up_no_other(sim):
    sim.setup_tpus(node_count_dynamic_max=12)
    sim.start()
    wrong = sim.submit("-N6")
    sim.until(lambda: "multiple of 4" in sim.field(wrong, "admin_comment"))
    sim.until_job(sim.submit("-N4"), "RUNNING", timeout=200)
    assert "multiple of 4" in sim.cli("why", wrong).out
    assert len(slices(sim)) == 1


def test_a_static_slice_comes_up_and_comes_back(sim):
    sim.setup_tpus(node_count_static=4, node_count_dynamic_max=0, preemptible=True)
    sim.start()
    sim.until_node("c-t-3", "IDLE", without=["POWERED_DOWN", "POWERING_UP"])
    old = slices(sim)
    sim.cloud.preempt("c-t-2")
    sim.until(lambda: slices(sim) - old, "another TPU")
    running(sim)
    assert sim.cli("status").status == 0
    assert "no VM" not in sim.cli("forecast").out


def test_a_limit_leaves_a_job_whole_slices(sim):
    sim.setup_tpus(node_count_dynamic_max=12, top={"limits": {"max_nodes": 6}})
    sim.start()
    for job in [sim.submit("-N4", script="sleep 200") for _ in range(3)]:
        sim.until_job(job, "COMPLETED")
        assert len(slices(sim)) == 1


@pytest.mark.parametrize("step", ["before", "after"])
def test_a_killed_resume_leaks_nothing(sim, step):
    sim.setup_tpus()
    sim.start()
    getattr(sim, step)(r"POST /v2/.*/nodes", sim.kill_caller, by="resume")
    job = running(sim)
    assert len(slices(sim)) == 1
    until_clean(sim, job)


def test_an_orphan_is_deleted_even_after_its_nodeset_has_gone(sim):
    sim.setup_tpus(top={"nodeset": {"n": sim.nodeset()}})
    sim.start()
    sim.until_job(sim.submit("-N4", script="true"), "COMPLETED")
    sim.configure(sim.config | {"nodeset_tpu": {}, "partitions": {}})
    sim.until(lambda: not slices(sim), "the TPU is deleted")
    sim.advance(60)
    calls = sim.cloud.count("tpu.*")
    sim.advance(120)
    assert sim.cloud.count("tpu.*") == calls


def test_a_silent_tpu_api_ends_no_job(sim):
    sim.setup_tpus()
    sim.start()
    job = running(sim)
    sim.cloud.deny("tpu.*")
    sim.advance(300)
    assert sim.cluster.job_state(job) == "RUNNING"
    assert f"the TPUs of {B}" in sim.sync().err


def test_a_warm_node_brings_its_slice(sim):
    sim.setup_tpus()
    sim.start()
    assert sim.cli("warm", "t", "1", "--for", "10m").status == 0
    sim.until_node("c-t-3", "IDLE", without=["POWERED_DOWN", "POWERING_UP"])
    first = slices(sim)
    sim.advance(450)
    assert len(first) == 1 and slices(sim) == first
    until_clean(sim)


def test_replace_takes_a_slice_at_a_time(sim):
    sim.setup_tpus(node_count_static=8, node_count_dynamic_max=0)
    sim.start()
    sim.until_node("c-t-7", "IDLE", without=["POWERED_DOWN", "POWERING_UP"])
    old = slices(sim)
    assert sim.cli("replace", "c-t-[1,6]", "--yes").status == 0

    def replaced():
        assert "READY" in [tpu["state"] for tpu in sim.cloud.tpus()]
        return len(slices(sim) - old) == 2

    sim.until(replaced, "two new TPUs")


def test_a_stopped_nodeset_reopens_by_the_trial_of_one_slice(sim):
    sim.setup_tpus(node_count_dynamic_max=12)
    sim.start()
    sim.cluster.break_boot("c-t-[0-11]")
    job = sim.submit("-N12")
    sim.until(lambda: "boot failures" in sim.reason("c-t-5"), "the nodeset stops")
    sim.cluster.repair_boot("c-t-[0-11]")
    sim.until_job(job, "RUNNING", timeout=3600)
