import json
import sqlite3
from pathlib import Path

import pytest

from slurm_gcp.model.errors import ConfigError, StateError
from slurm_gcp.model.limit_scopes import EVERY_PARTITION
from slurm_gcp.state.ledger import Entry, Ledger, Refusal, Report
from slurm_gcp.state.migrations import migrate

CASES = json.loads((Path(__file__).parents[1] / "cases/capacity/ledger.json").read_text())["cases"]
ROOT = ("root",)
BIO = ("root", "batch", "bio")
GEO = ("root", "batch", "geo")
SMALL = {"nodes": 1, "vcpus": 4, "gpus": 0}
LARGE = {"nodes": 1, "vcpus": 16}


@pytest.fixture
def db():
    connection = sqlite3.connect(":memory:")
    migrate(connection)
    yield connection
    connection.close()


def run(ledger, step):
    match step["op"]:
        case "update":
            return ledger.update(step["entry"] and Report(**step["entry"]))
        case "admit":
            return ledger.admit(step["owner"], step["key"], step["pool"])
        case "remove":
            ledger.remove(step.get("owner"), step.get("key"))
        case "remove_owner":
            ledger.remove_owner(step["owner"])
        case "remove_pool":
            ledger.remove_pool(step["pool"])
        case "stop":
            ledger.stop()
    return "ok"


def totals(ledger):
    used, pending = ledger.usage(), ledger.pending()
    return {
        "queues": {
            ".".join(queue): {"used": used.get(queue, {}), "pending": pending.get(queue, {})}
            for queue in used | pending
            if EVERY_PARTITION not in queue
        },
        "pools": {
            name: {
                "used": pool.used,
                "foreign": pool.foreign,
                "free": {resource: n for resource, n in pool.free.items() if n},
            }
            for name, pool in ledger.pools().items()
        },
        **ledger.counts()._asdict(),
    }


def owners(ledger):
    return {entry.key: entry.owner for entry in ledger.entries()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_each_step_gives_the_expected_totals(db, case):
    ledger = Ledger(db, {tuple(path.split(".")): most for path, most in case["queues"].items()})
    for owner, path in case["owners"].items():
        ledger.set_owner(owner, tuple(path.split(".")))
    for pool, capacity in case["pools"].items():
        ledger.set_pool(pool, capacity)
    for step in case["steps"]:
        assert {"result": run(ledger, step), **totals(ledger)} == step["expect"]


def test_a_job_is_admitted_whole_or_not_at_all(db):
    ledger = Ledger(db, {BIO: {"vcpus": 12}})
    refusal = ledger.admit_all("1", BIO, "abcd", SMALL, "open")
    assert refusal == Refusal(BIO, None, "vcpus", maximum=12, used=0, asked=16)
    assert (refusal.excess, db.total_changes) == (4, 0)
    assert ledger.admit_all("1", BIO, "abcc", SMALL, "open") is None
    assert ledger.usage()[ROOT] == {"nodes": 3, "vcpus": 12}


def test_a_reused_name_hands_its_room_to_the_new_owner(db):
    ledger = Ledger(db, {ROOT: {"nodes": 2}})
    ledger.admit_all("1", BIO, "ab", SMALL, "open")
    assert ledger.admit_all("2", GEO, "ab", SMALL, "open") is None
    assert owners(ledger) == {"a": "2", "b": "2"}
    assert BIO not in ledger.usage()


def test_a_name_from_another_queue_frees_no_room_in_this_one(db):
    ledger = Ledger(db, {GEO: {"nodes": 1}})
    ledger.admit_all("1", BIO, "a", SMALL, "open")
    ledger.admit_all("2", GEO, "b", SMALL, "open")
    assert ledger.admit_all("3", GEO, "a", SMALL, "open").queue == GEO


def test_a_refused_larger_fallback_leaves_the_first_choice_charged(db):
    ledger = Ledger(db, {ROOT: {"vcpus": 20}})
    ledger.admit_all("1", BIO, "ab", SMALL, "open")
    assert ledger.admit_all("1", BIO, "ab", LARGE, "open")[2:] == ("vcpus", 20, 0, 32)
    assert ledger.usage()[ROOT]["vcpus"] == 8
    assert ledger.admit_all("1", BIO, "a", LARGE, "open") is None
    assert ledger.usage()[ROOT]["vcpus"] == 20


def test_an_account_is_capped_across_partitions(db):
    everywhere = ("root", EVERY_PARTITION, "bio")
    ledger = Ledger(db, {everywhere: {"nodes": 3}, ROOT: {"nodes": 9, "vcpus": 99}})
    ledger.admit_all("1", BIO, "ab", SMALL, "open")
    assert ledger.would_refuse(("root", "debug", "bio"), {"nodes": 2}).queue == everywhere
    assert ledger.would_refuse(GEO, {"nodes": 2}) is None
    assert ledger.usage()[everywhere] == {"nodes": 2, "vcpus": 8}
    assert ledger.headroom(("root", "debug", "bio")) == {"nodes": 1, "vcpus": 91}


def test_dots_in_names_do_not_join_queues(db):
    ledger = Ledger(db, {("root", "a", "b"): {"nodes": 0}})
    assert ledger.admit_all("1", ("root", "a.b"), "n", SMALL, "open") is None


def test_too_many_gpus_do_not_block_a_node_without_any(db):
    ledger = Ledger(db, {ROOT: {"gpus": 1}})
    ledger.replay([Entry("g", "1", BIO, "open", {"gpus": 8})])
    assert ledger.admit_all("2", BIO, "a", SMALL, "open") is None


def test_a_reservation_counts_other_projects_and_bounds_only_nodes(db):
    ledger = Ledger(db, {})
    ledger.set_pool("res", {"nodes": 4}, open_ended=True)
    ledger.update(Report("others", {"nodes": 3}, pool="res", foreign=True))
    assert ledger.admit_all("1", BIO, "ab", SMALL, "res") == Refusal(None, "res", "nodes", 4, 3, 2)
    assert ledger.admit_all("1", BIO, "a", SMALL, "res") is None
    assert ledger.pools()["res"].free == {"nodes": 0}


def test_a_foreign_entry_moves_may_be_empty_and_is_never_negative(db):
    ledger = Ledger(db, {})
    for pool in "ab":
        ledger.set_pool(pool, {"nodes": 4})
    others = Report("others", {"nodes": 3}, pool="a", foreign=True)
    assert [ledger.update(others), ledger.update(others._replace(pool="b"))] == ["placed", "none"]
    assert [pool.foreign for pool in ledger.pools().values()] == [{}, {"nodes": 3}]
    assert ledger.update(others._replace(resources={"nodes": -1})) == "negative_resources"
    assert ledger.update(others._replace(resources={"nodes": 0})) == "none"
    assert [pool.foreign for pool in ledger.pools().values()] == [{}, {}]


def test_thousands_of_keys_are_removed_whoever_owns_them(db):
    ledger = Ledger(db, {})
    keys = [f"n{i}" for i in range(2500)]
    ledger.admit_all("1", BIO, keys[:1200], SMALL, "open")
    ledger.admit_all("2", GEO, keys[1200:], SMALL, "open")
    ledger.remove_keys([*keys[1:], "unknown"])
    assert ledger.usage()[ROOT] == {"nodes": 1, "vcpus": 4}


def test_replay_moves_resizes_adds_and_drops(db):
    ledger = Ledger(db, {ROOT: {"nodes": 4}})
    ledger.admit_all("1", BIO, ["moved", "resized", "launching"], SMALL, "open")
    ledger.admit_all("2", BIO, ["gone"], SMALL, "open")
    ledger.update(Report("others", {"nodes": 1}, pool="open", foreign=True))
    live = [
        Entry("moved", "3", GEO, "res", SMALL),
        Entry("resized", "1", BIO, "open", LARGE),
        Entry("found", "3", GEO, "open", SMALL),
        Entry("over", "3", GEO, "open", SMALL),
    ]
    ledger.replay(live, keep={"launching", "moved"})
    assert owners(ledger) == {e.key: e.owner for e in live} | {"launching": "1", "others": ""}
    assert ledger.usage()[ROOT] == {"nodes": 5, "vcpus": 32}
    assert ledger.update(Report("n", SMALL, owner="2")) == "unknown_owner"

    changes = db.total_changes
    ledger.replay(live, keep={"launching"})
    assert db.total_changes == changes


def test_a_replay_with_one_bad_entry_records_none(db):
    live = [Entry("a", "1", BIO, "open", SMALL), Entry("b", "1", BIO, "open", {"nodes": -1})]
    with pytest.raises(StateError, match="to b"):
        Ledger(db, {}).replay(live)
    assert db.total_changes == 0


def test_a_maximum_above_an_ancestors_is_a_configuration_error(db):
    with pytest.raises(ConfigError, match=r"root\.batch\.bio allows 9 nodes.*only 8"):
        Ledger(db, {ROOT: {"nodes": 8}, BIO: {"nodes": 9}})
