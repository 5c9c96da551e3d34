"""The replacements of VMs that are under way. A backup controller or a new database gets them."""

from collections.abc import Mapping

import msgspec

from slurm_gcp.policy.rollout import Rollout
from slurm_gcp.state.handover import SHARED
from slurm_gcp.state.memory import Notes, Table

_KEY = f"{SHARED}rollouts"


class Rollouts(Table):
    def all(self) -> dict[str, Rollout]:
        return Notes(self._database).read(_KEY, dict[str, Rollout]) or {}

    def put(self, by_nodeset: Mapping[str, Rollout | None]) -> None:
        """None ends a nodeset's rollout. Raise StateError if it cannot be stored."""
        with self._database.transaction():
            after = {**self.all(), **by_nodeset}
            going_on = {name: rollout for name, rollout in after.items() if rollout}
            Notes(self._database).put(_KEY, msgspec.to_builtins(going_on))
