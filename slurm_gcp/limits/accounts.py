"""The tree of accounts, as slurmdbd last gave it."""

import logging
from collections.abc import Iterable, Mapping

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.limit_scopes import EVERY_PARTITION, LimitScope, scope_of
from slurm_gcp.site import Site
from slurm_gcp.slurm import allocations

log = logging.getLogger(__name__)

_TREE = "account_parents"
_ASKED = "account_parents_asked"
_MAX_AGE = 300
# How often an account that is not in the tree may cause another look.
_LEAST_AGE = 10


def has_database(site: Site) -> bool:
    return site.slurm.conf.plugin("AccountingStorageType") == "slurmdbd"


def parents(site: Site, wanted: Iterable[str] = ()) -> dict[str, str] | None:
    """Return each account's parent, or None if slurmdbd has never answered."""
    if not has_database(site):
        return {}
    notes = site.state.notes
    tree: dict[str, str] | None = notes.get(_TREE)
    complete = tree is not None and all(name.lower() in tree for name in wanted if name)
    if not notes.get(_ASKED, max_age=_MAX_AGE if complete else _LEAST_AGE):
        try:
            tree = allocations.account_parents(site.slurm)
            notes.put(_TREE, tree)
        except SlurmError as error:
            log.warning("Going on with the sub-accounts that were last known: %s", error)
        notes.put(_ASKED, True)
    return tree


def scope(site: Site, partition: str, account: str) -> LimitScope:
    """Name the scope of an account's VMs, by the tree as `parents` last left it."""
    covering = site.config.limits.with_sub_accounts() if account else ()
    above = with_parents(account, site.state.notes.get(_TREE) or {})[1:] if covering else ()
    levels = (
        scope_of(where or EVERY_PARTITION, name)
        for where, name in covering
        if name in above and where in (None, partition)
    )
    return scope_of(partition, account, levels)


def refresh_for_limits(site: Site, wanted: Iterable[str] = ()) -> None:
    """This may wait for slurmdbd, so call it outside a transaction."""
    if site.config.limits.with_sub_accounts():
        parents(site, wanted)


def known(site: Site) -> list[str]:
    return list(site.state.notes.get(_TREE) or ())


def with_parents(account: str, tree: Mapping[str, str]) -> list[str]:
    """
    >>> with_parents("Lab", {"lab": "bio", "bio": "root", "root": ""})
    ['lab', 'bio', 'root']
    """
    line = [account.lower()]
    while (parent := tree.get(line[-1])) and parent not in line:
        line.append(parent)
    return line


def with_sub_accounts(accounts: Iterable[str], tree: Mapping[str, str]) -> frozenset[str]:
    named = frozenset(account.lower() for account in accounts)
    return named | {name for name in tree if not named.isdisjoint(with_parents(name, tree))}
