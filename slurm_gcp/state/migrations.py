"""The database's schema, as the steps that build it. A released step is never edited."""

import sqlite3

from slurm_gcp.model.errors import StateError

_MEMORY = (
    """CREATE TABLE events (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, invocation TEXT NOT NULL, kind TEXT NOT NULL,
        nodeset TEXT NOT NULL, nodes TEXT NOT NULL, message TEXT NOT NULL, detail TEXT NOT NULL)""",
    "CREATE INDEX events_by_nodeset ON events (nodeset, id)",
    """CREATE TABLE event_jobs (
        job TEXT NOT NULL, event INTEGER NOT NULL, PRIMARY KEY (job, event)) WITHOUT ROWID""",
    "CREATE INDEX event_jobs_by_event ON event_jobs (event)",
    """CREATE TABLE shortages (
        machine_type TEXT, zone TEXT, model TEXT, reservation TEXT, attached_gpu TEXT,
        compact INTEGER, size INTEGER, kind TEXT NOT NULL, until REAL NOT NULL,
        message TEXT NOT NULL,
        PRIMARY KEY (machine_type, zone, model, reservation, attached_gpu, compact, size))""",
    """CREATE TABLE attempts (
        request_id TEXT PRIMARY KEY, invocation TEXT NOT NULL, location TEXT NOT NULL,
        nodes TEXT NOT NULL, operation TEXT, started REAL NOT NULL, deadline REAL NOT NULL)""",
    """CREATE TABLE stops (
        nodeset TEXT, kind TEXT, reason TEXT NOT NULL, since REAL NOT NULL,
        PRIMARY KEY (nodeset, kind))""",
    """CREATE TABLE deferrals (
        job INTEGER PRIMARY KEY, nodeset TEXT NOT NULL, until REAL NOT NULL, need TEXT NOT NULL)""",
    "CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL, time REAL NOT NULL)",
    """CREATE TABLE counters (
        name TEXT, labels TEXT, value REAL NOT NULL, PRIMARY KEY (name, labels))""",
    """CREATE TABLE usage (
        instance_id TEXT PRIMARY KEY, node TEXT NOT NULL, nodeset TEXT NOT NULL,
        zone TEXT NOT NULL, machine_type TEXT NOT NULL, model TEXT NOT NULL, created REAL NOT NULL,
        job TEXT NOT NULL, user TEXT NOT NULL, account TEXT NOT NULL, partition TEXT NOT NULL,
        exclusive INTEGER NOT NULL, registered REAL, boot_failed INTEGER NOT NULL,
        busy_seconds REAL NOT NULL, ended REAL, gone INTEGER NOT NULL, asked REAL
        ) WITHOUT ROWID""",
    "CREATE INDEX usage_by_end ON usage (gone, ended)",
)
_LEDGER = (
    "CREATE TABLE ledger_owners (owner TEXT PRIMARY KEY, queue TEXT NOT NULL) WITHOUT ROWID",
    """CREATE TABLE ledger_pools (
        pool TEXT PRIMARY KEY, capacity TEXT NOT NULL, open_ended INTEGER NOT NULL
    ) WITHOUT ROWID""",
    """CREATE TABLE ledger_charges (
        id INTEGER PRIMARY KEY, terms TEXT NOT NULL UNIQUE,
        entries INTEGER NOT NULL DEFAULT 0, posted INTEGER NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX ledger_charges_unposted ON ledger_charges (id) WHERE entries != posted",
    """CREATE TABLE ledger_entries (
        key TEXT NOT NULL, owner TEXT NOT NULL, charge INTEGER NOT NULL, PRIMARY KEY (key, owner)
    ) WITHOUT ROWID""",
    "CREATE INDEX ledger_entries_by_owner ON ledger_entries (owner)",
    """CREATE TABLE ledger_totals (
        kind TEXT NOT NULL, name TEXT NOT NULL, resource TEXT NOT NULL, amount INTEGER NOT NULL,
        PRIMARY KEY (kind, name, resource)
    ) WITHOUT ROWID""",
    """CREATE TRIGGER ledger_entry_added AFTER INSERT ON ledger_entries BEGIN
        UPDATE ledger_charges SET entries = entries + 1 WHERE id = new.charge;
    END""",
    """CREATE TRIGGER ledger_entry_changed AFTER UPDATE OF charge ON ledger_entries BEGIN
        UPDATE ledger_charges SET entries = entries + 1 WHERE id = new.charge;
        UPDATE ledger_charges SET entries = entries - 1 WHERE id = old.charge;
    END""",
    """CREATE TRIGGER ledger_entry_removed AFTER DELETE ON ledger_entries BEGIN
        UPDATE ledger_charges SET entries = entries - 1 WHERE id = old.charge;
    END""",
)
_MONEY = (
    "ALTER TABLE usage ADD COLUMN hourly REAL",
    "ALTER TABLE usage ADD COLUMN split INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE usage ADD COLUMN ready REAL",
    "ALTER TABLE usage ADD COLUMN preempted INTEGER NOT NULL DEFAULT 0",
    """CREATE TABLE shares (
        ended REAL, instance_id TEXT, job TEXT, user TEXT NOT NULL, account TEXT NOT NULL,
        partition TEXT NOT NULL, started REAL NOT NULL, fraction REAL NOT NULL, held REAL NOT NULL,
        hourly REAL, nodeset TEXT NOT NULL, exclusive INTEGER NOT NULL,
        PRIMARY KEY (ended, instance_id, job)) WITHOUT ROWID""",
    """CREATE TABLE price_changes (
        instance_id TEXT, time REAL, hourly REAL NOT NULL, rise REAL NOT NULL,
        PRIMARY KEY (instance_id, time)) WITHOUT ROWID""",
    """CREATE TABLE lulls (
        ended REAL, node TEXT, nodeset TEXT NOT NULL, instance_id TEXT NOT NULL,
        started REAL NOT NULL, hourly REAL, vm_ended REAL, PRIMARY KEY (ended, node)
        ) WITHOUT ROWID""",
    """CREATE TABLE stockouts (
        time REAL NOT NULL, zone TEXT NOT NULL, machine_type TEXT NOT NULL, model TEXT NOT NULL,
        vms INTEGER NOT NULL)""",
    "CREATE TABLE days (ends INTEGER PRIMARY KEY, remarks TEXT NOT NULL)",
    """CREATE TABLE day_sums (
        ends INTEGER, account TEXT, user TEXT, partition TEXT, nodeset TEXT, vms INTEGER,
        booting REAL, busy REAL, idle REAL, shared REAL, unpriced REAL, cost REAL, idle_cost REAL,
        PRIMARY KEY (ends, account, user, partition, nodeset)) WITHOUT ROWID""",
    """CREATE TRIGGER usage_added AFTER INSERT ON usage BEGIN
        DELETE FROM days WHERE ends > new.created;
    END""",
    """CREATE TRIGGER usage_revised AFTER UPDATE OF hourly, ended ON usage
        WHEN old.hourly IS NOT new.hourly OR old.ended IS NOT NULL AND old.ended IS NOT new.ended
    BEGIN
        DELETE FROM days WHERE ends > new.created;
    END""",
    """CREATE TABLE commitments (
        job TEXT, node TEXT, account TEXT NOT NULL, amount REAL NOT NULL, made REAL NOT NULL,
        PRIMARY KEY (job, node)) WITHOUT ROWID""",
)
_BOOTS = (
    """CREATE TABLE boot_failures (
        instance_id TEXT PRIMARY KEY, nodeset TEXT NOT NULL, time REAL NOT NULL,
        cause TEXT NOT NULL, excuse TEXT) WITHOUT ROWID""",
    """CREATE TABLE boot_waits (
        job TEXT PRIMARY KEY, nodes TEXT NOT NULL, time REAL NOT NULL) WITHOUT ROWID""",
    "CREATE INDEX boot_waits_by_time ON boot_waits (time)",
)
_SPARES = (
    """CREATE TABLE spare_times (
        instance_id TEXT, started REAL, ended REAL NOT NULL, open INTEGER NOT NULL,
        PRIMARY KEY (instance_id, started)) WITHOUT ROWID""",
    "CREATE INDEX spare_times_by_end ON spare_times (ended)",
    "CREATE INDEX spare_times_open ON spare_times (instance_id) WHERE open",
)
_INDEXES = (
    "CREATE INDEX usage_by_live_node ON usage (node) WHERE gone = 0",
    "DROP INDEX ledger_entries_by_owner",
)

STEPS = (_MEMORY, _LEDGER, _MONEY, _BOOTS, _SPARES, _INDEXES)


def migrate(connection: sqlite3.Connection) -> None:
    """Bring the schema up to date, all at once or not at all."""
    if _version(connection) == len(STEPS):
        return
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        for step in STEPS[_version(connection) :]:
            for statement in step:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(STEPS)}")


def _version(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(STEPS):
        raise StateError("it was written by a later release of slurm-gcp; upgrade this one")
    return version
