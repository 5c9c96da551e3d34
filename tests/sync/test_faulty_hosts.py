"""Faulty hosts and failed GPU checks, in simulated time."""

import pytest

from slurm_gcp.sync.tasks.faulty_hosts import MOST_A_PASS
from tests.harness import A

NODE = "c-n-0"
REPORT = "instances.reportHostAsFaulty"
FAILED = "startup-script: slurm-gcp: BOOT FAILED while checking the GPUs: "


def start(sim, machine_type="a4-highgpu-8g", slurm=None, **keys):
    sim.cloud.add_reservation(
        "pool", A, count=10, machine_type=machine_type, deploymentType="DENSE"
    )
    pool = {"reservation_name": "projects/demo/reservations/pool", "zone_policy_allow": [A]}
    sim.setup(machine_type=machine_type, **pool, **keys)
    sim.cloud.switches.report_seconds = 660
    sim.start(**slurm or {})


def drain_under_a_job(sim, reason="XID", nodes=NODE, seconds=100):
    job = sim.submit("-w", nodes, script=f"sleep {seconds}")
    sim.until_job(job, "RUNNING")
    sim.scontrol("update", f"nodename={nodes}", "state=DRAIN", f"reason={reason}")
    return job


def until_sent(sim):
    sim.until(lambda: sim.cloud.count(REPORT), "the report is sent")


def until_back(sim):
    sim.until(lambda: sim.cloud.deleted, "the VM is deleted")
    sim.until_node(NODE, "IDLE", "POWERED_DOWN", without=["DRAIN"])


def behaviours(sim):
    return [report["faultReasons"][0]["behavior"] for report in sim.cloud.reported]


@pytest.mark.parametrize(
    ("reason", "behaviour", "afterwards"),
    [
        ("XID [79 on GPU 3]", "UNRECOVERABLE_GPU_ERROR", "RUNNING"),
        ("SDC", "SILENT_DATA_CORRUPTION", "REPAIRING"),
        ("PERFORMANCE", "PERFORMANCE", "TERMINATED"),
        ("unspecified", "BEHAVIOR_UNSPECIFIED", "RUNNING"),
    ],
)
def test_a_host_is_reported_once_after_its_job_and_its_node_returns(
    sim, reason, behaviour, afterwards
):
    start(sim)
    sim.cloud.switches.status_after_report = afterwards
    job = drain_under_a_job(sim, reason)
    sim.advance(60)
    assert "will be reported" in sim.cli("why", NODE).out
    replaced = sim.cli("replace", NODE, "--yes")
    assert "first reports its host" in " ".join((replaced.out + replaced.err).split())
    assert not sim.cloud.count(REPORT)
    sim.until_job(job, "COMPLETED")
    until_sent(sim)
    sim.lose_database()
    sim.advance(40)
    assert sim.cli("why", NODE, "--json").json["cause"] == "faulty_host"
    assert "being reported" in sim.cli("status", "--json").json["mismatches"][0]["reason"]
    until_back(sim)
    assert (behaviours(sim), sim.cloud.count(REPORT)) == ([behaviour], 1)
    assert sim.cloud.reported[0]["faultReasons"][0]["description"] == reason
    sim.until_job(sim.submit("-w", NODE, script="sleep 1"), "COMPLETED")


def test_nothing_deletes_the_vm_before_its_report_is_done(sim):
    start(sim, slurm={"sync_every": None})
    sim.until_job(drain_under_a_job(sim, seconds=5), "COMPLETED")
    sim.scontrol("update", f"nodename={NODE}", "state=POWER_DOWN")
    sim.advance(30)
    assert "must first report" in sim.log("suspend")
    assert "report the host of c-n-0" in sim.sync("--dry-run").out
    assert not sim.cloud.count(REPORT)
    sim.sync()
    assert sim.cli("suspend", NODE, "--force").status == 1
    assert sim.cli("teardown", "--yes").status == 1
    sim.cli("reopen")
    sim.sync_interval = 30
    until_back(sim)
    assert behaviours(sim) == ["UNRECOVERABLE_GPU_ERROR"]


def test_a_report_that_begins_between_suspends_two_looks_keeps_the_vm(sim):
    start(sim, slurm={"sync_every": None})
    sim.until_job(drain_under_a_job(sim, seconds=5), "COMPLETED")
    sim.cloud.switches.operation_seconds = 0
    sim.cloud.switches.first_status = "DONE"
    sim.before("sinfo|scontrol.* show node", sim.sync, by="suspend")
    sim.scontrol("update", f"nodename={NODE}", "state=POWER_DOWN")
    sim.advance(30)
    assert (sim.cloud.count(REPORT), sim.cloud.count("instances.delete")) == (1, 0)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_sync_that_is_killed_as_it_reports_leaves_one_report(sim, moment):
    start(sim)
    getattr(sim, moment)("reportHostAsFaulty", sim.kill_caller, by="sync")
    drain_under_a_job(sim, seconds=5)
    until_back(sim)
    assert (len(sim.cloud.reported), sim.cloud.count(REPORT)) == (1, 1)


def test_a_node_that_is_resumed_during_the_report_is_closed_again(sim):
    start(sim)
    drain_under_a_job(sim, seconds=5)
    until_sent(sim)
    sim.scontrol("update", f"nodename={NODE}", "state=RESUME")
    sim.until_node(NODE, "DRAIN", timeout=40)


def test_a_pass_reports_only_a_few_hosts(sim):
    start(sim, slurm={"sync_every": None})
    sim.until_job(drain_under_a_job(sim, nodes="c-n-[0-6]", seconds=5), "COMPLETED")
    sim.advance(5)
    sim.sync()
    assert sim.cloud.count(REPORT) == MOST_A_PASS
    sim.sync()
    assert sim.cloud.count(REPORT) == 7


@pytest.mark.parametrize("in_operation", [False, True])
def test_a_throttled_report_is_sent_again_later(sim, in_operation):
    start(sim)
    sim.cloud.switches.throttles_reports = True
    sim.cloud.switches.report_errors_in_operation = in_operation
    drain_under_a_job(sim, seconds=5)
    sim.advance(500)
    assert sim.cloud.count(REPORT) == 2
    sim.cloud.switches.throttles_reports = False
    until_back(sim)
    assert len(sim.cloud.reported) == 1


def test_a_report_that_stays_throttled_is_given_up(sim):
    start(sim, slurm={"sync_every": 600})
    sim.cloud.switches.throttles_reports = True
    drain_under_a_job(sim, seconds=5)
    sim.until(lambda: sim.cloud.deleted, "the VM is deleted", timeout=3 * 3600)
    assert sim.reason(NODE).startswith("XID, but its host could not be reported: no report")


def test_a_refused_report_leaves_the_drain_to_the_administrator_who_can_ask_again(sim):
    start(sim)
    sim.cloud.deny("compute.instances.update")
    drain_under_a_job(sim, seconds=5)
    sim.advance(150)
    assert sim.cloud.count(REPORT) == 1
    problems = {p["kind"]: p["message"] for p in sim.cli("status", "--json").json["problems"]}
    assert "compute.instances.update" in problems["host_report"]
    sim.cloud.allow("compute.instances.update")
    sim.scontrol("update", f"nodename={NODE}", "state=DRAIN", "reason=XID")
    until_back(sim)
    assert len(sim.cloud.reported) == 1


@pytest.mark.parametrize(
    ("machine_type", "reason"), [("a3-highgpu-4g", "XID"), ("a4-highgpu-8g", "XID errors")]
)
def test_any_other_drain_stays_the_administrators(sim, machine_type, reason):
    start(sim, machine_type)
    drain_under_a_job(sim, reason, seconds=5)
    sim.until(lambda: sim.cloud.deleted, "the VM is deleted")
    sim.advance(60)
    assert (sim.cloud.count(REPORT), sim.reason(NODE)) == (0, reason)


def test_a_held_vm_is_reported_when_its_hold_ends(sim):
    start(sim)
    drain_under_a_job(sim, seconds=20)
    assert sim.cli("hold", NODE).status == 0
    sim.advance(120)
    assert not sim.cloud.count(REPORT)
    sim.cli("release", NODE)
    until_back(sim)
    assert len(sim.cloud.reported) == 1


@pytest.mark.parametrize(
    ("finding", "denied", "reports"),
    [
        ("faulty hardware: only 7 of its 8 GPUs are there.", False, 1),
        ("faulty hardware: only 7 of its 8 GPUs are there.", True, 0),
        ("the image has no nvidia-smi.", False, 0),
    ],
)
def test_a_vm_that_fails_its_gpu_check_is_replaced_at_once(sim, finding, denied, reports):
    start(sim, gpu_health_check=True, slurm={"ResumeTimeout": 1800})
    if denied:
        sim.cloud.deny("compute.instances.update")
    sim.cluster.break_boot(NODE)
    job = sim.submit("-N2")
    sim.until(lambda: NODE in sim.cloud.names(), "the VM")
    sim.cloud.write_console(NODE, f"{FAILED}{finding}\r\nmore\r\n")
    sim.until(lambda: sim.field(job, "RestartCnt") == "1", "the job is requeued", timeout=90)
    sim.cluster.repair_boot(NODE)
    assert finding.removeprefix("faulty hardware: ") in " ".join(sim.cli("why", job).out.split())
    (console,) = (sim.state_dir / "consoles").iterdir()
    assert finding in console.read_text()
    sim.until_job(job, "RUNNING", timeout=300)
    sim.until(lambda: NODE in [vm["name"] for vm in sim.cloud.deleted], "the VM is deleted")
    assert len(sim.cloud.reported) == reports
    sim.cluster.run("scancel", str(job))
    sim.until_job(sim.submit("-w", NODE, script="sleep 1"), "COMPLETED")


def test_no_console_is_read_unless_a_nodeset_asks_for_the_check(sim):
    start(sim)
    sim.until_job(sim.submit(), "RUNNING")
    assert not sim.cloud.count("instances.getSerialPortOutput")
