"""The metrics of spend, budgets and prices."""

from collections.abc import Iterator

from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.limits import budgets, readings
from slurm_gcp.model.months import month_of
from slurm_gcp.report.metric_family import Family, Sample
from slurm_gcp.site import Site
from slurm_gcp.state.spend import Period


def of_prices(site: Site) -> Iterator[Family]:
    running = site.state.shares.running()
    names = sorted(
        {nodeset.nodeset_name for nodeset in managed_nodesets(site.config)} | running.keys()
    )
    for name, words, column in (
        ("hourly_cost", "What the running VMs cost an hour.", 0),
        ("unpriced_vms", "Running VMs that have no price.", 1),
    ):
        samples = [Sample({"nodeset": key}, running.get(key, (0, 0))[column]) for key in names]
        yield Family(name, words, samples)
    fetched = site.state.prices.content
    yield Family(
        "prices_timestamp_seconds",
        "When the Cloud Billing catalogue was last fetched.",
        [Sample({}, fetched.fetched)] if fetched else [],
    )


def of_spend(site: Site, now: float) -> Iterator[Family]:
    month = readings.read(site, Period(*month_of(now), now))
    yield Family(
        "month_spend",
        "Estimated spend in this calendar month. Time that no job held is under (idle).",
        [Sample({"account": account}, cost) for account, cost in sorted(month.cost.items())],
    )
    active = [standing for standing in budgets.standings(site) if standing.active]
    for name, words, values in (
        ("amount", "A budget that is in force.", [budget.amount for budget in active]),
        ("spent", "What it has spent in its period.", [budget.spent for budget in active]),
        ("warning", "Whether it has reached warn_at.", [budget.state != "ok" for budget in active]),
        ("complete", "Whether all its spend is known.", [not budget.unknown for budget in active]),
    ):
        pairs = zip(active, values, strict=True)
        samples = [Sample({"budget": budget.name}, value) for budget, value in pairs]
        yield Family(f"budget_{name}", words, samples)
