"""The tree that VMs are charged to: the cluster, its partitions, and the accounts in each."""

LimitScope = tuple[str, ...]

ROOT = "root"
# In place of a partition's name: (ROOT, EVERY_PARTITION, "physics") is that account everywhere.
EVERY_PARTITION = "*"


def scope_of(partition: str, account: str) -> LimitScope:
    """Name a queue. As in Slurm, the case of an account's name makes no difference."""
    return (ROOT, partition, account.lower()) if account else (ROOT, partition)


def ancestors(queue: LimitScope) -> list[LimitScope]:
    """Return every queue that is charged along with this one, from leaf to root.

    >>> ancestors(("root", "gpu", "bio"))
    [('root', 'gpu', 'bio'), ('root', '*', 'bio'), ('root', 'gpu'), ('root',)]
    """
    queues = []
    for depth in range(len(queue), 0, -1):
        queues.append(queue[:depth])
        if depth > 2 and queue[1] != EVERY_PARTITION:
            queues.append((queue[0], EVERY_PARTITION, *queue[2:depth]))
    return queues
