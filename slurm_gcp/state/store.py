"""The state folder, as the workflows see it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from slurm_gcp.config.schema import Config
from slurm_gcp.model.budgets import Reading
from slurm_gcp.model.limit_scopes import LimitScope
from slurm_gcp.model.prices import PriceList
from slurm_gcp.state import backups
from slurm_gcp.state.boots import Boots
from slurm_gcp.state.commitments import Commitments
from slurm_gcp.state.consoles import Consoles
from slurm_gcp.state.database import Database
from slurm_gcp.state.day_sums import DaySums
from slurm_gcp.state.events import Events
from slurm_gcp.state.files import Files
from slurm_gcp.state.handover import Handover
from slurm_gcp.state.json_file import JsonFile
from slurm_gcp.state.ledger import Ledger
from slurm_gcp.state.ledger_tables import Resources
from slurm_gcp.state.locks import Locks
from slurm_gcp.state.memory import Attempts, Counters, Deferrals, Notes, Shortages, Stops
from slurm_gcp.state.rollouts import Rollouts
from slurm_gcp.state.shares import Shares
from slurm_gcp.state.spend import Spend
from slurm_gcp.state.spool import Spool
from slurm_gcp.state.trends import Trends
from slurm_gcp.state.usage import UsageLog
from slurm_gcp.state.warm import SpareTimes, WarmRequests


class State:
    def __init__(
        self,
        config: Config,
        files: Files,
        shared_folder: Path | None = None,
        *,
        dry_run: bool = False,
        reads_history_only: bool = False,
    ) -> None:
        self.shared_folder = shared_folder
        self.folder = Path(config.slurm_state_dir)
        self.files = files
        # Under limits no launch happens without the database, so it is worth a longer wait.
        timeout = 20 if config.has_limits or config.budgets else 5
        self.database = Database(
            self.folder / "state.db",
            files,
            lock_timeout=timeout,
            dry_run=dry_run,
            reads_history_only=reads_history_only,
        )
        self.attempts = Attempts(self.database)
        self.boots = Boots(self.database)
        self.counters = Counters(self.database)
        self.deferrals = Deferrals(self.database)
        self.events = Events(self.database)
        self.notes = Notes(self.database)
        self.shortages = Shortages(self.database)
        self.stops = Stops(self.database)
        self.usage = UsageLog(self.database)
        self.shares = Shares(self.database)
        self.spend = Spend(self.database)
        self.day_sums = DaySums(self.database)
        self.commitments = Commitments(self.database)
        self.spare_times = SpareTimes(self.database)
        self.warm_requests = WarmRequests(self.database)
        self.rollouts = Rollouts(self.database)
        self.trends = Trends(self.database)
        self.readings = JsonFile(self.folder / "spend.json", list[Reading], files, dry_run=dry_run)
        self.prices = JsonFile(self.folder / "prices.json", PriceList, files, dry_run=dry_run)
        self.handover = Handover(shared_folder, self.database, files, dry_run=dry_run)
        self.consoles = Consoles(self.folder / "consoles", files)
        self.spool = Spool(self.folder / "spool", files)
        self.locks = Locks(self.folder, files, config.max_concurrent_inserts)

    def restore(self, source: Path) -> backups.Merged:
        """Add the cost history that another database holds."""
        merged = backups.merge(self.database, source)
        self.shares.history_changed()
        return merged

    @contextmanager
    def ledger(self, maxima: Mapping[LimitScope, Resources]) -> Iterator[Ledger]:
        """Yield the ledger inside one transaction, or raise StateError."""
        with self.database.transaction() as connection:
            yield Ledger(connection, maxima)
