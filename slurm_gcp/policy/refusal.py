"""The words for a job that a limit has no room for. Pure."""

from slurm_gcp.model.cause import Cause
from slurm_gcp.model.launch import Failure
from slurm_gcp.model.limit_scopes import LimitScope
from slurm_gcp.model.slurm_texts import NEVER_FITS
from slurm_gcp.policy.charges import amount, limit_key


def over_limit(
    level: LimitScope, resource: str, maximum: int, used: int, asked: int, *, kept: int = 0
) -> Failure:
    """
    >>> over_limit(("root",), "nodes", 4, 1, 2, kept=3).message
    'over limits.max_nodes by 2: the limit is 4, 1 in use, 3 kept for jobs ahead, 2 more needed.'
    """
    excess, limit = amount(resource, used + kept + asked - maximum), amount(resource, maximum)
    for_others = f"{amount(resource, kept)} kept for jobs ahead, " if kept else ""
    message = (
        f"over {limit_key(level, resource)} by {excess}: the limit is {limit}, "
        f"{amount(resource, used)} in use, {for_others}{amount(resource, asked)} more needed."
    )
    never_fits = asked > maximum
    message += f" {NEVER_FITS}." if never_fits else ""
    return Failure(Cause.LIMIT, message, "job", never_fits=never_fits)
