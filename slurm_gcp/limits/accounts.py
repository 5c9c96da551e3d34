"""The tree of accounts, as slurmdbd last gave it."""

import logging
from collections.abc import Iterable, Mapping

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.site import Site
from slurm_gcp.slurm import allocations

log = logging.getLogger(__name__)

_TREE = "account_parents"
_ASKED = "account_parents_asked"
_MAX_AGE = 300
# How often an account that is not in the tree may cause another look.
_LEAST_AGE = 10


def has_database(site: Site) -> bool:
    return "slurmdbd" in (site.slurm.conf.get("AccountingStorageType") or "")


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


def lineage(account: str, tree: Mapping[str, str]) -> list[str]:
    """
    >>> lineage("Lab", {"lab": "bio", "bio": "root", "root": ""})
    ['lab', 'bio', 'root']
    """
    line = [account.lower()]
    while (parent := tree.get(line[-1])) and parent not in line:
        line.append(parent)
    return line


def with_sub_accounts(accounts: Iterable[str], tree: Mapping[str, str]) -> frozenset[str]:
    named = frozenset(account.lower() for account in accounts)
    return named | {name for name in tree if not named.isdisjoint(lineage(name, tree))}
