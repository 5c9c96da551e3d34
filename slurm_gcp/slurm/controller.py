"""slurmctld, as the workflows see it. Every call covers a whole group of nodes or jobs."""

import logging
import os
import re
import socket
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from more_itertools import chunked, constrained_batches, map_reduce

from slurm_gcp.config.names import short_name
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import Job, Node, NodeResources, SlurmReservation
from slurm_gcp.model.errors import ReadOnly, SlurmError, SlurmMissing
from slurm_gcp.model.text import one_line
from slurm_gcp.slurm import conf_file, hostlist, output
from slurm_gcp.slurm.commands import Commands

log = logging.getLogger(__name__)

# Linux limits one argument to 128 KiB.
_LONGEST_ARGUMENT = 120_000
_NAMES_A_CALL = 5000
_LONGEST_REASON = 400


class Slurm:
    def __init__(self, commands: Commands, *, read_only: bool = False) -> None:
        self.commands = commands
        self._read_only = read_only

    @cached_property
    def conf(self) -> conf_file.SlurmConf:
        """Return slurm.conf, which reads the same when the controller is down; empty if absent."""
        path = conf_file.find_slurm_conf()
        try:
            if path:
                return conf_file.read(path)
        except SlurmError as error:
            log.warning("%s", error)
        return conf_file.SlurmConf(path or Path("slurm.conf"), ())

    def standing_by(self) -> str | None:
        """Name the controller in charge, if there are several and it is not this host."""
        if len(self.conf.controllers) < 2:
            return None
        answer = self.commands.run("scontrol", "ping", harmless=r"^Slurmctld\(")
        # They are listed in the order in which they take over.
        active = re.search(r"^Slurmctld\(\w+\) at (\S+) is UP", answer, re.MULTILINE)
        if not active:
            raise SlurmError("No controller answers.")
        return None if short_name(active[1]) == short_name(socket.gethostname()) else active[1]

    def nodes(self, names: Collection[str] | None = None) -> dict[str, Node]:
        """Return these nodes, less those that Slurm does not know, or else every node."""
        if names is None:
            return output.nodes(self.show("node"))
        found: dict[str, Node] = {}
        for hosts in _hostlists(names):
            found |= output.nodes(self.show("node", hosts, harmless=r"^Node \S+ not found"))
        return found

    def states(self, names: Collection[str]) -> dict[str, Node]:
        """As `nodes`, but only the states and reasons can be relied on.

        scontrol fetches every node whichever it is asked for, and sinfo can fetch a single one.
        """
        if len(names) == 1:
            (name,) = names
            with suppress(SlurmMissing):
                answer = self.commands.run("sinfo", "-ha", "-n", name, "-O", output.STATE_LAYOUT)
                # It leaves out a node that is in no partition.
                if answer:
                    return {name: output.node_state(name, answer)}
        return self.nodes(names)

    def nodes_with_resources(self) -> tuple[dict[str, Node], dict[str, NodeResources]]:
        answer = self.show_nodes_in_detail()
        return output.nodes(answer), output.node_resources(answer)

    def show_nodes_in_detail(self) -> str:
        # Only this tells the GPUs in use, unless accounting tracks them.
        return self.commands.run("scontrol", "-d", "-a", "-o", "show", "node")

    def partitions(self) -> dict[str, dict[str, str]]:
        return output.partitions(self.show("partition"))

    def reservations(self) -> list[SlurmReservation]:
        return output.reservations(self.show("reservation"))

    def settings(self) -> dict[str, str]:
        """Return what the running controller has in force, by lower-case key."""
        return output.settings(self.commands.run("scontrol", "show", "config"))

    def jobs(
        self, *, states: str | None = None, ids: Iterable[int | str] | None = None
    ) -> list[Job]:
        """Return the unfinished jobs, or those in the given states, or those with these ids."""
        filters = [f"--states={states}"] if states else []
        if ids is None:
            return [output.job(row) for row in self.queue(output.JOB_FIELDS, *filters)]
        # Otherwise squeue folds an array's pending tasks into one row, requeued ones too.
        filters.append("--array")
        return [
            output.job(row)
            for some in chunked(ids, _NAMES_A_CALL)
            for row in self.queue(output.JOB_FIELDS, *filters, f"--jobs={','.join(map(str, some))}")
        ]

    def show(self, *what: str, harmless: str | None = None) -> str:
        """Return scontrol's records, a line each, those of hidden partitions too."""
        return self.commands.run("scontrol", "-a", "-o", "show", *what, harmless=harmless)

    def queue(self, fields: tuple[str, ...], *filters: str) -> list[dict[str, str]]:
        # Users choose their jobs' names, so only a delimiter that they cannot guess is safe.
        delimiter = f"\x1f{os.urandom(6).hex()}\x1f"
        layout = ",".join(f"{field}:{delimiter}" for field in fields)
        answer = self.commands.run(
            "squeue", "-h", "-a", *filters, "-O", layout, harmless="Invalid job id"
        )
        return output.rows(answer, fields, delimiter)

    def set_state(self, names: Collection[str], state: str, reason: str | None = None) -> None:
        because = [f"reason={as_reason(reason)}"] if reason else []
        # IDLE is refused to a node that has been given a job since we looked.
        harmless = "Invalid node state" if state == "IDLE" else None
        if state == "POWER_DOWN_FORCE":
            with suppress(SlurmError):
                self._lend_addresses(names)
        for hosts in _hostlists(names):
            self._update(f"nodename={hosts}", f"state={state}", *because, harmless=harmless)

    def set_admin_comment(self, jobs: Iterable[Job], text: str) -> None:
        """Put our text in each job's AdminComment, or with no text take it out."""
        changes = ((slurm_texts.with_our_text(job.admin_comment, text), job) for job in jobs)
        wanted = [(comment, job) for comment, job in changes if comment != job.admin_comment]
        for comment, group in map_reduce(wanted, lambda e: e[0], lambda e: e[1]).items():
            self._update_jobs(group, f"AdminComment={comment}")

    def notify(self, job: Job, text: str) -> None:
        """Print a line on the terminal of an srun or salloc."""
        self._change("notify", str(job.id), f"slurm-gcp: {one_line(text, 900)}")

    def set_start(self, jobs: Iterable[Job], moment: float | None) -> None:
        """Let pending jobs start at this moment, or with None at once."""
        self._update_jobs(jobs, f"StartTime={_time(moment)}")

    def requeue(self, jobs: Iterable[int | str]) -> None:
        # For a heterogeneous job, this complains of the components that are pending already.
        for some in _job_lists(map(str, jobs)):
            self._change("requeue", some, harmless="is pending|already finished")

    def reserve(
        self,
        name: str,
        nodes: Collection[str],
        *,
        end: float,
        start: float | None = None,
        flags: str = "IGNORE_JOBS,OVERLAP",
    ) -> None:
        """Make or change a reservation that keeps jobs off nodes, and that ends by itself."""
        terms = [
            f"ReservationName={name}",
            f"Nodes={hostlist.fold(nodes)}",
            f"EndTime={_time(end)}",
        ]
        begins = f"StartTime={_time(start)}"
        # Root is the one user who has an association wherever accounting is enforced.
        create = ["create", "reservation", *terms, begins, "Users=root", f"Flags={flags}"]
        try:
            self._change(*create)
        except SlurmError as error:
            if "duplicate" not in str(error).lower():
                raise
            try:
                self._update(*terms, *([] if start is None else [begins]))
            except SlurmError:
                # One that has just ended keeps its name for a while, and takes no change.
                self.unreserve(name)
                self._change(*create)

    def unreserve(self, name: str) -> None:
        self._change("delete", f"ReservationName={name}", harmless="reservation is invalid")

    def reconfigure(self) -> None:
        self._change("reconfigure")

    def _lend_addresses(self, names: Collection[str]) -> None:
        """Keep slurmctld from looking up nodes that never registered, and so have no address.

        Slurm 22.05 calls a node that is forced down. Debian's build retries a failed look-up for
        ten seconds a node, and answers nobody meanwhile. The power-down takes the address away.
        """
        if "cloud_reg_addrs" in (self.conf.get("SlurmctldParameters") or "").lower():
            without = [each.name for each in self.nodes(names).values() if not each.has_address]
            for some in chunked(without, _NAMES_A_CALL):
                loopback = ",".join(["127.0.0.1"] * len(some))
                self._update(f"nodename={hostlist.fold(some)}", f"nodeaddr={loopback}")

    def _update(self, *terms: str, harmless: str | None = None) -> None:
        self._change("update", *terms, harmless=harmless)

    def _change(self, *arguments: str, harmless: str | None = None) -> None:
        if self._read_only:
            raise ReadOnly(f"scontrol {' '.join(arguments)}")
        self.commands.run("scontrol", *arguments, harmless=harmless)

    def _update_jobs(self, jobs: Iterable[Job], term: str) -> None:
        # A job may have started or ended since we looked.
        for some in _job_lists(job.handle for job in jobs):
            self._update(f"jobid={some}", term, harmless="no longer pending|already finished")


def as_reason(text: str) -> str:
    """Return a node's reason as Slurm is given it, and will give it back."""
    # scontrol would take a double quote at either end for quoting, and drop it.
    return one_line(text, _LONGEST_REASON).replace('"', "'")


def _time(moment: float | None) -> str:
    # A local time would be ambiguous in the hour that repeats when the clocks go back.
    return "now" if moment is None else f"uts{int(moment)}"


def _job_lists(handles: Iterable[str]) -> Iterator[str]:
    batches = constrained_batches(
        map(_for_scontrol, handles), _LONGEST_ARGUMENT, get_len=lambda each: len(each) + 1
    )
    return map(",".join, batches)


def _for_scontrol(handle: str) -> str:
    """Rewrite squeue's name for an array's pending tasks. scontrol takes no step or throttle.

    >>> _for_scontrol("7_[1-9%2]"), _for_scontrol("7_[1-9:4%2]"), _for_scontrol("7_3")
    ('7_[1-9]', '7_[1,5,9]', '7_3')
    """
    array, folded, tasks = handle.partition("_[")
    if not folded:
        return handle
    tasks = tasks.rstrip("]").partition("%")[0]
    if stepped := re.fullmatch(r"(\d{1,7})-(\d{1,7}):([1-9]\d{0,6})", tasks):
        first, last, step = map(int, stepped.groups())
        tasks = ",".join(map(str, range(first, last + 1, step)))
    named = f"{array}_[{tasks}]"
    # Naming them a part at a time would make Slurm keep a record for each task.
    return named if len(named) < _LONGEST_ARGUMENT else array


def _hostlists(names: Collection[str]) -> Iterator[str]:
    return (hostlist.fold(some) for some in chunked(sorted(names), _NAMES_A_CALL))
