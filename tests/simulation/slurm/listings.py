"""What squeue, sinfo and `scontrol show` print. To model another field, add it to its table."""

import math
import re

from more_itertools import map_reduce

from slurm_gcp.slurm import hostlist
from tests.simulation.slurm.arguments import jobs_named, options
from tests.simulation.slurm.records import ACTIVE, NotModelled, Refused

_FLAG_ORDER = (
    "CLOUD", "COMPLETING", "DRAIN", "INVALID_REG", "MAINTENANCE", "POWER_DOWN", "POWER_UP",
    "POWERED_DOWN", "RESERVED", "POWERING_DOWN", "NOT_RESPONDING", "POWERING_UP",
)  # fmt: skip
_UNFINISHED = ("PENDING", "EXPEDITING", *ACTIVE, "SUSPENDED", "COMPLETING")
_SHORT_STATES = {"PD": "PENDING", "CF": "CONFIGURING", "R": "RUNNING", "CG": "COMPLETING"}


def _hosts(names):
    return hostlist.fold(names) if names else ""


def _duration(seconds):
    if seconds == math.inf:
        return "UNLIMITED"
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return (
        f"{days}-{hour:02}:{minute:02}:{second:02}" if days else f"{hour}:{minute:02}:{second:02}"
    )


def _end(job):
    if job.ended or job.started is None:
        return job.ended or "N/A"
    return "NONE" if job.time_limit == math.inf else int(_start(job) + job.time_limit)


def _start(job):
    return job.running_since or job.started or (job.begin if job.begin > job.submitted else "N/A")


def _cpus(job):
    return sum(node.jobs.get(job, 0) for node in job.nodes) or job.node_count * job.cpus_per_node


JOB_FIELDS = {
    "jobid": lambda job: job.id,
    "jobarrayid": lambda job: job.handle,
    "arrayjobid": lambda job: job.array_id or job.id,
    "arraytaskid": lambda job: "N/A" if job.task is None else job.task,
    "hetjobid": lambda job: job.components[0].id if job.components else "N/A",
    "state": lambda job: job.shown_state,
    "reason": lambda job: job.reason,
    "partition": lambda job: job.partition,
    "nodelist": lambda job: _hosts(
        [node.name for node in job.completing or job.nodes or job.stale_nodes]
    ),
    "username": lambda job: job.user,
    "account": lambda job: job.account or "(null)",
    "qos": lambda job: job.qos or "(null)",
    "batchflag": lambda job: int(job.batch),
    "requeue": lambda job: int(job.may_requeue),
    "restartcnt": lambda job: job.restarts,
    "prioritylong": lambda job: job.priority,
    "nice": lambda job: job.nice,
    "batchhost": lambda job: job.nodes[0].name if job.nodes else "n/a",
    "submittime": lambda job: job.submitted,
    "eligibletime": lambda job: job.begin if job.priority else "N/A",
    "starttime": _start,
    "endtime": _end,
    "timelimit": lambda job: _duration(job.time_limit),
    "admin_comment": lambda job: job.admin_comment or "(null)",
    "comment": lambda job: job.comment or "(null)",
    "name": lambda job: job.name,
    "mincpus": lambda job: job.cpus_per_node,
    "numcpus": _cpus,
    "numnodes": lambda job: job.node_count,
    "numtasks": lambda job: job.node_count,
    "cpus-per-task": lambda job: job.cpus_per_node,
    "tres-alloc": lambda job: f"cpu={_cpus(job)},mem={job.node_count}M,node={job.node_count}",
    "feature": lambda job: "&".join(job.features) or "(null)",
    "oversubscribe": lambda job: "NO" if job.exclusive else "OK",
    "reqnodes": lambda job: _hosts(job.required),
    "excnodes": lambda job: _hosts(job.excluded),
    # A name that this version does not know.
    "": lambda job: "",
    # What no job here can ask for.
    **dict.fromkeys(("ntpernode", "contiguous", "mintmpdisk"), lambda job: 0),
    "minmemory": lambda job: "1M",
    **dict.fromkeys(("licenses", "reservation", "dependency", "cron"), lambda job: "(null)"),
    **dict.fromkeys(
        (
            *(f"tres-per-{what}" for what in ("node", "job", "task", "socket")),
            *("mem-per-tres", "cpus-per-tres"),
        ),
        lambda job: "N/A",
    ),
}
_LETTERS = {
    "i": "jobarrayid", "A": "jobid", "T": "state", "r": "reason", "N": "nodelist", "a": "account",
    "x": "excnodes",
}  # fmt: skip


def squeue(slurm, arguments):
    given, _ = options(
        arguments, h="noheader", a="all", r="array", t="states=", j="jobs=", O="Format=",
        o="format=", w="nodelist=", A="account=", p="partition=",
    )  # fmt: skip
    jobs = slurm.jobs
    if "jobs" in given:
        names = list(filter(None, given["jobs"].split(",")))
        named = {job for name in names for job in jobs_named(slurm, name, any_component=True)}
        if len(names) == 1 and not named:
            raise Refused("slurm_load_jobs error: Invalid job id specified")
        jobs = [job for job in jobs if job in named]
    states = given.get("states", ",".join(_UNFINISHED)).upper().split(",")
    states = [_SHORT_STATES.get(state, state) for state in states]
    jobs = [job for job in jobs if job.shown_state in states or "ALL" in states]
    for key in ("account", "partition"):
        if key in given:
            jobs = [job for job in jobs if getattr(job, key) in given[key].split(",")]
    if "nodelist" in given:
        hosts = set(hostlist.expand(given["nodelist"]))
        jobs = [job for job in jobs if any(node.name in hosts for node in job.nodes)]
    if "format" in given:
        layout = [(_LETTERS[c], rest) for c, rest in re.findall(r"%(\w)([^%]*)", given["format"])]
    else:
        layout = _layout(given["Format"], JOB_FIELDS)
        if slurm.version < (23, 2):
            layout = [("" if name == "excnodes" else name, suffix) for name, suffix in layout]
    rows = [(job, job.handle) for job in jobs] if "array" in given else _folded(jobs)
    return "".join(
        "".join(
            f"{handle if name == 'jobarrayid' else JOB_FIELDS[name](job)}{suffix}"
            for name, suffix in layout
        )
        + "\n"
        for job, handle in rows
    )


def _folded(jobs):
    """Yield each row's job and name. Pending tasks join the row of their array's shared record."""
    shared = {job.array_id: job for job in reversed(jobs) if not job.has_own_record}

    def row(job):
        first = shared.get(job.array_id)
        joins = first and job.state == "PENDING" and job.reason == first.reason
        return first if joins or not job.has_own_record else job

    for job, tasks in map_reduce(jobs, row, lambda job: job.task).items():
        if job.has_own_record:
            yield job, job.handle
        else:
            numbers = hostlist.fold(f"t{task}" for task in tasks).strip("t[]")
            yield job, f"{job.array_id}_[{numbers}{f'%{job.throttle}' if job.throttle else ''}]"


def _layout(text, fields):
    layout = []
    for item in text.split(","):
        name, colon, suffix = item.partition(":")
        if name.lower() not in fields or not colon or suffix[:1].isdigit():
            raise NotModelled(f"the field {item!r}")
        layout.append((name.lower(), suffix))
    return layout


def node_state(slurm, node):
    flags = set(node.flags)
    for held in slurm.reservations.values():
        if node.name in held.nodes and held.start <= slurm.now < held.end:
            flags |= {"RESERVED", "MAINTENANCE"} if "MAINT" in held.flags.upper() else {"RESERVED"}
    return "+".join([node.base, *(flag for flag in _FLAG_ORDER if flag in flags)])


NODE_FIELDS = {
    "nodelist": lambda slurm, node: node.name,
    "statecomplete": lambda slurm, node: node_state(slurm, node).lower(),
    "reason": lambda slurm, node: node.reason or "none",
    "cpus": lambda slurm, node: node.cpus,
    "memory": lambda slurm, node: node.memory,
    "gres": lambda slurm, node: "(null)",
}


def sinfo(slurm, arguments):
    """Always a line for each node."""
    given, _ = options(arguments, h="noheader", a="all", N="Node", n="nodes=", O="Format=")
    names = hostlist.expand(given["nodes"]) if "nodes" in given else slurm.nodes
    layout = _layout(given["Format"], NODE_FIELDS)
    return "".join(
        "".join(f"{NODE_FIELDS[name](slurm, node)}{suffix}" for name, suffix in layout) + "\n"
        for node in map(slurm.nodes.get, names)
        if node and node.partitions
    )


def _record(**fields):
    return " ".join(f"{key}={value}" for key, value in fields.items()) + "\n"


def show_node(slurm, hosts=None):
    names = hostlist.expand(hosts) if hosts else slurm.nodes
    text = "".join(
        _node_record(slurm, slurm.nodes[name])
        if name in slurm.nodes
        else f"Node {name} not found\n"
        for name in names
    )
    if any(name not in slurm.nodes for name in names):
        raise Refused("", text)
    return text


def _node_record(slurm, node):
    reason = {"Reason": f"{node.reason} [root@{node.reason_time}]"} if node.reason else {}
    return _record(
        NodeName=node.name,
        CPUAlloc=node.cpus - node.free_cpus,
        CPUEfctv=node.cpus,
        CPUTot=node.cpus,
        AvailableFeatures=",".join(node.features) or "(null)",
        Gres="(null)",
        NodeAddr=node.address or node.name,
        NodeHostName=node.name,
        RealMemory=node.memory,
        AllocMem=0,
        State=node_state(slurm, node),
        ThreadsPerCore=1,
        Weight=node.weight,
        Partitions=",".join(node.partitions),
        BootTime=node.registered or "None",
        SlurmdStartTime=node.registered or "None",
        LastBusyTime=node.last_busy or "Unknown",
        **reason,
        **node.texts,
    )


def show_partition(slurm):
    def record(name, members):
        keys = slurm.conf.partitions[name]
        return _record(
            PartitionName=name,
            Default=keys.get("default", "NO").upper(),
            MaxNodes="UNLIMITED",
            MaxTime="UNLIMITED",
            Nodes=_hosts(members) or "(null)",
            PriorityTier=keys.get("prioritytier", 1),
            OverSubscribe=keys.get("oversubscribe", "NO").upper(),
            State=keys.get("state", "UP").upper(),
            TotalCPUs=sum(slurm.nodes[node].cpus for node in members),
            TotalNodes=len(members),
            **({"SuspendTime": keys["suspendtime"]} if "suspendtime" in keys else {}),
        )

    return "".join(record(name, members) for name, members in slurm.partitions.items())


def show_reservation(slurm):
    records = (
        _record(
            ReservationName=held.name,
            StartTime=held.start,
            EndTime=held.end,
            Nodes=_hosts(held.nodes),
            Flags=held.flags,
            Users=held.users,
            State="ACTIVE" if held.start <= slurm.now < held.end else "INACTIVE",
        )
        for held in slurm.reservations.values()
    )
    return "".join(records) or "No reservations in the system\n"


def show_job(slurm, name=None):
    jobs = jobs_named(slurm, name, any_component=True) if name else slurm.jobs
    if name and not jobs:
        raise Refused("slurm_load_jobs error: Invalid job id specified")
    records = (
        _record(
            JobId=job.id,
            **({"ArrayTaskThrottle": job.throttle} if job.throttle else {}),
            JobName=job.name,
            JobState=job.shown_state,
            ExcNodeList=_hosts(job.excluded) or "(null)",
            NumNodes=f"{job.node_count}-{job.node_count}",
            MinMemoryNode="1M",
            Command="(null)",
        )
        for job in {job.id: job for job in jobs}.values()
    )
    return "".join(records) or "No jobs in the system\n"


def show_config(slurm):
    settings = slurm.conf.settings | {"slurm_version": version(slurm), "BOOT_TIME": slurm.started}
    timers = ("resumetimeout", "suspendtimeout", "suspendtime", "slurmdtimeout", "minjobage")
    return "".join(
        f"{key} = {value}{' sec' if key in timers and value.isdigit() else ''}\n"
        for key, value in settings.items()
    )


def version(slurm):
    return "{}.{:02}.5".format(*slurm.version)


SHOW = {
    "node": show_node,
    "partition": show_partition,
    "reservation": show_reservation,
    "job": show_job,
    "config": show_config,
    "licenses": lambda slurm: "No licenses configured in Slurm.\n",
}
