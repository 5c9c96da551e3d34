"""What has been spent against a budget."""

from typing import Literal, NamedTuple

from msgspec import Struct


class Reading(Struct, frozen=True):
    """What was spent from `start` to `upto`, by account in lower case."""

    start: float
    upto: float
    cost: dict[str, float] = {}
    unpriced_hours: dict[str, float] = {}
    # Later than `start` if the record began later.
    known_since: float = 0
    # Whether the records behind it are lost, so that it cannot be worked out again.
    carried: bool = False


class Commitment(NamedTuple):
    """What a job has yet to cost on one node if it runs to its time limit."""

    job: str
    node: str
    account: str
    amount: float
    made: float


class Standing(NamedTuple):
    """One budget at one moment."""

    name: str
    amount: float
    spent: float
    warn_at: float
    safe: bool
    start: float
    end: float
    # Whether the moment is within its dates. If not, it holds nothing back.
    active: bool
    # With their sub-accounts, in lower case. None is the whole cluster.
    accounts: frozenset[str] | None
    unpriced_hours: float = 0
    # Since when `spent` is known.
    known_since: float = 0
    # A sentence for each thing that `spent` may lack.
    unknown: tuple[str, ...] = ()

    @property
    def state(self) -> Literal["ok", "warning", "spent"]:
        if self.spent >= self.amount:
            return "spent"
        return "warning" if self.spent >= self.warn_at * self.amount else "ok"

    @property
    def left(self) -> float:
        return max(0, self.amount - self.spent)

    def covers(self, account: str) -> bool:
        return self.accounts is None or account.lower() in self.accounts

    def projected(self, now: float) -> float | None:
        """Return the spend at the period's end at the average rate so far, given an hour of it."""
        elapsed = min(now, self.end) - self.known_since
        return self.spent * (self.end - self.known_since) / elapsed if elapsed >= 3600 else None
