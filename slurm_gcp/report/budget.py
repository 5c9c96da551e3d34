"""A budget, as `budget` and `status` give it."""

from collections.abc import Set
from datetime import date

from slurm_gcp.model.budgets import Standing
from slurm_gcp.model.cloud import Json


def describe(standing: Standing, now: float) -> Json:
    projected = standing.projected(now)
    return {
        "name": standing.name,
        "amount": standing.amount,
        "spent": round(standing.spent, 6),
        "left": round(standing.left, 6),
        "projected": projected and round(projected, 6),
        "state": standing.state,
        "active": standing.active,
        "start": date.fromtimestamp(standing.start).isoformat(),
        "end": date.fromtimestamp(standing.end - 1).isoformat(),
        "accounts": sorted(standing.accounts or ()),
        "complete": not standing.unknown,
        "notes": list(standing.unknown),
    }


def covers(row: Json, accounts: Set[str]) -> bool:
    """Whether a described budget is the cluster's, or is for one of these accounts."""
    return not row["accounts"] or not accounts.isdisjoint(row["accounts"])
