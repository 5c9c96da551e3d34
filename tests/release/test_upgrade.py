"""What b930c2f left in its database, in Slurm and in the cloud still holds after an upgrade."""

import json
import re
from datetime import datetime, timezone

import pytest

from tests.release.upgraded import RECORDING, Upgraded

FLAGS = json.loads((RECORDING / "flags.json").read_text())
# Their keys are names of nodesets or fields of Google's API, not keys of ours.
OPAQUE = ("obstacles", "body")


@pytest.fixture
def old(world):
    return Upgraded(world)


@pytest.fixture
def running(old):
    old.restore_slurm_and_cloud()
    return old


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict) or path.endswith(OPAQUE):
        return {path}
    return {path}.union(*(key_paths(item, f"{path}.{key}") for key, item in value.items()))


def as_much_as(new, old):
    """Return `new` without the keys that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_much_as(new[key], old[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and old:
        return [as_much_as(item, old[0]) for item in new]
    return new


def series(text):
    """Return the value of each series, by its name and its set of labels."""
    found = re.findall(r"^(\w+)\{(.*)\} (\S+)$", text, re.MULTILINE)
    return {
        (name, frozenset(re.findall(r'(\w+)="([^"]*)"', labels))): float(value)
        for name, labels, value in found
    }


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_still_there(world, command):
    program, *argv = command.split()
    run = world.cli if program == "slurm-gcp" else lambda *rest: world.program(program, *rest)
    result = run(*argv, "--help")
    assert result.status == 0
    listed = " ".join(re.findall(r"^  -\S+(?: \S+)*", result.out, re.MULTILINE))
    assert set(FLAGS[command]) <= set(re.split(r"[ ,]+", listed))


def test_the_same_period_costs_the_same(world, old):
    def settled(row):
        # How a running VM's hours divide into busy and idle depends on when one asks.
        return row | {"busy_hours": row["busy_hours"] + row["idle_hours"], "idle_hours": 0}

    before = old.said("cost", "--until")
    until = datetime.fromtimestamp(before["until"], timezone.utc).isoformat()
    after = as_much_as(world.cli("cost", "--until", until, "--json").json, before)
    pairs = zip([after["total"], *after["rows"]], [before["total"], *before["rows"]], strict=True)
    for now, then in pairs:
        assert settled(now) == pytest.approx(settled(then), abs=1e-5)
    (ended,) = [row for row in before["rows"] if row["account"] is None]
    assert ended["busy_hours"] and pytest.approx(ended, abs=1e-5) in after["rows"]


def test_the_history_is_still_told(world, old):
    for job in map(str, old.jobs.values()):
        if before := old.said("why", job)["timeline"]:
            after = as_much_as(world.cli("why", job, "--json").json["timeline"], before)
            assert after == [
                event | {"time": pytest.approx(event["time"], abs=0.01)} for event in before
            ]


def test_stops_still_stop_and_shortages_are_remembered(world, old):
    old.restore_cloud()
    failed = world.resume("c-paused-1,c-broken-1", "--json").json["failed"]
    assert [failure["cause"] for failure in failed] == ["closed", "closed"]
    assert not world.inserts()
    before = old.said("status")
    after = as_much_as(world.cli("status", "--json").json, before)
    for key in ("stops", "shortages"):
        assert after[key] == before[key]
    for nodeset in ("paused", "broken"):
        world.cli("reopen", nodeset)
    assert world.resume("c-paused-1,c-broken-1").status == 0


def test_the_ledger_still_limits(world, old):
    """Of its six entries, a queued request and a launch under way have no VM to show for it."""
    old.restore_cloud()
    world.cloud.vanish("c-slow-0")
    world.configure(world.config | {"limits": {"max_nodes": 6}})
    (failure,) = world.resume("c-cpu-5", "--json").json["failed"]
    assert failure["cause"] == "limit" and "6 in use" in failure["reason"]
    world.configure(world.config | {"limits": {"max_nodes": 7}})
    assert world.resume("c-cpu-5").status == 0


def test_conf_still_has_its_keys(world, old):
    after = world.cli("conf", "--dry-run", "--json").json
    assert key_paths(old.said("conf")) <= key_paths(after)


@pytest.mark.cluster
def test_reports_have_their_keys_and_say_the_same(world, running):
    then, now = set(), set()
    for report in running.reports:
        command, *_ = argv = report["argv"]
        if command != "conf":
            result = world.cli(*argv, "--json")
            then |= key_paths(report["json"], command)
            now |= key_paths(result.json, command)
            if command == "why":
                assert result.json["cause"] == report["json"]["cause"], argv
    assert then - now == set()

    before = running.said("status")
    after = as_much_as(world.cli("status", "--all", "--json").json, before)
    for key in ("holds", "cooldowns", "limits", "vms"):
        assert sorted(after[key], key=str) == sorted(before[key], key=str)
    assert [request["nodes"] for request in after["flex_requests"]] == ["c-flex-0"]

    world.sync()
    metrics = series((world.state_dir / "metrics.prom").read_text())
    # The release wrote these just before its last launch, and no launch has ended since.
    for (name, labels), value in series(running.read("metrics.prom")).items():
        values = [v for (n, more), v in metrics.items() if n == name and labels <= more]
        assert values, (name, labels)
        if re.search(r"launches_total|boot_", name):
            assert sum(values) == pytest.approx(value), (name, labels)


@pytest.mark.cluster
def test_sync_keeps_what_should_last_and_ends_the_rest_when_it_is_time(world, running):
    jobs, vms = running.jobs, world.cloud.names()
    reservations = re.findall(r"ReservationName=(\S+)", world.scontrol("show", "reservation"))
    assert world.sync().status == 0
    assert world.cloud.names() == vms and world.cloud.groups() and world.cloud.policies()
    # No maintenance is announced any more, so the reservation is recognised and ended.
    assert "c-cpu-0_maintenance" in reservations
    left = world.scontrol("show", "reservation")
    assert "c-cpu-0_maintenance" not in left and "slurm-gcp-cooldown-scarce" in left
    for node in ("c-paused-0", "c-broken-1", "c-cpu-1"):
        assert "DRAIN" in world.cluster.node_state(node)
    for name in ("running", "exclusive"):
        assert world.cluster.job_state(jobs[name]) == "RUNNING"
    # The start time that held the job back has given way to today's restriction.
    assert "slurm-gcp-saved" in world.field(jobs["limit"], "admin_comment")
    world.until(lambda: world.field(jobs["limit"], "Reason") in ("Resources", "BadConstraints"))
    assert world.field(jobs["limit"], "RestartCnt") == "1"

    world.configure(world.config | {"limits": {"accounts": {"Physics/2": {"max_nodes": 2}}}})
    assert [str(job) for job in world.sync("--json").json["jobs_woken"]] == [str(jobs["limit"])]
    world.cli("release", "c-cpu-1")
    for nodeset in ("paused", "broken", "scarce"):
        assert world.cli("reopen", nodeset).status == 0
    assert "slurm-gcp-cooldown-scarce" not in world.scontrol("show", "reservation")
    for node in ("c-paused-0", "c-broken-1", "c-cpu-1"):
        assert "DRAIN" not in world.cluster.node_state(node)
    world.until_job(jobs["pause"], "CONFIGURING")

    assert world.cli("teardown", "--force", "--yes").status == 0
    assert not (world.cloud.names() or world.cloud.groups() or world.cloud.policies())


@pytest.mark.cluster
def test_without_the_database_the_texts_and_labels_suffice(world, running):
    running.lose_database()
    for name in ("preemption", "limit", "stockout", "quota", "pause", "flex_start", "stopped"):
        assert world.cli("why", running.jobs[name], "--json").json["cause"] == name

    # Each reason that the release gave is ours, so a node that is down for it comes back.
    texts = {node["reason"] for node in running.slurm["nodes"] if "drain" not in node["state"]}
    for reason in [*sorted(texts - {"none"}), "bad disk"]:
        world.scontrol("update", "nodename=c-cpu-5", "state=DOWN", f"reason={reason}")
        world.sync()
        assert ("DOWN" in world.cluster.node_state("c-cpu-5")) == (reason == "bad disk"), reason

    status = world.cli("status", "--json").json
    used = {limit["limit"]: limit["used"] for limit in status["limits"]}
    assert used == {"limits.max_nodes": 6, "limits.accounts.physics/2.max_nodes": 1}
    world.cli("suspend", "c-cpu-1")
    assert "c-cpu-1" in world.cloud.names()
    rows = world.cli("cost", "--by", "job,partition", "--json").json["rows"]
    assert [row["vms"] for row in rows if (row["job"], row["partition"]) == ("2", "whole")] == [2]
