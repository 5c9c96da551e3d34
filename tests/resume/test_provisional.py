"""A resume that the cloud tells of full success reads nothing back, and loses nothing by it."""

import pytest

from slurm_gcp.sandbox.emulator import Fault
from tests.harness import OURS, A, B, C

NOT_FOUND = Fault(404, "notFound", "not found")
PRICES = {"prices": {"c2-standard-8": 3600}}


def methods_of(world, *argv):
    before = len(world.cloud.calls)
    assert world.cli(*argv).status == 0
    return sorted(call.method for call in world.cloud.calls[before:])


def rows(site, *options):
    return site.cli("cost", *options, "--json").json["rows"]


@pytest.mark.parametrize(("nodes", "looks"), [("c-n-1", 1), ("c-n-[1-900]", 4)])
def test_the_calls_of_a_resume_with_warm_caches(world, nodes, looks):
    world.setup(node_count_dynamic_max=1000)
    world.resume("c-n-0")
    assert methods_of(world, "resume", nodes) == [
        "instanceTemplates.get",
        *["instances.list" if looks > 1 else "instances.aggregatedList"] * looks,
        "regionInstances.bulkInsert",
        "regionOperations.wait",
    ]


@pytest.mark.parametrize(
    "trouble",
    [
        lambda cloud: None,
        lambda cloud: cloud.inject("instances.aggregatedList", "rate_limit"),
        lambda cloud: cloud.inject("instances.aggregatedList", "forbidden"),
        lambda cloud: setattr(cloud.switches, "empty_pages", True),
    ],
    ids=["none", "throttled", "forbidden", "paged"],
)
def test_a_leftover_in_another_zone_is_replaced_whatever_befalls_the_search(world, trouble):
    world.cloud.add_instance("c-n-0", C, labels=OURS, age=600)
    trouble(world.cloud)
    assert world.resume("c-n-0", jobs={1: "c-n-0"}).status == 0
    assert (world.cloud.vms_by_zone(), len(world.cloud.deleted)) == ({A: 1}, 1)


def test_a_vm_on_record_is_not_left_to_a_search_that_may_lag(world):
    world.cloud.exhaust(A)
    world.resume("c-n-0")
    world.cloud.restock()
    world.cloud.stop("c-n-0")
    world.cloud.hide_once("c-n-0")
    world.resume("c-n-0")
    assert world.cloud.names() == ["c-n-0"] and len(world.cloud.deleted) == 1


def test_a_new_vm_that_reads_lag_behind_costs_its_job_nothing(sim):
    sim.start(sync_every=None)
    job = sim.submit()
    sim.until(lambda: "created" in sim.log("resume"))
    sim.cloud.hide_once("c-n-0")
    sim.cloud.inject("instances.get", *[NOT_FOUND] * 4)
    sim.clock.spawn(lambda: (sim.advance(0.5), sim.cloud.clear_faults()))
    sim.sync()
    sim.until_job(job, "RUNNING")
    assert not sim.cluster.runs_of(job)


@pytest.mark.parametrize("first_reader", ["sync", "suspend", "a sync during the insert", "nobody"])
def test_a_vm_is_billed_once_and_to_its_job_whoever_reads_it_first(sim, first_reader):
    sim.setup(exclusive=True, top=PRICES)
    sim.start(sync_every=None, SuspendTime=10)
    if first_reader == "a sync during the insert":
        sim.before("Operations.wait|/wait", sim.sync, by="resume")
    job = sim.submit("-A", "Physics.Lab", script="sleep 50")
    sim.until_job(job, "RUNNING")
    sim.cli("status")
    sim.sync("--dry-run")
    if first_reader == "sync":
        sim.sync()
    elif first_reader == "nobody":
        sim.cloud.vanish("c-n-0")
        sim.sync()
        sim.cluster.run("scancel", job)
    sim.until(lambda: not sim.cloud.names())
    sim.sync()
    total = sim.cli("cost", "--json").json["total"]
    assert total["vms"] == 1 and 60 < total["estimated_cost"] < 300
    assert rows(sim, "--by", "account")[0]["account"].lower() == "physics.lab"


def test_status_knows_a_vm_that_no_sync_has_read(sim):
    sim.start(sync_every=None)
    sim.sync()
    sim.until_job(sim.submit("-N3"), "RUNNING")
    before = len(sim.cloud.calls)
    assert "could not" not in sim.cli("status").err.lower()
    assert "instances.get" not in {call.method for call in sim.cloud.calls[before:]}


def test_a_backup_with_an_unread_vm_does_not_bill_it_twice(sim):
    sim.setup(top=PRICES)
    sim.start(sync_every=None)
    sim.until_job(sim.submit(), "RUNNING")
    assert sim.cli("backup", sim.folder / "copy.db").status == 0
    sim.sync()
    assert sim.cli("restore", sim.folder / "copy.db").status == 0
    assert sim.cli("cost", "--json").json["total"]["vms"] == 1


@pytest.mark.parametrize("first", ["restore", "sync"])
def test_a_backup_keeps_the_payer_of_an_unread_vms_boot(sim, first):
    sim.setup(top=PRICES)
    sim.start(sync_every=None, SuspendTime=10)
    sim.until_job(sim.submit("-A", "physics", script="sleep 100"), "RUNNING")
    sim.cli("backup", sim.folder / "copy.db")
    sim.lose_database()
    if first == "sync":
        sim.sync()
    sim.cli("restore", sim.folder / "copy.db")
    sim.sync()
    sim.until(lambda: not sim.cloud.names())
    sim.sync()
    (paid,) = (row for row in rows(sim, "--by", "account") if row["account"] == "physics")
    assert paid["vms"] == sim.cli("cost", "--json").json["total"]["vms"] == 1
    assert first == "sync" or paid["estimated_cost"] > 160


def test_a_controller_that_never_read_a_vm_takes_the_other_ones_record_of_it(sim):
    sim.setup(exclusive=True, top=PRICES)
    sim.start(sync_every=None, SuspendTime=10)
    sim.until_job(sim.submit(script="sleep 100"), "RUNNING")
    sim.cli("backup", sim.folder / "primary.db")
    sim.lose_database()
    sim.sync()
    sim.until(lambda: not sim.cloud.names())
    sim.sync()
    sim.cli("backup", sim.folder / "second.db")
    sim.advance(3600)
    sim.lose_database()
    (sim.folder / "primary.db").rename(sim.state_dir / "state.db")
    sim.sync()
    sim.cli("restore", sim.folder / "second.db")
    total = sim.cli("cost", "--json").json["total"]
    assert total["vms"] == 1 and total["estimated_cost"] < 400


def test_a_pass_that_outlasts_the_insert_records_the_vm_once(sim):
    sim.start(sync_every=None)
    sim.cloud.add_instance("c-n-9", A, labels=OURS, age=3600)
    sim.before("Operations.wait|/wait", lambda: (sim.launch("sync"), sim.advance(1)), by="resume")
    sim.before("DELETE|instances.delete", lambda: sim.advance(30), by="sync")
    sim.until_job(sim.submit(), "RUNNING")
    assert sim.cli("cost", "--json").json["total"]["vms"] == 2


@pytest.mark.parametrize("failures", [0, 1, 2])
def test_an_unread_vm_is_rolled_back_with_its_job_or_the_log_says_why_not(world, failures):
    nodesets = {
        "n": world.nodeset(zone_policy_allow=[A]),
        "m": world.nodeset(name="m", zone_policy_allow=[B]),
    }
    world.setup(nodesets)
    world.cloud.exhaust(B)
    refusals = [Fault(403, "forbidden")] * failures
    world.cloud.on_start = lambda _: world.cloud.inject("instances.get", *refusals)
    result = world.resume("c-n-0,c-m-0", jobs={1: "c-n-0,c-m-0"})
    assert (result.status, len(world.cloud.created)) == (1, 1)
    assert bool(world.cloud.names()) == ("Could not delete" in result.err)
    assert failures == 2 or not world.cloud.names()
