"""The `limits` and `prices` of the configuration, in the ledger's terms."""

from collections import Counter
from collections.abc import Iterable, Mapping

from slurm_gcp.config.schema import Config, Maxima
from slurm_gcp.model.cloud import Reservation
from slurm_gcp.model.limit_scopes import EVERY_PARTITION, ROOT, LimitScope, ancestors, scope_of

ON_DEMAND = "on-demand"
# The ledger counts in whole numbers, so cost is in millionths an hour.
MILLION = 1_000_000
LIMIT_KEYS = {
    "nodes": "max_nodes",
    "vcpus": "max_vcpus",
    "gpus": "max_gpus",
    "cost": "max_hourly_cost",
}


def pool_of(reservation: str, zone: str) -> str:
    """Name a reservation's pool by what a VM's labels and zone can tell."""
    name = Reservation(reservation).short_name
    return f"{zone}/{name}" if name else ON_DEMAND


def maxima(config: Config) -> dict[LimitScope, dict[str, int]]:
    levels = {_queue(part, account): maxima for part, account, maxima in config.limits.levels()}
    return {scope: amounts for scope, level in levels.items() if (amounts := _amounts(level))}


def _queue(partition: str | None, account: str | None) -> LimitScope:
    if partition is None and account is None:
        return (ROOT,)
    return scope_of(partition or EVERY_PARTITION, account or "")


def _amounts(level: Maxima) -> dict[str, int]:
    values = {resource: getattr(level, key) for resource, key in LIMIT_KEYS.items()}
    return {
        resource: round(value * MILLION) if resource == "cost" else value
        for resource, value in values.items()
        if value is not None
    }


def limited_resources(config: Config, scope: LimitScope) -> set[str]:
    """Return the resources that have a maximum in this scope or above it."""
    every = maxima(config)
    return {resource for level in ancestors(scope) for resource in every.get(level, ())}


def has_account_limit(config: Config, partition: str, account: str) -> bool:
    """Any account may turn out to be under one whose limit covers sub-accounts."""
    if config.limits.with_sub_accounts():
        return True
    inside = config.limits.partitions.get(partition)
    named = [*config.limits.accounts, *(inside.accounts if inside else ())]
    return account.lower() in map(str.lower, named)


def total(amounts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    summed: Counter[str] = Counter()
    for resources in amounts:
        summed.update(resources)
    return dict(summed)


def charge(hourly: float | None, vcpus: int, gpus: int) -> dict[str, int]:
    """Return what one VM counts for."""
    cost = round((hourly or 0) * MILLION)
    return {"nodes": 1, "vcpus": vcpus, "gpus": gpus, "cost": cost}


def limit_key(scope: LimitScope, resource: str) -> str:
    """Name a limit as the configuration does.

    >>> limit_key(("root", "*", "bio"), "cost")
    'limits.accounts.bio.max_hourly_cost'
    """
    partition = [] if scope[1:2] in ((), (EVERY_PARTITION,)) else ["partitions", scope[1]]
    account = ["accounts", scope[2]] if len(scope) > 2 else []
    return ".".join(["limits", *partition, *account, LIMIT_KEYS[resource]])


def as_configured(resource: str, value: int) -> float:
    """Return the ledger's whole number in the unit that the configuration uses."""
    return value / MILLION if resource == "cost" else value


def amount(resource: str, value: int) -> str:
    """
    >>> amount("cost", 12_345_670_000), amount("cost", 50), amount("nodes", 3)
    ('12345.67', '0.00005', '3')
    """
    return f"{value / MILLION:f}".rstrip("0").rstrip(".") if resource == "cost" else str(value)
