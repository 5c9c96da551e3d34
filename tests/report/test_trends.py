"""`slurm-gcp report`. At 3,600 an hour, a cost is a number of seconds."""

import pytest

from tests.harness import A, B
from tests.simulation.world import simulation

PRICE = {"prices": {"c2-standard-8": {"STANDARD": 3600, "SPOT": 3600}}}


def report(sim, *options):
    return sim.cli("report", *options, "--json").json


@pytest.mark.slow
def test_what_it_says_of_another_suspend_time_is_what_happens(tmp_path_factory, monkeypatch):
    def run(suspend_time):
        with simulation(tmp_path_factory.mktemp("run"), monkeypatch) as sim:
            sim.setup(node_count_dynamic_max=1, top=PRICE)
            sim.start(SuspendTime=suspend_time, SuspendTimeout=130)
            for pause in (30, 450, 450, 1500):
                sim.until_job(sim.submit(script="sleep 20"), "COMPLETED")
                sim.advance(pause)
            return report(sim, "--suspend-time", "2m,10m")

    short, long = run(120), run(600)
    saving = long["idle"][0]["cost"] - short["idle"][0]["cost"]
    assert (short["boots"][0]["count"], long["boots"][0]["count"]) == (3, 1) and saving > 600
    (nodeset,) = long["suspend_time"]
    assert (nodeset["current"], nodeset["idle_spells"]) == (600, 4)
    assert nodeset["alternatives"] == [
        {"suspend_time": 120, "saved": pytest.approx(saving, rel=0.1), "more_boots": 2},
        {"suspend_time": 600, "saved": pytest.approx(0, abs=15), "more_boots": 0},
    ]
    assert short["suspend_time"][0]["alternatives"][1] == {
        "suspend_time": 600,
        "saved": pytest.approx(-saving, rel=0.1),
        "more_boots": -2,
    }
    assert long["idle"][0]["idle_cost"] == pytest.approx(30 + 450 + 450 + 600, abs=20)


def test_boots_preemptions_and_stockouts_are_told_by_place(sim):
    sim.setup(template={"spot": True}, zone_policy_allow=[A], fallback=[{"zones": [B]}], top=PRICE)
    sim.start()
    sim.cloud.exhaust(A)
    sim.until_job(sim.submit("-N3", script="sleep 10"), "COMPLETED")
    sim.cloud.set_durations(insert=8, boot=200, delete=120)
    sim.until_job(sim.submit("-N4"), "RUNNING")
    sim.cloud.preempt("c-n-1")
    sim.advance(100)
    found = report(sim)
    place = {"machine_type": "c2-standard-8"}
    assert found["stockouts"][0] | {"count": 1, "vms": 3} == place | {
        "zone": A, "provisioning_model": "SPOT", "count": 1, "vms": 3,
    }  # fmt: skip
    assert found["preemptions"] == [
        place | {"zone": B, "count": 1, "spot_vms": len(sim.cloud.created)}
    ]
    (boots,) = found["boots"]
    assert boots["count"] == 4 and 68 <= boots["median_seconds"] <= 90 < 208 <= boots["max_seconds"]
    assert found["slowest_boots"][0]["node"] == "c-n-3"
    text = sim.cli("report").out
    print(text)
    assert all(words in text for words in ("Idle time cost", "1 preemption:", "c-n-3", "\u2588"))
    earlier = report(sim, "--month", "last")
    assert not any(earlier[key] for key in ("idle", "boots", "preemptions", "stockouts"))


def test_suspend_time_has_no_bearing_on_static_nodes(sim):
    sim.setup(node_count_static=1, node_count_dynamic_max=0)
    sim.start()
    sim.until_job(sim.submit(script="sleep 40"), "COMPLETED")
    sim.advance(200)
    found = report(sim)
    assert found["suspend_time"] == [] and found["idle"][0]["idle_cost"] is None
    assert "unpriced" in sim.cli("report").out


def test_with_no_record_it_says_so_and_leaves_none(world):
    assert "No VM is on record" in world.cli("report").out
    assert not world.state_dir.exists() and not world.cloud.calls
