"""A nodeset stops when its image is bad, and only then, and reopens by itself."""

from itertools import pairwise

import pytest

from slurm_gcp.slurm import hostlist

ALL = "c-n-[0-9]"


def stops(sim):
    return [stop["kind"] for stop in sim.cli("status", "--json").json["stops"]]


def stopped(sim):
    return "boot failures" in sim.reason("c-n-9")


def stop_nodeset(sim, **keys):
    sim.setup(max_boot_failures=2, **keys)
    sim.start().break_boot(ALL)
    job = sim.submit("-N2", script="sleep 60")
    sim.until(lambda: stopped(sim), "the stop")
    return job


def trials(sim):
    return [moment for moment, _, what in sim.lines if "trying one VM" in what]


@pytest.mark.parametrize("size", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_ten_stragglers_in_a_large_launch_stop_nothing(sim, size):
    sim.setup(node_count_dynamic_max=size)
    sim.start(sync_every=100).break_boot(ALL)
    sim.scontrol("update", f"nodename=c-n-[0-{size - 1}]", "state=POWER_UP")
    sim.advance(420)
    assert f"{ALL}: failed to boot" in sim.story() or "c-n-9: failed to boot" in sim.story()
    assert stops(sim) == []


def test_failures_that_come_first_wait_for_the_vms_that_still_boot(sim):
    sim.setup(node_count_dynamic_max=30)
    sim.start().break_boot(ALL)
    sim.scontrol("update", "nodename=c-n-[0-29]", "state=POWER_UP")
    sim.advance(15)
    for name in hostlist.expand(ALL):
        sim.cloud.stop(name)
    sim.advance(30)
    assert "stopped while booting" in sim.story() and stops(sim) == []
    sim.advance(60)
    assert stops(sim) == []


@pytest.mark.parametrize("sync_every", [30, None])
def test_boots_that_time_out_while_the_controller_is_down_do_not_count(sim, sync_every):
    cluster = sim.start(sync_every=sync_every)
    cluster.break_boot(ALL)
    sim.submit("-N10")
    sim.advance(20)
    cluster.stop_controller()
    sim.advance(330)
    cluster.start_controller()
    sim.advance(60)
    assert "the controller was away" in sim.story() and stops(sim) == []


def test_a_vm_that_we_made_too_late_does_not_count(sim):
    sim.setup(max_boot_failures=1, boot_allowance=280)
    sim.start().break_boot(ALL)
    sim.before("bulkInsert", lambda: sim.advance(25))
    sim.submit()
    sim.advance(340)
    report = sim.cli("status", "--json").json
    assert report["stops"] == [] and "late" in [problem["kind"] for problem in report["problems"]]


def test_trials_come_ever_more_slowly_and_a_good_one_reopens_the_nodeset(sim):
    job = stop_nodeset(sim)
    began, sim.sync_interval = sim.now, 60
    assert sim.cli("status").status == 1
    sim.until(lambda: len(trials(sim)) == 3, "three trials", timeout=4000)
    # Between two trials lie a failed boot and a pause.
    first, second, third = (after - before for before, after in pairwise([began, *trials(sim)]))
    assert 300 <= first < 450 and 900 <= second < 1100 and 1500 <= third < 1700
    assert sim.field(job, "RestartCnt") == "1"
    sim.cluster.repair_boot(ALL)
    sim.until_job(job, "COMPLETED")
    assert len(sim.cloud.created) == 2 + 3 + 1
    assert sim.cli("status").status == 0


def test_a_new_template_is_tried_at_once(sim):
    job = stop_nodeset(sim)
    sim.cluster.repair_boot(ALL)
    sim.config["nodeset"]["n"]["instance_template"] = sim.cloud.add_template("new", "c2-standard-8")
    sim.configure(sim.config)
    sim.until_job(job, "RUNNING", timeout=290)
    assert stops(sim) == []


def test_failures_of_an_earlier_template_do_not_count(sim):
    sim.setup(max_boot_failures=3)
    sim.start().break_boot(ALL)
    sim.scontrol("update", "nodename=c-n-[0-1]", "state=POWER_UP")
    sim.advance(100)
    sim.config["nodeset"]["n"]["instance_template"] = sim.cloud.add_template("new", "c2-standard-8")
    sim.configure(sim.config)
    sim.scontrol("update", "nodename=c-n-[2-3]", "state=POWER_UP")
    sim.advance(400)
    assert stops(sim) == []
    sim.scontrol("update", "nodename=c-n-4", "state=POWER_UP")
    sim.advance(330)
    assert "3 boot failures among 3 new VMs" in sim.reason("c-n-9")


def test_a_pause_suspends_the_trials_and_reopen_starts_the_count_afresh(sim):
    stop_nodeset(sim)
    sim.cli("pause", "n")
    sim.advance(500)
    assert trials(sim) == [] and sorted(stops(sim)) == ["boot_failures", "pause"]
    sim.cli("reopen", "n")
    sim.advance(60)
    assert stops(sim) == []


@pytest.mark.parametrize("sync_every", [30, None])
def test_every_job_on_a_vm_that_failed_to_boot_is_told(sim, sync_every):
    sim.setup(node_count_dynamic_max=2, node_conf={"CPUs": 4})
    sim.start(sync_every=sync_every).break_boot(ALL)
    jobs = [sim.submit("-w", "c-n-0")]
    sim.advance(100)
    jobs.append(sim.submit("-w", "c-n-0"))
    sim.advance(195)
    jobs.append(sim.submit("-w", "c-n-0"))
    other = sim.submit("-w", "c-n-1")
    sim.advance(30)
    assert all("failed to boot" in sim.field(job, "admin_comment") for job in jobs)
    assert "failed to boot" not in sim.field(other, "admin_comment")


def test_prologs_that_always_fail_stop_the_nodeset_with_their_own_words(sim):
    sim.setup(max_boot_failures=3)
    cluster = sim.start()
    job = sim.submit(script="sleep 60")

    def fails_again():
        cluster.failing_once.add("prolog")
        return stopped(sim)

    sim.until(fails_again, "the stop")
    assert "(Prolog error)" in sim.reason("c-n-9")
    cluster.failing_once.clear()
    sim.until_job(job, "COMPLETED")


def test_a_job_whose_prolog_keeps_failing_stays_held_and_status_names_it(sim):
    cluster = sim.start(sync_every=60)
    job = sim.submit()

    def is_given_up():
        cluster.failing_once.add("prolog")
        return cluster.job(job).restarts > 5

    sim.until(is_given_up, "six failures", timeout=4000)
    sim.advance(400)
    (problem,) = sim.cli("status", "--json").json["problems"]
    assert f"scontrol release {job}" in problem["message"]


def test_vms_that_powered_themselves_off_are_deleted_and_blame_no_image(sim):
    sim.setup(max_boot_failures=1)
    cluster = sim.start()
    cluster.break_boot("c-n-2")
    sim.scontrol("update", "nodename=c-n-[0-2]", "state=POWER_UP")
    sim.advance(100)
    cluster.stop_controller()
    sim.sync_interval = None
    sim.advance(3700)
    for name in sim.cloud.names():
        sim.cloud.stop(name)
    sim.advance(200)
    cluster.start_controller()
    sim.sync_interval = 30
    sim.until(lambda: not sim.cloud.names(), "the VMs go", timeout=200)
    sim.advance(330)
    assert sim.cli("status").status == 0
