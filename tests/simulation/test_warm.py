"""Spares and pre-warming, with a real site's timers."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from slurm_gcp.config.schema import Warm
from slurm_gcp.policy.warm import spares_at

PRICES = {"prices": {"c2-standard-8": {"STANDARD": 1.0}}}


def ready(sim):
    """Return the nodes that a job would start on at once."""
    names = (f"c-n-{number}" for number in range(10))
    return [name for name in names if sim.cluster.node_state(name) == {"IDLE", "CLOUD"}]


def with_spares(sim, count=2, version="24.11", **keys):
    sim.setup(warm=[{"spare": count}], **keys)
    sim.start(version=version)
    sim.until(lambda: len(ready(sim)) == count, "the spares")


@pytest.mark.parametrize("version", ["22.05", "24.11"])
@pytest.mark.slow
def test_spares_idle_for_an_hour_with_no_further_insert(sim, version):
    with_spares(sim, version=version)
    sim.advance(1500)
    sim.scontrol("reconfigure")
    sim.lose_database()
    sim.advance(2100)
    assert len(ready(sim)) == len(sim.cloud.created) == 2
    assert sim.cli("status", "--json").json["warm"][0]["count"] == 2


def test_a_spare_that_a_job_takes_is_replaced_and_the_surplus_goes_afterwards(sim):
    with_spares(sim)
    job = sim.submit(script="sleep 400")
    sim.until_job(job, "RUNNING", timeout=5)
    sim.until(lambda: len(ready(sim)) == 2, "another spare", timeout=150)
    sim.until_job(job, "COMPLETED")
    sim.advance(600)
    assert len(sim.cloud.names()) == 2 and len(sim.cloud.created) == 3


def test_spares_stay_within_a_limit_and_give_way_to_a_job_of_another_nodeset(sim):
    nodesets = {"n": sim.nodeset(warm=[{"spare": 5}]), "o": sim.nodeset("o")}
    partitions = {name: {"partition_nodeset": [name]} for name in "no"}
    sim.setup(nodesets, top={"limits": {"max_nodes": 2}, "partitions": partitions})
    sim.start()
    sim.advance(300)
    assert len(sim.cloud.created) == 2
    assert "3 lacking: the limits" in sim.cli("status").out
    sim.until_job(sim.submit("-p", "o", "-N2"), "RUNNING", timeout=450)
    assert sim.cloud.names() == ["c-o-0", "c-o-1"]


def test_a_pause_lets_the_spares_go_and_reopen_brings_them_back(sim):
    with_spares(sim)
    sim.cli("pause", "n")
    sim.until(lambda: not sim.cloud.names(), "they go", timeout=500)
    sim.cli("reopen", "n")
    sim.until(lambda: len(ready(sim)) == 2, "they return", timeout=200)


def test_a_spent_budget_lets_the_spares_go(sim):
    with_spares(sim, top=PRICES | {"budgets": {"all": {"amount": 0.5, "period": "month"}}})
    sim.advance(1800)
    assert not sim.cloud.names() and len(sim.cloud.created) == 2


def test_a_stockout_is_tried_once_a_cooldown(sim):
    sim.setup(warm=[{"spare": 2}])
    sim.cloud.exhaust()
    sim.start()
    sim.advance(280)
    tries = len(sim.inserts())
    assert 0 < tries <= 5
    sim.cloud.restock()
    sim.until(lambda: len(ready(sim)) == 2, "the spares", timeout=400)


def test_a_spare_that_an_administrator_drains_stays_drained_and_is_replaced(sim):
    with_spares(sim, 1)
    sim.scontrol("update", "nodename=c-n-0", "state=DRAIN", "reason=mine")
    sim.advance(600)
    assert "DRAIN" in sim.cluster.node_state("c-n-0") and ready(sim) == ["c-n-1"]


def test_the_cost_of_spares_is_theirs_and_the_rows_add_up(sim):
    with_spares(sim, 1, top=PRICES)
    sim.advance(1800)
    sim.until_job(sim.submit("-A", "x", script="sleep 360"), "COMPLETED")
    sim.advance(600)
    report = sim.cli("cost", "--json").json
    costs = {row["account"]: row["estimated_cost"] for row in report["rows"]}
    assert costs["x"] == pytest.approx(0.1, abs=0.005)
    assert costs["(warm)"] == pytest.approx((1800 + 68 + 360 + 600) / 3600, abs=0.03)
    assert costs["(idle)"] == pytest.approx(300 / 3600, abs=0.03)
    by_nodeset = sim.cli("cost", "--by", "nodeset", "--json").json["total"]["estimated_cost"]
    assert sum(costs.values()) == pytest.approx(by_nodeset, abs=0.001)


def test_nodes_are_up_by_the_time_asked_and_go_when_it_is_over(sim):
    sim.start()
    sim.until_job(sim.submit(script="sleep 1"), "COMPLETED")
    start = int(sim.now) + 1800
    at = datetime.fromtimestamp(start).isoformat()
    assert sim.cli("warm", "n", 4, "--at", at, "--for", "20m").status == 0
    sim.advance(start - 300 - sim.now)
    assert not sim.cloud.names()
    sim.lose_database()
    sim.advance(300)
    assert len(ready(sim)) == 4
    sim.submit("-N3", script="sleep 100")
    sim.advance(1190)
    assert len(ready(sim)) == 4 and len(sim.cloud.created) == 5
    sim.until(lambda: not sim.cloud.names(), "they go", timeout=500)


def test_a_request_is_listed_and_cancelled_and_a_dry_run_asks_for_nothing(sim):
    sim.start()
    assert "Would warm 3 nodes" in sim.cli("warm", "n", 3, "--for", "1h", "--dry-run").out
    assert sim.cli("warm", "--json").json["requests"] == []
    sim.cli("warm", "n", 3, "--for", "1h")
    (request,) = sim.cli("warm", "--json").json["requests"]
    sim.until(lambda: len(ready(sim)) == 3, "the nodes", timeout=80)
    assert sim.cli("warm", "--cancel", request["id"]).status == 0
    sim.until(lambda: not sim.cloud.names(), "they go", timeout=500)


def test_only_a_reservation_that_opts_in_is_warmed(sim):
    sim.setup(warm_reservations=["class-*"])
    sim.start()
    times = [f"StartTime=uts{int(sim.now) + 900}", f"EndTime=uts{int(sim.now) + 2000}"]
    for name, nodes in (("class-9", "c-n-[4-5]"), ("other", "c-n-7")):
        sim.scontrol("create", "reservation", f"ReservationName={name}", f"Nodes={nodes}", *times)
    sim.advance(900)
    assert sim.cloud.names() == ["c-n-4", "c-n-5"]
    assert "POWERING_UP" not in sim.cluster.node_state("c-n-4")
    sim.advance(1000)
    assert len(sim.cloud.names()) == len(sim.cloud.created) == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["n", "11", "--for", "1h"],
        ["n", "2"],
        ["x", "2", "--for", "1h"],
        ["n", "2", "--for", "1h", "--at", "25:00"],
        ["n", "2", "--for", "1h", "--at", "2001-01-01T00:00"],
        ["--cancel", "nothing"],
    ],
)
def test_a_mistaken_request_is_refused(world, arguments):
    result = world.cli("warm", *arguments)
    assert result.status == 2 and result.err


@pytest.mark.parametrize(
    ("moment", "spares"),
    [
        ("2027-03-26T20:59Z", 0),  # Friday 21:59 in Oslo
        ("2027-03-26T21:00Z", 3),
        ("2027-03-27T04:59Z", 3),  # Past midnight, it is still Friday's entry.
        ("2027-03-27T05:00Z", 0),
        ("2027-03-27T21:00Z", 0),
        ("2027-03-26T07:00Z", 2),
        ("2027-03-26T06:59Z", 0),
        ("2027-03-29T06:00Z", 2),  # The clocks have gone forward.
        ("2027-03-29T05:59Z", 0),
    ],
)
def test_schedules_follow_the_wall_clock_of_their_zone(moment, spares):
    entries = [
        Warm(spare=2, days=("mon-fri",), hours=("08:00-18:00",), timezone="Europe/Oslo"),
        Warm(spare=3, days=("fri",), hours=("22-6",), timezone="Europe/Oslo"),
    ]
    now = datetime.fromisoformat(moment[:-1]).replace(tzinfo=ZoneInfo("UTC")).timestamp()
    assert spares_at(entries, now) == spares


@pytest.mark.parametrize("entry", [{"days": "someday"}, {"hours": "9"}, {"timezone": "Mars/Base"}])
def test_a_mistaken_schedule_names_its_key(world, entry):
    world.setup(warm=[{"spare": 1, **entry}])
    result = world.cli("resume", "c-n-0", "--dry-run")
    assert result.status == 2 and f"warm[0].{next(iter(entry))}" in result.err
