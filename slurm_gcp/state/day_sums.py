"""Each past day's spending, summed once. Triggers drop the days whose records change."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from slurm_gcp.state.memory import Table

DAY = 86400
NAMES = ("account", "user", "partition", "nodeset")
_FIGURES = ("vms", "booting", "busy", "idle", "shared", "unpriced", "cost", "idle_cost")


class DaySums(Table):
    """A day is known by its end, which is at midnight UTC."""

    def days(self, since: float, until: float) -> dict[int, Any]:
        """Return the remarks of each summed day that begins after `since` and ends by `until`."""
        query = "SELECT ends, remarks FROM days WHERE ends > ? AND ends <= ? ORDER BY ends"
        rows = self._database.read(query, (since + DAY, until))
        return {ends: json.loads(remarks) for ends, remarks in rows}

    def rows(self, days: Collection[int], by: Sequence[str], accounts: Sequence[str]) -> list[Any]:
        """Return the names and then the figures: of these accounts, or with none, of all."""
        names, sums = ", ".join(by), ", ".join(f"sum({figure})" for figure in _FIGURES)
        query = f"""SELECT {names}, {sums} FROM day_sums
            WHERE ends IN (SELECT value FROM json_each(?1))
                AND (?2 = '[]' OR lower(account) IN (SELECT lower(value) FROM json_each(?2)))
            GROUP BY {names}"""
        return self._database.read(query, (json.dumps(list(days)), json.dumps(accounts)))

    def put(self, ends: int, rows: Iterable[Sequence[object]], remarks: object) -> None:
        marks = ", ".join("?" * (len(NAMES) + len(_FIGURES)))
        with self._database.transaction() as db:
            db.execute("DELETE FROM day_sums WHERE ends = ?", [ends])
            db.executemany(f"INSERT INTO day_sums VALUES ({ends:d}, {marks})", rows)
            db.execute("INSERT OR REPLACE INTO days VALUES (?, ?)", (ends, json.dumps(remarks)))
