"""Each VM's price, the jobs that shared it, and the times when its node had no job."""

import json
from collections.abc import Collection, Iterable

from slurm_gcp.model.shares import OPEN, Meter, Share
from slurm_gcp.state.database import Database
from slurm_gcp.state.memory import Notes, Table
from slurm_gcp.state.usage import AWAITS_ID

_PRICE = """coalesce((SELECT latest.hourly FROM price_changes latest
    WHERE latest.instance_id = usage.instance_id ORDER BY time DESC LIMIT 1), hourly)"""
_METER = f"""instance_id, node, nodeset, zone, machine_type, model, job, user, account, partition,
    exclusive, created, registered, ready, ended,
    {_PRICE},
    CASE WHEN NOT split AND asked IS NOT NULL THEN busy_seconds END"""
# Keys of notes. The first changes whenever the past may have changed.
PRICED = "priced"
_BEGINS = "record_begins"
_FIRST_PASS = "first_settled"
_SETTLED = "settled"
_GAPS = "unsettled"
_MOST_GAPS = 200


class Shares(Table):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._notes = Notes(database)

    def settled(self) -> float | None:
        """Return up to when the shares are known."""
        moment: float | None = self._notes.get(_SETTLED)
        return moment

    def settle(self, moment: float, *, after_gap: bool) -> None:
        settled = self.settled()
        if settled is None:
            self._notes.put(_BEGINS, min(moment, self.record_begins() or moment))
            self._notes.put(_FIRST_PASS, moment)
        elif after_gap:
            self._notes.put(_GAPS, [*self.gaps(0, moment)[-_MOST_GAPS:], (settled, moment)])
        self._notes.put(_SETTLED, moment)

    def first_settled(self) -> float | None:
        """Return when sync first used this database. What is older came from elsewhere."""
        moment: float | None = self._notes.get(_FIRST_PASS)
        return moment

    def record_begins(self) -> float | None:
        """Return the time of the first launch or pass on record, if there is one."""
        moment: float | None = self._notes.get(_BEGINS)
        return moment or self._first_launch()

    def history_changed(self) -> None:
        """Take note of records that were added from a backup."""
        if begins := self._notes.get(_BEGINS):
            self._notes.put(_BEGINS, min(begins, self._first_launch() or begins))
        self._notes.put(PRICED, None)
        self._database.write("DELETE FROM days", [()])

    def gaps(self, since: float, until: float) -> list[tuple[float, float]]:
        """Return the times in which sync stayed away for longer than Slurm remembers a job."""
        gaps = self._notes.get(_GAPS) or ()
        return [(start, end) for start, end in gaps if start < until and end > since]

    def meters(self, since: float, busy_nodes: Collection[str] | None) -> list[Meter]:
        """Return the VMs that may have run since then, oldest first. Their ids are final.

        Given `busy_nodes`, leave out the running VMs that have booted and been idle throughout.
        """
        query = f"""SELECT json_group_array(json_array({_METER})) FROM usage
            WHERE instance_id IN (
                SELECT instance_id FROM usage WHERE gone = 1 AND ended >= ?1 OR gone = 0 AND (
                    ?2 = 'null' OR ready IS NULL OR ended IS NOT NULL
                    OR node IN (SELECT value FROM json_each(?2)))
                UNION SELECT instance_id FROM shares WHERE ended = {OPEN}
            ) AND (split OR ended IS NULL) AND NOT ({AWAITS_ID})"""
        nodes = json.dumps(busy_nodes if busy_nodes is None else [*busy_nodes])
        found = self._database.read_as(Meter, query, [since, nodes])
        return sorted(found, key=lambda vm: vm.created)

    def has_vms(self, since: float) -> bool:
        """Whether any may have run since then."""
        query = "SELECT 1 FROM usage WHERE gone = 0 OR gone = 1 AND ended >= ? LIMIT 1"
        return bool(self._database.read(query, [since]))

    def kinds(self, since: float) -> list[tuple[str, str, str, str, float | None]]:
        """Return each nodeset, machine type, model, zone and price of those that may have run."""
        kinds = f"SELECT nodeset, machine_type, model, zone, {_PRICE} FROM usage"
        query = f"{kinds} WHERE gone = 0 UNION {kinds} WHERE gone = 1 AND ended >= ?"
        return self._database.read(query, [since])

    def running(self) -> dict[str, tuple[float, int]]:
        """Return by nodeset the hourly price of the running VMs, and how many have none."""
        query = f"""SELECT nodeset, total({_PRICE}), sum(hourly IS NULL) FROM usage
            WHERE gone = 0 AND ended IS NULL GROUP BY 1"""
        return {nodeset: (cost, count) for nodeset, cost, count in self._database.read(query)}

    def open(self) -> list[Share]:
        # Not as JSON, which would round the fractions.
        query = f"SELECT * FROM shares WHERE ended = {OPEN}"
        return [Share(*row) for row in self._database.read(query)]

    def replace_open(self, instance_ids: Iterable[str], shares: Iterable[Share]) -> None:
        self._database.write(
            f"DELETE FROM shares WHERE instance_id = ? AND ended = {OPEN}", zip(instance_ids)
        )
        row = ", ".join("?" * len(Share._fields))
        self._database.write(f"INSERT OR REPLACE INTO shares VALUES ({row})", shares)

    def set_ready(self, moments: Iterable[tuple[str, float | None]]) -> None:
        statement = "UPDATE usage SET split = 1, ready = ?2 WHERE instance_id = ?1"
        self._database.write(statement, moments)

    def price(self, prices: Collection[tuple[str, float]]) -> None:
        """Give VMs that have no price one for all their lives so far."""
        statement = "UPDATE usage SET hourly = ?2 WHERE instance_id = ?1 AND hourly IS NULL"
        self._database.write(statement, prices)

    def change_price(self, changes: Collection[tuple[Meter, float]], moment: float) -> None:
        """Give running VMs a new price from this moment on."""
        self._database.write(
            "INSERT INTO price_changes VALUES (?, ?, ?, ?) ON CONFLICT (instance_id, time)"
            " DO UPDATE SET hourly = excluded.hourly, rise = rise + excluded.rise",
            ((vm.instance_id, moment, new, new - (vm.hourly or 0)) for vm, new in changes),
        )
        prices = {vm.instance_id: new for vm, new in changes}
        cut = [share for share in self.open() if share.instance_id in prices] if prices else []
        before = [share._replace(ended=moment) for share in cut if share.started < moment]
        after = [share._replace(started=moment, hourly=prices[share.instance_id]) for share in cut]
        self.replace_open(prices, before + after)

    def unpriced(self) -> list[tuple[str, str, str, str]]:
        """Return each nodeset, machine type, model and zone that has a VM with no price."""
        query = "SELECT DISTINCT nodeset, machine_type, model, zone FROM usage WHERE hourly IS NULL"
        return self._database.read(query)

    def price_kind(self, kind: tuple[str, str, str, str], hourly: float) -> None:
        """As `price`, for the VMs of one of the kinds that `unpriced` returns."""
        self._database.write(
            "UPDATE usage SET hourly = ?"
            " WHERE hourly IS NULL AND (nodeset, machine_type, model, zone) = (?, ?, ?, ?)",
            [(hourly, *kind)],
        )

    def pass_prices_on(self, since: float) -> None:
        """Copy new prices to the shares and lulls that have ended since then, or have not."""
        for table in ("shares", "lulls"):
            own = f"SELECT hourly FROM usage WHERE instance_id = {table}.instance_id"
            self._database.write(
                f"UPDATE {table} SET hourly = ({own}) WHERE ended >= ? AND hourly IS NULL",
                [(since,)],
            )

    def begin_lull(self, vm: Meter, moment: float) -> None:
        self._database.write(
            f"INSERT OR REPLACE INTO lulls VALUES ({OPEN}, ?, ?, ?, ?, ?, NULL)",
            [(vm.node, vm.nodeset, vm.instance_id, moment, vm.hourly)],
        )

    def end_lull(self, vm: Meter, moment: float) -> None:
        """If the node has a new VM, the lull ended when a job called for that."""
        self._database.write(
            "UPDATE OR REPLACE lulls SET ended = CASE instance_id WHEN ?2 THEN ?3 ELSE ?4 END,"
            " vm_ended = CASE WHEN instance_id != ?2 THEN"
            "  coalesce((SELECT ended FROM usage WHERE instance_id = lulls.instance_id), ?4) END"
            f" WHERE ended = {OPEN} AND node = ?1",
            [(vm.node, vm.instance_id, moment, vm.created)],
        )

    def prune(self, before: float) -> None:
        self._database.write("DELETE FROM usage WHERE gone = 1 AND ended < ?", [(before,)])
        dated = {"shares": "ended", "lulls": "started", "stockouts": "time"}
        for table, column in (dated | {"days": "ends", "day_sums": "ends"}).items():
            self._database.write(f"DELETE FROM {table} WHERE {column} < ?", [(before,)])
        kept = "SELECT 1 FROM usage WHERE instance_id = price_changes.instance_id"
        self._database.write(f"DELETE FROM price_changes WHERE NOT EXISTS ({kept})", [()])

    def _first_launch(self) -> float | None:
        rows = self._database.read("SELECT min(asked) FROM usage")
        return rows[0][0] if rows else None
