import sqlite3

import pytest

from slurm_gcp.model.errors import ConfigError, StateError
from slurm_gcp.model.limit_scopes import EVERY_PARTITION
from slurm_gcp.state.ledger import Entry, Ledger, Refusal
from slurm_gcp.state.migrations import migrate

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


def owners(ledger):
    return {entry.key: entry.owner for entry in ledger.entries()}


def test_a_job_is_admitted_whole_or_not_at_all(db):
    ledger = Ledger(db, {BIO: {"vcpus": 12}})
    refusal = ledger.admit_all("1", BIO, "abcd", SMALL, "open")
    assert refusal == Refusal(BIO, None, "vcpus", maximum=12, used=0, asked=16)
    assert db.total_changes == 0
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
    assert ledger.admit_all("3", GEO, "a", SMALL, "open").scope == GEO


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
    assert ledger.would_refuse(("root", "debug", "bio"), {"nodes": 2}).scope == everywhere
    assert ledger.would_refuse(GEO, {"nodes": 2}) is None
    assert ledger.usage()[everywhere] == {"nodes": 2, "vcpus": 8}


def test_dots_in_names_do_not_join_queues(db):
    ledger = Ledger(db, {("root", "a", "b"): {"nodes": 0}})
    assert ledger.admit_all("1", ("root", "a.b"), "n", SMALL, "open") is None


def test_too_many_gpus_do_not_block_a_node_without_any(db):
    ledger = Ledger(db, {ROOT: {"gpus": 1}})
    ledger.replay([Entry("g", "1", BIO, "open", {"gpus": 8})])
    assert ledger.admit_all("2", BIO, "a", SMALL, "open") is None


def test_a_reservation_counts_other_projects_and_bounds_only_nodes(db):
    ledger = Ledger(db, {})
    ledger.set_reservation("res", 4, in_use=3)
    assert ledger.admit_all("1", BIO, "ab", SMALL, "res") == Refusal(None, "res", "nodes", 4, 3, 2)
    assert ledger.admit_all("1", BIO, "a", SMALL, "res") is None
    ledger.set_reservation("res", 4, in_use=4)
    assert ledger.admit_all("1", BIO, "b", SMALL, "res") == Refusal(None, "res", "nodes", 4, 4, 1)
    ledger.set_reservation("res", 4, in_use=1)
    assert ledger.admit_all("1", BIO, "bcd", SMALL, "res") is None


def test_a_placeholder_holds_room_until_its_key_is_admitted_or_it_is_removed(db):
    ledger = Ledger(db, {ROOT: {"nodes": 3}})
    ledger.admit_all("1", BIO, "a", SMALL, "open")
    ledger.add_placeholders(Entry(key, "1", BIO, "open", SMALL) for key in "bc")
    assert ledger.admit_all("2", GEO, "d", SMALL, "open").used == 3
    assert ledger.admit_all("1", BIO, "b", SMALL, "open") is None
    ledger.remove_placeholders("abc")
    assert owners(ledger) == {"a": "1", "b": "1"}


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
    ledger.set_reservation("res", 3, in_use=2)
    live = [
        Entry("moved", "3", GEO, "res", SMALL),
        Entry("resized", "1", BIO, "open", LARGE),
        Entry("found", "3", GEO, "open", SMALL),
        Entry("over", "3", GEO, "open", SMALL),
    ]
    ledger.replay(live, keep={"launching", "moved"})
    assert owners(ledger) == {e.key: e.owner for e in live} | {"launching": "1"}
    assert ledger.usage()[ROOT] == {"nodes": 5, "vcpus": 32}
    assert Ledger(db, {}).admit_all("4", BIO, "n", SMALL, "res").used == 3

    changes = db.total_changes
    ledger.replay(live, keep={"launching"})
    assert db.total_changes == changes


def test_a_replay_with_one_bad_entry_records_none(db):
    live = [Entry("a", "1", BIO, "open", SMALL), Entry("b", "1", BIO, "open", {"nodes": -1})]
    with pytest.raises(StateError, match="cannot charge"):
        Ledger(db, {}).replay(live)
    assert db.total_changes == 0


def test_a_maximum_above_an_ancestors_is_a_configuration_error(db):
    with pytest.raises(ConfigError, match=r"root\.batch\.bio allows 9 nodes.*only 8"):
        Ledger(db, {ROOT: {"nodes": 8}, BIO: {"nodes": 9}})
