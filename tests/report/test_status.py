"""`status` shows what an administrator must know, fits a screen, and changes nothing."""

import json
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from slurm_gcp.slurm import hostlist
from tests.harness import OURS, A, B

HOSTILE = "[bold red]x[/] \x1b[2J\x1b]0;t\x07 [/nope] :smile:"


@pytest.fixture(autouse=True)
def small_screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")


def kinds(result):
    return [each["kind"] for each in result.json["problems"]]


def flat(result):
    return " ".join(result.out.split())


def test_without_slurm_it_shows_the_cloud_and_leaves_no_trace(world):
    world.cloud.add_instance("c-n-0", A, labels=OURS)
    result = world.cli("status", "--json")
    assert result.status == 1 and "slurm" in kinds(result)
    assert (result.json["nodesets"][0]["up"], result.json["nodesets"][0]["vms"]) == (None, 1)
    assert f"in {A}" in flat(world.cli("status"))
    assert not world.state_dir.exists() and not world.log_dir.exists()


def test_limits_holds_shortages_and_pauses_are_shown(world):
    limits = {"max_nodes": 2, "partitions": {"main": {"max_hourly_cost": 5}}}
    prices = {"c2-standard-8": {"STANDARD": 0.25, "SPOT": 0.25}}
    zones = {"zone_policy_allow": [A], "fallback": [{"zones": [B]}]}
    world.setup(template={"spot": True}, top={"limits": limits, "prices": prices}, **zones)
    world.cloud.exhaust(A)
    world.resume("c-n-[0-1]", jobs={7: "c-n-[0-1]"})
    world.cli("hold", "c-n-1")
    world.cli("pause", "n", "--reason", HOSTILE)
    result = world.cli("status", "--all")
    assert "2 of 2 (full): limits.max_nodes" in flat(result)
    assert "0.50 of 5: limits.partitions.main.max_hourly_cost" in flat(result)
    assert f"no capacity for 2 Spot c2-standard-8 in {A}" in flat(result)
    assert f"2 Spot c2-standard-8 in {B}" in flat(result)
    assert "Held c-n-1," in flat(result)
    assert "Closed n: paused: [bold red]x[/]" in flat(result)
    assert "[/nope] :smile:" in flat(result) and "\x1b" not in result.out


def test_it_reads_the_limits_while_a_hook_holds_the_write_lock(world):
    world.setup(top={"limits": {"max_nodes": 5}})
    world.resume("c-n-0")
    with closing(sqlite3.connect(world.state_dir / "state.db", isolation_level=None)) as hook:
        hook.execute("BEGIN IMMEDIATE")
        report = world.cli("status", "--json").json
    assert report["limits"] == [{"limit": "limits.max_nodes", "used": 1, "maximum": 5}]


def test_a_damaged_database_is_a_problem_and_is_left_as_it_is(world):
    world.state_dir.mkdir()
    (world.state_dir / "state.db").write_text("rubbish" * 1000)
    assert "database" in kinds(world.cli("status", "--json"))
    assert [each.name for each in world.state_dir.iterdir()] == ["state.db"]


def test_a_queued_request_and_a_closed_window_are_shown(world):
    world.cloud.add_future_reservation(
        "soon", A, start=time.time() + 900, end=time.time() + 9000, count=2
    )
    future = f"projects/demo/zones/{A}/futureReservations/soon"
    world.setup(
        {
            "n": world.nodeset(dws_flex={"enabled": True}),
            "m": world.nodeset("m", future_reservation=future),
        }
    )
    world.cloud.exhaust()
    world.resume("c-n-[0-1]", jobs={7: "c-n-[0-1]"})
    shown = flat(world.cli("status", "--all"))
    assert "Queued c-n-[0-1]: flex-start" in shown
    assert "Closed m: future reservation soon opens at" in shown


def test_watch_sees_what_changes_and_ends_on_ctrl_c(world):
    world.sync()
    watcher = world.spawn(
        "slurm-gcp",
        *("status", "--json", "--watch", "1"),
        # A test run in the background would hand down SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        assert json.loads(watcher.stdout.readline())["stops"] == []
        world.cli("pause")
        assert any(json.loads(watcher.stdout.readline())["stops"] for _ in range(30))
        watcher.send_signal(signal.SIGINT)
        watcher.communicate(timeout=60)
        assert watcher.returncode == 0
    finally:
        watcher.kill()


@pytest.mark.cluster
def test_the_exit_status_follows_the_clusters_health(world):
    world.start()
    assert kinds(world.cli("status", "--json")) == ["sync"]
    world.until_job(world.submit("-N2"), "RUNNING")
    world.scontrol("update", "nodename=c-n-9", "state=DRAIN", "reason=bad disk")
    world.sync()
    result = world.cli("status", "--nodes")
    assert (result.status, result.err) == (0, "")
    assert "n 2 0 0 7 1 0 2" in flat(result)
    assert "c-n-9: bad disk" in flat(result) and "up: c-n-[0-1] off: c-n-[2-8]" in flat(result)

    world.cluster.break_boot("c-n-5")
    world.cloud.add_instance("c-n-5", A, labels=OURS, age=600)
    result = world.cli("status", "--json")
    assert (result.status, kinds(result)) == (1, ["mismatch"])
    planned = world.sync("--dry-run", "--json").json["decisions"]
    assert [{key: each[key] for key in planned[0]} for each in result.json["mismatches"]] == planned
    assert "c-n-5" in world.cloud.names()

    (world.folder / "key.json").unlink()
    result = world.cli("status", "--json")
    assert "cloud" in kinds(result)
    assert (result.json["nodesets"][0]["up"], result.json["nodesets"][0]["vms"]) == (2, None)


@pytest.mark.cluster
def test_a_stockout_is_no_fault_but_a_refused_request_is(world):
    world.setup({"n": world.nodeset(), "m": world.nodeset("m", instance_template="absent")})
    world.cloud.exhaust()
    world.start()
    world.sync()
    job = world.submit("-w", "c-n-0")
    world.until(lambda: world.field(job, "RestartCnt") == "1")
    world.until(lambda: world.cli("status").status == 0, syncing=True)
    assert "left: no capacity" in flat(world.cli("status"))
    job = world.submit("-w", "c-m-0")
    world.until(lambda: world.field(job, "RestartCnt") == "1")
    result = world.cli("status")
    assert result.status == 1
    assert "Nodeset m cannot launch" in flat(result) and "absent" in flat(result)


@pytest.mark.cluster
@pytest.mark.slow
def test_ten_thousand_nodes_in_disarray_fit_one_screen(world):
    names = [f"s{number}" for number in range(40)]
    limits = {"accounts": {name: {"max_nodes": 5} for name in names}}
    nodeset = world.nodeset(node_count_dynamic_max=250)
    world.setup(dict.fromkeys(names, nodeset), top={"limits": limits})
    world.start()
    for name in names:
        odd = hostlist.fold(f"c-{name}-{number}" for number in range(1, 250, 2))
        world.scontrol("update", f"nodename={odd}", "state=DRAIN", f"reason={name} {'long ' * 60}")
        world.cloud.add_instance(f"c-{name}-0", A, labels=OURS, age=600)
    world.cli("pause", *names[:10])
    lines = world.cli("status").out.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert "--all" in lines[-1]
    assert "s39" in world.cli("status", "--all").out


@pytest.mark.cluster
def test_a_missing_permission_is_a_fault(world):
    world.cloud.deny("compute.instances.create")
    world.start()
    job = world.submit()
    world.until(lambda: world.field(job, "RestartCnt") == "1")
    report = world.cli("status", "--json").json
    assert {each["cause"] for each in report["cooldowns"]} == {"invalid"}
    assert "launch" in [each["kind"] for each in report["problems"]]
