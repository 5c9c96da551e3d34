"""Budgets whose period is missing, or could be read two ways."""

import re

from slurm_gcp.config.problem import Problem, quoted
from slurm_gcp.config.schema import Config


def check_budgets(config: Config) -> None:
    if not re.fullmatch("[A-Z]{3}", config.currency):
        raise Problem(("currency",), f"{quoted(config.currency)} is not a code such as USD or EUR.")
    if config.price_discount == 1:
        raise Problem(("price_discount",), "would make every VM free. Write it as in 15%.")
    for name, budget in config.budgets.items():
        path = ("budgets", name)
        if budget.period and (budget.start or budget.end):
            raise Problem((*path, "period"), "is set along with dates. Keep one or the other.")
        if not budget.period and not (budget.start and budget.end):
            raise Problem(path, "needs `period: month`, or both start and end.")
        if budget.start and budget.end and budget.end < budget.start:
            raise Problem((*path, "end"), f"{budget.end} is before start, {budget.start}.")
