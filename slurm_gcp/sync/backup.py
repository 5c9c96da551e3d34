"""Keeping a copy of the database, and getting the cost history back after damage or loss."""

import logging
from contextlib import suppress
from pathlib import Path

from slurm_gcp import clock
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import counted
from slurm_gcp.state import backups
from slurm_gcp.state.store import State

log = logging.getLogger(__name__)

_SAVED = "backup_saved"
# A copy takes time in proportion to its size, so a large database is copied less often.
_SECONDS_PER_BYTE = 30 / 2**20
_HOUR = 3600


def repair(state: State) -> None:
    """Set a damaged database aside, and give a new one what the old one knew."""
    damaged = state.database.set_aside_if_corrupt()
    state.handover.take_over()
    if not state.database.trouble and not state.notes.get(_SAVED):
        # The damaged file comes first, since what can be read of it is the newer.
        for source in filter(None, (damaged, _copy_of(state))):
            with suppress(UsageError):
                if added := state.restore(source).vms_added:
                    log.warning("Got the history of %s back from %s.", counted(added, "VM"), source)


def save_if_due(state: State) -> None:
    if state.database.trouble:
        return
    moment, totals = state.notes.get(_SAVED) or (0, None)
    age = abs(clock.now() - moment)
    size = state.database.path.stat().st_size
    if size > 2**20 and age < min(24 * _HOUR, size * _SECONDS_PER_BYTE):
        return
    now = [list(row) for row in state.database.read("SELECT count(*), count(ended) FROM usage")]
    if now != totals or age >= _HOUR:
        backups.save(state.database, _copy_of(state), state.files)
        state.notes.put(_SAVED, (clock.now(), now))


def _copy_of(state: State) -> Path:
    return state.database.path.with_name(f"{state.database.path.name}.backup")
