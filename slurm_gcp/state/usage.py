"""The life of each VM: who started it, when it booted, how long it worked, when it ended."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from more_itertools import first
from msgspec.structs import astuple

from slurm_gcp.model.cloud import PROVISIONAL, Instance
from slurm_gcp.model.errors import StateError
from slurm_gcp.model.history import Usage
from slurm_gcp.state.memory import Table

MAX_AGE = 400 * 86400

_DYING = "gone = 0 AND ended IS NOT NULL"
AWAITS_ID = f"instance_id GLOB '{PROVISIONAL}*' AND gone = 0"
# Left to itself, SQLite may choose a way that goes through the history.
_LIVE = "usage INDEXED BY usage_by_live_node WHERE gone = 0"
_OF_NODES = f"{_LIVE} AND node IN (SELECT value FROM json_each(?))"
# The columns that only the resume which made a VM can fill.
WHOSE = ("job", "user", "account", "partition", "exclusive", "asked", "split")
_KEEP_WHOSE = ", ".join(f"{column} = excluded.{column}" for column in WHOSE)
_COLUMNS = ", ".join(Usage.__struct_fields__)
_ROW = ", ".join("?" * len(Usage.__struct_fields__))


class Origin(NamedTuple):
    """What a resume knows of the VMs that it made for one job. The fields are as in Usage."""

    job: str
    user: str
    account: str
    partition: str
    exclusive: bool
    asked: float


class UsageLog(Table):
    def live(self) -> dict[str, Usage]:
        """Return the VMs not yet known to be gone, by instance id."""
        return {life.instance_id: life for life in self._select("gone = 0")}

    def of(self, instance_ids: Collection[str]) -> dict[str, Usage]:
        ids = json.dumps(list(instance_ids))
        found = self._select("instance_id IN (SELECT value FROM json_each(?))", ids)
        return {life.instance_id: life for life in found}

    def nodes_besides(self, instance_ids: Collection[str]) -> set[str]:
        """Return the nodes of the live VMs that are not among these."""
        query = f"SELECT json_array(json_group_object(instance_id, node)) FROM {_LIVE}"
        live = first(self._database.read_as(dict[str, str], query, ()), {})
        return {node for instance_id, node in live.items() if instance_id not in instance_ids}

    def count(self) -> int:
        """Return how many VMs are not yet known to be gone."""
        return sum(n for (n,) in self._database.read("SELECT count(*) FROM usage WHERE gone = 0"))

    def has_any_of(self, nodes: Collection[str]) -> bool:
        """Whether one of the nodes has a VM that is not yet known to be gone."""
        # Unlike the IN of _OF_NODES, a join does not first make an index of thousands of names.
        query = """SELECT 1 FROM json_each(?) CROSS JOIN usage INDEXED BY usage_by_live_node
            ON node = value AND gone = 0 LIMIT 1"""
        return bool(self._database.read(query, [json.dumps(list(nodes))]))

    def provisional(self, nodes: Iterable[str]) -> list[tuple[str, str, str, float]]:
        """Return the id, node, zone and creation of these nodes' live VMs with provisional ids."""
        if not self._database.read(f"SELECT 1 FROM {_LIVE} AND {AWAITS_ID} LIMIT 1"):
            return []
        query = f"SELECT instance_id, node, zone, created FROM {_OF_NODES} AND {AWAITS_ID}"
        return self._database.read(query, [json.dumps(list(nodes))])

    def identify(self, instances: Mapping[str, Instance]) -> None:
        """Move records from their provisional ids to the VMs' own, which sync may have met."""
        if not instances or self._database.reads_history_only:
            return
        kept = ", ".join(("node", "nodeset", "zone", "ended", "hourly", *WHOSE))
        with suppress(StateError), self._database.transaction() as db:
            db.executemany(
                f"INSERT INTO usage (instance_id, created, machine_type, model, {kept},"
                " boot_failed, busy_seconds, gone)"
                f" SELECT ?, ?, ?, ?, {kept}, 0, 0, 0 FROM usage WHERE instance_id = ?"
                f" ON CONFLICT (instance_id) DO UPDATE SET {_KEEP_WHOSE},"
                " hourly = coalesce(excluded.hourly, hourly)",
                ((v.id, v.created, v.machine_type, v.model, key) for key, v in instances.items()),
            )
            db.executemany("DELETE FROM usage WHERE instance_id = ?", zip(instances))

    def dying(self) -> list[Usage]:
        """Return the VMs that have stopped or been told to go, and may still exist."""
        return self._select(_DYING)

    def add(self, usages: Iterable[Usage]) -> None:
        """Record VMs that are new to us."""
        statement = f"INSERT OR IGNORE INTO usage ({_COLUMNS}) VALUES ({_ROW})"
        self._database.write(statement, map(astuple, usages))

    def attribute(self, instances: Iterable[Instance], nodeset: str, origin: Origin) -> None:
        """Record new VMs with their job's own names, even if sync has met them by their labels."""
        *names, exclusive, asked = origin
        whose = (*names, int(exclusive), asked)  # sqlite3 is slow to bind a bool or a None.
        alike: dict[tuple[object, ...], dict[str, str]] = {}
        for vm in instances:
            alike.setdefault((vm.zone, vm.machine_type, vm.model, vm.created), {})[vm.id] = vm.name
        self._database.write(
            f"INSERT INTO usage ({_COLUMNS}, split)"
            " SELECT key, value, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, 0, 0, NULL, 0, ?, 1"
            " FROM json_each(?) WHERE true"
            f" ON CONFLICT (instance_id) DO UPDATE SET {_KEEP_WHOSE}",
            ((nodeset, *kind, *whose, json.dumps(nodes)) for kind, nodes in alike.items()),
        )

    def registered(self, moments: Iterable[tuple[str, float]]) -> None:
        self._set("registered = ?2", moments)

    def failed_to_boot(self, instance_ids: Iterable[str]) -> None:
        self._set("boot_failed = 1", zip(instance_ids))

    def worked(self, seconds: Iterable[tuple[str, float]]) -> None:
        self._set("busy_seconds = busy_seconds + ?2", seconds)

    def ended(self, instance_ids: Iterable[str], moment: float) -> None:
        self._set(
            "ended = coalesce(ended, ?2)", ((instance_id, moment) for instance_id in instance_ids)
        )

    def gone(self, instance_ids: Iterable[str], moment: float) -> None:
        self._set(
            "gone = 1, ended = coalesce(ended, ?2)",
            ((instance_id, moment) for instance_id in instance_ids),
        )

    def preempted(self, instance_ids: Collection[str]) -> list[Usage]:
        """Mark the live VMs among these, and return those that were not marked yet."""
        among = "gone = 0 AND NOT preempted AND instance_id IN (SELECT value FROM json_each(?))"
        new = self._select(among, json.dumps(list(instance_ids))) if instance_ids else []
        self._set("preempted = 1", ((vm.instance_id,) for vm in new))
        return new

    def supersede(self, nodes: Iterable[str], moment: float) -> None:
        """Take the dying VMs of these nodes for gone."""
        named = "node IN (SELECT value FROM json_each(?))"
        if former := self._select(f"{_DYING} AND {named}", json.dumps(list(nodes))):
            self.gone((life.instance_id for life in former), moment)

    def revived(self, instance_ids: Iterable[str]) -> None:
        """Undo an end: the VM was started again, its delete failed, or a listing missed it."""
        self._set("gone = 0, ended = NULL", zip(instance_ids))

    def _set(self, change: str, rows: Iterable[tuple[object, ...]]) -> None:
        self._database.write(f"UPDATE usage SET {change} WHERE instance_id = ?1", rows)

    def _select(self, condition: str, *parameters: object) -> list[Usage]:
        query = f"SELECT json_group_array(json_array({_COLUMNS})) FROM usage WHERE {condition}"
        return self._database.read_as(Usage, query, parameters)
