"""Reading what Slurm's commands print. An answer that is cut short is an error, never a result."""

import re
from collections.abc import Iterable, Iterator

from more_itertools import map_reduce
from msgspec.structs import replace

from slurm_gcp.model.cluster import Job, Node, NodeResources, SlurmReservation
from slurm_gcp.model.errors import SlurmError, UsageError
from slurm_gcp.slurm import hostlist

JOB_FIELDS = (
    "JobID", "JobArrayID", "ArrayJobID", "HetJobID", "State", "Reason", "Partition", "NodeList",
    "UserName", "Account", "QOS", "BatchFlag", "Requeue", "RestartCnt", "PriorityLong",
    "BatchHost", "SubmitTime", "EligibleTime", "StartTime", "EndTime", "TimeLimit",
    "admin_comment", "Name", "Reservation",
)  # fmt: skip
# From Slurm 25.11, a requeued job may come first. It waits like any other.
PENDING = ("PENDING", "EXPEDITING")
STATE_LAYOUT = "StateComplete:|,Reason:"
_EMPTY = frozenset({"", "(null)", "N/A", "n/a", "None", "NONE", "Unknown"})
# A reason's first line ends with who set it and when, unless it comes from slurm.conf.
_STAMP = re.compile(r" \[[^\[\]]{1,100}@\d{1,19}\]")
_AFTER_REASON = re.compile(
    r" (?:Comment|Extra|Instance\w{2,4}|ReservationName|Topology|TLSCertTokenSet)="
)
_TIME_LIMIT = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,6}):(\d\d)", re.ASCII)
# gres:gpu:t4:1 until Slurm 23.02; gres/gpu:t4:1 or gres/gpu=1 later.
_COUNTED = re.compile(r"(.+?)(?:[:=*](\d{1,15})([KMGT]?))?", re.ASCII)
# As in gpu:t4:2(S:0), gpu:(null):2(IDX:0,3) and bandwidth:no_consume:4G.
_GRES_REMARK = re.compile(r":?\([^()]*\)|:no_consume")


def nodes(text: str) -> dict[str, Node]:
    """Read `scontrol -o show node`."""
    found: dict[str, Node] = {}
    states: dict[str, frozenset[str]] = {}
    has_ids, has_places = " InstanceId=" in text, " Topology=" in text
    for name, fields, reason in node_records(text):
        state = value(fields, "State")
        if not state or name in found:
            raise SlurmError(f"scontrol's answer about node {name!r:.80} cannot be trusted.")
        if state not in states:
            states[state] = _flags(state)
        started = _number(value(fields, "SlurmdStartTime"))
        has_address = f" NodeAddr={name} " not in fields
        vm = value(fields, "InstanceId") if has_ids else ""
        places = value(fields, "Topology") if has_places else ""
        found[name] = Node(name, states[state], reason, started, has_address, vm, topology=places)
    return found


def node_state(name: str, text: str) -> Node:
    """Read what sinfo says of one node.

    >>> node_state("n", "down|a|b\\nsecond line\\n").reason, node_state("n", "idle|none\\n").reason
    ('a|b', '')
    """
    state, complete, reason = text.partition("\n")[0].partition("|")
    if not (state and complete and text.endswith("\n")):
        raise SlurmError("sinfo's answer is cut short.")
    return Node(name, _flags(state), "" if reason == "none" else reason)


def node_resources(text: str) -> dict[str, NodeResources]:
    """Read the sizes in `scontrol -d -o show node`."""
    return {
        name: NodeResources(
            name=name,
            cpus=_number(value(fields, "CPUTot")) or 0,
            cpus_in_use=_number(value(fields, "CPUAlloc")) or 0,
            memory_mb=_number(value(fields, "RealMemory")) or 0,
            memory_in_use_mb=_number(value(fields, "AllocMem")) or 0,
            gpus=node_gres(value(fields, "Gres")).get("gpu", 0),
            gpus_in_use=node_gres(value(fields, "GresUsed")).get("gpu", 0),
            features=_listed(value(fields, "AvailableFeatures")),
            partitions=_listed(value(fields, "Partitions")),
        )
        for name, fields, _ in node_records(text)
    }


def node_records(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each node's name, the fields that Slurm alone writes, and its reason."""
    in_free_text, has_free_text = False, " Comment=" in text or " Extra=" in text
    for name, line in _records(text, "NodeName"):
        # A Comment or an Extra keeps its line breaks, and may quote slurm.conf.
        if in_free_text and " CPUAlloc=" not in line:
            continue
        fields = line.partition(" Comment=")[0].partition(" Extra=")[0] if has_free_text else line
        in_free_text = len(fields) < len(line)
        fields, has_reason, _ = fields.partition(" Reason=")
        rest = line[len(fields) + len(has_reason) :]
        # These come after the free text.
        for key in ("InstanceId", "Topology") if rest else ():
            fields += f" {key}={found}" if (found := value(rest, key)) else ""
        yield name, fields, _reason(rest) if has_reason else ""


def node_gres(text: str) -> dict[str, int]:
    """Count a node's generic resources, by name and by name and type.

    >>> node_gres("gpu:t4:2(S:0,1),gpu:(null):1(IDX:3)")
    {'gpu:t4': 2, 'gpu': 3}
    """
    totals: dict[str, int] = {}
    for name, count in counts(_GRES_REMARK.sub("", text)) if text else ():
        for key in dict.fromkeys((name, name.partition(":")[0])):
            totals[key] = totals.get(key, 0) + count
    return totals


def counts(text: str) -> tuple[tuple[str, int], ...]:
    """Read a list of generic resources or licences.

    >>> counts("gpu:t4:2,gpu=3,matlab,scratch:2K")
    (('gpu:t4', 2), ('gpu', 3), ('matlab', 1), ('scratch', 2048))
    """
    items = filter(None, map(_COUNTED.fullmatch, text.split(",")))
    return tuple(
        (item[1], int(item[2] or 1) * 1024 ** " KMGT".index(item[3] or " ")) for item in items
    )


def reservations(text: str) -> list[SlurmReservation]:
    """Read `scontrol -o show reservation`."""
    return [
        SlurmReservation(
            name=name,
            nodes=hosts(value(line, "Nodes")),
            start=_number(value(line, "StartTime")) or 0,
            end=_number(value(line, "EndTime")) or 0,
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
    return {key.strip().lower(): text_of(rest.strip()) for key, equals, rest in pairs if equals}


def rows(text: str, fields: tuple[str, ...], delimiter: str) -> list[dict[str, str]]:
    """Read `squeue -O`, where the delimiter follows every field."""
    *cells, rest = text.split(delimiter)
    if len(cells) % len(fields) or rest.strip() or (cells and not rest):
        raise SlurmError("squeue's answer is cut short.")
    found = [
        dict(zip(fields, map(text_of, cells[start : start + len(fields)]), strict=True))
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
        state="PENDING" if row["State"] in PENDING else row["State"],
        reason=row["Reason"],
        partition=row["Partition"],
        # Slurm 22.05 goes on showing the nodes of a job that was requeued before they were up.
        nodes=() if row["State"] in PENDING else hosts(row["NodeList"]),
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
        time_limit=time_limit(row["TimeLimit"]),
        admin_comment=row["admin_comment"],
        name=row["Name"],
        reservation=row["Reservation"],
    )


def task_count(job: Job) -> int:
    """Count the tasks of an array that squeue has folded into one row.

    >>> task_count(Job(7, "7_[1-9:4,20%2]")), task_count(Job(7, "7_3"))
    (4, 1)
    """
    ranges = re.findall(
        r"(\d+)(?:-(\d+))?(?::(\d+))?", job.handle.partition("_[")[2].partition("%")[0]
    )
    return sum(len(range(int(a), int(b or a) + 1, int(step or 1))) for a, b, step in ranges) or 1


def by_record(jobs: Iterable[Job]) -> list[tuple[Job, int]]:
    """Fold the array tasks that Slurm keeps in one record, and say how many each stands for."""
    found = []
    for first, *rest in map_reduce(jobs, lambda task: task.id).values():
        # A hostlist writes ranges as an array does.
        tasks = (
            hostlist.fold(f"_{task.handle.partition('_')[2]}" for task in (first, *rest))
            if rest
            else ""
        )
        found.append(
            (replace(first, handle=f"{first.array_id}{tasks}") if rest else first, 1 + len(rest))
        )
    return found


def value(record: str, key: str) -> str:
    """Return the first value of a key in one of scontrol's records, or "" if it has none."""
    start = record.find(f" {key}=")
    if start < 0:
        return ""
    start += len(key) + 2
    end = record.find(" ", start)
    return text_of(record[start:end] if end >= 0 else record[start:])


def whole(text: str) -> int:
    """Read a count. Slurm writes large ones as 2K, and absent ones in several ways."""
    count = re.fullmatch(r"(\d{1,15})(K?)", text, re.ASCII)
    return int(count[1]) * (1024 if count[2] else 1) if count else 0


def hosts(text: str) -> tuple[str, ...]:
    try:
        return tuple(hostlist.expand(text)) if text else ()
    except UsageError as error:
        raise SlurmError(f"Slurm gave a hostlist that cannot be read: {error}") from None


def time_limit(text: str) -> int | None:
    """Return the seconds, or None for UNLIMITED and Slurm's other words.

    >>> time_limit("1-02:03:04"), time_limit("5:00"), time_limit("Partition_Limit")
    (93784, 300, None)
    """
    parts = _TIME_LIMIT.fullmatch(text)
    if not parts:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _records(text: str, key: str) -> Iterator[tuple[str, str]]:
    if text and not text.endswith("\n"):
        raise SlurmError("scontrol's answer is cut short.")
    for record in re.finditer(rf"^{key}=(\S+).*", text, re.MULTILINE):
        yield record[1], record[0]


def _flags(state: str) -> frozenset[str]:
    return frozenset(state.lower().replace("*", "+not_responding").split("+"))


def _reason(text: str) -> str:
    end = _STAMP.search(text) or _AFTER_REASON.search(text)
    return text[: end.start()] if end else text


def text_of(word: str) -> str:
    return "" if word in _EMPTY else word


def _listed(text: str) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None
