"""The cost history through a backup, a restore and a damaged database."""

import sqlite3
from contextlib import closing

import pytest


@pytest.fixture
def used(sim):
    sim.setup(top={"prices": {"c2-standard-8": 3.6}})
    sim.start(SuspendTime=60)
    for account in ("bio", "geo"):
        sim.submit("-A", account, script="sleep 100")
    sim.until(lambda: len(sim.cloud.deleted) == 2 and not sim.cloud.names(), "the VMs come and go")
    sim.advance(60)
    sim.sync_interval = None
    sim.advance(30)
    assert {row["account"] for row in cost(sim)} >= {"bio", "geo"}
    return sim


def cost(sim):
    return sim.cli("cost", "--by", "account", "--json").json["rows"]


def test_a_backup_brings_the_history_back_once(used):
    before, file = cost(used), used.folder / "a backup?.db"
    assert used.cli("backup", file, "--json").json["vms"] == 2
    used.lose_database()
    assert used.cli("restore", file, "--dry-run", "--json").json["vms_added"] == 2
    assert cost(used) == []
    for added in (2, 0):
        assert used.cli("restore", file, "--json").json["vms_added"] == added
        assert cost(used) == before


def test_a_vm_that_ran_at_the_backup_is_not_charged_for_the_time_since(sim):
    sim.setup(top={"prices": {"c2-standard-8": 3.6}})
    sim.start()
    sim.submit(script="sleep 200")
    sim.advance(200)
    sim.cli("backup", sim.folder / "old.db")
    sim.sync_interval = None
    sim.advance(3000)
    sim.lose_database()
    sim.cli("restore", sim.folder / "old.db")
    sim.sync()
    assert 150 < 3600 * sum(row["vm_hours"] for row in cost(sim)) < 210


@pytest.mark.parametrize("content", [b"", b"date,cost\n", None])
def test_what_is_not_a_backup_is_refused(world, content):
    file = world.folder / "file"
    if content is not None:
        file.write_bytes(content)
    result = world.cli("restore", file)
    assert result.status == 2 and "slurm-gcp backup" in result.err


def test_a_backup_overwrites_nothing_but_a_backup(world):
    world.resume("c-n-0")
    for target in (world.config_path, world.state_dir / "state.db", world.folder):
        assert world.cli("backup", target).status == 2
    for _ in range(2):
        assert world.cli("backup", world.folder / "copy.db").status == 0
    assert world.cli("suspend", "c-n-0").status == 0


def overwrite(path):
    for side_file in path.parent.glob("state.db-*"):
        side_file.unlink()
    path.write_bytes(b"x" * 8192)


def spoil_another_table(path):
    path.with_name("state.db.backup").unlink()
    with closing(sqlite3.connect(path)) as database:
        (size,) = database.execute("PRAGMA page_size").fetchone()
        (page,) = database.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = 'stops'"
        ).fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"x" * size)


@pytest.mark.parametrize("damage", [overwrite, spoil_another_table])
def test_a_damaged_database_keeps_its_history_and_its_pause(used, damage):
    before = cost(used)
    used.cli("pause")
    damage(used.state_dir / "state.db")
    used.sync()
    assert (used.state_dir / "state.db.corrupt").exists() and cost(used) == before
    assert used.sync().status == 0 and "DRAIN" in used.cluster.node_state("c-n-0")
