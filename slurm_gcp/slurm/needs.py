"""What pending jobs ask for, in the detail that fitting them to nodes takes."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from more_itertools import map_reduce

from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.policy.job_restrictions import is_restricted
from slurm_gcp.slurm import output
from slurm_gcp.slurm.controller import Slurm

_FIELDS = (
    *output.JOB_FIELDS,
    "MinCpus", "NumCPUs", "NumNodes", "NumTasks", "cpus-per-task", "NTPerNode", "MinMemory",
    "tres-alloc", "tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket",
    "mem-per-tres", "cpus-per-tres", "Feature", "OverSubscribe", "Licenses", "ReqNodes",
    "Contiguous", "MinTmpDisk",
)  # fmt: skip
_MEMORY = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)([MGTP]?)", re.ASCII)
_JOB_RECORD = re.compile(r"^(?=JobId=\d+ )", re.MULTILINE)
_MEMORY_UNIT = re.compile(r" MinMemory(CPU|Node|TRES)=")


@dataclass(frozen=True, slots=True)
class Needs:
    """A request. Generic resources go by `gpu` or `gpu:t4`, and no memory means all of it."""

    cpus: int
    cpus_per_node: int
    tasks: int
    cpus_per_task: int
    tasks_per_node: int
    min_nodes: int
    max_nodes: int | None
    # Slurm's own guess, which for a range is as many as it could give.
    likely_nodes: int
    memory_mb: int
    memory_is_per_cpu: bool
    memory_per_gpu_mb: int
    cpus_per_gpu: int
    gres_per_node: tuple[tuple[str, int], ...]
    gres_per_task: tuple[tuple[str, int], ...]
    gres_per_job: tuple[tuple[str, int], ...]
    features: str
    exclusive: bool
    licences: tuple[tuple[str, int], ...]
    required: frozenset[str]
    excluded: frozenset[str]
    # Most tasks of its array that may run at once, or 0 for any number.
    throttle: int
    not_modelled: tuple[str, ...]


def pending(slurm: Slurm, job: int | None = None) -> list[tuple[Job, Needs]]:
    """Return the pending jobs, or one of them, by falling priority. Each array task is a job."""
    rows = slurm.queue(_FIELDS, f"--jobs={job}" if job else "--array", states="PENDING")
    if not rows:
        return []
    text = slurm.show("job", *([str(job)] if job else []), harmless="Invalid job id")
    records = map_reduce(_JOB_RECORD.split(text), lambda record: record.partition(" ")[0])
    known: dict[str, Needs] = {}
    found = []
    for row in rows:
        number = row["JobID"]  # The tasks of an array have one until they start.
        if number not in known:
            # A second record is some job's comment, and there is no telling which.
            record, *more = records.get(f"JobId={number}", [""])
            known[number] = _as_its_owner_asked(
                output.job(row), _needs(row, "" if more else record)
            )
        found.append((output.job(row), known[number]))
    return sorted(found, key=lambda pair: (pair[0].rank[0], pair[0].id))


def pending_records(slurm: Slurm) -> list[tuple[Job, Needs, int]]:
    """As `pending`, but array tasks that can be updated as one are one job, with their number."""
    found = pending(slurm)
    wanted = {job.id: its for job, its in found}
    return [
        (job, wanted[job.id], tasks) for job, tasks in output.by_record(job for job, _ in found)
    ]


def _as_its_owner_asked(job: Job, found: Needs) -> Needs:
    """Leave out the nodes that we keep the job off."""
    if job.saved.checksum and is_restricted(job, found.excluded):
        return replace(found, excluded=frozenset(output.hosts(job.saved.exclude)))
    return found


def _needs(row: Mapping[str, str], record: str) -> Needs:
    """Only scontrol's record tells `-N1 -n8` from `-n8`, and memory a CPU from memory a node."""
    # Of the user's own text, only the name comes before the fields that we read.
    head, _, fields = record.partition(" JobName=")
    fields = fields.removeprefix(row["Name"]).partition(" Command=")[0]
    memory_unit = _MEMORY_UNIT.search(fields)
    # From Slurm 26.05, OverSubscribe=NO no longer means --exclusive, which has its own field.
    exclusive = output.value(fields, "Exclusive") or row["OverSubscribe"].replace("NO", "NODE")
    asked = dict(pair.partition("=")[::2] for pair in row["tres-alloc"].split(","))
    likely = output.whole(row["NumNodes"].partition("-")[0]) or 1
    least = output.whole(asked.get("node", "")) or likely
    most = output.whole(output.value(fields, "NumNodes").partition("-")[2])
    tasks, tasks_per_node = output.whole(row["NumTasks"]) or 1, output.whole(row["NTPerNode"])
    divisible = (tasks > 1 and not tasks_per_node) or row["tres-per-job"]
    # With no maximum from the user, 24.11 shows its own guess, and 26.05 the number of tasks.
    if divisible and least == 1 < most and most in (likely, tasks):
        most = 0
    unusual = {
        f"--exclusive={exclusive.lower()}": exclusive in ("USER", "MCS", "TOPO"),
        "--gpus-per-socket": row["tres-per-socket"],
        "--reservation": row["Reservation"],
        "--contiguous": row["Contiguous"] == "1",
        "--tmp": row["MinTmpDisk"] not in ("", "0"),
        "a choice of licences": "|" in row["Licenses"],
    }
    return Needs(
        cpus=output.whole(asked.get("cpu", "")) or output.whole(row["NumCPUs"]) or 1,
        cpus_per_node=output.whole(row["MinCpus"]) or 1,
        tasks=tasks,
        cpus_per_task=output.whole(row["cpus-per-task"]) or 1,
        tasks_per_node=tasks_per_node,
        min_nodes=least,
        max_nodes=most or None,
        likely_nodes=likely,
        memory_mb=_megabytes(row["MinMemory"]),
        memory_is_per_cpu=bool(memory_unit and memory_unit[1] == "CPU"),
        memory_per_gpu_mb=dict(_gres(row["mem-per-tres"])).get("gpu", 0),
        cpus_per_gpu=dict(_gres(row["cpus-per-tres"])).get("gpu", 0),
        gres_per_node=_gres(row["tres-per-node"]),
        gres_per_task=_gres(row["tres-per-task"]),
        gres_per_job=_gres(row["tres-per-job"]),
        features=row["Feature"],
        exclusive=exclusive in ("NODE", "TOPO"),
        licences=() if "|" in row["Licenses"] else output.counts(row["Licenses"].replace(";", ",")),
        required=frozenset(output.hosts(row["ReqNodes"])),
        excluded=_excluded(fields),
        throttle=output.whole(output.value(head, "ArrayTaskThrottle")),
        not_modelled=tuple(name for name, present in unusual.items() if present),
    )


def _excluded(fields: str) -> frozenset[str]:
    """The squeue of 22.05 has no field for these."""
    try:
        return frozenset(output.hosts(output.value(fields, "ExcNodeList")))
    except SlurmError:
        return frozenset()  # Without accounting, an account's name is any text, and comes first.


def _gres(text: str) -> tuple[tuple[str, int], ...]:
    return tuple((name[5:], n) for name, n in output.counts(text) if name[:5] in ("gres:", "gres/"))


def _megabytes(text: str) -> int:
    size = _MEMORY.fullmatch(text)
    return math.ceil(float(size[1]) * 1024 ** "MGTP".index(size[2] or "M")) if size else 0
