"""What a command is given: its arguments and, on demand, the configuration and the adapters."""

import argparse
import logging
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from slurm_gcp.cli import logs
from slurm_gcp.cli.start import Start
from slurm_gcp.config.load import candidates, find_config, load
from slurm_gcp.config.names import managed_nodesets, nodeset_of, short_name, split_name
from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import ConfigError, UsageError
from slurm_gcp.slurm import hostlist
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.controller import Slurm
from slurm_gcp.state.files import Files
from slurm_gcp.state.handover import shared_folder
from slurm_gcp.state.last_good import LastGood
from slurm_gcp.state.store import State

if TYPE_CHECKING:
    from slurm_gcp.gce.credentials import Token
    from slurm_gcp.site import Site

log = logging.getLogger(__name__)

# How long a call is retried: a person who asked a question would rather hear that it failed.
_RETRY_SECONDS, _RETRY_SECONDS_OF_A_REPORT = 45, 4

# These are over at once, and their result says all that their progress would.
_BRIEF = ("hold", "release", "pause", "reopen", "warm", "replace")
# These stop the bill or say what is wrong, so a bad edit must not stop them.
_OUTLIVE_A_BAD_EDIT = ("suspend", "sync", "status", "teardown")


class Context:
    def __init__(self, arguments: argparse.Namespace, start: Start, *, changes: bool) -> None:
        self.arguments = arguments
        self.start = start
        self.config_error: str | None = None
        self.changes = changes and not arguments.dry_run
        # Set before `state` is first used, by a command that must not create even a cache.
        self.leave_no_trace: bool = arguments.dry_run
        self.retry_seconds: float = _RETRY_SECONDS if self.changes else _RETRY_SECONDS_OF_A_REPORT
        logs.set_verbosity(debug=arguments.debug, trace=arguments.trace_api)
        if not self.changes:
            logs.write_nowhere()
        if arguments.command in _BRIEF and not (arguments.debug or arguments.trace_api):
            logs.show_only_trouble()

    def read_in_place(self) -> None:
        """Use the database if there is one, which may be too large to copy, but create none."""
        self.leave_no_trace = not Path(self.config.slurm_state_dir, "state.db").exists()

    def only_reads(self) -> None:
        """Say that a command which can change things will not this time."""
        self.changes = False
        self.retry_seconds = _RETRY_SECONDS_OF_A_REPORT
        logs.write_nowhere()

    @cached_property
    def config_path(self) -> Path:
        return find_config(self.arguments.config, self.start.script)

    @cached_property
    def loaded(self) -> tuple[Config, list[str]]:
        """Return the configuration and its warnings, without logging them."""
        try:
            return self._load()
        except ConfigError as error:
            # A resume that Slurm started must at least give its nodes back.
            if self.arguments.command not in _OUTLIVE_A_BAD_EDIT and not self.start.by_slurm:
                raise
            from slurm_gcp.cli import broken_config

            places = candidates(self.arguments.config, self.start.script)
            self.config_path, config, self.config_error = broken_config.last_good(places, error)
            return config, []

    def _load(self) -> tuple[Config, list[str]]:
        config, warnings = load(self.config_path)
        entries = [entry for nodeset in config.nodeset.values() for entry in nodeset.fallback]
        if any(entry.match is not None or entry.only_for is not None for entry in entries):
            from slurm_gcp.policy.fallback_choice import check_fallbacks  # Slow to import.

            try:
                check_fallbacks(config)
            except ConfigError as error:
                raise ConfigError(f"{self.config_path}: {error}") from None
        return config, warnings

    @cached_property
    def config(self) -> Config:
        config, warnings = self.loaded
        logs.set_verbosity(
            debug=self.arguments.debug or config.enable_debug_logging,
            trace=self.arguments.trace_api or config.extra_logging_flags.get("trace_api", False),
        )
        logs.write_to(Path(config.slurm_log_dir), self.arguments.command, self.files)
        for warning in warnings:
            log.warning("%s", warning)
        if self.config_error:
            log.error("%s", self.config_error)
        return config

    @cached_property
    def slurm(self) -> Slurm:
        commands = self.start.commands or Commands(self.loaded[0].slurm_bin_dir)
        checks = self.loaded[0].health_check_reasons
        return Slurm(commands, read_only=not self.changes, health_checks=checks)

    @cached_property
    def files(self) -> Files:
        return Files(self.slurm.conf.get("SlurmUser"))

    @cached_property
    def state(self) -> State:
        shared = shared_folder(self.slurm.conf.get("StateSaveLocation"))
        return State(
            self.loaded[0],
            self.files,
            shared,
            dry_run=self.leave_no_trace,
            reads_history_only=self.arguments.command in ("status", "why"),
        )

    @cached_property
    def token(self) -> "Token":
        from slurm_gcp.gce.credentials import Token  # Slow to import.

        return Token(self.config, self.retry_seconds)

    @cached_property
    def site(self) -> "Site":
        # The Google client is most of a hook's start-up, so it waits until it is needed.
        from slurm_gcp.gce.cloud import Cloud
        from slurm_gcp.site import Site

        config = self.config
        cloud = Cloud(
            config, self.token, retry_seconds=self.retry_seconds, read_only=not self.changes
        )
        invocation, dry_run = self.start.invocation, self.arguments.dry_run
        site = Site(config, cloud, self.slurm, self.state, invocation, dry_run)
        folders = [*filter(None, (self.state.folder, self.state.shared_folder))]
        site.last_good = LastGood(self.config_path, folders, self.files, read_only=not self.changes)
        site.config_error = self.config_error
        if not self.config_error:
            site.last_good.keep(config, site.controller)
        if self.changes or self.leave_no_trace:
            self.state.handover.take_over()
        return site

    def between_syncs(self) -> AbstractContextManager[object]:
        """Wait for a pass that is running, and keep the next one out."""
        return self.state.locks.exclusive("sync", wait=True) if self.changes else nullcontext()

    def our_nodes(self, expression: str) -> tuple[list[str], list[str]]:
        """Split a hostlist into the nodes that are ours to power, and the rest."""
        config = self.config
        names = hostlist.expand(expression)
        short = dict(
            zip(names, map(short_name, names) if "." in expression else names, strict=True)
        )
        ours = {name: None for name in short.values() if nodeset_of(config, name)}
        others = [name for name in short if short[name] not in ours]
        if others:
            # Slurm may mix in other nodes. A person has more likely mistyped.
            level = logging.INFO if self.start.by_slurm else logging.WARNING
            log.log(level, "In no nodeset, so left alone: %s", hostlist.fold(others))
        return list(ours), others

    def named_nodes(self, expression: str) -> list[str]:
        """Return the nodes of a hostlist, all of which must be ours."""
        names = list(dict.fromkeys(map(short_name, hostlist.expand(expression))))
        # A VM may outlive its nodeset, so the form of the name is enough.
        if others := [
            name for name in names if not split_name(self.config.slurm_cluster_name, name)
        ]:
            raise UsageError(
                f"{hostlist.fold(others)}: not a node of the cluster in {self.config_path}."
            )
        return names

    def named_nodesets(self, names: list[str]) -> list[str]:
        known = [nodeset.nodeset_name for nodeset in managed_nodesets(self.config)]
        for name in names:
            if name not in known:
                raise UsageError(f"There is no nodeset {name!r}. Choose from: {', '.join(known)}.")
        return names

    def close(self) -> None:
        if "site" in vars(self) and self.changes:
            for name, amount in self.site.cloud.counts.items():
                self.state.counters.add(f"api_{name}", amount)
            self.state.handover.publish()
        if "state" in vars(self):
            self.state.database.close()
