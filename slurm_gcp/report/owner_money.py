"""Costs and budgets as a job's owner may see them, from the published summary. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import NamedTuple

from slurm_gcp.limits.spending import Spending, Tally
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.summary import CostRow, Figures, Summary
from slurm_gcp.model.text import clock_time
from slurm_gcp.report import budget
from slurm_gcp.report.cost import ESTIMATE, Estimate, tabulate
from slurm_gcp.state.spend import Only

# In place of the name of a user.
_OTHERS = "(others)"
_ROUNDING = 1e-6


class Owner(NamedTuple):
    name: str
    # In lower case.
    accounts: frozenset[str]
    summary: Summary
    figures: Figures


def budgets(owner: Owner) -> list[Json]:
    public = (row for row in owner.summary.public.budgets if budget.covers(row, owner.accounts))
    return [*public, *owner.figures.budgets]


def unavailable(owner: Owner) -> list[str]:
    """Say what the figures lack, a sentence each."""
    gaps = [f"Anything after {clock_time(owner.summary.time)} is not counted yet."]
    if "usage" in owner.summary.private:
        gaps.append("What other users spend is not shown: Slurm has PrivateData=usage.")
    if not owner.summary.has_user_files:
        gaps.append(
            "Your own figures are not published: summary_dir is on a file system with no ACLs."
        )
    return gaps


def estimate(owner: Owner, period: str, by: Sequence[str], only: Only) -> Estimate:
    """Return the owner's costs and, unless jobs are asked for, the rest of their accounts'."""
    own = [row for row in owner.figures.own if row.period == period]
    by_job = "job" in (*by, *only)
    others = () if by_job else _of_others(owner, period, own)
    found = Spending()
    for user, published in ((owner.name, own), (_OTHERS, others)):
        for row in published:
            if _is_wanted(row, only):
                names = (user if key == "user" else getattr(row, key) for key in by)
                found.rows[tuple(names)].add(Tally.of(row.figures))
    mine_alone = by_job or "usage" in owner.summary.private
    whose = "your own jobs" if mine_alone else "every job of your accounts"
    notes = [ESTIMATE, f"It covers {whose}, and no idle time.", *unavailable(owner)]
    rows, total = tabulate(found)
    if total.unpriced_hours:
        notes.append("The cost leaves out the hours that have no price.")
    return Estimate(rows, total, [], notes)


def _of_others(owner: Owner, period: str, own: Sequence[CostRow]) -> Iterator[CostRow]:
    mine: defaultdict[tuple[str, str, str], Tally] = defaultdict(Tally)
    for row in own:
        mine[row.account, row.partition, row.nodeset].add(Tally.of(row.figures))
    for row in (*owner.summary.public.accounts, *owner.figures.accounts):
        if row.period == period and row.account.lower() in owner.accounts:
            names = row.account, row.partition, row.nodeset
            rest = tuple(a - b for a, b in zip(row.figures, astuple(mine[names]), strict=True))
            if Tally.of(rest).hours > _ROUNDING:
                yield CostRow(period, *names, "", rest)


def _is_wanted(row: CostRow, only: Only) -> bool:
    # The id of an array or of a heterogeneous job stands for all its parts.
    ids = {row.job, row.job.replace("+", "_").partition("_")[0]}
    accounts = {name.lower() for name in only.get("account", [row.account])}
    return row.account.lower() in accounts and not ids.isdisjoint(only.get("job", ids))
