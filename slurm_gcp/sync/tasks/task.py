"""The shape of sync's side jobs. To add one, write a Task and list it in sync/run.py."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from slurm_gcp.model.cloud import Json
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Step(Generic[Subject]):
    subject: Subject
    # What `sync` prints. A step with no sentence is routine, and is not reported.
    sentence: str = ""
    # What its JSON has in place of the sentence.
    entry: Json | str | None = None


@dataclass(frozen=True)
class Task(Generic[Subject]):
    # Completes "Could not ...".
    purpose: str
    # It may read, but changes nothing. A dry run shows its steps.
    plan: Callable[[Site, Snapshot], Sequence[Step[Subject]]]
    # Called if there are steps. It returns those that it did, or None if it did them all.
    apply: Callable[[Site, Snapshot, Sequence[Step[Subject]]], Sequence[Step[Subject]] | None]
    json_key: str = "upkeep"
    needs_slurm: bool = True
    # A dry run has a copy of the database, so it can apply a task that writes nowhere else.
    writes_only_database: bool = False


def every_pass(site: Site, snapshot: Snapshot) -> list[Step[None]]:
    """The plan of a task that only keeps records."""
    return [Step(None)]
