"""Calls of ResumeProgram that were left for another process, since too many were running."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from slurm_gcp import clock
from slurm_gcp.model.cluster import Job
from slurm_gcp.state.files import Files

# Only a process that was killed leaves one so long, and sync has resumed its nodes again by then.
_STALE_AFTER = 40


class Call(msgspec.Struct):
    time: float
    nodes: list[str]
    jobs: list[Job]


class Spool:
    def __init__(self, folder: Path, files: Files) -> None:
        self._folder = folder
        self._files = files

    def put(self, call: Call) -> None:
        path = self._files.folder(self._folder) / f"{os.urandom(8).hex()}.json"
        self._files.replace(path, msgspec.json.encode(call).decode(), mode=0o640)

    def take(self) -> list[Call]:
        """Remove the calls and return them, oldest first. No two processes get the same one."""
        calls = []
        for path in self._folder.glob("[!.]*.json"):
            with suppress(OSError, msgspec.DecodeError):
                text = path.read_bytes()
                path.unlink()
                calls.append(msgspec.json.decode(text, type=Call))
        fresh = (call for call in calls if clock.now() - call.time < _STALE_AFTER)
        return sorted(fresh, key=lambda call: call.time)
