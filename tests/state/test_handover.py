"""A takeover, as a change of state folder. tests/cluster has one with two real slurmctlds."""

import pytest


@pytest.fixture
def switch(sim):
    """Return a function that puts the other controller's state folder in place."""

    def switch():
        sim.until(lambda: not sim.running(), "no hook runs")
        other, moving = sim.folder / "other-state", sim.folder / "moving"
        other.mkdir(exist_ok=True)
        sim.state_dir.rename(moving)
        other.rename(sim.state_dir)
        moving.rename(other)

    return switch


def stops(sim):
    return [(s["nodeset"], s["reason"]) for s in sim.cli("status", "--json").json["stops"]]


def test_a_pause_survives_although_no_node_shows_it(sim, switch):
    sim.setup(node_count_dynamic_max=1)
    sim.start()
    sim.until_job(sim.submit(script="sleep 200"), "RUNNING")
    sim.cli("pause", "n")
    switch()
    sim.until_node("c-n-0", "POWERED_DOWN", "DRAIN")
    assert stops(sim) == [("n", "paused")]


def test_a_stop_survives_and_still_reopens_by_itself(sim, switch):
    sim.setup(max_boot_failures=1)
    sim.start().break_boot("c-n-0")
    job = sim.submit(script="sleep 10")
    sim.until(lambda: "boot failures" in sim.reason("c-n-9"), "the stop")
    sim.cluster.repair_boot("c-n-0")
    switch()
    sim.advance(200)
    assert len(stops(sim)) == len(sim.cloud.created) == 1
    sim.until_job(job, "COMPLETED")


def test_a_job_that_was_put_off_is_still_woken(sim, switch):
    sim.setup(capacity_cooldown=1800)
    sim.start()
    sim.cloud.exhaust()
    job = sim.submit("-N2")
    sim.until(lambda: sim.field(job, "Reason") == "BeginTime", "it is put off")
    switch()
    assert sim.cli("reopen", "--json").json["jobs"] == [str(job)]


def test_a_primary_that_returns_counts_the_vms_made_meanwhile(sim, switch):
    sim.setup(top={"limits": {"max_nodes": 2}})
    sim.start(sync_every=None)
    sim.sync()
    switch()
    assert sim.resume("c-n-[0-1]").status == 0
    switch()
    assert sim.resume("c-n-[2-3]").status == 1 and len(sim.cloud.created) == 2


def test_with_no_shared_folder_the_nodes_reasons_bring_the_pause_back(sim, switch):
    sim.start(StateSaveLocation=None)
    sim.cli("pause", "--reason", "new image")
    switch()
    sim.advance(100)
    assert stops(sim) == [(None, "paused: new image")]
    sim.cli("reopen")
    sim.until_job(sim.submit(), "RUNNING")
