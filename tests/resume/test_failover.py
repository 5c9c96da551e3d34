"""Walking the offerings, all or nothing, and the memory of shortages."""

import os
import sqlite3
from contextlib import closing

import pytest

from slurm_gcp.sandbox.emulator import Fault
from tests.harness import OURS, A, B, C, F

PAIR = {1: "c-n-[0-1]"}


@pytest.fixture(
    params=[
        (),
        ("errors_in_operation",),
        ("errors_in_operation", "bare_min_count_error", "boots_before_rollback"),
        ("errors_in_operation", "skips_names_silently", "skips_first_names"),
    ],
    ids=lambda names: "+".join(names) or "http_answer",
)
def cloud(request, world):
    for name in ("regional_tries_one_zone", *request.param):
        setattr(world.cloud.switches, name, True)
    return world.cloud


def types(world):
    return [vm["machineType"].split("/")[-1] for vm in world.cloud.instances()]


def test_a_job_moves_whole_to_the_first_zone_with_room(world, cloud):
    cloud.exhaust(A)
    cloud.exhaust(B, remaining=1)
    assert world.resume("c-n-[0-1]", jobs=PAIR).status == 0
    assert cloud.vms_by_zone() == {C: 2}


def test_independent_nodes_take_what_each_zone_has(world, cloud):
    for zone in (A, B, C):
        cloud.exhaust(zone, remaining=1)
    assert world.resume("c-n-[0-4]", jobs={i + 1: f"c-n-{i}" for i in range(5)}).status == 0
    assert cloud.vms_by_zone() == {A: 1, B: 1, C: 1, F: 2}


def test_a_job_that_cannot_have_every_vm_keeps_none(world, cloud):
    cloud.exhaust(remaining=1)
    result = world.resume("c-n-[0-1]", "--json", jobs=PAIR)
    assert (result.status, cloud.names()) == (1, [])
    assert result.json["failed"][0]["cause"] == "stockout"


def test_jobs_are_split_only_on_a_shortage_and_served_in_slurms_order(world, cloud):
    cloud.exhaust(remaining=6)
    jobs = {5: "c-n-[7-9]", 3: "c-n-[3-6]", 4: "c-n-[0-1]", 9: "c-n-2"}
    world.resume("c-n-[0-9]", jobs=jobs)
    assert cloud.names() == ["c-n-0", "c-n-1", "c-n-2", "c-n-7", "c-n-8", "c-n-9"]


def test_best_effort_keeps_what_it_got_in_one_zone(world, cloud):
    world.setup(launch_strategy="best_effort")
    cloud.exhaust(A, remaining=1)
    assert world.resume("c-n-[0-1]", jobs=PAIR).status == 1
    assert cloud.vms_by_zone() == {A: 1}


@pytest.mark.parametrize(("each", "expected"), [(1, 4), (0, 0)])
def test_a_job_spans_zones_where_the_shape_allows(world, cloud, each, expected):
    world.setup(zone_target_shape="ANY")
    for zone in (A, B, C):
        cloud.exhaust(zone, remaining=1)
    cloud.exhaust(F, remaining=each)
    world.resume("c-n-[0-3]", jobs={1: "c-n-[0-3]"})
    assert len(cloud.names()) == expected


def test_a_job_across_two_nodesets_keeps_nothing_if_one_fails(world):
    world.setup({"n": world.nodeset(), "m": world.nodeset("m", "n2-standard-8")})
    world.cloud.exhaust(machine_type="n2-standard-8")
    world.resume("c-n-[0-1],c-m-0", jobs={1: "c-n-0,c-m-0", 2: "c-n-1"})
    assert world.cloud.names() == ["c-n-1"]


def test_a_job_joins_the_zone_of_its_node_that_is_up_already(world):
    world.cloud.add_instance("c-n-0", C, labels=OURS)
    assert world.resume("c-n-1", jobs=PAIR).status == 0
    assert world.cloud.vms_by_zone() == {C: 2}


def test_an_array_over_two_nodesets_takes_a_call_each(world):
    world.setup({name: world.nodeset(name, node_count_dynamic_max=250) for name in "nm"})
    jobs = {i + 1: f"c-{'nm'[i % 2]}-{i // 2}" for i in range(500)}
    assert world.resume("c-n-[0-249],c-m-[0-249]", jobs=jobs).status == 0
    assert (len(world.inserts()), len(world.cloud.names())) == (2, 500)


def test_spot_never_becomes_standard_unasked(world, cloud):
    world.setup(template={"spot": True}, fallback=[{"machine_type": "n2-standard-8"}])
    cloud.exhaust(model="SPOT")
    assert world.resume("c-n-0").status == 1
    assert not cloud.created


def test_each_entry_changes_the_nodeset_and_not_the_entry_before(world, cloud):
    entries = [{"machine_type": "n2-standard-8"}, {"provisioning_model": "STANDARD", "zones": [C]}]
    world.setup(template={"spot": True}, fallback=entries)
    cloud.exhaust(model="SPOT")
    assert world.resume("c-n-0").status == 0
    assert (types(world), cloud.vms_by_zone()) == (["c2-standard-8"], {C: 1})
    labels = cloud.instance("c-n-0")["labels"]
    assert (labels["slurm_fallback"], labels["slurm_provisioning_model"]) == ("2", "standard")


def test_a_fallback_smaller_than_the_node_is_refused_and_the_next_tried(world):
    entries = ["c2-standard-4", "no-such-type", "t2a-standard-16", "n2-highcpu-8", "n2-standard-16"]
    world.setup(fallback=[{"machine_type": each} for each in entries])
    world.cloud.exhaust(machine_type="c2-standard-8")
    assert "the node needs 8" in world.resume("c-n-0").err
    assert types(world) == ["n2-standard-16"]


def test_a_zone_without_the_machine_type_is_passed_over(world):
    world.cloud.switches.regional_tries_one_zone = True
    world.cloud.remove_machine_type(A, "c2-standard-8")
    assert world.resume("c-n-0").status == 0


@pytest.mark.slow
def test_a_zone_that_does_not_answer_is_tried_last(world):
    world.cloud.switches.regional_tries_one_zone = True
    world.cloud.make_unreachable(A)
    assert world.resume("c-n-0").status == 0
    assert world.cloud.vms_by_zone() == {B: 1}


def test_a_quota_is_not_tried_again_in_another_zone_or_size(world, cloud):
    world.setup(fallback=[{"machine_type": "c2-standard-16"}, {"machine_type": "n2-standard-8"}])
    cloud.set_quota("C2_CPUS", 12)
    assert world.resume("c-n-[0-1]", jobs=PAIR).status == 0
    assert types(world) == ["n2-standard-8"] * 2
    sent = [body["instanceProperties"].get("machineType") for body in world.inserts()]
    assert sent == [None, "n2-standard-8"]


def test_an_invalid_request_stops_at_once(world):
    world.setup(fallback=[{"machine_type": "n2-standard-8"}])
    world.cloud.deny("compute.instances.create")
    result = world.resume("c-n-[0-3]", jobs={1: "c-n-[0-1]", 2: "c-n-[2-3]"})
    assert "compute.instances.create" in result.out
    assert len(world.inserts()) == 1


def test_failover_stops_in_time_for_a_vm_to_boot(world):
    world.setup(boot_allowance=300, fallback=[{"machine_type": "n2-standard-8"}])
    world.cloud.exhaust(machine_type="c2-standard-8")
    assert "No time was left" in world.resume("c-n-0").out
    assert len(world.inserts()) == 1


def test_a_later_resume_tries_a_remembered_shortage_last(world, cloud):
    world.setup(zone_policy_allow=[A], fallback=[{"zones": [B]}])
    cloud.exhaust(A)
    world.resume("c-n-[0-1]", jobs=PAIR)
    cloud.restock()
    world.resume("c-n-[2-3]", jobs={2: "c-n-[2-3]"})
    assert cloud.vms_by_zone() == {B: 4}
    cloud.exhaust(B)
    world.resume("c-n-[4-5]", jobs={3: "c-n-[4-5]"})
    assert cloud.vms_by_zone() == {A: 2, B: 4}


def test_a_large_shortage_says_nothing_about_a_small_job(world):
    world.setup(zone_policy_allow=[A], fallback=[{"zones": [B]}])
    world.cloud.exhaust(A, remaining=2)
    world.resume("c-n-[0-4]", jobs={1: "c-n-[0-4]"})
    world.resume("c-n-[5-6]", jobs={2: "c-n-[5-6]"})
    assert world.cloud.vms_by_zone() == {A: 2, B: 5}


def test_throttling_is_not_remembered_as_a_shortage(world):
    world.setup(zone_policy_allow=[A], fallback=[{"zones": [B]}])
    world.cloud.inject("*.bulkInsert", "rate_limit")
    world.resume("c-n-0")
    world.resume("c-n-1")
    assert world.cloud.vms_by_zone() == {A: 2}


@pytest.mark.parametrize("damage", ["corrupt", "locked", "not a folder", "later release"])
def test_a_broken_database_does_not_stop_a_launch(world, damage):
    world.cloud.exhaust(A)
    world.resume("c-n-0")
    path = world.state_dir / "state.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        if damage == "corrupt":
            path.write_bytes(b"x" * 8192)
        elif damage == "not a folder":
            world.state_dir.rename(world.folder / "moved")
            world.state_dir.touch()
        else:
            other.execute("BEGIN EXCLUSIVE" if damage == "locked" else "PRAGMA user_version = 99")
        result = world.resume("c-n-1")
    assert result.status == 0 and "state database" in result.err
    assert world.cloud.names() == ["c-n-0", "c-n-1"]


def test_all_our_processes_share_the_cap_on_inserts(world):
    world.setup(top={"max_concurrent_inserts": 2}, exclusive=True)
    world.cloud.switches.operation_seconds = 2
    others = [world.spawn("resume.py", f"c-n-{i}") for i in (8, 9)]
    # With more jobs than the cap, these would be single inserts.
    world.resume("c-n-[0-7]", jobs={1: "c-n-[0-3]", 2: "c-n-[4-7]"})
    for process in others:
        process.communicate(timeout=60)
    assert (len(world.cloud.names()), world.cloud.peak_bulk_operations) == (10, 2)


def test_no_vm_is_made_once_it_could_not_boot_in_time(world):
    # Jobs of this size need a bulk insert each, so they go one after another.
    world.setup(exclusive=True, node_count_dynamic_max=250, top={"max_concurrent_inserts": 1})
    (world.folder / "slurm.conf").write_text("SlurmctldHost=ctl\nResumeTimeout=4\n")
    world.cloud.switches.operation_seconds = 1
    jobs = {i + 1: f"c-n-[{25 * i}-{25 * i + 24}]" for i in range(10)}
    result = world.resume("c-n-[0-249]", "--json", jobs=jobs)
    assert len(world.inserts()) <= 3
    assert {each["cause"] for each in result.json["failed"]} == {"transient"}


def test_many_jobs_learn_of_a_stockout_from_each_other(world):
    world.setup(exclusive=True, node_count_dynamic_max=60, top={"max_concurrent_inserts": 2})
    world.cloud.exhaust()
    world.resume("c-n-[0-59]", jobs={i + 1: f"c-n-{i}" for i in range(60)})
    assert len(world.inserts()) <= 20


@pytest.mark.parametrize(
    "faults",
    [
        ["operation_error"] * 4,
        [Fault(404, "notFound", f"'projects/demo/zones/{A}/acceleratorTypes/x' was not found")],
    ],
    ids=["internal_error", "missing_accelerator"],
)
def test_a_fault_of_one_zone_does_not_end_failover(world, faults):
    world.setup(zone_policy_allow=[A], fallback=[{"zones": [B]}])
    world.cloud.inject("*.bulkInsert", *faults)
    assert world.resume("c-n-0").status == 0
    assert world.cloud.vms_by_zone() == {B: 1}


def test_a_full_subnet_still_serves_the_jobs_that_fit(world):
    world.cloud.inject("*.bulkInsert", Fault(400, "IP_SPACE_EXHAUSTED", "IP space is exhausted."))
    assert world.resume("c-n-[0-3]", jobs={1: "c-n-[0-1]", 2: "c-n-[2-3]"}).status == 0


def test_a_vm_that_reads_lag_behind_is_never_made_twice(world):
    world.setup(zone_policy_allow=[A], fallback=[{"zones": [B]}])
    world.cloud.inject("instances.get", *[Fault(404, "notFound", "not found")] * 20)
    world.resume("c-n-0")
    assert len(world.cloud.created) == 1


def test_a_shared_policy_does_not_tie_new_nodes_to_a_dry_zone(world):
    world.setup(enable_placement=True)
    world.resume("c-n-0")
    world.cloud.exhaust(A)
    assert world.resume("c-n-[1-2]", jobs={1: "c-n-[1-2]"}).status == 0
    assert world.cloud.vms_by_zone() == {A: 1, B: 2}


def test_a_dry_zone_does_not_hide_that_the_quota_is_too_small(world):
    world.cloud.inject("*.bulkInsert", Fault(503, "insufficientCapacity", f"zones/{A} is dry"))
    world.cloud.set_quota("C2_CPUS", 8)
    assert world.resume("c-n-[0-1]", "--json", jobs=PAIR).json["failed"][0]["cause"] == "quota"


def test_many_jobs_that_fit_no_single_call_do_not_take_a_call_each(world, cloud):
    world.setup(node_count_dynamic_max=400)
    for zone in (A, B, C, F):
        cloud.exhaust(zone, remaining=301 if zone == B else 0)
    jobs = {job + 1: f"c-n-[{2 * job}-{2 * job + 1}]" for job in range(200)}
    world.resume("c-n-[0-399]", jobs=jobs)
    assert set(cloud.names()) == {f"c-n-{number}" for number in range(300)}
    assert len(world.inserts()) < 30


def test_small_jobs_do_not_follow_a_large_one_to_a_fallback(world, cloud):
    world.setup(zone_policy_allow=[A], fallback=[{"machine_type": "n2-standard-8"}])
    cloud.exhaust(A, machine_type="c2-standard-8", remaining=4)
    world.resume("c-n-[0-8]", jobs={1: "c-n-[0-4]", 2: "c-n-[5-6]", 3: "c-n-[7-8]"})
    families = [vm["machineType"].rpartition("/")[2][:2] for vm in cloud.instances()]
    assert sorted(families) == ["c2"] * 4 + ["n2"] * 5


def test_a_job_with_a_node_that_is_up_does_not_follow_others_to_their_zone(world):
    world.cloud.add_instance("c-n-9", C, labels=OURS)
    jobs = {1: "c-n-[0-1]", 2: "c-n-[2-3]", 3: "c-n-[4-5],c-n-9", 4: "c-n-[6-7]"}
    for zone in (A, B, C, F):
        world.cloud.exhaust(zone, remaining=5)
    assert world.resume("c-n-[0-7]", jobs=jobs).status == 0
    assert {world.cloud.instance(f"c-n-{n}")["zone"].rpartition("/")[2] for n in (4, 5)} == {C}


def test_a_large_jobs_second_try_is_judged_by_a_new_listing(world):
    world.setup(node_count_dynamic_max=201, zone_policy_allow=[A])
    world.cloud.inject("*.bulkInsert", "operation_error")
    assert world.resume("c-n-[0-200]", jobs={1: "c-n-[0-200]"}).status == 0
    assert len(world.cloud.names()) == 201


def test_a_job_keeps_its_vms_when_the_next_jobs_fallback_raises(world):
    broken = world.cloud.add_template("broken", "c2-standard-8", guestAccelerators=[{}])
    world.setup(zone_policy_allow=[A], fallback=[{"instance_template": broken}])
    world.cloud.exhaust(remaining=2)
    jobs = world.resume_file("c-n-[0-3]", {1: "c-n-[0-1]", 2: "c-n-[2-3]"})
    environment = os.environ | {"SLURM_RESUME_FILE": str(jobs)}
    report = world.program("slurm-gcp", "resume", "c-n-[0-3]", "--json", env=environment).json
    assert [failed["nodes"] for failed in report["failed"]] == ["c-n-[2-3]"]
    assert "KeyError" in report["failed"][0]["reason"]
    assert world.cloud.names() == ["c-n-0", "c-n-1"]
