"""`doctor --launch`, with a real site's timers. tests/cluster/test_doctor.py has real Slurm."""

import getpass
import json

import pytest

from tests.harness import A, B

FALLBACK = [{"machine_type": "n2-standard-8"}, {"provisioning_model": "SPOT"}]


def start(sim, **keys):
    sim.setup(**{"node_count_dynamic_max": 4} | keys)
    sim.start(SlurmUser=getpass.getuser())


def launch(sim, *options):
    """Return the report, having checked that nothing is left and nothing is closed."""
    result = sim.cli("doctor", "--launch", "--yes", "--json", *options)
    assert sim.cloud.names() == [] and sim.cloud.groups() == []
    assert_at_rest(sim)
    return result.json


def assert_at_rest(sim):
    assert sim.cluster.run("squeue", "-h", "-O", "JobID:") == ""
    assert "ReservationName" not in sim.scontrol("show", "reservation")
    sim.advance(40)
    assert sim.cloud.names() == [] and sim.cloud.groups() == []
    for name in sim.cluster.nodes:
        assert sim.cluster.node_state(name) - {"CLOUD"} == {"IDLE", "POWERED_DOWN"}


def failures(report):
    launches = (finding for finding in report["findings"] if finding["check"] == "launch")
    return {finding["subject"]: finding for finding in launches if finding["status"] != "ok"}


def steps(report):
    return [launch["failed_step"] for launch in report["launches"]]


def test_the_nodeset_and_each_entry_run_a_job_on_their_own_kind_of_vm(sim):
    start(sim, fallback=FALLBACK)
    report = launch(sim)
    assert not failures(report)
    assert [(run["machine_type"], run["provisioning_model"]) for run in report["launches"]] == [
        ("c2-standard-8", "STANDARD"),
        ("n2-standard-8", "STANDARD"),
        ("c2-standard-8", "SPOT"),
    ]
    assert {sim.cluster.job_state(run["job"]) for run in report["launches"]} == {"COMPLETED"}
    sim.cli("doctor", "--bundle", sim.folder / "later.json")
    later = json.loads((sim.folder / "later.json").read_text())
    assert later["last_launch"]["launches"] == report["launches"]
    assert 55 <= report["launches"][0]["seconds"]["register"] <= 70


@pytest.mark.slow
def test_a_nodeset_of_one_node_uses_it_again(sim):
    start(sim, node_count_dynamic_max=1, fallback=FALLBACK[:1], exclusive=True)
    assert [run["passed"] for run in launch(sim)["launches"]] == [True, True]


@pytest.mark.slow
def test_a_flex_start_nodeset(sim):
    start(sim, machine_type="a3-highgpu-8g", dws_flex={"enabled": True})
    assert [run["passed"] for run in launch(sim)["launches"]] == [True]


@pytest.mark.parametrize(("options", "answer"), [([], "n\n"), (["--dry-run"], ""), ([], "")])
def test_it_shows_the_cost_and_makes_nothing_without_a_yes(sim, options, answer):
    start(sim, top={"prices": {"c2-standard-8": 0.4}})
    out = sim.cli("doctor", "--launch", "n", *options, stdin=answer).out
    assert "c2-standard-8 in" in out and "roughly 0.10" in out
    assert not sim.cloud.created and not sim.cluster.jobs


def test_a_nodeset_that_does_not_exist(sim):
    start(sim)
    assert sim.cli("doctor", "--launch", "gpu").status == 2


def test_no_quota(sim):
    start(sim, fallback=FALLBACK[:1])
    sim.cloud.set_quota("C2_CPUS", 0)
    report = launch(sim)
    assert steps(report) == ["create", None]
    assert "C2_CPUS" in failures(report)["n"]["message"]
    assert "Quotas" in failures(report)["n"]["fix"]


def test_a_missing_permission_that_shows_only_in_use(sim):
    start(sim, template={"region": "us-central1"})
    sim.cloud.deny("compute.instances.create")
    failure = failures(launch(sim))["n"]
    assert "compute.instances.create" in failure["message"] and "--role" in failure["fix"]


def test_nothing_is_made_that_could_not_be_deleted(sim):
    start(sim)
    sim.cloud.deny("compute.instances.delete")
    assert "permissions" in failures(launch(sim))["all"]["message"]
    assert not sim.cloud.created


@pytest.mark.slow
def test_a_vm_that_cannot_be_deleted_after_all_is_named(sim):
    start(sim, template={"region": "us-central1"})
    sim.cloud.deny("compute.instances.delete")
    report = sim.cli("doctor", "--launch", "--yes", "--json").json
    assert "c-n-3 is left running" in failures(report)["n"]["message"]
    assert sim.cloud.names() == ["c-n-3"]


@pytest.mark.parametrize(
    ("line", "most_seconds"),
    [("Reached target Multi-User.", 300), ("slurm-gcp: BOOT FAILED while mounting /home", 100)],
)
def test_an_image_that_never_starts_slurmd(sim, line, most_seconds):
    start(sim, max_boot_failures=1)
    sim.cloud.on_start = lambda vm: sim.cloud.write_console(vm["name"], f"\x1b[0m\n{line}\n")
    report = launch(sim)
    assert steps(report) == ["register"]
    failure = failures(report)["n"]
    assert failure["console"][-1] == line and "node-images.md" in failure["fix"]
    assert sim.cluster.runs[0].ended - sim.cluster.runs[0].started < most_seconds


def test_a_fallback_that_the_cloud_refuses(sim):
    disk = {"boot": True, "autoDelete": True, "initializeParams": {"diskType": "pd-ssd"}}
    entries = [{"machine_type": "n4-standard-8"}, {"machine_type": "n2-standard-8"}]
    start(sim, template={"disks": [disk]}, fallback=entries)
    report = launch(sim)
    assert steps(report) == [None, "create", None]
    failure = failures(report)["n entry 1"]
    assert "pd-ssd disk type cannot be used" in failure["message"] and "entry 1" in failure["fix"]


def test_a_hook_that_never_runs(sim):
    sim.start(SlurmUser=getpass.getuser(), hooks=False, sync_every=None)
    assert steps(launch(sim)) == ["resume"]


@pytest.mark.slow
def test_a_trial_that_fails_holds_up_no_other_job(sim):
    start(sim, fallback=FALLBACK[:1])
    sim.cloud.exhaust(machine_type="n2-standard-8")
    assert steps(sim.cli("doctor", "--launch", "--yes", "--json").json) == [None, "create"]
    sim.until_job(sim.submit(), "RUNNING", timeout=120)


def test_only_an_administrators_job_can_choose_an_entry(sim):
    start(sim, fallback=FALLBACK[:1])
    sim.until_job(sim.submit("-J", "slurm-gcp-doctor-1-ab", "--uid=alice"), "RUNNING")
    assert sim.cloud.instances()[0]["machineType"].endswith("c2-standard-8")


@pytest.mark.slow
def test_a_job_that_gets_the_node_next_keeps_it(sim):
    start(sim)
    jobs = []
    sim.after("^sbatch", lambda: jobs.append(sim.submit("-w", "c-n-3", script="sleep 900")))
    report = sim.cli("doctor", "--launch", "--yes", "--json").json
    sim.until_job(jobs[0], "COMPLETED")
    assert report["launches"][0]["passed"] and sim.cluster.job(jobs[0]).restarts == 0


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "skip"),
    [("^sbatch", 0), *(("^squeue.*--jobs", n) for n in (1, 3, 9, 30, 60)), ("POWER_DOWN", 0)]
    + [("bulkInsert", n) for n in (0, 1, 2)],
)
def test_an_interrupt_at_any_step_leaves_nothing(sim, step, skip):
    start(sim)
    sim.after(step, interrupt, by="doctor", skip=skip)
    assert sim.cli("doctor", "--launch", "--yes").status == 130
    assert sim.cloud.names() == []
    assert_at_rest(sim)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["^sbatch", "bulkInsert"])
def test_after_a_kill_slurm_and_sync_clean_up(sim, step):
    start(sim)
    sim.after(step, sim.kill_caller, by="doctor")
    sim.cli("doctor", "--launch", "--yes")
    sim.advance(900)
    assert sim.cloud.created
    assert_at_rest(sim)


OTHER_SIDE = {
    "first_status": "PENDING",
    "repeated_request_runs_again": True,
    "regional_checks_sibling_zones": True,
    "refuses_delete_during_creation": True,
    "refuses_second_delete": True,
}


@pytest.mark.parametrize("flipped", [False, True])
def test_it_settles_each_side_of_the_emulators_switches(sim, flipped):
    start(sim, zone_policy_allow=[A, B])
    switches = sim.cloud.switches
    if flipped:
        switches.instance_flexibility = "refused"
        for name, value in OTHER_SIDE.items():
            setattr(switches, name, value)
    assert launch(sim)["assumptions"] == {
        **{name: getattr(switches, name) for name in OTHER_SIDE},
        "takes_instance_flexibility": not flipped,
        "not_in_regional_scope": False,
        "keeps_to_listed_zones": True,
        "lists_inserts_by_user": True,
    }
    assert len(sim.cloud.created) == 3


@pytest.mark.slow
def test_it_finds_a_machine_type_that_needs_a_zonal_call(sim):
    start(sim, machine_type="e2-standard-8", zone_policy_allow=[A])
    sim.cloud.switches.not_in_regional_scope = ("e2-",)
    assert launch(sim)["assumptions"]["not_in_regional_scope"] is True
