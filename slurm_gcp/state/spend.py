"""Sums over the record of VMs and shares. SQLite does them, since there may be millions of rows."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from slurm_gcp.state.memory import Table

# Over a longer period, reading the whole table is quicker than going through its index.
_SHORT = 3 * 86400
_END = "coalesce(ended, :now)"
# A VM that was never split among jobs has only a total of busy time.
_READY = f"""CASE WHEN split THEN coalesce(ready, {_END})
    ELSE coalesce(registered, {_END} - busy_seconds) END"""
_KIND = "machine_type || ' ' || model"
_AMONG = "IN (SELECT lower(value) FROM json_each(:{}))"
# The id of an array or of a heterogeneous job stands for all its parts.
_ONLY = {
    "account": f"lower(account) {_AMONG}",
    "job": f"(job {_AMONG} OR rtrim(rtrim(job, '0123456789'), '_+') {_AMONG})",
}

# By column, the names to keep.
Only = Mapping[str, Sequence[str]]


class Period(NamedTuple):
    since: float
    until: float
    now: float

    @property
    def parameters(self) -> dict[str, float]:
        until = min(self.until, self.now)
        return {"since": min(self.since, until), "until": until, "now": self.now}


class VmTime(NamedTuple):
    """Seconds of VMs that are alike, and what the boots and the rest cost."""

    names: tuple[str, ...]
    nodeset: str
    # The machine type and provisioning model, if no price is on record.
    unpriced: str | None
    # Whether its jobs are in the shares. If not, all its time is its first job's.
    split: bool
    for_a_job: bool
    exclusive: bool
    vms: int
    # Those of them that were made in the period.
    new_vms: int
    booting: float
    up: float
    # Known here only if it is not split.
    busy: float
    boot_cost: float
    up_cost: float


class JobTime(NamedTuple):
    """Seconds that jobs held, each weighted by its fraction of the VM."""

    names: tuple[str, ...]
    nodeset: str
    unpriced: str | None
    exclusive: bool
    seconds: float
    cost: float


class SpareTime(NamedTuple):
    """Seconds in which VMs were kept warm with no job, and what those cost."""

    nodeset: str
    unpriced: str | None
    exclusive: bool
    booting: float
    idle: float
    boot_cost: float
    idle_cost: float


class Spend(Table):
    """`by` names columns, and must not come from a user."""

    def of_vms(
        self, period: Period, by: Sequence[str], only: Only, *, with_idle: bool = True
    ) -> Iterator[VmTime]:
        during = "" if with_idle else "(job != '' OR account != '' OR NOT split) AND "
        during += f"{_END} > :since AND created < :until"
        if period.now - period.since < _SHORT:
            during += " AND (gone = 0 OR gone = 1 AND ended > :since)"
        names = "".join(f"{column}, " for column in by)
        # LIMIT keeps SQLite from working out an inner column again for each use.
        query = f"""
            SELECT {names} nodeset, unpriced, flags, count(*), sum(new), total(ready - start),
                total(stop - ready), total((stop - ready) * busy),
                total((ready - start) * hourly), total((stop - ready) * hourly)
            FROM (SELECT {names} nodeset, hourly, iif(hourly IS NULL, {_KIND}, NULL) unpriced,
                    split + 2 * (job != '' OR account != '') + 4 * exclusive flags,
                    created >= :since new, iif(created > :since, created, :since) start,
                    iif(ended < :until, ended, :until) stop,
                    min(max({_READY}, created, :since), {_END}, :until) ready,
                    iif(split, 0, min(1, busy_seconds / ({_END} - {_READY}))) busy
                FROM usage WHERE {during} AND created < {_END} {_kept(only)} LIMIT -1)
            GROUP BY {names} nodeset, unpriced, flags"""
        for row in self._rows(query, period, only):
            nodeset, unpriced, flags, *times, boot_cost, up_cost = row[len(by) :]
            split, for_a_job, exclusive = (bool(flags & bit) for bit in (1, 2, 4))
            figures = (*times, boot_cost / 3600, up_cost / 3600)
            yield VmTime(row[: len(by)], nodeset, unpriced, split, for_a_job, exclusive, *figures)

    def of_jobs(self, period: Period, by: Sequence[str], only: Only) -> Iterator[JobTime]:
        names = "".join(f"{column}, " for column in by)
        kind = f"SELECT {_KIND} FROM usage WHERE instance_id = shares.instance_id"
        seconds = "iif(ended < :until, ended, :until) - iif(started > :since, started, :since)"
        query = f"""
            SELECT {names} nodeset, unpriced, exclusive, total(held), total(held * hourly) / 3600
            FROM (SELECT {names} nodeset, hourly, iif(hourly IS NULL, ({kind}), NULL) unpriced,
                    exclusive, fraction * ({seconds}) held
                FROM shares WHERE ended > :since AND started < :until {_kept(only)} LIMIT -1)
            GROUP BY {names} nodeset, unpriced, exclusive"""
        for row in self._rows(query, period, only):
            yield JobTime(row[: len(by)], *row[len(by) :])

    def of_spares(self, period: Period) -> list[SpareTime]:
        # The boot of a VM that was started for a job stays that job's.
        query = f"""
            SELECT nodeset, unpriced, exclusive, total(booting), total(idle),
                total(booting * hourly) / 3600, total(idle * hourly) / 3600
            FROM (SELECT *, (job = '' AND account = '') * max(0, min(stop, up) - start) booting,
                    max(0, stop - max(start, up)) idle
                FROM (SELECT nodeset, exclusive, job, account, hourly,
                        iif(hourly IS NULL, {_KIND}, NULL) unpriced, {_READY} up,
                        max(started, created, :since) start, min(kept_until, {_END}, :until) stop
                    FROM (SELECT instance_id, started, ended kept_until FROM spare_times
                        WHERE ended > :since AND started < :until)
                    CROSS JOIN usage USING (instance_id) WHERE split))
            GROUP BY 1, 2, 3"""
        return [SpareTime(*row) for row in self._rows(query, period, {})]

    def of_price_changes(self, period: Period) -> list[tuple[str, bool, float]]:
        """Return by nodeset and exclusiveness what `up_cost` lacks, as it has the first price."""
        query = f"""
            SELECT nodeset, exclusive,
                total(rise * max(0, min({_END}, :until) - max(time, :since))) / 3600
            FROM price_changes CROSS JOIN usage USING (instance_id) GROUP BY 1, 2"""
        return self._database.read(query, period.parameters)

    def has_running_vms(self) -> bool:
        query = "SELECT 1 FROM usage WHERE gone = 0 AND ended IS NULL LIMIT 1"
        return bool(self._database.read(query))

    def _rows(self, query: str, period: Period, only: Only) -> list[Any]:
        if period.since >= period.now:
            return []
        lists = {column: json.dumps(names) for column, names in only.items()}
        return self._database.read(query, period.parameters | lists)


def _kept(only: Only) -> str:
    return "".join(f" AND {_ONLY[column].format(column, column)}" for column in only)
