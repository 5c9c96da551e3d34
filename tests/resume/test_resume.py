"""Resume against the emulator, through the real Google client."""

from collections import Counter

import pytest

from slurm_gcp.sandbox.emulator import Fault
from slurm_gcp.slurm import hostlist
from tests.harness import OURS, A, B, C, F


def policies_of(world):
    return Counter(vm["resourcePolicies"][0].split("/")[-1] for vm in world.cloud.instances())


def test_nodes_get_vms_and_other_names_are_left_alone(world):
    result = world.resume("c-n-[0-1],c-n-1,c-n-2.c.demo.internal,c-n-10,c-n-01,rack[1-2]", "--json")
    assert result.status == 0
    assert world.cloud.names() == ["c-n-0", "c-n-1", "c-n-2"]
    assert result.json["created"][0]["nodes"] == "c-n-[0-2]"
    assert set(hostlist.expand(result.json["not_ours"])) == {"c-n-10", "c-n-01", "rack1", "rack2"}


def test_one_zone_gets_a_zonal_call(world):
    world.setup(zone_policy_allow=[B])
    world.resume("c-n-0")
    assert (world.cloud.count("instances.bulkInsert"), world.cloud.vms_by_zone()) == (1, {B: 1})


def test_a_regional_call_denies_every_zone_that_is_not_allowed(world):
    world.setup(zone_policy_allow=[A, B, C], zone_policy_deny=[A], zone_target_shape="BALANCED")
    world.resume("c-n-[0-3]")
    assert world.cloud.count("regionInstances.bulkInsert") == 1
    assert world.cloud.vms_by_zone() == {B: 2, C: 2}


def test_a_dry_run_shows_the_very_body_that_is_then_sent(world):
    world.setup(enable_placement=True, exclusive=True)
    plan = world.resume("c-n-[0-1]", "--dry-run", "--json", jobs={7: "c-n-[0-1]"}).json
    assert not world.cloud.count("*nsert") and not world.state_dir.exists()
    world.resume("c-n-[0-1]", jobs={7: "c-n-[0-1]"})
    sent = [call.body for call in world.cloud.calls if call.method.endswith("nsert")]
    assert [request["body"] for request in plan["groups"][0]["requests"]] == sent


def test_no_call_holds_more_than_5000(world):
    world.setup(node_count_dynamic_max=5200)
    assert world.resume("c-n-[0-5199]").status == 0
    assert sorted(body["count"] for body in world.inserts()) == [200, 5000]


def test_jobs_share_a_call_unless_each_needs_its_own_label(world):
    jobs = {1: "c-n-[0-1]", 2: "c-n-[2-3]", 3: "c-n-4"}
    world.resume("c-n-[0-4]", jobs=jobs)
    assert len(world.inserts()) == 1
    world.cli("suspend", "c-n-[0-4]", "--wait")
    world.setup(exclusive=True)
    world.resume("c-n-[0-4]", jobs=jobs)
    labels = {vm["name"]: vm["labels"]["slurm_job_id"] for vm in world.cloud.instances()}
    assert labels == {"c-n-0": "1", "c-n-1": "1", "c-n-2": "2", "c-n-3": "2", "c-n-4": "3"}


def test_a_shared_policy_follows_from_the_nodes_number(world):
    world.setup(enable_placement=True, placement_max_distance=2, node_count_dynamic_max=200)
    assert world.resume("c-n-[0-99]").status == world.resume("c-n-[100-199]").status == 0
    assert policies_of(world) == {"c-slurmgcp-managed-n-0-0": 150, "c-slurmgcp-managed-n-0-1": 50}


def test_a_job_larger_than_a_policy_gets_several_in_one_zone(world):
    world.setup(
        enable_placement=True, placement_max_distance=1, node_count_dynamic_max=50, exclusive=True
    )
    world.cloud.exhaust(A, remaining=30)
    assert world.resume("c-n-[0-49]", jobs={9: "c-n-[0-49]"}).status == 0
    assert sorted(policies_of(world).values()) == [6, 22, 22]
    assert world.cloud.vms_by_zone() == {B: 50}


@pytest.mark.parametrize(
    ("machine_type", "nodes"), [("e2-standard-8", "c-n-[0-1]"), ("c2-standard-8", "c-n-0")]
)
def test_no_policy_is_made_where_it_would_be_of_no_use(world, machine_type, nodes):
    world.setup(machine_type=machine_type, enable_placement=True, exclusive=True)
    assert world.resume(nodes, jobs={1: nodes}).status == 0
    assert not world.cloud.policies()


@pytest.mark.parametrize("readable", [True, False])
def test_a_shared_reservation_works_beside_an_ordinary_nodeset(world, readable):
    world.cloud.add_reservation("r", A, count=2, project="other", readable=readable)
    name = "projects/other/reservations/r"
    reserved = world.nodeset(
        "r", reservation_name=name, zone_policy_allow=[A], enable_placement=True
    )
    world.setup({"n": world.nodeset(), "r": reserved})
    result = world.resume("c-n-0,c-r-[0-1]")
    assert result.status == 0 and not world.cloud.policies()
    assert world.cloud.instance("c-r-0")["reservationAffinity"]["values"] == [name]
    assert result.err.count("Cannot read reservation") == (0 if readable else 1)


def test_beta_is_used_only_for_what_needs_it(world):
    world.setup({"n": world.nodeset(), "m": world.nodeset("m", maintenance_interval="PERIODIC")})
    assert world.resume("c-n-0,c-m-0").status == 0
    inserts = (call for call in world.cloud.calls if call.method.endswith("bulkInsert"))
    versions = {next(iter(call.body["perInstanceProperties"])): call.version for call in inserts}
    assert versions == {"c-n-0": "v1", "c-m-0": "beta"}


def test_one_nodesets_failure_leaves_the_others_alone(world):
    broken = world.nodeset("bad", instance_template="projects/demo/global/instanceTemplates/gone")
    tpus = {"nodeset_tpu": {"tpu": {"node_count_dynamic_max": 1}}}
    world.setup({"n": world.nodeset(), "bad": broken}, top=tpus)
    result = world.resume("c-n-0,c-bad-0,c-tpu-0", "--json")
    assert (result.status, world.cloud.names()) == (1, ["c-n-0"])
    reasons = {each["nodes"]: each["reason"] for each in result.json["failed"]}
    assert "gone" in reasons["c-bad-0"] and "nodeset_tpu" in reasons["c-tpu-0"]


@pytest.mark.parametrize("runs_again", [False, True])
@pytest.mark.parametrize("zones", [[A], [A, B]])
def test_a_run_of_transient_faults_gives_exactly_the_vms_asked_for(world, runs_again, zones):
    world.setup(zone_policy_allow=zones)
    world.cloud.switches.repeated_request_runs_again = runs_again
    world.cloud.inject("*.bulkInsert", *["rate_limit"] * 3, "503", "lost_answer")
    assert world.resume("c-n-[0-3]", jobs={1: "c-n-[0-3]"}).status == 0
    assert (len(world.cloud.created), world.cloud.deleted) == (4, [])
    calls = [call for call in world.cloud.calls if call.method.endswith("bulkInsert")]
    assert len({call.params["requestId"] for call in calls}) == 1


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        ("*.bulkInsert", "operation_error"),
        ("*.bulkInsert", "html"),
        (
            "*.bulkInsert",
            Fault(403, "RateLimitExceeded", "QUOTA EXCEEDED for quota metric 'Writes'"),
        ),
        ("*Operations.wait", "503"),
        ("instances.get", "rate_limit"),
        ("instanceTemplates.get", "html"),
        ("batch", "503"),
        ("token", "503"),
    ],
)
def test_any_call_survives_a_passing_fault(world, method, fault):
    world.cloud.inject(method, fault)
    assert world.resume("c-n-[0-1]").status == 0
    assert len(world.cloud.created) == 2


@pytest.mark.parametrize(
    "switch", ["wait_returns_early", "empty_pages", "reverses_batch_answers", "token_required"]
)
def test_it_works_however_the_cloud_answers(world, switch):
    world.setup(node_count_dynamic_max=300)
    setattr(world.cloud.switches, switch, True)
    world.cloud.switches.operation_seconds, world.cloud.switches.page_size = 0.2, 100
    world.cloud.hide_once("c-n-7")
    assert world.resume("c-n-[0-299]").status == 0
    assert len(world.inserts()) == 1


@pytest.mark.parametrize("zone", [A, F])
@pytest.mark.parametrize("nodes", ["c-n-[0-1]", "c-n-[0-99]"])
def test_a_stopped_leftover_is_replaced_wherever_it_is(world, zone, nodes):
    world.setup(zone_policy_allow=[A, B], node_count_dynamic_max=100)
    world.cloud.add_instance("c-n-1", zone, labels=OURS, status="TERMINATED")
    assert world.resume(nodes, jobs={1: nodes}).status == 0
    assert {vm["status"] for vm in world.cloud.instances()} == {"RUNNING"}


@pytest.mark.parametrize("labels", [{}, {**OURS, "slurm_controller": "staging"}])
@pytest.mark.parametrize("count", [3, 250])
def test_somebody_elses_vm_fails_only_its_node_and_is_named(world, labels, count):
    world.setup(zone_policy_allow=[A], node_count_dynamic_max=count)
    world.cloud.add_instance("c-n-1", A, labels=labels)
    result = world.resume(f"c-n-[0-{count - 1}]", "--json")
    (failed,) = result.json["failed"]
    assert failed["nodes"] == "c-n-1" and f"VM c-n-1 already exists in {A}" in failed["reason"]
    assert (len(world.cloud.created), world.cloud.deleted) == (count - 1, [])


def test_a_job_with_a_blocked_node_gets_no_vm_at_all(world):
    world.cloud.add_instance("c-n-1", A, labels={})
    result = world.resume("c-n-[0-3]", "--json", jobs={1: "c-n-[0-2]", 2: "c-n-3"})
    assert [vm["name"] for vm in world.cloud.created] == ["c-n-3"]
    assert [each["nodes"] for each in result.json["failed"]] == ["c-n-[0-2]"]


def test_by_hand_with_no_slurm_to_ask_a_running_vm_is_kept(world):
    world.resume("c-n-0")
    assert world.resume("c-n-0", "--json").json["kept"][0]["nodes"] == "c-n-0"
    assert not world.cloud.deleted


@pytest.mark.parametrize("text", ["", "{", "[]", '{"jobs": [{"job_id": "x"}]}'])
def test_nodes_start_despite_a_broken_resume_file(world, monkeypatch, text):
    (world.folder / "resume.json").write_text(text)
    monkeypatch.setenv("SLURM_RESUME_FILE", str(world.folder / "resume.json"))
    assert world.resume("c-n-0").status == 0
    assert world.cloud.names() == ["c-n-0"]


def test_revoked_credentials_fail_the_nodes_and_say_so(world):
    world.cloud.revoke_credentials()
    result = world.resume("c-n-0")
    assert result.status == 1 and "credentials" in result.out


def test_the_trace_shows_requests_and_no_secret(world):
    world.setup(template={"metadata": {"items": [{"key": "password", "value": 'a "b" sesame c'}]}})
    result = world.resume("c-n-0", "--trace-api")
    assert "bulkInsert" in result.err and "perInstanceProperties" in world.log("resume")
    for text in (result.err, world.log("resume")):
        assert "emulated-" not in text  # How the emulator's tokens begin.
        assert not {"bearer", "access_token", "assertion", "sesame"} & set(
            text.lower().replace('"', " ").split()
        )


def test_large_jobs_that_finish_together_share_a_listing(world):
    world.setup(node_count_dynamic_max=2010, exclusive=True, zone_policy_allow=["us-central1-a"])
    world.cloud.switches.latency, world.cloud.switches.operation_seconds = 0.1, 1
    jobs = {job + 1: f"c-n-[{201 * job}-{201 * job + 200}]" for job in range(10)}
    assert world.resume("c-n-[0-2009]", jobs=jobs).status == 0
    listings = [
        call
        for call in world.cloud.calls
        if call.method == "instances.list" and "pageToken" not in call.params
    ]
    # One in each zone of the region before the launch, and fewer than one a job after it.
    assert len(listings) < 4 + len(jobs)
