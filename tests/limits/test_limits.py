"""Limits hold, whatever else goes on, and the ledger comes back to what the cloud has."""

import os
import random
import re
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from slurm_gcp.config.load import load
from slurm_gcp.model.cluster import Job
from slurm_gcp.policy.launch_plan import plan_nodeset
from slurm_gcp.state.ledger import Ledger
from tests.harness import OURS, A, B

PRICES = {"c2-standard-8": 0.4, "c2-standard-16": 0.8, "n1-standard-8": 0.4}
T4 = [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]
RESERVATION = "projects/demo/reservations/r"


def ledger(world, question=Ledger.entries):
    uri = f"{(world.state_dir / 'state.db').as_uri()}?mode=rw"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        return question(Ledger(database, {}))


def charged(world):
    return sorted(each.key for each in ledger(world) if not each.placeholder)


def limited(world, limits, **keys):
    world.setup(top={"limits": limits, "prices": PRICES}, **keys)


def refusal(world, hosts, **options):
    result = world.resume(hosts, "--json", **options)
    assert result.status == 1
    (failure,) = result.json["failed"]
    return failure["reason"]


def until(predicate):
    deadline = time.monotonic() + 90
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("level", ["limits", "limits.partitions.main"])
@pytest.mark.parametrize(
    ("key", "maximum", "excess"),
    [("max_nodes", 3, 1), ("max_vcpus", 24, 8), ("max_gpus", 6, 2), ("max_hourly_cost", 1.2, 0.4)],
)
def test_a_limit_can_be_reached_but_not_passed(world, level, key, maximum, excess):
    limits = {key: maximum} if level == "limits" else {"partitions": {"main": {key: maximum}}}
    limited(world, limits, machine_type="n1-standard-8", template={"guestAccelerators": T4})
    assert world.resume("c-n-[0-1]").status == 0
    world.sync()
    why = refusal(world, "c-n-[2-3]", jobs={7: "c-n-[2-3]"})
    assert f"(over {level}.{key} by {excess})." in why
    assert re.match(f"[a-z ]+ may (have|spend) {maximum} ", why)
    assert len(world.inserts()) == 1
    assert world.resume("c-n-4").status == 0
    assert world.cloud.names() == ["c-n-0", "c-n-1", "c-n-4"]


def test_nodes_that_no_job_asked_for_take_what_room_there_is(world):
    limited(world, {"max_vcpus": 20})
    assert "max_vcpus" in refusal(world, "c-n-[0-4]")
    assert world.cloud.names() == charged(world) == ["c-n-0", "c-n-1"]


def test_gpus_from_instance_properties_count(world):
    properties = {"guestAccelerators": T4, "scheduling": {"onHostMaintenance": "TERMINATE"}}
    limited(world, {"max_gpus": 3}, machine_type="n1-standard-8", instance_properties=properties)
    assert world.resume("c-n-0").status == 0
    world.sync()
    assert "2 in use, 2 more needed" in refusal(world, "c-n-1")


def test_a_job_across_nodesets_gets_no_vm_unless_all_fit(world):
    nodesets = {"n": world.nodeset(), "m": world.nodeset("m", "c2-standard-16")}
    world.setup(nodesets, top={"limits": {"max_vcpus": 20}})
    result = world.resume("c-n-0,c-m-0", jobs={7: "c-n-0,c-m-0"})
    assert "24 more needed (over limits.max_vcpus by 4). It can never fit." in result.out
    assert not world.inserts()


def test_a_larger_fallback_is_admitted_afresh(world):
    limited(world, {"max_vcpus": 24}, fallback=[{"machine_type": "c2-standard-16"}])
    world.cloud.exhaust(machine_type="c2-standard-8")
    assert world.resume("c-n-0").status == 0
    assert "for c2-standard-16, the cluster may have 24 vCPUs" in refusal(world, "c-n-1")
    assert [(each.key, each.resources["vcpus"]) for each in ledger(world)] == [("c-n-0", 16)]


def test_a_machine_type_with_no_price_is_not_taken_for_free(world):
    limited(world, {"max_hourly_cost": 100}, template={"spot": True})
    assert "prices.c2-standard-8.SPOT is missing" in refusal(world, "c-n-0")
    assert not world.inserts()


def test_a_dry_run_shows_the_refusal_and_takes_no_room(world):
    limited(world, {"max_nodes": 2})
    world.resume("c-n-0")
    assert (
        "may have 2 nodes: 1 in use, 2 more needed (over limits.max_nodes by 1)"
        in world.resume("c-n-[1-2]", "--dry-run").out
    )
    assert charged(world) == ["c-n-0"]


def test_a_dying_vm_counts_until_it_is_gone_and_no_longer(world):
    limited(world, {"max_nodes": 2})
    world.resume("c-n-[0-1]")
    world.cloud.switches.delete_seconds = 600
    world.cli("suspend", "c-n-0")
    assert "2 in use" in refusal(world, "c-n-2")
    world.cloud.switches.delete_seconds = 0
    world.cli("suspend", "c-n-1")
    until(lambda: world.cloud.names() == ["c-n-0"])
    assert world.resume("c-n-2").status == 0
    assert charged(world) == ["c-n-0", "c-n-2"]


def test_a_name_that_is_used_again_stays_charged(world):
    limited(world, {"max_nodes": 1})
    world.resume("c-n-0")
    world.cli("suspend", "c-n-0")
    world.cloud.exhaust(A)
    assert world.resume("c-n-0").status == 0
    assert "1 in use" in refusal(world, "c-n-1")


@pytest.mark.parametrize("first", ["resume", "sync"])
def test_a_lost_database_is_rebuilt_from_the_vms(world, first):
    limited(world, {"max_nodes": 3})
    world.resume("c-n-[0-1]")
    world.cloud.add_instance("c-n-2", B, labels=OURS, status="TERMINATED")
    world.cloud.add_instance("c-n-9", B, labels=OURS | {"slurm_controller": "staging"})
    for each in world.state_dir.glob("state.db*"):
        each.unlink()
    if first == "sync":
        world.sync()
    assert "3 in use" in refusal(world, "c-n-3")


def test_queued_flex_start_nodes_count_even_after_the_database_is_lost(world):
    limited(world, {"max_vcpus": 16}, dws_flex={"enabled": True}, zone_policy_allow=[A])
    world.cloud.exhaust()
    assert world.resume("c-n-[0-1]").status == 0
    for each in world.state_dir.glob("state.db*"):
        each.unlink()
    assert "16 in use" in refusal(world, "c-n-2")
    world.sync()
    assert charged(world) == ["c-n-0", "c-n-1"]


def test_a_new_ledger_is_not_built_from_a_partial_listing(world):
    limited(world, {"max_nodes": 1})
    world.cloud.add_instance("c-n-0", B, labels=OURS)
    world.cloud.deny("compute.instances.list")
    world.sync()
    assert "limits are set and cannot be checked" in refusal(world, "c-n-1")
    assert not world.inserts()


def test_a_failed_listing_frees_no_room(world):
    limited(world, {"max_nodes": 1})
    world.resume("c-n-0")
    world.cloud.deny("compute.instances.list")
    world.cloud.deny("compute.instances.get")
    world.sync()
    assert charged(world) == ["c-n-0"]


def test_a_corrupt_database_stops_launches_until_sync_replaces_it(world):
    limited(world, {"max_nodes": 2})
    world.resume("c-n-0")
    (world.state_dir / "state.db").write_bytes(b"damaged " * 1000)
    assert "limits are set and cannot be checked" in refusal(world, "c-n-1")
    world.sync()
    assert "may have 2 nodes" in refusal(world, "c-n-[1-2]")
    assert world.cloud.names() == ["c-n-0", "c-n-1"]


def test_a_read_only_database_stops_launches(world):
    limited(world, {"max_nodes": 2})
    world.resume("c-n-0")
    # Permissions do not bind root. SQLite takes a later write version as read-only for anyone.
    with (world.state_dir / "state.db").open("r+b") as file:
        file.seek(18)
        file.write(b"\x03")
    assert "readonly database" in refusal(world, "c-n-1")
    assert world.cloud.names() == ["c-n-0"]


@pytest.mark.slow
def test_a_locked_database_stops_launches(world):
    limited(world, {"max_nodes": 2})
    world.resume("c-n-0")
    with closing(sqlite3.connect(world.state_dir / "state.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "database is locked" in refusal(world, "c-n-1")
    assert world.resume("c-n-1").status == 0


def test_names_that_differ_get_labels_that_differ(world):
    world.setup(exclusive=True)
    config, names = load(world.config_path)[0], ["A.User", "a.user", "a-user", "Physics/2"]
    jobs = [
        Job(n, str(n), partition="main", nodes=(f"c-n-{n}",), user=name, account=name)
        for n, name in enumerate(names, 1)
    ]
    groups = plan_nodeset(config, config.nodeset["n"], [e.nodes[0] for e in jobs], jobs, None)
    for label in ("slurm_user", "slurm_account"):
        values = {group.labels[label] for group in groups}
        assert len(values) == 4 and all(re.fullmatch(r"[a-z0-9_-]{1,63}", e) for e in values)


def test_others_use_of_a_reservation_counts_as_foreign(world):
    world.cloud.add_reservation("r", A, count=3)
    reserved = {"reservation_name": RESERVATION, "zone_policy_allow": [A]}
    world.setup(**reserved)
    world.configure(world.config | {"slurm_cluster_name": "other"})
    assert world.resume("other-n-[0-1]").status == 0
    for each in world.state_dir.glob("state.db*"):
        each.unlink()
    world.setup(**reserved)
    assert "has 1 of 3 free" in refusal(world, "c-n-[0-1]", jobs={7: "c-n-[0-1]"})
    assert world.resume("c-n-0").status == 0
    world.sync()
    assert charged(world) == ["c-n-0"] and "has 0 of 3 free" in refusal(world, "c-n-1")
    assert len(world.inserts()) == 2


def test_a_reservation_is_free_again_as_soon_as_our_vm_has_gone(world):
    world.cloud.add_reservation("r", A, count=1)
    elsewhere = [{"reservation_name": ""}]
    world.setup(reservation_name=RESERVATION, zone_policy_allow=[A], fallback=elsewhere)
    world.resume("c-n-0")
    world.cli("suspend", "c-n-0")
    until(lambda: not world.cloud.names())
    world.resume("c-n-1")
    assert world.cloud.instance("c-n-1")["labels"]["slurm_reservation"] == "r"


@pytest.mark.parametrize("queues", [False, True])
def test_a_resume_that_runs_within_one_sync_keeps_its_room(world, queues):
    limited(world, {"max_nodes": 1}, enable_placement=not queues, dws_flex={"enabled": queues})
    if queues:
        world.cloud.exhaust()
    world.sync()
    listings = world.cloud.count("instances.list")
    world.cloud.inject("resourcePolicies.list", "hang")
    sync = world.spawn("slurm-gcp", "sync")
    until(lambda: world.cloud.count("instances.list") >= listings + 4)
    assert world.resume("c-n-0").status == 0
    assert sync.poll() is None
    world.cloud.clear_faults()
    sync.communicate(timeout=120)
    assert charged(world) == ["c-n-0"]


def test_a_killed_resumes_vm_counts_though_a_listing_misses_it(world):
    limited(world, {"max_nodes": 1})
    world.sync()  # The first pass also searches every region, which would use up the miss.
    world.cloud.inject("*Operations.wait", "hang")
    process = world.spawn("slurm-gcp", "resume", "c-n-0")
    until(lambda: world.cloud.count("*Operations.wait") and world.cloud.names())
    process.kill()
    process.communicate()
    world.cloud.clear_faults()
    world.cloud.hide_once("c-n-0")
    world.sync()
    assert charged(world) == ["c-n-0"]


@pytest.mark.slow
def test_thirty_resumes_with_some_killed_never_pass_the_limit(world):
    limit, chance, alive = 25, random.Random(1), []
    limited(world, {"max_nodes": limit}, node_count_dynamic_max=60)
    world.cloud.switches.operation_seconds = 0.5
    world.cloud.on_start = lambda _: alive.append(
        len(world.cloud.created) - len(world.cloud.deleted)
    )
    processes = []
    for number in range(30):
        hosts = f"c-n-[{2 * number}-{2 * number + 1}]"
        file = world.resume_file(hosts, {number + 1: hosts})
        environment = os.environ | {"SLURM_RESUME_FILE": str(file)}
        processes.append(world.spawn("slurm-gcp", "resume", hosts, env=environment))
    # Most of a process's life is start-up, so each death is timed from its admission.
    delays = {number: chance.uniform(0, 0.6) for number in chance.sample(range(30), 15)}
    deaths, sync = {}, world.spawn("slurm-gcp", "sync")
    while any(each.poll() is None for each in processes):
        if sync.poll() is not None:
            sync.communicate()
            sync = world.spawn("slurm-gcp", "sync")
        with suppress(sqlite3.OperationalError):  # The tables are not there at first.
            for number in {int(node[4:]) // 2 for node in charged(world)} & delays.keys():
                if time.monotonic() > deaths.setdefault(number, time.monotonic() + delays[number]):
                    processes[number].kill()
        time.sleep(0.02)
    errors = [each.communicate()[1] for each in (*processes, sync)]
    assert not any("Traceback" in each for each in errors)
    assert {each.returncode for each in processes} >= {-9, 1}
    until(lambda: world.sync() and charged(world) == world.cloud.names())
    assert 0 < max(alive) <= limit
    world.resume(",".join(sorted({f"c-n-{i}" for i in range(60)} - set(world.cloud.names()))))
    assert len(world.cloud.names()) == limit
