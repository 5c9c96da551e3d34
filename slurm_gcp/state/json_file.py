"""A value that must outlast the database, in a file beside it."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from slurm_gcp.state.files import Files

log = logging.getLogger(__name__)

Content = TypeVar("Content")


class JsonFile(Generic[Content]):
    """It is read once. A dry run's changes stay in memory."""

    def __init__(self, path: Path, kind: type[Content], files: Files, *, dry_run: bool) -> None:
        self.path = path
        self._kind = kind
        self._files = files
        self._dry_run = dry_run

    @cached_property
    def content(self) -> Content | None:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=self._kind)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            log.warning("Going on without %s, which cannot be read: %s", self.path, error)
            return None

    def write(self, content: Content) -> None:
        if not self._dry_run:
            self._files.folder(self.path.parent)
            self._files.replace(self.path, msgspec.json.encode(content).decode(), mode=0o640)
        self.content = content
