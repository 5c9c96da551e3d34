"""Which VMs failed, which jobs waited for them, and how each nodeset's image stands."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import msgspec

from slurm_gcp.model.history import Usage
from slurm_gcp.policy.boots import MAX_AGE, Boot
from slurm_gcp.state.handover import SHARED
from slurm_gcp.state.memory import Notes, Table


class Image(msgspec.Struct, frozen=True):
    """All that a nodeset's VMs boot from."""

    fingerprint: str = ""
    # Only VMs made since then say anything about it.
    since: float = 0
    # How many trial VMs a stop has had. A stop that comes back soon goes on counting.
    trials: int = 0
    # None until the pause before the next trial has been chosen.
    next_trial: float | None = None
    trial_node: str = ""
    trial_began: float = 0


class Boots(Table):
    def image(self, nodeset: str) -> Image:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(Notes(self._database).get(f"{SHARED}image/{nodeset}"), Image)
        return Image()

    def set_image(self, nodeset: str, image: Image) -> None:
        Notes(self._database).put(f"{SHARED}image/{nodeset}", msgspec.to_builtins(image))

    def failed(self, instance_ids: Collection[str]) -> set[str]:
        query = "SELECT value FROM json_each(?) JOIN boot_failures ON instance_id = value"
        return {key for (key,) in self._database.read(query, [json.dumps(list(instance_ids))])}

    def add(self, failures: Iterable[tuple[Usage, str, str | None]], now: float) -> None:
        """Record each VM with its cause, and why it does not count if it does not."""
        self._database.write(
            "INSERT OR IGNORE INTO boot_failures VALUES (?, ?, ?, ?, ?)",
            ((vm.instance_id, vm.nodeset, now, cause, excuse) for vm, cause, excuse in failures),
        )
        self._database.write(
            "DELETE FROM boot_failures WHERE time < ?"
            " AND instance_id NOT IN (SELECT instance_id FROM usage WHERE gone = 0)",
            [(now - MAX_AGE,)],
        )

    def recent(self, since: float) -> list[tuple[str, str, str | None, int]]:
        """Count failures by nodeset, cause and excuse, the commonest first."""
        return self._database.read(
            "SELECT nodeset, cause, excuse, count(*) FROM boot_failures WHERE time >= ?"
            " GROUP BY 1, 2, 3 ORDER BY 4 DESC",
            [since],
        )

    def made_since(self, nodeset: str, since: float) -> list[tuple[Boot, bool, str | None]]:
        """Return the VMs that have a say, each with whether it joined and why it failed.

        One that was taken away before it could boot has none, and nor has one that is excused.
        """
        rows = self._database.read(
            "SELECT created, registered IS NOT NULL, cause FROM usage"
            " LEFT JOIN boot_failures USING (instance_id)"
            " WHERE (gone = 0 OR gone = 1 AND ended >= ?2) AND usage.nodeset = ?1 AND created >= ?2"
            " AND excuse IS NULL AND (registered IS NOT NULL OR cause IS NOT NULL"
            " OR ended IS NULL AND NOT boot_failed)",
            (nodeset, since),
        )
        return [
            (Boot(made, cause is not None), bool(joined), cause) for made, joined, cause in rows
        ]

    def note_waits(self, nodes_by_job: Mapping[str, str], now: float) -> None:
        """Remember the nodes that jobs wait for. Once a job is requeued, Slurm does not."""
        if nodes_by_job:
            rows = [(job, nodes, now) for job, nodes in nodes_by_job.items()]
            self._database.write("INSERT OR REPLACE INTO boot_waits VALUES (?, ?, ?)", rows)
            self._database.write("DELETE FROM boot_waits WHERE time < ?", [(now - MAX_AGE,)])

    def waits(self, since: float) -> list[tuple[str, str, float]]:
        return self._database.read("SELECT * FROM boot_waits WHERE time >= ?", [since])
