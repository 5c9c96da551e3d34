"""slurmctld, as the workflows see it. Every call covers a whole group of nodes or jobs."""

import logging
import os
import re
import socket
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import compress
from pathlib import Path

from more_itertools import chunked, constrained_batches, map_reduce
from msgspec.structs import replace

from slurm_gcp.config.names import short_name
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import ExpectedSize, Job, Node, NodeResources, SlurmReservation
from slurm_gcp.model.errors import ReadOnly, SlurmError, SlurmMissing
from slurm_gcp.model.text import one_line
from slurm_gcp.slurm import conf_file, hostlist, moved_controller, output
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.version import Version
from slurm_gcp.slurm.version import parse as parse_version

log = logging.getLogger(__name__)

# Linux limits one argument to 128 KiB.
_LONGEST_ARGUMENT = 120_000
_NAMES_A_CALL = 5000
_LONGEST_REASON = 400
_SLURMD_PORT = 6818


class Slurm:
    def __init__(
        self, commands: Commands, *, read_only: bool = False, health_checks: Iterable[str] = ()
    ) -> None:
        self._health_checks = tuple(filter(None, health_checks))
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

    @cached_property
    def version(self) -> Version:
        answer = self.commands.run("scontrol", "--version").strip()
        if not (found := parse_version(answer)):
            raise SlurmError(f"scontrol gives its version as {answer!r:.60}.")
        return found

    def standing_by(self) -> str | None:
        """Name the controller in charge, if there are several and it is not this host."""
        if len(self.conf.controllers) < 2:
            return moved_controller.runs_elsewhere(self.conf)
        answer = self.commands.run("scontrol", "ping", harmless=r"^Slurmctld\(")
        # They are listed in the order in which they take over.
        active = re.search(r"^Slurmctld\(\w+\) at (\S+) is UP", answer, re.MULTILINE)
        if not active:
            raise SlurmError("No controller answers.")
        return None if short_name(active[1]) == short_name(socket.gethostname()) else active[1]

    def nodes(self, names: Collection[str] | None = None) -> dict[str, Node]:
        """Return these nodes, less those that Slurm does not know, or else every node."""
        if names is None:
            return self._with_health_checks(output.nodes(self.show("node")))
        found: dict[str, Node] = {}
        for hosts in _hostlists(names):
            found |= output.nodes(self.show("node", hosts, harmless=r"^Node \S+ not found"))
        return self._with_health_checks(found)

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
                    return self._with_health_checks({name: output.node_state(name, answer)})
        return self.nodes(names)

    def nodes_with_resources(self) -> tuple[dict[str, Node], dict[str, NodeResources]]:
        answer = self.show_nodes_in_detail()
        return self._with_health_checks(output.nodes(answer)), output.node_resources(answer)

    def expected_size(self, name: str) -> ExpectedSize | None:
        """Return a node's size in the running controller, or None if it is in no partition."""
        answer = self.commands.run("sinfo", "-ha", "-n", name, "-O", "CPUs:|,Memory:|,Gres:")
        if parts := re.match(r"(\d+)\|(\d+)\|(\S*)", answer):
            gpus = output.node_gres(parts[3]).get("gpu", 0)
            return ExpectedSize(int(parts[1]), int(parts[2]), gpus)
        return None

    def answering(self, names: Collection[str]) -> list[str]:
        """Return those of a few nodes whose slurmd takes a connection now."""
        usual = output.whole(self.conf.get("SlurmdPort") or "") or _SLURMD_PORT
        answer = self.show("node", hostlist.fold(names), harmless=r"^Node \S+ not found")
        places = {
            name: (
                output.value(fields, "NodeAddr") or name,
                output.whole(output.value(fields, "Port")) or usual,
            )
            for name, fields, _ in output.node_records(answer)
        }
        with ThreadPoolExecutor(len(names)) as pool:
            reached = pool.map(lambda place: self.commands.reaches(*place), places.values())
            return list(compress(places, reached))

    def started(self) -> int:
        """Return when the running slurmctld started."""
        return output.whole(self.settings().get("boot_time", ""))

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
        if ids is None:
            return list(map(self.job, self.queue(output.JOB_FIELDS, states=states)))
        # Otherwise squeue folds an array's pending tasks into one row, requeued ones too.
        lists = (",".join(map(str, some)) for some in chunked(ids, _NAMES_A_CALL))
        return [
            self.job(row)
            for some in lists
            for row in self.queue(output.JOB_FIELDS, "--array", f"--jobs={some}", states=states)
        ]

    def job_records(self, jobs: Iterable[Job]) -> list[Job]:
        """Read these jobs again, as one Job for each record that Slurm keeps of them."""
        ids = {(job.array_id or job.id) if job.is_folded else job.whole_id for job in jobs}
        return [job for job, _ in output.by_record(self.jobs(ids=ids))]

    def job(self, row: dict[str, str]) -> Job:
        job = output.job(row)
        if job.state == "CONFIGURING" and job.id in self.cron_jobs:
            # A requeue would skip this run.
            return replace(job, may_requeue=False)
        return replace(job, may_requeue_unstarted=True) if self._requeues_unstarted else job

    def excluded_nodes(self) -> dict[int, str]:
        """Return the ExcNodeList of each job, by id. Slurm 22.05 has no long name for the field."""
        lines = self.commands.run("squeue", "-h", "-a", "--array", "-o", "%A %x").splitlines()
        pairs = (line.partition(" ") for line in lines)
        return {
            int(key): output.text_of(hosts.strip()) for key, _, hosts in pairs if key.isdecimal()
        }

    @cached_property
    def cron_jobs(self) -> frozenset[int]:
        """Return the ids of the scrontab jobs, which take no update."""
        if "enable" not in (self.conf.get("ScronParameters") or "").lower():
            return frozenset()
        found = re.findall(r"^JobId=(\d{1,10}) .* CronJob=Yes ", self.show("job"), re.MULTILINE)
        return frozenset(map(int, found))

    @cached_property
    def _first_settings(self) -> dict[str, str]:
        """One reading serves all that a requeue asks."""
        return self.settings()

    @cached_property
    def highest_computed_priority(self) -> int:
        """Return the most that Slurm's own formula can give, or 0 if priorities never change."""
        settings = self._first_settings
        if settings.get("prioritytype") == "priority/basic":
            return 0
        weights = (text for key, text in settings.items() if key.startswith("priorityweight"))
        return max(
            1, sum(int(number) for text in weights for number in re.findall(r"\b\d+\b", text))
        )

    @cached_property
    def delays_every_requeue(self) -> bool:
        """Slurm 22.05 does not delay a job that is requeued before any of its nodes is up."""
        return not self._first_settings.get("slurm_version", "").startswith("22.")

    @cached_property
    def requeue_breaks_gres(self) -> bool:
        """Whether `scontrol requeue` can leave a job that is CONFIGURING unable ever to run.

        Old releases skip its clean-up unless an EpilogSlurmctld runs, and it keeps the GRES that
        it was given as if it had asked for them.
        """
        settings = self._first_settings
        old = settings.get("slurm_version", "") < "23.11"
        return old and bool(settings.get("grestypes")) and not settings.get("epilogslurmctld")

    @cached_property
    def _requeues_unstarted(self) -> bool:
        """With JobRequeue=0, Requeue=0 is no choice of the job's owner."""
        parameters = (self.conf.get("SchedulerParameters") or "").lower()
        return self.conf.get("JobRequeue") == "0" or "requeue_on_resume_failure" in parameters

    def show(self, *what: str, harmless: str | None = None) -> str:
        """Return scontrol's records, a line each, those of hidden partitions too."""
        return self.commands.run("scontrol", "-a", "-o", "show", *what, harmless=harmless)

    def queue(
        self, fields: tuple[str, ...], *filters: str, states: str | None = None
    ) -> list[dict[str, str]]:
        # Users choose their jobs' names, so only a delimiter that they cannot guess is safe.
        delimiter = f"\x1f{os.urandom(6).hex()}\x1f"
        layout = ",".join(f"{field}:{delimiter}" for field in fields)
        # squeue would leave out an expedited job, and before Slurm 25.11 has no name for its state.
        in_states = [f"--states={states}"] if states and states != "PENDING" else []
        answer = self.commands.run(
            "squeue", "-h", "-a", *in_states, *filters, "-O", layout, harmless="Invalid job id"
        )
        rows = output.rows(answer, fields, delimiter)
        return (
            [row for row in rows if row["State"] in output.PENDING] if states == "PENDING" else rows
        )

    def set_state(self, names: Collection[str], state: str, reason: str | None = None) -> None:
        because = [f"reason={as_reason(reason)}"] if reason else []
        # These are refused to a node that has been given a job since we looked.
        harmless = "Invalid node state" if state in ("IDLE", "RESUME") else None
        for hosts in _hostlists(names):
            self._update(f"nodename={hosts}", f"state={state}", *because, harmless=harmless)

    def update_jobs(self, jobs: Iterable[Job], **fields: str) -> None:
        terms = [f"{key}={value}" for key, value in fields.items()]
        # A job may have started or ended since we looked, and a scrontab job takes no update.
        harmless = "no longer pending|already finished|Invalid job id|scrontab"
        for some in _job_lists(job.handle for job in jobs):
            self._update(f"jobid={some}", *terms, harmless=harmless)

    def set_admin_comment(self, jobs: Iterable[Job], text: str) -> None:
        """Put our text in each job's AdminComment, or with no text take it out."""
        changes = ((slurm_texts.with_our_text(job.admin_comment, text), job) for job in jobs)
        wanted = [(comment, job) for comment, job in changes if comment != job.admin_comment]
        for comment, group in map_reduce(
            wanted, lambda pair: pair[0], lambda pair: pair[1]
        ).items():
            self.update_jobs(group, AdminComment=comment)

    def set_instances(self, vms: Collection[Instance]) -> None:
        """Put each VM's id and machine type on its node. Slurm pairs the lists in written order."""
        self._update(
            f"nodename={hostlist.compress(vm.name for vm in vms)}",
            f"InstanceId={','.join(vm.id for vm in vms)}",
            f"InstanceType={','.join(vm.machine_type for vm in vms)}",
        )

    def nodes_in_topology(self, name: str) -> set[str]:
        """Return the nodes of a topology of topology.yaml; none if it has not been loaded."""
        answer = self.show("topology", name, harmless="(?i)topology")
        lists = re.findall(r" Nodes=(\S+)", answer)
        return {node for hosts in lists for node in output.hosts(hosts)}

    def set_topology(self, names: Collection[str], places: str) -> None:
        for hosts in _hostlists(names):
            self._update(f"nodename={hosts}", f"Topology={places}")

    def notify(self, job: Job, text: str) -> None:
        """Print a line on the terminal of an srun or salloc."""
        self._change("notify", str(job.id), f"slurm-gcp: {one_line(text, 900)}")

    def set_start(self, jobs: Iterable[Job], moment: float | None) -> None:
        """Let pending jobs start at this moment, or with None at once."""
        self.update_jobs(jobs, StartTime=slurm_time(moment))

    def requeue(self, jobs: Iterable[int | str]) -> None:
        # Without Incomplete, a job that has just been cancelled or has ended would run again.
        # For a heterogeneous job, this complains of the components that are pending already.
        harmless = "is pending|already finished|Invalid job id"
        for some in _job_lists(map(str, jobs)):
            self._change("requeue", "Incomplete", some, harmless=harmless)

    def submit(self, *options: str) -> int:
        if self._read_only:
            raise ReadOnly("sbatch")
        # In a federation, the cluster's name follows the id.
        return int(self.commands.run("sbatch", "--parsable", *options).split()[-1].split(";")[0])

    def cancel(self, jobs: Iterable[Job]) -> None:
        if handles := [job.handle for job in jobs]:
            if self._read_only:
                raise ReadOnly("scancel")
            self.commands.run("scancel", *handles, harmless="already completing or completed")

    def release(self, jobs: Iterable[Job]) -> None:
        for some in _job_lists(job.handle for job in jobs):
            self._change("release", some, harmless="no longer pending|already finished|Invalid job")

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
            f"EndTime={slurm_time(end)}",
        ]
        begins = f"StartTime={slurm_time(start)}"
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

    def lend_addresses(self, nodes: Iterable[Node]) -> None:
        """Keep slurmctld from looking up nodes that never registered, and so have no address.

        Slurm may call a node that is forced down. Debian's build retries a failed look-up for
        ten seconds a node, and answers nobody meanwhile. The power-down takes the address away.
        """
        without = [node.name for node in nodes if not node.has_address]
        if without and self._nodes_report_addresses:
            for some in chunked(without, _NAMES_A_CALL):
                loopback = ",".join(["127.0.0.1"] * len(some))
                self._update(f"nodename={hostlist.fold(some)}", f"nodeaddr={loopback}")

    @cached_property
    def _nodes_report_addresses(self) -> bool:
        options = self.conf.words("SlurmctldParameters")
        return "cloud_reg_addrs" in options or (
            "cloud_dns" not in options and self.version >= (23, 11)
        )

    def _with_health_checks(self, nodes: dict[str, Node]) -> dict[str, Node]:
        for name, node in nodes.items() if self._health_checks else ():
            if node.reason.startswith(self._health_checks):
                nodes[name] = replace(node, of_health_check=True)
        return nodes

    def _update(self, *terms: str, harmless: str | None = None) -> None:
        self._change("update", *terms, harmless=harmless)

    def _change(self, *arguments: str, harmless: str | None = None) -> None:
        if self._read_only:
            raise ReadOnly(f"scontrol {' '.join(arguments)}")
        self.commands.run("scontrol", *arguments, harmless=harmless)


def as_reason(text: str) -> str:
    """Return a node's reason as Slurm is given it, and will give it back."""
    # scontrol would take a double quote at either end for quoting, and drop it.
    return one_line(text, _LONGEST_REASON).replace('"', "'")


def slurm_time(moment: float | None) -> str:
    # A local time would be ambiguous in the hour that repeats when the clocks go back.
    return "now" if moment is None else f"uts{int(moment)}"


def _job_lists(handles: Iterable[str]) -> Iterator[str]:
    batches = constrained_batches(
        map(_for_scontrol, handles), _LONGEST_ARGUMENT, get_len=lambda hosts: len(hosts) + 1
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
