"""The tree that VMs are charged to: the cluster, its partitions, and the accounts in each."""

from collections.abc import Iterable

LimitScope = tuple[str, ...]

ROOT = "root"
# In place of a partition's name: (ROOT, EVERY_PARTITION, "physics") is that account everywhere.
EVERY_PARTITION = "*"
# Starts a part that names a parent account's scope. No account is written in capitals.
_UNDER = "UNDER "


def scope_of(partition: str, account: str, parents: Iterable[LimitScope] = ()) -> LimitScope:
    """Name a scope. As in Slurm, the case of an account's name makes no difference.

    `parents` are the scopes of accounts above this one whose limits cover it.
    """
    under = (_UNDER + " ".join(parent[1:]) for parent in parents)
    return (ROOT, partition, account.lower(), *under) if account else (ROOT, partition)


def ancestors(scope: LimitScope) -> list[LimitScope]:
    """Return every scope that is charged along with this one, from leaf to root.

    >>> ancestors(("root", "gpu", "bio"))
    [('root', 'gpu', 'bio'), ('root', '*', 'bio'), ('root', 'gpu'), ('root',)]
    >>> ancestors(scope_of("gpu", "lab", [("root", "*", "bio")]))[1:4]
    [('root', '*', 'lab'), ('root', '*', 'bio'), ('root', 'gpu')]
    """
    parents = [(ROOT, *part.split(" ", 2)[1:]) for part in scope[3:] if part.startswith(_UNDER)]
    scopes = []
    for depth in range(len(scope) - len(parents), 0, -1):
        if depth == 2:
            scopes += parents
        scopes.append(scope[:depth])
        if depth > 2 and scope[1] != EVERY_PARTITION:
            scopes.append((scope[0], EVERY_PARTITION, *scope[2:depth]))
    return scopes
