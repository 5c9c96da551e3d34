"""Whether the budgets let a job have cloud nodes, and if not, what to tell it."""

from collections.abc import Iterable, Mapping
from datetime import date

from slurm_gcp.model.budgets import Standing


def covering(standings: Iterable[Standing], account: str) -> list[Standing]:
    return [budget for budget in standings if budget.active and budget.covers(account)]


def spent(budgets: Iterable[Standing], currency: str) -> str | None:
    """Name the one that lasts longest, since the job must wait for that."""
    found = [budget for budget in budgets if budget.state == "spent"]
    if not found:
        return None
    budget = max(found, key=lambda budget: budget.end)
    last_day = date.fromtimestamp(budget.end - 1)
    return (
        f"all of budget {budget.name} is spent: {budget.amount:,.2f} {currency} "
        f"for the period to {last_day}."
    )


def unaffordable(
    budgets: Iterable[Standing], committed: Mapping[str, float], cost: float | None, currency: str
) -> str | None:
    """`cost` is the job's if it runs to its time limit, and None if it has no limit."""
    for budget in budgets:
        if not budget.safe:
            continue
        if cost is None:
            return f"budget {budget.name} takes only jobs that have a time limit."
        promised = sum(amount for account, amount in committed.items() if budget.covers(account))
        if cost > budget.left - promised:
            return (
                f"budget {budget.name} has {max(0, budget.left - promised):,.2f} {currency} left "
                f"after the jobs that are running, and this job could cost {cost:,.2f}. "
                "A shorter time limit may fit."
            )
    return None
