"""The tree that VMs are charged to: the cluster, its partitions, and the accounts in each."""

from collections.abc import Iterable

LimitScope = tuple[str, ...]

ROOT = "root"
# In place of a partition's name: (ROOT, EVERY_PARTITION, "physics") is that account everywhere.
EVERY_PARTITION = "*"
# Starts a part that names a parent account's queue. No account is written in capitals.
_UNDER = "UNDER "


def scope_of(partition: str, account: str, parents: Iterable[LimitScope] = ()) -> LimitScope:
    """Name a queue. As in Slurm, the case of an account's name makes no difference.

    `parents` are the queues of accounts above this one whose limits cover it.
    """
    under = (_UNDER + " ".join(parent[1:]) for parent in parents)
    return (ROOT, partition, account.lower(), *under) if account else (ROOT, partition)


def ancestors(queue: LimitScope) -> list[LimitScope]:
    """Return every queue that is charged along with this one, from leaf to root.

    >>> ancestors(("root", "gpu", "bio"))
    [('root', 'gpu', 'bio'), ('root', '*', 'bio'), ('root', 'gpu'), ('root',)]
    >>> ancestors(scope_of("gpu", "lab", [("root", "*", "bio")]))[1:4]
    [('root', '*', 'lab'), ('root', '*', 'bio'), ('root', 'gpu')]
    """
    parents = [(ROOT, *part.split(" ", 2)[1:]) for part in queue[3:] if part.startswith(_UNDER)]
    queues = []
    for depth in range(len(queue) - len(parents), 0, -1):
        if depth == 2:
            queues += parents
        queues.append(queue[:depth])
        if depth > 2 and queue[1] != EVERY_PARTITION:
            queues.append((queue[0], EVERY_PARTITION, *queue[2:depth]))
    return queues
