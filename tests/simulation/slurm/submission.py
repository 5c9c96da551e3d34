"""sbatch, srun and scancel. A job runs for as long as its script sleeps."""

import dataclasses
import math
import re

from more_itertools import split_at

from slurm_gcp.slurm import hostlist
from tests.simulation.slurm import scheduler
from tests.simulation.slurm.arguments import jobs_named, moment, options, task_numbers
from tests.simulation.slurm.records import ACTIVE, Job, Refused

_LONG = (
    "wrap=", "parsable", "exclusive", "no-requeue", "requeue", "expedite", "priority=",
    "nice=", "uid=", "comment=", "chdir=", "deadline=",
)  # fmt: skip
_SHORT = {
    "N": "nodes=", "c": "cpus-per-task=", "p": "partition=", "A": "account=", "q": "qos=",
    "a": "array=", "x": "exclude=", "w": "nodelist=", "t": "time=", "J": "job-name=",
    "C": "constraint=", "b": "begin=", "H": "hold", "o": "output=",
}  # fmt: skip


def sbatch(slurm, arguments, *, batch=True):
    # getopt knows no option whose value may be left out.
    arguments = [word.replace("--requeue=expedite", "--expedite") for word in arguments]
    parts = [options(part, *_LONG, **_SHORT) for part in split_at(arguments, ":".__eq__)]
    script = " ".join(given.get("wrap") or " ".join(words) for given, words in parts)
    seconds = sum(map(float, re.findall(r"sleep ([\d.]+)", script)))
    jobs = [_job(slurm, given, seconds, batch) for given, _ in parts]
    for job in jobs:
        job.id = next(slurm.job_ids)
        job.components = jobs if len(jobs) > 1 else []
    if array := parts[0][0].get("array"):
        tasks, _, throttle = array.partition("%")
        shared = {"array_id": jobs[0].id, "throttle": int(throttle or 0), "has_own_record": False}
        jobs = [dataclasses.replace(jobs[0], task=n, **shared) for n in task_numbers(tasks)]
    slurm.tell(f"job {jobs[0].id} is submitted: {' '.join(arguments)}")
    slurm.submit(jobs)
    return f"{jobs[0].id}\n"


def srun(slurm, arguments):
    """Unlike the real one, this returns at once, with the job's id."""
    return sbatch(slurm, arguments, batch=False)


def scancel(slurm, arguments):
    for name in options(arguments)[1]:
        for job in jobs_named(slurm, name):
            if job.state in ("PENDING", *ACTIVE):
                slurm.end(job, "CANCELLED")
            elif job.next_state:
                job.next_state = "CANCELLED"
    return ""


def _job(slurm, given, seconds, batch):
    partitions = slurm.conf.partitions
    default = next(name for name, keys in partitions.items() if keys.get("default"))
    partition = given.get("partition", default)
    required = _hosts(given.get("nodelist"))
    usually_requeues = slurm.conf.settings["jobrequeue"] == "1"
    job = Job(
        id=0,
        partition=partition,
        name=given.get("job-name", "wrap"),
        user=given.get("uid", "root"),
        account=given.get("account", ""),
        qos=given.get("qos", ""),
        comment=given.get("comment", ""),
        node_count=int(given.get("nodes", len(required) or 1)),
        cpus_per_node=int(given.get("cpus-per-task", 1)),
        exclusive="exclusive" in given or partitions[partition].get("oversubscribe") == "EXCLUSIVE",
        features=tuple(filter(None, given.get("constraint", "").split("&"))),
        required=required,
        excluded=_hosts(given.get("exclude")),
        batch=batch,
        may_requeue="requeue" in given or (usually_requeues and "no-requeue" not in given),
        expedite="expedite" in given,
        seconds=seconds,
        time_limit=60 * int(given["time"]) if "time" in given else math.inf,
        begin=moment(slurm, given.get("begin", "now")),
        nice=int(given.get("nice", 0)),
        priority=int(given.get("priority", 0)),
        fixed_priority="priority" in given or "hold" in given,
        reason="JobHeldUser" if "hold" in given else "None",
    )
    if len(scheduler.suitable(slurm, job)) < job.node_count:
        raise Refused("Batch job submission failed: Requested node configuration is not available")
    return job


def _hosts(text):
    return frozenset(hostlist.expand(text) if text else ())
