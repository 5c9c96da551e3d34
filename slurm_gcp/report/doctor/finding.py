"""What a check says."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "unknown", "warning", "failed"]
# From the mildest to the gravest.
STATUSES: tuple[Status, ...] = ("ok", "unknown", "warning", "failed")


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    check: str
    subject: str
    message: str
    fix: str = ""
    # Checks that depend on this one, and were left out so as not to repeat it.
    not_checked: tuple[str, ...] = ()
    # The last lines of a VM that did not boot.
    console: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Check:
    """One check of one subject. `name` is stable, since scripts match on it."""

    name: str
    subject: str

    def ok(self, message: str) -> Finding:
        return Finding("ok", self.name, self.subject, message)

    def unknown(self, message: str, fix: str, not_checked: tuple[str, ...] = ()) -> Finding:
        return Finding("unknown", self.name, self.subject, message, fix, not_checked)

    def warning(self, message: str, fix: str, not_checked: tuple[str, ...] = ()) -> Finding:
        return Finding("warning", self.name, self.subject, message, fix, not_checked)

    def failed(self, message: str, fix: str, not_checked: tuple[str, ...] = ()) -> Finding:
        return Finding("failed", self.name, self.subject, message, fix, not_checked)


def any_failed(findings: Iterable[Finding]) -> bool:
    return any(finding.status == "failed" for finding in findings)
