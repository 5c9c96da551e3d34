"""The words for a job that a limit has no room for. Pure."""

from slurm_gcp.model.cause import Cause
from slurm_gcp.model.launch import Failure
from slurm_gcp.model.limit_scopes import EVERY_PARTITION, LimitScope
from slurm_gcp.model.slurm_texts import NEVER_FITS
from slurm_gcp.model.text import counted
from slurm_gcp.policy.charges import amount, limit_key

_UNITS = {"nodes": "node", "vcpus": "vCPU", "gpus": "GPU"}


def over_limit(
    level: LimitScope,
    resource: str,
    maximum: int,
    used: int,
    asked: int,
    *,
    kept: int = 0,
    currency: str,
) -> Failure:
    """
    >>> over_limit(("root",), "nodes", 4, 3, 2, currency="USD").message
    'the cluster may have 4 nodes: 3 in use, 2 more needed (over limits.max_nodes by 1).'
    >>> bio = ("root", "*", "bio")
    >>> over_limit(bio, "cost", 2_740_000, 0, 3_130_000, currency="USD").message[:66]
    'account bio may spend 2.74 USD an hour: 0 in use, 3.13 more needed'
    """
    if resource == "cost":
        allowance = f"spend {amount(resource, maximum)} {currency} an hour"
    else:
        allowance = f"have {counted(maximum, _UNITS[resource])}"
    excess = amount(resource, used + kept + asked - maximum)
    for_others = f"{amount(resource, kept)} kept for jobs ahead, " if kept else ""
    message = (
        f"{_whose(level)} may {allowance}: {amount(resource, used)} in use, {for_others}"
        f"{amount(resource, asked)} more needed (over {limit_key(level, resource)} by {excess})."
    )
    never_fits = asked > maximum
    message += f" {NEVER_FITS}." if never_fits else ""
    return Failure(Cause.LIMIT, message, "job", never_fits=never_fits)


def _whose(level: LimitScope) -> str:
    partition = [] if level[1:2] in ((), (EVERY_PARTITION,)) else [f"partition {level[1]}"]
    account = [f"account {name}" for name in level[2:3]]
    return " in ".join([*account, *partition]) or "the cluster"
