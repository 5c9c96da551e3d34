"""Who pays for a VM. At 3,600 an hour, a cost is a number of seconds."""

import math
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gcp.model.shares import OPEN, Allocation, Meter, Payer, Size
from slurm_gcp.policy.shares import settle

PRICE = {"prices": {"c2-standard-8": 3600}}


def one_node(sim, top=PRICE, **keys):
    sim.setup(node_count_dynamic_max=1, node_conf={"CPUs": 4}, top=top, **keys)


def costs(sim, *options, by="account"):
    report = sim.cli("cost", "--by", by, *options, "--json").json
    for key, total in report["total"].items():
        assert sum(row[key] for row in report["rows"]) == pytest.approx(total, abs=1e-4), key
    return {row[by]: row["estimated_cost"] for row in report["rows"]}


def run_out(sim):
    sim.until(sim.cloud.names)
    sim.until(lambda: not sim.cloud.names(), timeout=7200)
    sim.advance(31)


def test_each_job_pays_for_its_part_and_its_boot_and_the_rest_is_idle(sim):
    one_node(sim)
    sim.start()
    began = sim.now
    first = sim.submit("-A", "bio", "-c1", script="sleep 400")
    sim.until_job(first, "RUNNING")
    waited = sim.now - began
    sim.submit("-A", "chem", "-c2", script="sleep 200")
    run_out(sim)
    found = costs(sim)
    (bio,) = sim.cli("cost", "--account", "BIO", "--json").json["rows"]
    boot = bio["booting_hours"] * 3600
    assert waited - 15 <= boot <= waited
    assert found == {
        "bio": pytest.approx(boot + 100, abs=1),
        "chem": pytest.approx(100, abs=1),
        "(idle)": pytest.approx(200 + 300, abs=15),
    }
    assert list(costs(sim, by="nodeset").values()) == [pytest.approx(sum(found.values()))]


def test_no_job_is_too_short_and_an_array_is_found_by_its_id(sim):
    one_node(sim)
    sim.start()
    sim.until_job(sim.submit("-A", "bio", script="sleep 1"), "COMPLETED")
    array = sim.submit("-A", "chem", "-c2", "--array=1-20", script="sleep 4")
    run_out(sim)
    assert costs(sim, "--job", array, by="job") == {f"{array}_{n}": 2 for n in range(1, 21)}
    assert costs(sim, "--job", f"{array}_1,{array}_20") == {"chem": 4}
    assert costs(sim, "--job", array, "--account", "bio") == {}


def test_a_new_price_leaves_the_past_alone(sim):
    one_node(sim)
    sim.start()
    sim.until_job(sim.submit("-A", "bio", "-c2", script="sleep 1200"), "RUNNING")
    sim.advance(600)
    sim.sync()
    until = ("--until", datetime.fromtimestamp(int(sim.now)).isoformat())
    before = costs(sim, *until)
    one_node(sim, {"prices": {"c2-standard-8": 7200}})
    sim.sync()
    run_out(sim)
    assert costs(sim, *until) == pytest.approx(before)
    after = costs(sim)
    assert after["bio"] - before["bio"] == pytest.approx(600, abs=3)
    assert after["(idle)"] - before["(idle)"] == pytest.approx(600 + 600, abs=30)
    one_node(sim, {})
    sim.sync()
    assert costs(sim) == after


def test_vms_that_had_no_price_get_the_first_that_is_known(sim):
    one_node(sim, {})
    sim.start()
    sim.submit("-A", "bio", script="sleep 100")
    run_out(sim)
    assert costs_or_none(sim) == {"bio": None, "(idle)": None}
    hourly = sim.cli("prices", "--update", "--json").json["prices"][0]["hourly"]
    total = sim.cli("cost", "--json").json["total"]
    assert total["estimated_cost"] == pytest.approx(total["vm_hours"] * hourly, abs=1e-5)
    assert all(costs(sim).values())


def costs_or_none(sim):
    return {row["account"]: row["estimated_cost"] for row in sim.cli("cost", "--json").json["rows"]}


def test_a_preempted_job_pays_for_both_its_tries(sim):
    one_node(sim, {"prices": {"c2-standard-8": {"SPOT": 3600}}}, template={"spot": True})
    sim.start()
    job = sim.submit("-A", "bio", "-c4", script="sleep 300")
    sim.until_job(job, "RUNNING")
    sim.advance(100)
    sim.cloud.preempt("c-n-0")
    sim.until_job(job, "COMPLETED")
    run_out(sim)
    (row,) = sim.cli("cost", "--job", job, "--json").json["rows"]
    assert row["vms"] == 2 and 400 <= row["busy_hours"] * 3600 <= 400 + 65


def test_a_long_absence_of_sync_is_admitted_and_an_exclusive_job_still_pays(sim):
    sim.setup(exclusive=True, top=PRICE)
    sim.start(sync_every=None)
    sim.sync()
    sim.submit("-A", "bio", script="sleep 500")
    sim.advance(3000)
    sim.sync()
    assert costs(sim)["bio"] >= 560
    assert any("Sync did not run" in note for note in sim.cli("cost", "--json").json["notes"])


def test_a_static_nodes_boot_is_nobodys(sim):
    sim.setup(node_count_static=1, node_count_dynamic_max=0, top=PRICE)
    sim.start()
    sim.advance(300)
    sim.until_job(sim.submit("-A", "bio", script="sleep 50"), "COMPLETED")
    sim.advance(31)
    found = costs(sim)
    assert found.keys() == {"bio", "(idle)"} and found["bio"] == pytest.approx(50, abs=1)


RUNS = st.tuples(st.integers(10, 90), st.integers(1, 60), st.sampled_from([0.125, 0.25, 0.5, 1]))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(RUNS, max_size=6), st.sets(st.integers(11, 199), max_size=8))
def test_shares_do_not_depend_on_when_sync_looks_and_never_exceed_the_vm(runs, passes):
    vm = Meter("1", "n", "n", "", "", "", "", "", "", "", False, 0, 10, 10, None, 1, None)
    closed, opened, since = [], [], 10
    for now in [*sorted(passes), 200]:
        jobs = {
            str(number): Allocation(
                number, Payer(str(number), "", "", ""), "RUNNING", ("n",), 1, Size(1, 0, 0), 0,
                start, start + length if start + length <= now else None, None, {"n": held},
            )
            for number, (start, length, held) in enumerate(runs)
            if start <= now
        }  # fmt: skip
        shares = settle(vm, opened, list(jobs.values()), jobs, since, now).shares
        opened, since = [share for share in shares if share.ended == OPEN], now
        closed += [share for share in shares if share.ended != OPEN]

    def total(second):
        return sum(held for start, length, held in runs if start <= second < start + length)

    assert not opened
    for number, (start, length, held) in enumerate(runs):
        paid = sum(s.fraction * (s.ended - s.started) for s in closed if s.job == str(number))
        fair = sum(held / max(1, total(second)) for second in range(start, start + length))
        assert math.isclose(paid, fair)


@pytest.mark.slow
def test_summing_past_days_changes_no_figure(sim):
    one_node(sim, {})
    sim.start(sync_every=None, MinJobAge=0)
    for day in range(5):
        sim.submit("-A", ("bio", "chem")[day % 2], "-c2", script="sleep 100000")
        sim.until(sim.cloud.names, syncing=True)
        sim.advance(86400)
        sim.sync()
    since = datetime.fromtimestamp(int(sim.now) - 4.7 * 86400).isoformat()
    for top in ({}, PRICE):
        one_node(sim, top)
        sim.sync()
        sim.sync()
        with closing(sqlite3.connect(sim.state_dir / "state.db")) as database:
            assert database.execute("SELECT count(*) FROM days").fetchone()[0] >= 3
        for options in ((), ("--account", "bio")):
            # A day's sum does not tell jobs apart.
            summed, by_job = (
                sim.cli("cost", "--since", since, "--by", by, *options, "--json").json
                for by in ("account", "job")
            )
            assert summed["total"] == pytest.approx(by_job["total"]) and summed["total"]["vms"]
            assert summed["missing_prices"] == by_job["missing_prices"]
