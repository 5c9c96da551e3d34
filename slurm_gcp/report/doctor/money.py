"""Prices, budgets, and the accounts that they and the limits name."""

from collections.abc import Iterator, Sequence

from slurm_gcp import clock
from slurm_gcp.config.problem import nearest, quoted
from slurm_gcp.config.schema import Config, Nodeset, price_key
from slurm_gcp.limits import accounts, metering, prices
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.text import some_of
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.nodeset import NodesetExam
from slurm_gcp.site import Site
from slurm_gcp.slurm import allocations

# Two intervals of sync.
_LEAST_JOB_AGE = 60


def priced(site: Site, exams: Sequence[NodesetExam]) -> Iterator[Finding]:
    def unpriced(some: Sequence[NodesetExam]) -> list[str]:
        offerings = (offering for exam in some for offering in exam.offerings)
        lacking = (kind for kind in offerings if prices.of_offering(site, kind).hourly is None)
        return sorted({price_key(kind.machine_type, kind.model) for kind in lacking})

    fix = "Set {}. `slurm-gcp prices --update` fetches those that Google lists."
    if capped := [
        exam for exam in exams if exam.offerings and _is_capped(site.config, exam.nodeset)
    ]:
        check = Check("prices", "budgets" if site.config.budgets else "max_hourly_cost")
        if keys := unpriced(capped):
            problem = "Under a cost limit or a budget, a VM with no price is not launched."
            yield check.failed(problem, fix.format(some_of(keys)))
        else:
            yield check.ok("every machine type under it has a price")
    if keys := unpriced([exam for exam in exams if exam.nodeset.fallback_order == "cheapest"]):
        problem = "A VM with no price is tried last."
        yield Check("prices", "fallback_order").warning(problem, fix.format(some_of(keys)))


def budgets(site: Site) -> Iterator[Finding]:
    now = clock.now()
    for name, budget in site.config.budgets.items():
        if budget.dates(now)[1] <= now:
            yield Check("budget", name).warning(
                f"It ended on {budget.end}, and holds nothing back any more.",
                "Remove it. To keep its accounts off the cloud, give them a budget of 0.",
            )
    if (age := metering.min_job_age(site)) < _LEAST_JOB_AGE:
        yield Check("budget", "MinJobAge").warning(
            f"Slurm forgets a job {age:.0f} s after it ends, so short jobs may go uncharged.",
            f"Set MinJobAge to {_LEAST_JOB_AGE} or more in slurm.conf.",
        )


def named_accounts(site: Site) -> Iterator[Finding]:
    config = site.config
    named = [
        (f"budgets.{key}", name) for key, one in config.budgets.items() for name in one.accounts
    ]
    named += [("limits", name) for _, name, _ in config.limits.levels() if name]
    if not named:
        return
    if not accounts.has_database(site):
        if config.budgets or config.limits.with_sub_accounts():
            yield Check("accounts", "slurmdbd").warning(
                "Slurm has no accounting database, so there are no sub-accounts, "
                "and a job may give any account's name.",
                "Use slurmdbd, with AccountingStorageEnforce=associations.",
            )
        return
    try:
        tree = allocations.account_parents(site.slurm)
    except SlurmError as error:
        yield Check("accounts", "slurmdbd").unknown(str(error), "Check that slurmdbd is running.")
        return
    unknown = [(key, name) for key, name in dict.fromkeys(named) if name.lower() not in tree]
    for key, name in unknown:
        meant = nearest(name.lower(), list(tree))
        yield Check("accounts", name).failed(
            f"{key} names account {quoted(name)}, which Slurm does not know.",
            f"Did you mean {quoted(meant)}?" if meant else "Correct it, or add it with sacctmgr.",
        )
    if not unknown:
        yield Check("accounts", "slurmdbd").ok("Slurm knows every account that is named")


def _is_capped(config: Config, nodeset: Nodeset) -> bool:
    partitions = [
        partition.partition_name for partition in config.partitions_of(nodeset.nodeset_name)
    ]
    return bool(config.budgets) or any(
        level.max_hourly_cost is not None and partition in (None, *partitions)
        for partition, _, level in config.limits.levels()
    )
