"""The last configuration that loaded, and the earlier ones under which VMs may still run."""

import hashlib
import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.layout import file_of
from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.config.schema import Config
from slurm_gcp.state.files import Files

log = logging.getLogger(__name__)


class Identity(NamedTuple):
    """What VMs are found by."""

    project: str
    cluster: str
    controller: str

    def __str__(self) -> str:
        return f"project {self.project}, cluster {self.cluster}, controller {self.controller}"


class Settings(msgspec.Struct, frozen=True):
    """A configuration, and the time for which its identity held."""

    config: Config
    controller: str
    began: float
    ended: float = 0

    @property
    def identity(self) -> Identity:
        return Identity(self.config.project, self.config.slurm_cluster_name, self.controller)


class Copy(msgspec.Struct, frozen=True):
    saved: float
    current: Settings
    former: tuple[Settings, ...] = ()
    # `cluster-nodeset`, for every nodeset that there has ever been.
    prefixes: tuple[str, ...] = ()


def path_of_copy(folder: Path, source: Path) -> Path:
    """Each file has its own copy, so that a broken one never borrows another cluster's."""
    digest = hashlib.sha256(os.fsencode(os.path.realpath(file_of(source)))).hexdigest()[:12]
    return folder / f"last-good-config.{digest}.json"


def _read(path: Path) -> Copy | None:
    with suppress(OSError, ValueError):
        return msgspec.json.decode(path.read_bytes(), type=Copy)
    return None


class LastGood:
    """The same copy is kept in each of several folders, and the newest counts."""

    def __init__(
        self, source: Path, folders: Sequence[Path], files: Files, *, read_only: bool
    ) -> None:
        self._paths = [path_of_copy(folder, source) for folder in folders]
        self._files = files
        self._read_only = read_only

    @cached_property
    def _copies(self) -> dict[Path, Copy | None]:
        return {path: _read(path) for path in self._paths}

    @property
    def _newest(self) -> Copy | None:
        return max(filter(None, self._copies.values()), key=lambda copy: copy.saved, default=None)

    @property
    def former(self) -> tuple[Settings, ...]:
        return self._newest.former if self._newest else ()

    def had_node(self, name: str) -> bool:
        """Whether the name fits a nodeset of any configuration that we have run with."""
        return self._newest is not None and name.rpartition("-")[0] in self._newest.prefixes

    def keep(self, config: Config, controller: str) -> None:
        last, now = self._newest, clock.now()
        current = Settings(config, controller, last.current.began if last else 0)
        former = self.former
        if last and last.current.identity != current.identity:
            again = [settings for settings in former if settings.identity == current.identity]
            current = Settings(config, controller, again[0].began if again else now)
            ended = replace(last.current, ended=now)
            former = (*(settings for settings in former if settings not in again), ended)
        cluster = config.slurm_cluster_name
        prefixes = {f"{cluster}-{nodeset.nodeset_name}" for nodeset in managed_nodesets(config)}
        self._store(
            Copy(now, current, former, (*sorted(prefixes.union(last.prefixes if last else ())),))
        )

    def forget(self, identities: Iterable[Identity]) -> None:
        unwanted = set(identities)
        vars(self).pop("_copies", None)  # The configuration may have changed again meanwhile.
        if last := self._newest:
            kept = tuple(settings for settings in last.former if settings.identity not in unwanted)
            self._store(replace(last, saved=clock.now(), former=kept))

    def _store(self, copy: Copy) -> None:
        # Compared as JSON, in which a list and a tuple are the same.
        content = msgspec.json.encode(replace(copy, saved=0))
        for path, old in list(self._copies.items()):
            if old and msgspec.json.encode(replace(old, saved=0)) == content:
                continue
            self._copies[path] = copy
            try:
                if not self._read_only:
                    self._files.folder(path.parent)
                    # https_proxy may hold a password.
                    self._files.replace(path, msgspec.json.encode(copy).decode(), mode=0o600)
            except OSError as error:
                log.debug("Could not keep a copy of the configuration in %s: %s", path, error)
