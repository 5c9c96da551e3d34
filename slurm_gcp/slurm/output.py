"""Reading what Slurm's commands print. An answer that is cut short is an error, never a result."""

import re
from collections.abc import Iterator

from slurm_gcp.model.cluster import Job, Node, NodeResources, SlurmReservation
from slurm_gcp.model.errors import SlurmError, UsageError
from slurm_gcp.slurm import hostlist

JOB_FIELDS = (
    "JobID", "JobArrayID", "ArrayJobID", "HetJobID", "State", "Reason", "Partition", "NodeList",
    "UserName", "Account", "QOS", "BatchFlag", "Requeue", "RestartCnt", "PriorityLong",
    "BatchHost", "SubmitTime", "EligibleTime", "StartTime", "EndTime", "TimeLimit",
    "admin_comment", "Name",
)  # fmt: skip
_EMPTY = frozenset({"", "(null)", "N/A", "n/a", "None", "NONE", "Unknown"})
# A reason's first line ends with who set it and when.
_REASON = re.compile(r"(.*?)(?: \[[^\s@\[\]]{1,100}@\d[\dT:-]{0,24}\]|$)")
_TIME_LIMIT = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,6}):(\d\d)", re.ASCII)
_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,(]+)?:(\d{1,6})", re.ASCII)
_GPUS_IN_USE = re.compile(r"gres/gpu=(\d{1,6})", re.ASCII)


def nodes(text: str) -> dict[str, Node]:
    """Read `scontrol -o show node`."""
    found: dict[str, Node] = {}
    states: dict[str, frozenset[str]] = {}
    for name, line in _records(text, "NodeName"):
        # A reason or a comment may hold anything, so only what comes before them is searched.
        head, _, reason = line.partition(" Comment=")[0].partition(" Reason=")
        state = _value(head, "State")
        if not state or name in found:
            raise SlurmError(f"scontrol's answer about node {name!r:.80} cannot be trusted.")
        if state not in states:
            states[state] = frozenset(state.lower().replace("*", "+not_responding").split("+"))
        words = _REASON.match(reason) if reason else None
        started = _number(_value(head, "SlurmdStartTime"))
        found[name] = Node(
            name,
            states[state],
            words[1] if words else "",
            started,
            f" NodeAddr={name} " not in head,
        )
    return found


def node_resources(text: str) -> dict[str, NodeResources]:
    """Read the sizes in `scontrol -o show node`."""
    return {
        name: NodeResources(
            name=name,
            cpus=_number(_value(line, "CPUTot")) or 0,
            cpus_in_use=_number(_value(line, "CPUAlloc")) or 0,
            memory_mb=_number(_value(line, "RealMemory")) or 0,
            memory_in_use_mb=_number(_value(line, "AllocMem")) or 0,
            gpus=sum(map(int, _GPUS.findall(_value(line, "Gres")))),
            gpus_in_use=sum(map(int, _GPUS_IN_USE.findall(_value(line, "AllocTRES")))),
            features=_listed(_value(line, "AvailableFeatures")),
            partitions=_listed(_value(line, "Partitions")),
        )
        for name, line in _records(text, "NodeName")
    }


def reservations(text: str) -> list[SlurmReservation]:
    """Read `scontrol -o show reservation`."""
    return [
        SlurmReservation(
            name=name,
            nodes=_hosts(_value(line, "Nodes")),
            start=_number(_value(line, "StartTime")) or 0,
            end=_number(_value(line, "EndTime")) or 0,
        )
        for name, line in _records(text, "ReservationName")
    ]


def partitions(text: str) -> dict[str, dict[str, str]]:
    """Read `scontrol -o show partition`."""
    return {
        name: dict(pair.partition("=")[::2] for pair in line.split())
        for name, line in _records(text, "PartitionName")
    }


def settings(text: str) -> dict[str, str]:
    """Read `scontrol show config`, by lower-case key."""
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip().lower(): _text(value.strip()) for key, equals, value in pairs if equals}


def rows(text: str, fields: tuple[str, ...], delimiter: str) -> list[dict[str, str]]:
    """Read `squeue -O`, where the delimiter follows every field."""
    *cells, rest = text.split(delimiter)
    if len(cells) % len(fields) or rest.strip() or (cells and not rest):
        raise SlurmError("squeue's answer is cut short.")
    found = [
        dict(zip(fields, map(_text, cells[start : start + len(fields)]), strict=True))
        for start in range(0, len(cells), len(fields))
    ]
    for row in found:
        row[fields[0]] = row[fields[0]].strip()
    return found


def job(row: dict[str, str]) -> Job:
    number = _number(row["JobID"])
    if number is None:
        raise SlurmError(f"squeue gave {row['JobID']!r:.80} as a job id.")
    handle = row["JobArrayID"]
    return Job(
        id=number,
        handle=handle,
        state=row["State"],
        reason=row["Reason"],
        partition=row["Partition"],
        nodes=_hosts(row["NodeList"]),
        user=row["UserName"],
        account=row["Account"],
        qos=row["QOS"],
        array_id=_number(row["ArrayJobID"]) if "_" in handle else None,
        het_id=_number(row["HetJobID"]) or None,
        batch=row["BatchFlag"] != "0",
        may_requeue=row["Requeue"] == "1",
        restarts=_number(row["RestartCnt"]) or 0,
        priority=_number(row["PriorityLong"]) or 0,
        batch_host=row["BatchHost"],
        submitted=_number(row["SubmitTime"]),
        eligible=_number(row["EligibleTime"]),
        started=_number(row["StartTime"]),
        ends=_number(row["EndTime"]),
        time_limit=_time_limit(row["TimeLimit"]),
        admin_comment=row["admin_comment"],
        name=row["Name"],
    )


def _records(text: str, key: str) -> Iterator[tuple[str, str]]:
    if text and not text.endswith("\n"):
        raise SlurmError("scontrol's answer is cut short.")
    for record in re.finditer(rf"^{key}=(\S+).*", text, re.MULTILINE):
        yield record[1], record[0]


def _value(line: str, key: str) -> str:
    start = line.find(f" {key}=")
    if start < 0:
        return ""
    start += len(key) + 2
    end = line.find(" ", start)
    return _text(line[start:end] if end >= 0 else line[start:])


def _text(value: str) -> str:
    return "" if value in _EMPTY else value


def _listed(value: str) -> tuple[str, ...]:
    return tuple(value.split(",")) if value else ()


def _number(value: str) -> int | None:
    return int(value) if value.isascii() and value.isdigit() and len(value) < 20 else None


def _hosts(value: str) -> tuple[str, ...]:
    try:
        return tuple(hostlist.expand(value)) if value else ()
    except UsageError as error:
        raise SlurmError(f"Slurm gave a hostlist that cannot be read: {error}") from None


def _time_limit(value: str) -> int | None:
    parts = _TIME_LIMIT.fullmatch(value)
    if not parts:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
