"""What slurmdbd knows of finished jobs and of users, and what Slurm keeps private."""

import os

from more_itertools import map_reduce

from slurm_gcp.model.cluster import Job
from slurm_gcp.slurm import output
from slurm_gcp.slurm.controller import Slurm

_JOB_FIELDS = ("JobIDRaw", "JobID", "State", "NodeList", "Start", "End", "AdminComment")


def is_on(slurm: Slurm) -> bool:
    """A configless login node has no slurm.conf, so there the controller is asked."""
    if slurm.conf.settings:
        return slurm.conf.plugin("AccountingStorageType") == "slurmdbd"
    return "slurmdbd" in slurm.settings().get("accountingstoragetype", "")


def finished_jobs(slurm: Slurm, name: str) -> list[Job]:
    """Return the parts of a job that has left slurmctld, as far as this user may see them."""
    if not is_on(slurm):
        return []
    delimiter = f"\x1f{os.urandom(6).hex()}\x1f"
    layout = (f"--delimiter={delimiter}", f"--format={','.join(_JOB_FIELDS)}")
    # With -p the last field ends in the delimiter too, as squeue's does.
    answer = slurm.commands.run("sacct", "-npX", "--allusers", f"--jobs={name}", *layout)
    return [
        Job(
            output.whole(row["JobIDRaw"]),
            row["JobID"],
            state=row["State"].partition(" ")[0],
            nodes=output.hosts(row["NodeList"]) if _ran(row) else (),
            started=output.whole(row["Start"]) or None,
            ends=output.whole(row["End"]) or None,
            admin_comment=row["AdminComment"],
        )
        for row in output.rows(answer, _JOB_FIELDS, delimiter)
    ]


def _ran(row: dict[str, str]) -> bool:
    """A job that was cancelled after a requeue may keep the nodes of its failed launch."""
    was_waiting = row["State"].startswith("CANCELLED") and row["Start"] in (row["End"], "None")
    return row["NodeList"] != "None assigned" and not was_waiting


def accounts_by_user(slurm: Slurm, user: str | None = None) -> dict[str, list[str]]:
    """Return the accounts of one user or of all, in lower case."""
    if not is_on(slurm):
        return {}
    cluster = slurm.conf.get("ClusterName") or slurm.settings().get("clustername")
    which = [f"cluster={cluster}", *([f"user={user}"] if user else [])]
    answer = slurm.commands.run("sacctmgr", "-nP", "show", "assoc", *which, "format=user,account")
    pairs = (line.lower().partition("|")[::2] for line in answer.splitlines())
    return dict(map_reduce((pair for pair in pairs if pair[0]), lambda p: p[0], lambda p: p[1]))


def private_data(slurm: Slurm) -> set[str]:
    """Return the words of PrivateData, which slurm.conf and slurmdbd.conf each have."""
    words = set(slurm.conf.words("PrivateData"))
    if is_on(slurm):
        settings = output.settings(slurm.commands.run("sacctmgr", "show", "config"))
        words.update(settings.get("privatedata", "").lower().split(","))
    if "all" in words:
        words |= {"accounts", "usage"}
    # Slurm also takes each word without its s.
    return {word.strip().removesuffix("s") for word in words}
