"""What the program relies on in Slurm. Each test runs on the in-memory Slurm and on the real one.

When the program comes to rely on something more, test it here first.
"""

import pytest

from slurm_gcp.model.errors import SlurmError
from tests.simulation import contract

REAL = pytest.param("real", marks=[pytest.mark.cluster, pytest.mark.slow])
OFF, GOING_OFF = "idle+powered_down", "idle+powering_down"
BOOTING = "allocated+not_responding+powering_up"


@pytest.fixture(params=["22.05", "24.11", "26.05", REAL])
def either(request, tmp_path, monkeypatch):
    if request.param == "real":
        made = contract.real(tmp_path, monkeypatch, request.getfixturevalue("slurm_install"))
    else:
        made = contract.in_memory(tmp_path, monkeypatch, request.param)
    with made as slurm:
        yield slurm


def placed(either, *options, on):
    job = either.submit(*options)
    either.until_state(on, BOOTING)
    return job


# Power saving


def test_a_job_wakes_the_lightest_nodes_and_is_named_in_the_resume_file(either):
    either.start(weights={"n0": 5, "n1": 5})
    # Slurm 22.05 does not weigh nodes that are off.
    woken = "n[0-1]" if either.version < (23, 2) else "n[2-3]"
    job = placed(either, "-N2", on=woken)
    ((hook, hosts, file),) = either.until(either.calls)
    key = "nodes" if either.version < (23, 2) else "nodes_resume"
    assert (hook, hosts) == ("resumeprogram", woken)
    assert [(entry["job_id"], entry[key]) for entry in file["jobs"]] == [(job, woken)]
    assert either.field(job, "NodeList") == woken
    assert [found.id for found in either.slurm.jobs(states="CONFIGURING")] == [job]
    assert either.slurm.jobs(states="RUNNING") == []


def test_a_job_that_joins_a_booting_node_causes_no_call(either):
    either.start(cpus=2)
    either.submit()
    either.until_state("n0", "mixed+not_responding+powering_up")
    assert either.until_job(either.submit(), "CONFIGURING").nodes == ("n0",)
    either.time.sleep(2)
    assert either.hooked("resumeprogram") == ["n0"]


def test_a_node_that_is_up_is_preferred_to_one_of_the_same_weight_that_is_off(either):
    either.start()
    either.bring_up("n2")
    assert either.until_job(either.submit(), "RUNNING").nodes == ("n2",)


def test_an_idle_node_powers_down_by_timers_and_keeps_a_drain(either):
    either.start(SuspendTime=6, SuspendTimeout=3)
    either.bring_up("n[0-1]")
    either.set_state("n1", "DRAIN", "broken")
    either.until_state("n0", GOING_OFF)
    either.until_state("n0", OFF)
    either.until_state("n1", f"drain+{OFF}")
    assert either.hooked("suspendprogram") == ["n0", "n1"]


def test_idle_restarts_a_nodes_idle_time(either):
    either.start(SuspendTime=10)
    either.bring_up("n[0-1]")
    either.until(lambda: either.set_state("n0", "IDLE") or either.states()["n1"] == GOING_OFF)
    either.time.sleep(2)
    assert either.states()["n0"] == "idle"


def test_resume_timeout_leaves_the_node_down_and_calls_only_the_fail_program(either):
    either.start(ResumeTimeout=4)
    job = either.submit()
    assert either.until_job(job, "PENDING", "BeginTime").restarts == 1
    node = either.slurm.nodes()["n0"]
    assert node.state - {"not_responding"} == {"down", "cloud", "powered_down"}
    assert node.reason == "ResumeTimeout reached"
    assert either.until(lambda: either.hooked("resumefailprogram")) == ["n0"]
    assert either.hooked("suspendprogram") == []


def test_a_node_that_dies_goes_down_after_slurmd_timeout_and_its_job_is_requeued(either):
    either.start(SlurmdTimeout=6)
    either.bring_up("n0")
    job = either.submit()
    either.until_job(job, "RUNNING")
    either.cluster.halt("n0")
    either.until_state("n0", "down+not_responding", timeout=120)
    assert either.slurm.nodes()["n0"].reason == "Not responding"
    assert either.until_job(job, "PENDING").restarts == 1


@pytest.mark.parametrize(("policy", "state"), [(0, "down"), (2, "idle")])
def test_a_stray_slurmd_is_adopted_and_lifts_down_only_if_return_to_service_says(
    either, policy, state
):
    either.start(ReturnToService=policy)
    either.set_state("n1", "DOWN", "broken")
    either.cluster.boot("n0")
    either.cluster.boot("n1")
    either.until_state("n0", "idle")
    either.until_state("n1", state)


# The states that the program sets. "" is no change, and None a refusal.

STARTS = ("booting", "off", "down", "drained", "going off", "up", "busy")
TABLE = {
    "DOWN": (
        "down+not_responding+powering_up", "down+powered_down", "", "down+drain+powered_down",
        "down+powering_down", "down", "down",
    ),
    "DRAIN": (
        "idle+drain+not_responding+powering_up", f"drain+{OFF}", "down+drain+powered_down", "",
        f"drain+{GOING_OFF}", "idle+drain", "allocated+drain",
    ),
    "RESUME": (None, None, f"not_responding+{OFF}", f"not_responding+{OFF}", OFF, None, None),
    "IDLE": (None, "", OFF, OFF, "", "", None),
    "POWER_DOWN": (
        f"power_down+{BOOTING}", GOING_OFF, "down+powering_down", GOING_OFF, "", GOING_OFF,
        "allocated+power_down",
    ),
    "POWER_DOWN_ASAP": (
        f"drain+power_down+{BOOTING}", GOING_OFF, "down+powering_down", GOING_OFF, "", GOING_OFF,
        "allocated+drain+power_down",
    ),
    "POWER_DOWN_FORCE": (
        GOING_OFF, GOING_OFF, "down+powering_down", GOING_OFF, "", GOING_OFF, GOING_OFF,
    ),
}  # fmt: skip


def test_each_state_that_is_set_on_each_kind_of_node(either):
    either.start(len(TABLE) * len(STARTS))
    names = iter(either.names)
    cases = {next(names): (start, state) for start in STARTS for state in TABLE}
    group = {start: [name for name in cases if cases[name][0] == start] for start in STARTS}
    hosts = {start: ",".join(members) for start, members in group.items()}
    either.bring_up(f"{hosts['up']},{hosts['busy']}")
    jobs = {name: either.submit("-w", name) for name in group["booting"] + group["busy"]}
    either.set_state(hosts["down"], "DOWN", "old")
    either.set_state(hosts["drained"], "DRAIN", "old")
    either.set_state(hosts["going off"], "POWER_DOWN")
    for start, state in (("booting", BOOTING), ("busy", "allocated"), ("going off", GOING_OFF)):
        either.until_state(hosts[start], state)
    before, wanted = either.states(), {}
    for name, (start, state) in cases.items():
        outcome = TABLE[state][STARTS.index(start)]
        update = ("update", f"nodename={name}", f"state={state}", "reason=new")
        if outcome is None:
            with pytest.raises(SlurmError, match="Invalid node state"):
                either.scontrol(*update)
        else:
            either.slurm.set_state([name], state, "new")
        if state == "RESUME" and outcome and either.version >= (26, 5):
            outcome = OFF
        wanted[name] = outcome or before[name]
    for name, state in wanted.items():
        either.until_state(name, state)
    requeued = {cases[name] for name, job in jobs.items() if either.job(job).restarts}
    assert requeued == {
        *(("booting", state) for state in ("DOWN", "DRAIN", "POWER_DOWN_FORCE")),
        *(("busy", state) for state in ("DOWN", "POWER_DOWN_FORCE")),
    }


@pytest.mark.parametrize("event", ["reconfigure", "restart"])
def test_only_a_node_that_came_back_clean_takes_jobs_after(either, event):
    either.start(3)
    either.set_state("n[0-1]", "DRAIN", "paused")
    either.set_state("n2", "POWER_DOWN_FORCE", "failed")
    either.until_state("n2", GOING_OFF)
    either.set_state("n0,n2", "RESUME")
    either.set_state("n1", "IDLE")
    if event == "restart":
        either.cluster.stop_controller()
        either.cluster.start_controller()
    else:
        either.slurm.reconfigure()
    jobs = [either.submit() for _ in range(3)]
    either.until_state("n[1-2]", BOOTING)
    either.time.sleep(3)
    is_stranded = either.job(jobs[2]).state == "PENDING"
    assert is_stranded == (either.version < (26, 5))


def test_only_a_power_down_clears_not_responding_from_a_node_that_is_off(either):
    either.start(2)
    either.set_state("n0", "DOWN", "failed")
    either.set_state("n0", "POWER_DOWN_FORCE", "failed")
    either.set_state("n1", "DRAIN", "paused")
    either.until_state("n0", "down+powering_down")
    either.set_state("n0", "RESUME")
    either.set_state("n1", "UNDRAIN")
    if either.version >= (26, 5):
        either.until_state("n[0-1]", OFF)
        return
    either.set_state("n[0-1]", "IDLE")
    either.until_state("n[0-1]", f"not_responding+{OFF}")
    either.slurm.reconfigure()
    job = either.submit("-N2")
    either.time.sleep(3)
    assert either.job(job).state == "PENDING"
    either.set_state("n[0-1]", "POWER_DOWN_FORCE", "stranded")
    either.until_state("n[0-1]", GOING_OFF)
    either.set_state("n[0-1]", "RESUME")
    either.until_job(job, "CONFIGURING")


def test_power_down_asap_keeps_new_jobs_off_a_booting_node_and_spares_its_job(either):
    either.start(2, cpus=2)
    first = either.submit()
    either.until_state("n0", "mixed+not_responding+powering_up")
    either.set_state("n0", "POWER_DOWN_ASAP", "failed")
    assert either.until_job(either.submit(), "CONFIGURING").nodes == ("n1",)
    assert (either.job(first).state, either.job(first).restarts) == ("CONFIGURING", 0)


def test_a_reason_outlives_a_power_down_and_a_restart(either):
    either.start()
    either.set_state("n0", "POWER_DOWN_FORCE", "ours: a|b")
    either.until_state("n0", GOING_OFF)
    assert either.slurm.states(["n0"])["n0"].reason == "ours: a|b"
    either.set_state("n1", "DRAIN", "theirs")
    either.cluster.stop_controller()
    with pytest.raises(SlurmError):
        either.slurm.nodes()
    either.cluster.start_controller()
    found = either.slurm.nodes(["n0", "n1", "n9"])
    assert {name: node.reason for name, node in found.items()} == {
        "n0": "ours: a|b",
        "n1": "theirs",
    }
    assert either.states()["n0"] == GOING_OFF


def test_a_reservation_keeps_jobs_off_until_it_is_deleted_or_ends(either):
    either.start(2)
    end = int(either.time.time()) + 600
    either.slurm.reserve("ours", ["n0"], end=end)
    either.slurm.reserve("ours", ["n0", "n1"], end=end + 60)
    either.slurm.reconfigure()
    job = either.submit()
    either.time.sleep(3)
    assert either.job(job).state == "PENDING"
    (held,) = either.slurm.reservations()
    assert (held.name, held.nodes, held.end) == ("ours", ("n0", "n1"), end + 60)
    either.slurm.unreserve("ours")
    either.slurm.unreserve("ours")
    either.until_job(job, "CONFIGURING")
    either.slurm.reserve("brief", ["n1"], end=either.time.time() + 4)
    either.until_job(either.submit(), "CONFIGURING")


# Jobs that lose their nodes


def test_a_requeued_job_keeps_its_comment_and_waits_until_its_start_is_set(either):
    either.start()
    job = placed(either, on="n0")
    either.slurm.set_admin_comment([either.job(job)], "slurm-gcp: no capacity")
    either.set_state("n0", "POWER_DOWN_FORCE", "failed")
    waiting = either.until_job(job, "PENDING", "BeginTime")
    assert (waiting.restarts, waiting.eligible - waiting.submitted) == (1, 121)
    assert "no capacity" in waiting.admin_comment
    assert either.until(lambda: either.recorded_states(job)) == ["NODE_FAIL"]
    either.slurm.set_start([waiting], either.time.time() + 900)
    assert either.job(job).eligible > waiting.eligible + 700
    either.slurm.set_start([waiting], None)
    assert either.until_job(job, "CONFIGURING").nodes == ("n1",)


def test_a_job_requeued_before_its_node_is_forced_down_is_no_node_failure(either):
    either.start(1)
    job = placed(either, on="n0")
    either.set_state("n0", "POWER_DOWN_ASAP", "failed")
    either.slurm.requeue([job])
    either.until_job(job, "PENDING")
    either.until_state("n0", "idle+drain+not_responding+power_down+powering_up")
    either.set_state("n0", "POWER_DOWN_FORCE", "failed")
    either.slurm.requeue([job])
    either.until_state("n0", GOING_OFF)
    waiting, delay = either.job(job), 0 if either.version < (23, 2) else 121
    assert (waiting.restarts, waiting.eligible - waiting.submitted) == (1, delay)
    shown = either.slurm.queue(("JobID", "NodeList"))[0]["NodeList"]
    assert (shown, waiting.nodes) == ("n0" if either.version < (23, 2) else "", ())
    assert either.until(lambda: either.recorded_states(job)) == ["REQUEUED"]


def test_a_requeued_job_keeps_its_place_only_under_basic_priority(either):
    either.start(1)
    first = placed(either, on="n0")
    second = either.submit()
    either.time.sleep(2)
    either.set_state("n0", "POWER_DOWN_FORCE", "failed")
    either.slurm.set_start([either.until_job(first, "PENDING", "BeginTime")], None)
    either.until_state("n0", GOING_OFF)
    either.set_state("n0", "RESUME")
    either.until_job(first if either.version < (23, 11) else second, "CONFIGURING")


def test_a_job_on_a_dead_node_is_completing_until_the_node_is_forced_down(either):
    either.start()
    either.bring_up("n0")
    job = either.submit()
    either.until_job(job, "RUNNING")
    either.cluster.halt("n0")
    either.time.sleep(2)
    either.set_state("n0", "POWER_DOWN_ASAP", "lost")
    either.scontrol("requeue", "Incomplete", str(job))
    either.time.sleep(2)
    assert (either.job(job).state, either.job(job).restarts) == ("COMPLETING", 1)
    either.set_state("n0", "POWER_DOWN_FORCE", "lost")
    either.until_job(job, "PENDING")
    either.until_state("n0", GOING_OFF)
    assert either.recorded_states(job) == ["REQUEUED"]


def test_requeue_incomplete_passes_over_jobs_that_have_ended_or_wait(either):
    either.start()
    ended, waiting = either.submit("--hold"), either.submit("--hold")
    either.cluster.run("scancel", str(ended))
    either.scontrol("requeue", "Incomplete", f"{ended},{waiting}")
    assert [either.job(job).state for job in (ended, waiting)] == ["CANCELLED", "PENDING"]


def test_jobs_that_cannot_be_requeued_end_with_their_nodes(either):
    either.start()
    batch = placed(either, "--no-requeue", on="n0")
    either.srun()
    either.until_state("n1", BOOTING)
    interactive = batch + 1
    assert (either.job(batch).may_requeue, either.job(interactive).batch) == (False, False)
    with pytest.raises(SlurmError, match="presently disabled"):
        either.scontrol("requeue", str(batch))
    with pytest.raises(SlurmError, match="Only batch jobs"):
        either.scontrol("requeue", str(interactive))
    either.slurm.notify(either.job(interactive), "no capacity")
    either.set_state("n[0-1]", "POWER_DOWN_FORCE", "failed")
    either.until_job(batch, "NODE_FAIL")
    either.until_job(interactive, "NODE_FAIL")


def test_a_placed_job_can_be_made_requeueable_and_back(either):
    either.start(1)
    job = placed(either, "--no-requeue", on="n0")
    either.set_state("n0", "POWER_DOWN_ASAP", "failed")
    with pytest.raises(SlurmError, match="presently disabled"):
        either.scontrol("requeue", "Incomplete", str(job))
    either.scontrol("update", f"jobid={job}", "Requeue=1")
    either.scontrol("requeue", "Incomplete", str(job))
    assert either.until_job(job, "PENDING").may_requeue
    either.scontrol("update", f"jobid={job}", "Requeue=0")
    assert not either.job(job).may_requeue


def test_one_failed_node_requeues_the_job_and_the_others_go_on_booting(either):
    either.start()
    job = placed(either, "-N2", on="n[0-1]")
    either.set_state("n1", "POWER_DOWN_FORCE", "failed")
    either.until_job(job, "PENDING")
    either.until_state("n0", "idle+not_responding+powering_up")


def test_a_heterogeneous_job_splits_until_its_leader_is_requeued(either):
    either.start()
    leader = placed(either, "-N1", ":", "-N1", on="n[0-1]")
    assert [(job.handle, job.het_id) for job in either.jobs(leader)] == [
        (f"{leader}+0", leader),
        (f"{leader}+1", leader),
    ]
    either.set_state("n0", "POWER_DOWN_FORCE", "failed")
    either.until(lambda: [job.state for job in either.jobs(leader)] == ["PENDING", "CONFIGURING"])
    either.slurm.requeue([leader])
    either.until(lambda: [job.state for job in either.jobs(leader)] == ["PENDING", "PENDING"])
    either.slurm.set_start(either.jobs(leader), None)
    either.until(lambda: {job.state for job in either.jobs(leader)} == {"CONFIGURING"})


def test_an_expedited_job_that_loses_a_node_is_not_listed_as_pending(either):
    if either.version < (25, 11):
        pytest.skip("Slurm 25.11 added this.")
    either.start(1, SlurmctldParameters="power_save_interval=1,enable_expedited_requeue")
    job = placed(either, "--requeue=expedite", on="n0")
    either.set_state("n0", "POWER_DOWN_FORCE", "failed")
    either.until(lambda: either.field(job, "State") == "EXPEDITING")
    assert either.slurm.queue(("JobID",), "--states=PENDING") == []
    assert either.slurm.queue(("JobID",)) == [{"JobID": str(job)}]
    either.until_state("n0", GOING_OFF)
    either.set_state("n0", "RESUME")
    either.until_job(job, "CONFIGURING")


def test_requeue_on_resume_failure_saves_a_job_whose_node_is_forced_down(either):
    if either.version < (25, 5):
        pytest.skip("Slurm 25.05 added this.")
    either.start(SchedulerParameters="batch_sched_delay=0,requeue_on_resume_failure")
    job = placed(either, "--no-requeue", on="n0")
    either.set_state("n0", "POWER_DOWN_FORCE", "failed")
    assert not either.until_job(job, "PENDING").may_requeue
    assert either.until(lambda: either.recorded_states(job)) == ["NODE_FAIL"]


def test_a_held_job_waits_until_it_is_released(either):
    either.start()
    job = placed(either, on="n0")
    either.scontrol("requeuehold", str(job))
    assert either.until_job(job, "PENDING").priority == 0
    either.slurm.set_start([either.job(job)], None)
    either.time.sleep(2)
    assert either.job(job).state == "PENDING"
    either.scontrol("release", str(job))
    either.until_job(job, "CONFIGURING")


def test_a_failed_prolog_drains_the_node_and_requeues_the_job_held(either):
    either.start(1, **either.script_that_fails_once("Prolog"))
    either.bring_up("n0")
    job = either.submit()
    either.until_state("n0", "idle+drain")
    assert either.slurm.nodes()["n0"].reason == "Prolog error"
    waiting = either.until_job(job, "PENDING", "launch failed requeued held")
    assert (waiting.priority, waiting.restarts) == (0, 1)


def test_nohold_on_prolog_fail_lets_the_job_run_again(either):
    parameters = "sched_interval=1,batch_sched_delay=0,nohold_on_prolog_fail"
    either.start(1, SchedulerParameters=parameters, **either.script_that_fails_once("Prolog"))
    either.bring_up("n0")
    job = either.submit()
    either.until_state("n0", "idle+drain")
    assert either.until_job(job, "PENDING", "BeginTime").priority > 0


def test_a_failed_epilog_drains_the_node_for_longer_than_it_is_up(either):
    either.start(1, SuspendTime=5, SuspendTimeout=2, **either.script_that_fails_once("Epilog"))
    either.bring_up("n0")
    either.until_job(either.submit(script="true"), "COMPLETED")
    either.until_state("n0", f"drain+{OFF}")
    assert either.slurm.nodes()["n0"].reason == "Epilog error"


# The queue


def test_an_arrays_waiting_tasks_share_a_row_and_an_id_until_they_start(either):
    either.start(2)
    array = placed(either, "--array=1-5", on="n[0-1]")
    rows = {job.handle: (job.id, job.state) for job in either.slurm.jobs()}
    assert rows == {
        f"{array}_1": (array + 1, "CONFIGURING"),
        f"{array}_2": (array + 2, "CONFIGURING"),
        f"{array}_[3-5]": (array, "PENDING"),
    }
    assert len(either.jobs(array)) == 5
    either.slurm.set_admin_comment(either.slurm.jobs(states="PENDING"), "slurm-gcp: waits")
    assert [job.handle for job in either.slurm.jobs() if job.admin_comment] == [f"{array}_[3-5]"]
    either.set_state("n0", "POWER_DOWN_FORCE", "failed")
    assert either.until_job(f"{array}_1", "PENDING").id == array + 1


def test_excluded_nodes_keep_an_array_to_the_nodes_that_are_up(either):
    either.start()
    either.bring_up("n0")
    array = either.submit("--array=1-4", "--hold", "--exclude=n3", script="sleep 1")
    assert either.excluded(array) == "n3"
    assert either.field(array, "ExcNodes") == ("" if either.version < (23, 2) else "n3")
    either.scontrol("update", f"jobid={array}_[1-4]", "ExcNodeList=n[1-3]")
    either.scontrol("release", str(array))
    either.until(lambda: {job.state for job in either.jobs(array)} == {"COMPLETED"})
    assert either.hooked("resumeprogram") == ["n0"]
    assert either.excluded(f"{array}_1") == "n[1-3]"


def test_a_job_that_excludes_too_much_is_held_until_the_list_is_emptied(either):
    either.start()
    job = either.submit("-N2", "--begin=now+600")
    either.scontrol("update", f"jobid={job}", "ExcNodeList=n[1-3]")
    either.slurm.set_start([either.job(job)], None)
    assert either.until_job(job, "PENDING", "BadConstraints").priority == 0
    either.scontrol("update", f"jobid={job}", "ExcNodeList=")
    either.until_job(job, "CONFIGURING")
    with pytest.raises(SlurmError, match="no longer pending"):
        either.scontrol("update", f"jobid={job}", "ExcNodeList=n3")


def test_any_update_releases_a_job_with_bad_constraints_and_ranks_it_last(either):
    either.start(2, PriorityType="priority/basic")
    placed(either, "-N2", on="n[0-1]")
    job, later = either.submit("-N2"), either.submit()
    priority = either.job(job).priority
    either.scontrol("update", f"jobid={job}", "ExcNodeList=n1")
    either.until_job(job, "PENDING", "BadConstraints")
    with pytest.raises(SlurmError):
        either.scontrol("update", f"jobid={job}", f"Priority={priority}")
    either.scontrol("update", f"jobid={job}", "ExcNodeList=")
    assert 0 < either.job(job).priority < either.job(later).priority < priority
    either.scontrol("update", f"jobid={job}", f"Priority={priority}")
    assert either.job(job).priority == priority


def test_backfill_passes_a_waiting_job_only_with_one_that_ends_in_time(either):
    either.start(2)
    placed(either, "-t", "30", on="n0")
    large = either.submit("-N2", "-t", "30")
    long = either.submit("-t", "60")
    short = either.submit("-t", "5")
    either.until_job(short, "CONFIGURING")
    either.until_job(large, "PENDING", "Resources")
    assert either.job(long).state == "PENDING"


def test_a_job_blocks_its_partition_while_nodes_power_down_but_not_while_they_are_reserved(either):
    either.start(2, SchedulerParameters="sched_interval=1,batch_sched_delay=0,bf_interval=-1")
    either.set_state("n0", "POWER_DOWN")
    either.until_state("n0", GOING_OFF)
    _, small = either.submit("-N2"), either.submit()
    either.until_job(small, "PENDING", "Priority")
    either.slurm.reserve("ours", ["n0"], end=either.time.time() + 600)
    either.set_state("n0", "RESUME")
    either.until_job(small, "CONFIGURING")
