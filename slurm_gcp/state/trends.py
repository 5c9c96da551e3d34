"""What the record says of boots, idle spells, preemptions and stockouts over a period."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from slurm_gcp.model.shares import OPEN
from slurm_gcp.state.memory import Table
from slurm_gcp.state.spend import Period

_MADE = "created >= :since AND created < :until"
_BOOT = "registered - coalesce(asked, created)"


class Boot(NamedTuple):
    node: str
    zone: str
    machine_type: str
    created: float
    seconds: float


class Lulls(NamedTuple):
    """Times from a node's last job to its next, within a range of lengths."""

    nodeset: str
    # How many of the bounds are no longer than these lulls.
    rank: int
    # Whether a next job has come.
    over: bool
    spells: int
    # The sum of their VMs' prices.
    hourly: float
    # Had the VMs stayed up throughout.
    full_cost: float
    # What happened.
    cost: float
    boots: int
    boots_hourly: float


class Trends(Table):
    def boot_seconds(self, period: Period) -> dict[str, Counter[int]]:
        """Count by nodeset the boots of each length."""
        query = f"""SELECT nodeset, json_group_array(CAST({_BOOT} + 0.5 AS INTEGER))
            FROM usage WHERE registered IS NOT NULL AND {_MADE} GROUP BY 1"""
        rows = self._database.read(query, period.parameters)
        return {nodeset: Counter(msgspec.json.decode(seconds)) for nodeset, seconds in rows}

    def spot_vms(self, period: Period) -> Counter[tuple[str, str]]:
        """Count by zone and machine type those that were made."""
        query = f"""SELECT zone, machine_type, count(*) FROM usage
            WHERE model = 'SPOT' AND {_MADE} GROUP BY 1, 2"""
        return Counter({row[:2]: row[2] for row in self._database.read(query, period.parameters)})

    def slowest_boots(self, period: Period, at_least: float, count: int) -> list[Boot]:
        query = f"""SELECT node, zone, machine_type, created, {_BOOT} FROM usage
            WHERE {_BOOT} >= :least AND {_MADE} ORDER BY 5 DESC LIMIT {count}"""
        rows = self._database.read(query, period.parameters | {"least": at_least})
        return [Boot(*row) for row in rows]

    def lost(self, period: Period) -> list[tuple[str, str, str, int, int]]:
        """Return by nodeset, zone and machine type the VMs preempted, and those that failed."""
        query = """SELECT nodeset, zone, machine_type, sum(preempted), sum(boot_failed) FROM usage
            WHERE (preempted OR boot_failed)
                AND coalesce(ended, created) >= :since AND coalesce(ended, created) < :until
            GROUP BY 1, 2, 3"""
        return self._database.read(query, period.parameters)

    def stockouts(self, period: Period) -> list[tuple[str, str, str, int, int]]:
        """Return by zone, machine type and model the requests that failed, and their VMs."""
        query = """SELECT zone, machine_type, model, count(*), sum(vms) FROM stockouts
            WHERE time >= :since AND time < :until GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3"""
        return self._database.read(query, period.parameters)

    def lulls(self, period: Period, bounds: Sequence[int], without: Collection[str]) -> list[Lulls]:
        """Return those that began in the period, on any node but these."""
        rank = " ".join(f"WHEN length < {bound:d} THEN {n}" for n, bound in enumerate(bounds))
        vm_ended = "SELECT ended FROM usage WHERE instance_id = lulls.instance_id"
        # LIMIT keeps SQLite from working out an inner column again for each use.
        query = f"""
            SELECT nodeset, CASE {rank} ELSE {len(bounds)} END, over, count(*), total(hourly),
                total(length * hourly) / 3600, total(idle * hourly) / 3600,
                sum(booted), total(booted * hourly)
            FROM (SELECT nodeset, hourly, ended < {OPEN} over, min(ended, :now) - started length,
                    max(0, coalesce(vm_ended, iif(ended < {OPEN}, ended, ({vm_ended})), :now)
                        - started) idle,
                    vm_ended IS NOT NULL booted
                FROM lulls WHERE ended >= :since AND started >= :since AND started < :until
                    AND node NOT IN (SELECT value FROM json_each(:without)) LIMIT -1)
            GROUP BY 1, 2, 3"""
        parameters = period.parameters | {"without": json.dumps(list(without))}
        return [Lulls(*row) for row in self._database.read(query, parameters)]
