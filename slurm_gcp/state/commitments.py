"""What admitted jobs may yet cost, for budgets that are `safe`."""

import json
from collections.abc import Collection, Iterable

from slurm_gcp.model.budgets import Commitment
from slurm_gcp.state.memory import Table


class Commitments(Table):
    def by_account(self, job: str = "", nodes: Collection[str] = ()) -> dict[str, float]:
        """Sum them, apart from this job's on these nodes."""
        query = """SELECT lower(account), total(amount) FROM commitments
            WHERE NOT (job = ? AND node IN (SELECT value FROM json_each(?))) GROUP BY 1"""
        return dict(self._database.read(query, (job, json.dumps(list(nodes)))))

    def add(self, commitments: Iterable[Commitment]) -> None:
        statement = "INSERT OR REPLACE INTO commitments VALUES (?, ?, ?, ?, ?)"
        self._database.write(statement, commitments)

    def drop_nodes(self, nodes: Collection[str]) -> None:
        statement = "DELETE FROM commitments WHERE node IN (SELECT value FROM json_each(?))"
        self._database.write(statement, [(json.dumps(list(nodes)),)])

    def drop_older(self, moment: float, keep: Collection[str]) -> None:
        """Drop those made before this moment, apart from these jobs'."""
        self._database.write(
            "DELETE FROM commitments"
            " WHERE made < ? AND job NOT IN (SELECT value FROM json_each(?))",
            [(moment, json.dumps(list(keep)))],
        )
