"""What jobs hold or lately held, and the tree of accounts."""

import re
from functools import lru_cache

from slurm_gcp.model.shares import Allocation, Payer, Size
from slurm_gcp.slurm import output
from slurm_gcp.slurm.controller import Slurm

_RESOURCES = ("NumTasks", "tres-alloc", "tres-per-node", "tres-per-job", "tres-per-task")
FIELDS = (
    "JobID", "JobArrayID", "State", "Partition", "NodeList", "UserName", "Account", "SubmitTime",
    "StartTime", "EndTime", "TimeLimit", "OverSubscribe", *_RESOURCES,
)  # fmt: skip
_UNFINISHED = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")
_MEMORY = re.compile(r"(?:^|,)mem=(\d{1,15}(?:\.\d{1,6})?)([KMGTP]?)", re.ASCII)
_ON_NODES = re.compile(r" Nodes=(\S+) CPU_IDs=([\d,-]{1,9999}) Mem=(\d{1,15}) GRES=(\S*)", re.ASCII)


def recent(slurm: Slurm) -> list[Allocation]:
    """Return every job that slurmctld remembers, so those too that ended within MinJobAge."""
    return [_allocation(row) for row in slurm.queue(FIELDS, "--states=all")]


def in_state(slurm: Slurm, state: str) -> list[Allocation]:
    """For a pending job, `total` and `node_count` are what it asks for."""
    return [_allocation(row) for row in slurm.queue(FIELDS, f"--states={state}")]


def by_node(slurm: Slurm, job: Allocation) -> dict[str, Size]:
    """Return what a job holds on each node, or nothing if Slurm's answer does not add up."""
    answer = slurm.commands.run(
        "scontrol", "-d", "-o", "show", "job", job.payer.job, harmless="Invalid job id"
    )
    held = [
        (node, Size(_count_of_ids(cpus), int(memory), output.node_gres(gres).get("gpu", 0)))
        for nodes, cpus, memory, gres in _ON_NODES.findall(answer)
        for node in output.hosts(nodes)
    ]
    # A job's name and comment are in the same text, and could claim a smaller part.
    return dict(held) if len(held) == len(dict(held)) == job.node_count else {}


def account_parents(slurm: Slurm) -> dict[str, str]:
    """Return the parent of each account of this cluster, in lower case. Root's is empty."""
    answer = slurm.commands.run(
        "sacctmgr",
        "-nP",
        "show",
        "associations",
        f"cluster={slurm.conf.get('ClusterName')}",
        "format=user,account,parentname",
    )
    rows = (line.lower().split("|") for line in answer.splitlines())
    return {row[1]: row[2] for row in rows if len(row) == 3 and not row[0]}


def _allocation(row: dict[str, str]) -> Allocation:
    nodes = output.hosts(row["NodeList"])
    node_count, total = _held(len(nodes), *(row[field] for field in _RESOURCES))
    return Allocation(
        id=output.whole(row["JobID"]),
        payer=Payer(row["JobArrayID"], row["UserName"], row["Account"], row["Partition"]),
        state=row["State"],
        nodes=nodes,
        node_count=node_count,
        total=total,
        submitted=output.whole(row["SubmitTime"]),
        started=output.whole(row["StartTime"]),
        ended=None if row["State"] in _UNFINISHED else output.whole(row["EndTime"]),
        exclusive=row["OverSubscribe"] == "NO",
        time_limit=output.time_limit(row["TimeLimit"]),
    )


@lru_cache(maxsize=4096)
def _held(
    nodes: int, tasks: str, allocated: str, per_node: str, per_job: str, per_task: str
) -> tuple[int, Size]:
    tres = dict(output.counts(allocated))
    nodes = tres.get("node", nodes)
    # GPUs are among a job's TRES only where accounting tracks them.
    gpus = tres.get("gres/gpu") or max(
        _gpus(per_job), _gpus(per_node) * nodes, _gpus(per_task) * output.whole(tasks)
    )
    memory = _MEMORY.search(allocated)
    memory_mb = float(memory[1]) * 1024 ** ("KMGTP".index(memory[2] or "M") - 1) if memory else 0
    return nodes, Size(tres.get("cpu", 0), memory_mb, gpus)


def _gpus(tres: str) -> int:
    return output.node_gres(re.sub(r"gres[:/]", "", tres)).get("gpu", 0)


def _count_of_ids(ids: str) -> int:
    """
    >>> _count_of_ids("0-3,8")
    5
    """
    spans = (span.split("-") for span in ids.split(","))
    return sum(output.whole(span[-1]) - output.whole(span[0]) + 1 for span in spans)
