"""A job, a hold, a mark or a new VM slips in between a look and a delete or a take-down."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import slurm_gcp
from tests.harness import OURS, A, B

CLOSES_THE_NODE = "state=POWER_DOWN_ASAP"
READS_THE_JOBS = "^squeue.*--states=CONFIGURING,RUNNING"


def running(sim, *options):
    job = sim.submit(*options, script="sleep 3000")
    sim.until_job(job, "RUNNING")
    return job


def orphan(sim, name="c-n-5", zone=A, **fields):
    sim.cluster.break_boot(name)
    sim.cloud.add_instance(name, zone, **{"labels": OURS, "age": 600, **fields})


def idle_node(sim):
    sim.until_job(sim.submit("-w", "c-n-0", script="sleep 1"), "COMPLETED")


def is_unharmed(sim, job):
    sim.advance(5)
    return sim.cluster.job_state(job) == "RUNNING" and not sim.cluster.runs_of(job)


def deletes(sim):
    return sim.cloud.count("instances.delete")


@pytest.mark.parametrize(
    "step", ["regionInstances.bulkInsert|instances.bulkInsert", CLOSES_THE_NODE]
)
def test_a_job_that_starts_on_the_node_of_one_that_is_given_back_runs_on(sim, step):
    sim.setup(node_conf={"CPUs": 2}, zone_policy_allow=[A])
    sim.start(sync_every=None)
    idle_node(sim)
    sim.cloud.exhaust()
    late = []
    sim.before(step, lambda: late.append(running(sim, "-w", "c-n-0")), by="resume")
    first = sim.submit("-N2", "-w", "c-n-[0-1]")
    sim.until(lambda: sim.cluster.runs_of(first))
    assert is_unharmed(sim, late[0])
    assert "DRAIN" not in sim.cluster.node_state("c-n-0") and sim.cloud.names() == ["c-n-0"]


def test_no_job_can_start_on_a_node_once_its_jobs_have_been_read(sim):
    sim.setup(node_conf={"CPUs": 2}, zone_policy_allow=[A])
    sim.start(sync_every=None)
    idle_node(sim)
    sim.cloud.exhaust()
    late = []

    def submit():
        late.append(sim.submit("-w", "c-n-0", "--no-requeue"))
        sim.advance(35)

    # The first such read is the resume's own, and the second the take-down's.
    sim.after(READS_THE_JOBS, submit, by="resume", skip=1)
    first = sim.submit("-N2", "-w", "c-n-[0-1]")
    sim.until(lambda: sim.cluster.runs_of(first))
    assert sim.cluster.job_state(late[0]) == "PENDING" and not sim.cluster.runs_of(late[0])


def test_a_new_vm_stays_if_another_job_is_placed_on_it_before_the_rollback(sim):
    two_cpus = {"node_conf": {"CPUs": 2}}
    sim.setup({"n": sim.nodeset(**two_cpus), "o": sim.nodeset("o", "n2-standard-8", **two_cpus)})
    sim.cloud.exhaust(machine_type="n2-standard-8")
    sim.start(sync_every=None)
    late = []

    def submit():
        late.append(sim.submit("-w", "c-n-0"))
        sim.until_job(late[0], "CONFIGURING")

    sim.before(CLOSES_THE_NODE, submit, by="resume")
    sim.submit("-N2", "-w", "c-n-0,c-o-0")
    sim.until(lambda: late)
    sim.until_job(late[0], "RUNNING")
    assert not deletes(sim) and not sim.cluster.runs_of(late[0])


def test_a_failed_launch_spares_a_node_that_is_working(sim):
    sim.start(sync_every=None)
    job = running(sim, "-w", "c-n-0")
    sim.cli("pause")
    assert sim.cli("resume", "c-n-0").status == 1
    assert is_unharmed(sim, job) and sim.cluster.node_state("c-n-0").isdisjoint({"DRAIN", "DOWN"})


@pytest.mark.parametrize(("step", "skip"), [("bulkInsert", 0), (READS_THE_JOBS, 1)])
def test_a_failed_launch_spares_a_node_that_an_administrator_marks(sim, step, skip):
    sim.setup(zone_policy_allow=[A])
    sim.start(sync_every=None, SlurmctldParameters="cloud_reg_addrs,idle_on_node_suspend")
    sim.cloud.exhaust()
    mark = ("update", "nodename=c-n-0", "state=DRAIN", "reason=bad disk")
    sim.after(step, lambda: sim.scontrol(*mark), by="resume", skip=skip)
    sim.submit("-w", "c-n-0")
    sim.advance(60)
    assert "DRAIN" in sim.cluster.node_state("c-n-0") and sim.reason("c-n-0") == "bad disk"


def test_a_job_that_is_cancelled_during_a_take_down_stays_cancelled(sim):
    sim.start(sync_every=None)
    sim.cloud.exhaust()
    job = sim.submit()
    sim.before("scontrol requeue", lambda: sim.cluster.run("scancel", job), by="resume")
    sim.advance(200)
    assert sim.cluster.job_state(job) == "CANCELLED"


@pytest.mark.parametrize("step", ["scontrol update jobid", "^sinfo.* c-n-5"])
@pytest.mark.parametrize("change", ["replace", "hold"])
def test_sync_spares_an_orphan_that_changes_before_its_delete(sim, step, change):
    sim.start(sync_every=None)
    running(sim, "-w", "c-n-0")
    sim.cloud.vanish("c-n-0")
    name = "c-n-5"
    orphan(sim, name)

    def act():
        if change == "hold":
            assert sim.cli("hold", name).status == 0
        else:
            sim.cloud.vanish(name)
            orphan(sim, name, age=0)

    sim.after(step, act, by="sync")
    sim.sync()
    assert name in sim.cloud.names() and not deletes(sim)


def test_sync_spares_an_orphan_whose_node_is_woken_before_its_delete(sim):
    sim.start(sync_every=None, hooks=False)
    orphan(sim)

    def wake():
        sim.until_job(sim.submit("-w", "c-n-5"), "CONFIGURING")
        sim.advance(2)

    sim.before("^sinfo.* c-n-5", wake, by="sync")
    sim.sync()
    assert not deletes(sim)


def test_sync_spares_an_orphan_that_a_person_has_begun_to_resume(sim):
    sim.start(sync_every=None)
    orphan(sim)
    sim.before("instanceTemplates.get", lambda: sim.advance(20), by="resume")

    def resume():
        sim.launch("resume", "c-n-5")
        sim.advance(1)

    sim.before("^sinfo.* c-n-5", resume, by="sync")
    sim.sync()
    assert not deletes(sim)


def test_a_delete_is_not_sent_again_to_a_vm_that_has_been_held_since(sim):
    sim.start(sync_every=None)
    orphan(sim)
    sim.cloud.inject("instances.delete", "503")
    sim.after("instances.delete", lambda: sim.cli("hold", "c-n-5"), by="suspend")
    sim.cli("suspend", "c-n-5")
    sim.advance(200)
    assert sim.cloud.names() == ["c-n-5"]


def test_suspend_looks_at_the_vm_again_if_slurm_was_slow_to_answer(sim):
    sim.start(sync_every=None)
    orphan(sim)

    def hold():
        sim.cli("hold", "c-n-5")
        sim.advance(5)

    sim.before("^sinfo|^scontrol.*show node", hold, by="suspend")
    sim.launch("suspend", "c-n-5", as_script=True, by_slurm=True).wait()
    assert not deletes(sim)


def test_sync_does_not_take_down_a_node_that_has_got_its_vm_after_all(sim):
    sim.setup(top={"orphan_grace": 1}, zone_policy_allow=[A])
    sim.start(sync_every=None, hooks=False)
    job = sim.submit("-w", "c-n-0")
    sim.until(lambda: sim.advance(5) or "release" in sim.sync("--dry-run").out or not sim.sync())
    # The last of the second look's reads.
    sim.after("show node c-n-0", lambda: sim.cli("resume", "c-n-0"), by="sync")
    sim.sync()
    sim.until_job(job, "RUNNING")
    assert not sim.cluster.runs_of(job)


def test_sync_does_not_take_down_a_node_that_slurm_has_given_to_a_new_job(sim):
    sim.start(sync_every=None, hooks=False)
    sim.scontrol("update", "nodename=c-n-0", "state=POWER_UP")
    sim.cli("resume", "c-n-0")
    idle_node(sim)
    sim.cloud.vanish("c-n-0")
    late = []

    def power_cycle():
        sim.scontrol("update", "nodename=c-n-0", "state=POWER_DOWN_FORCE")
        sim.until_node("c-n-0", "POWERING_DOWN")
        sim.scontrol("update", "nodename=c-n-0", "state=RESUME")
        late.append(sim.submit("-w", "c-n-0"))
        sim.until_node("c-n-0", "POWERING_UP")

    sim.after("show node c-n-0", power_cycle, by="sync")
    sim.sync()
    assert sim.cluster.job_state(late[0]) == "CONFIGURING" and not sim.cluster.runs_of(late[0])


def test_a_node_that_is_back_in_service_before_the_last_step_is_not_forced_down(sim):
    sim.start(sync_every=None)
    idle_node(sim)
    sim.cloud.vanish("c-n-0")
    late = []
    sim.after(READS_THE_JOBS, lambda: late.append(running(sim, "-w", "c-n-0")), by="sync")
    sim.sync()
    assert is_unharmed(sim, late[0])


def test_a_late_suspend_spares_a_node_that_slurm_has_powered_up_again(sim):
    sim.start(sync_every=None)
    job = sim.submit("-w", "c-n-0")
    sim.until(sim.cloud.names)
    for stage in ("CONFIGURING", "RUNNING"):
        sim.until_job(job, stage)
        sim.launch("suspend", "c-n-0", as_script=True, by_slurm=True).wait()
    assert not deletes(sim) and "powered it up again" in sim.log("suspend")


def test_suspend_by_hand_spares_a_job_that_starts_after_its_first_look(sim):
    sim.start(sync_every=None)
    idle_node(sim)
    late = []

    def start_at_once():
        late.append(sim.submit("-w", "c-n-0", script="sleep 3000"))
        sim.advance(0.7)

    # Slurm schedules on the second, and a look that is over a second old is repeated anyway.
    sim.advance(10.5 - sim.now % 1)
    sim.before(CLOSES_THE_NODE, start_at_once, by="suspend")
    assert sim.cli("suspend", "c-n-0").status == 1
    assert is_unharmed(sim, late[0]) and not deletes(sim)


def test_no_job_starts_on_a_node_whose_vm_a_person_is_deleting(sim):
    sim.start(sync_every=None)
    idle_node(sim)
    late = []

    def submit():
        late.append(sim.submit("-w", "c-n-0", "--no-requeue"))
        sim.advance(10)

    sim.before("instances.delete", submit, by="suspend")
    sim.cli("suspend", "c-n-0")
    assert sim.cluster.job_state(late[0]) == "PENDING"


def test_resume_keeps_the_vm_of_a_node_that_slurm_wakes_under_a_running_job(sim):
    sim.start(sync_every=None)
    job = running(sim, "-w", "c-n-0")
    sim.cluster.nodes["c-n-0"].flags.add("POWER_UP")
    sim.until(lambda: "left alone" in sim.log("resume"))
    assert not deletes(sim) and is_unharmed(sim, job)


@pytest.mark.parametrize("held", ["before", "during"])
def test_resume_spares_a_held_vm(sim, held):
    sim.start(sync_every=None)
    orphan(sim)

    def hold():
        assert sim.cli("hold", "c-n-5").status == 0

    if held == "before":
        hold()
    else:
        sim.after("^sinfo.* c-n-5", hold, by="resume")
    result = sim.cli("resume", "c-n-5")
    assert result.status == 1 and "held until" in result.out and not deletes(sim)


def test_a_resume_waits_for_an_earlier_one_of_the_same_nodes(sim):
    sim.start(sync_every=None)
    first = sim.launch("resume", "c-n-0")
    sim.advance(1)
    second = sim.cli("resume", "c-n-0", "--json")
    assert (first.wait().status, second.json["kept"][0]["nodes"]) == (0, "c-n-0")
    assert len(sim.inserts()) == 1 and not deletes(sim)


def test_teardown_spares_a_job_that_started_after_its_list(sim):
    sim.start(sync_every=None)
    idle_node(sim)
    late = []

    def start_a_job():
        sim.scontrol("delete", "ReservationName=slurm-gcp-detour-n")
        late.append(running(sim, "-w", "c-n-0"))

    sim.before(CLOSES_THE_NODE, start_a_job, by="teardown")
    assert sim.cli("teardown", "--yes").status == 1
    assert is_unharmed(sim, late[0]) and not deletes(sim)


def test_a_node_that_is_drained_while_its_vm_goes_stays_drained(sim):
    sim.start(sync_every=None, SuspendTime=10)
    idle_node(sim)
    sim.until(lambda: deletes(sim))
    mark = ("update", "nodename=c-n-0", "state=DRAIN", "reason=bad disk")
    # The first read finds the node free, and the second is the last look.
    sim.after("^sinfo.* c-n-0", lambda: sim.scontrol(*mark), by="suspend")
    sim.advance(200)
    assert "DRAIN" in sim.cluster.node_state("c-n-0")


def flex(sim):
    sim.setup(machine_type="a3-highgpu-8g", dws_flex={"enabled": True}, exclusive=True)
    sim.cloud.exhaust(model="FLEX_START")


def queued(sim):
    return [request for request in sim.cloud.resize_requests() if request["state"] == "ACCEPTED"]


def test_by_hand_a_request_that_a_job_waits_for_is_cancelled_only_by_force(sim):
    flex(sim)
    sim.start(sync_every=None, ResumeTimeout=3600)
    sim.submit("-N2")
    sim.until(lambda: queued(sim))
    refused = sim.cli("suspend", "c-n-0")
    assert refused.status == 1 and "--force" in refused.out
    rehearsed = sim.cli("suspend", "c-n-0", "--force", "--dry-run").out
    assert "Would cancel flex-start request" in rehearsed and "c-n-[0-1]" in rehearsed
    assert "No VM" not in rehearsed and queued(sim)
    assert sim.cli("suspend", "c-n-0", "--force").status == 0 and not queued(sim)


def test_a_request_that_is_filled_before_it_is_cancelled_keeps_its_vms(sim):
    flex(sim)
    sim.start(sync_every=None, ResumeTimeout=3600)
    job = sim.submit("-N2")
    sim.until(lambda: queued(sim))
    sim.cluster.run("scancel", job)
    sim.advance(5)
    sim.after("show node c-n-", lambda: sim.cloud.restock() or sim.advance(20), by="sync")
    assert sim.sync().status == 0
    assert len(sim.cloud.names()) == 2 and not sim.cloud.count("*GroupManagers.delete")


@pytest.mark.parametrize("can_look", [True, False])
def test_a_request_whose_answer_is_lost_is_queued_once(sim, can_look):
    flex(sim)
    sim.start(ResumeTimeout=3600)
    sim.cloud.inject("*ResizeRequests.insert", "lost_answer", *["503"] * 30)
    if not can_look:
        sim.before(
            "ResizeRequests.insert", lambda: sim.cloud.inject("*ResizeRequests.list", *["503"] * 30)
        )
    job = sim.submit("-N2")
    sim.advance(150)
    sim.cloud.clear_faults()
    sim.advance(120)
    assert len(queued(sim)) == 1 and not sim.cluster.runs_of(job)
    assert sim.cloud.count("*GroupManagers.insert") == 1


def test_a_silent_zone_casts_no_doubt_on_a_vm_that_was_in_another(sim):
    sim.setup(zone_policy_allow=[B], top={"limits": {"max_nodes": 1}})
    sim.start(sync_every=None)
    job = running(sim)
    sim.cloud.vanish("c-n-0")
    sim.cloud.make_unreachable(A)
    sim.sync()
    assert sim.cluster.runs_of(job)
    assert sim.cli("status", "--json").json["limits"][0]["used"] == 0


def test_a_zone_that_hangs_costs_a_resume_only_seconds(sim):
    sim.cloud.inject("batch", "hang")
    began = sim.now
    assert sim.cli("resume", "c-n-0").status == 0
    assert sim.now - began < 8 + 10


@pytest.mark.parametrize("note", ['{"suspect_since": {}, "new_field": 1}', '{"lost_at": 3}', "[]"])
def test_sync_reads_a_note_that_another_release_wrote(sim, note):
    sim.start(sync_every=None)
    sim.sync()
    with closing(sqlite3.connect(sim.state_dir / "state.db")) as db, db:
        for key in ("hindsight", "quota_ceilings", "kept_room"):
            db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", (key, note, sim.now))
    assert sim.sync().status == 0


@pytest.mark.parametrize(
    ("call", "owners"),
    [
        (
            r"\.(instances|groups)\.(delete\w*|bulk_insert|create)\(",
            # The VMs of a probe are never nodes, and it is there to see how a delete is answered.
            r"provision/(probe|bulk_insert|flex_start|slice_groups)",
        ),
        (r"\.instances\.insert\(", r"provision/single_insert"),
        (
            r"_groups\.(create|\w+_members)\(",
            r"provision/(static_groups|slice_groups|group_members)",
        ),
        (r"tpus\.(create|start|stop|delete)\b", r"provision/tpu_api"),
        (r"\b(provisioner|way)\.(delete|cancel)\(", r"provision/delete"),
        (r'set_state\(.*"(DOWN|POWER_DOWN_FORCE)"', r"nodes/(take_down|service)"),
        (r"slurm\.(set_state|set_start|requeue|update_jobs|set_admin_comment)\(", r"nodes/\w+"),
    ],
)
def test_each_destructive_call_has_one_owner(call, owners):
    root = Path(slurm_gcp.__file__).parent
    sources = (path for path in root.rglob("*.py") if "sandbox" not in path.parts)
    callers = [str(path.relative_to(root)) for path in sources if re.search(call, path.read_text())]
    assert callers and [name for name in callers if not re.fullmatch(rf"{owners}\.py", name)] == []


def test_a_static_node_that_a_job_has_just_taken_is_not_resumed_twice(sim):
    sim.setup(node_count_static=1, node_count_dynamic_max=0)
    sim.start(sync_every=None)
    late = []

    def take_it():
        late.append(sim.submit(script="sleep 3000"))
        sim.until(lambda: sim.cloud.created)
        sim.advance(10)

    sim.before("^sinfo", take_it, by="sync")
    sim.sync()
    sim.until_job(late[0], "RUNNING")
    assert len(sim.cloud.created) == 1


def test_a_static_node_that_slurm_has_yet_to_resume_is_not_powered_up_again(sim):
    sim.setup(node_count_static=1, node_count_dynamic_max=0)
    sim.start(sync_every=None)
    sim.sync()
    assert "POWER_UP" in sim.cluster.node_state("c-n-0")
    sim.after("^sinfo", lambda: sim.advance(30), by="sync")
    sim.sync()
    sim.advance(300)
    assert len(sim.cloud.created) == 1
