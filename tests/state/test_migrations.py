import sqlite3
import time
from contextlib import closing

import pytest

from slurm_gcp.model.errors import StateError
from slurm_gcp.state.migrations import STEPS, migrate
from tests.harness import OURS, A


def first_release(path):
    """Return a database that has had only the first step."""
    database = sqlite3.connect(path, isolation_level=None)
    for statement in STEPS[0]:
        database.execute(statement)
    database.execute("PRAGMA user_version = 1")
    return database


def fill(database):
    tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    for (table,) in tables:
        kinds = [column[2] for column in database.execute(f"PRAGMA table_info({table})")]
        rows = [[f"é'{n}" if kind == "TEXT" else n for kind in kinds] for n in range(1, 30)]
        database.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(kinds))})", rows)
    query = "SELECT group_concat(name) FROM pragma_table_info(?)"
    return {table: database.execute(query, [table]).fetchone()[0] for (table,) in tables}


def contents(database, tables):
    """Later steps may add columns, so `tables` has those of each that count."""
    return {
        table: database.execute(f"SELECT {columns} FROM {table}").fetchall()
        for table, columns in tables.items()
    }


def schema(database):
    return sorted(database.execute("SELECT name, sql FROM sqlite_master"))


def test_an_old_database_keeps_every_row_and_gets_the_new_schema():
    with closing(first_release(":memory:")) as old, closing(sqlite3.connect(":memory:")) as new:
        tables = fill(old)
        before = contents(old, tables)
        migrate(old)
        migrate(old)
        migrate(new)
        assert contents(old, tables) == before and all(before.values())
        assert schema(old) == schema(new)


def test_a_migration_that_fails_changes_nothing():
    with closing(first_release(":memory:")) as old:
        old.execute("CREATE TABLE ledger_totals (in_the_way)")
        before = schema(old)
        with pytest.raises(sqlite3.OperationalError):
            migrate(old)
        assert (schema(old), old.execute("PRAGMA user_version").fetchone()) == (before, (1,))


def test_a_later_releases_database_is_refused():
    with closing(sqlite3.connect(":memory:")) as later:
        later.execute(f"PRAGMA user_version = {len(STEPS) + 1}")
        with pytest.raises(StateError, match="later release"):
            migrate(later)


def test_after_an_upgrade_old_vms_count_against_limits_and_in_the_cost(world):
    world.setup(top={"limits": {"max_nodes": 1}})
    world.cloud.add_instance("c-n-0", A, labels=OURS)
    vm = (world.cloud.instance("c-n-0")["id"], "c-n-0", "n", A, "c2-standard-8", "STANDARD")
    world.state_dir.mkdir()
    with closing(first_release(world.state_dir / "state.db")) as old:
        old.execute(
            "INSERT INTO usage VALUES (?,?,?,?,?,?,?, '7','ann','bio','main',"
            " 0,NULL,0,0,NULL,0,NULL)",
            (*vm, time.time() - 3600),
        )
    assert "1 in use" in world.resume("c-n-1").out
    assert [row["account"] for row in world.cli("cost", "--json").json["rows"]] == ["bio"]
