"""How far a trial got."""

from dataclasses import dataclass, field
from typing import Literal

from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Instance
from slurm_gcp.trial.plan import Trial

Step = Literal["submit", "resume", "create", "boot", "register", "job", "delete"]


class StepFailed(Exception):
    def __init__(self, step: Step, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.step = step
        self.cause = cause


@dataclass(slots=True)
class TrialResult:
    trial: Trial
    node: str = ""
    job: int | None = None
    vm: Instance | None = None
    # For each step that passed.
    seconds: dict[Step, float] = field(default_factory=dict)
    # The delete is tried whatever came before, so there can be two.
    failures: list[StepFailed] = field(default_factory=list)
    console: str = ""
    # Whether somebody's job got the node before it could be powered down.
    taken_over: bool = False

    @property
    def passed(self) -> bool:
        return "job" in self.seconds and not self.failures
