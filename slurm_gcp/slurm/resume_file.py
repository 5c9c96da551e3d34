"""The file at `SLURM_RESUME_FILE`, in which Slurm says which jobs a resume is for."""

from collections.abc import Collection
from typing import Annotated, Any

import msgspec

from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import one_line
from slurm_gcp.slurm import hostlist

MAX_BYTES = 64 * 2**20
MAX_JOBS = 1_000_000


class _Entry(msgspec.Struct):
    job_id: Annotated[int, msgspec.Meta(ge=1, lt=2**32)]
    # Slurm 22.05 gives only `nodes`, the ones woken now.
    nodes: str | None = None
    nodes_alloc: str | None = None
    nodes_resume: str | None = None
    partition: str | None = None


class _File(msgspec.Struct):
    jobs: Annotated[list[_Entry], msgspec.Meta(max_length=MAX_JOBS)] | None


def parse(data: bytes) -> list[Job]:
    """Return the jobs in Slurm's order, each with its whole allocation where the file has it."""
    if len(data) > MAX_BYTES:
        raise _broken(f"it is larger than {MAX_BYTES // 2**20} MiB")
    try:
        text = data.decode("utf-8-sig", errors="replace")
        entries = msgspec.json.decode(text, type=_File, strict=False).jobs or []
    except (msgspec.DecodeError, RecursionError) as error:
        raise _broken(one_line(str(error), 200)) from None

    jobs = []
    total = 0
    for entry in entries:
        try:
            nodes = hostlist.expand(entry.nodes_alloc or entry.nodes_resume or entry.nodes or "")
        except UsageError as error:
            raise _broken(f"job {entry.job_id}: {str(error).rstrip('.')}") from None
        total += len(nodes)
        if total > hostlist.MAX_NAMES:
            raise _broken(f"its jobs name more than {hostlist.MAX_NAMES:,} nodes")
        partition = entry.partition or ""
        jobs.append(Job(entry.job_id, str(entry.job_id), partition=partition, nodes=tuple(nodes)))
    return jobs


def only_for(data: bytes, nodes: Collection[str]) -> bytes:
    """Return the file as Slurm would have written it for these nodes alone, or else as it is."""
    wanted = set(nodes)

    def narrowed(record: dict[str, Any], *keys: str) -> bool:
        for key in record.keys() & keys:
            record[key] = hostlist.compress(n for n in hostlist.expand(record[key]) if n in wanted)
        return any(map(record.get, keys))

    try:
        file = msgspec.json.decode(data, type=dict[str, Any])
        narrowed(file, "all_nodes", "all_nodes_resume")
        jobs = msgspec.convert(file.get("jobs") or [], list[dict[str, Any]])
        file["jobs"] = [job for job in jobs if narrowed(job, "nodes", "nodes_resume")]
    except (msgspec.DecodeError, RecursionError, TypeError, UsageError):
        return data
    return msgspec.json.encode(file)


def _broken(why: str) -> UsageError:
    return UsageError(f"The resume file cannot be read: {why}.")
