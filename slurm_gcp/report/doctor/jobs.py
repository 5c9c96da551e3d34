"""Whether the running controller would take a job for the cloud nodes, and for the site's own."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from slurm_gcp.config.schema import Config
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.text import counted
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.nodes import Held
from slurm_gcp.slurm import hostlist, switches, topology_yaml, trial_jobs
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.controller import Slurm
from slurm_gcp.slurm.trial_jobs import TrialJob
from slurm_gcp.slurm.version import Version

_USABLE = frozenset(
    {"idle", "mixed", "allocated", "cloud", "powered_down", "planned", "dynamic_norm", "dynamic"}
)


def trial_jobs_accepted(config: Config, slurm: Slurm, held: Held) -> Iterator[Finding]:
    if not slurm.commands.find("sbatch"):
        return
    reserved = {node for reservation in slurm.reservations() for node in reservation.nodes}
    # Slurm rejects a trial job for any other node, though a real job would wait for it.
    usable = {
        name
        for name, node in held.states.items()
        if node.state - ({"not_responding"} if node.off else set()) <= _USABLE
    } - reserved
    jobs = list(trial_jobs.for_cloud_nodes(config, slurm.conf, usable))
    for job in trial_jobs.for_other_partitions(config, slurm.conf):
        inside = (n for n in usable if job.partition in held.resources[n].partitions)
        if sum(1 for _ in inside) >= job.nodes:
            jobs.append(job)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(partial(trial_jobs.rejection, slurm.commands), jobs))
    for job, words in zip(jobs, answers, strict=True):
        if words:
            yield _rejected(job, words)
    if jobs and not any(answers):
        yield Check("jobs", "partitions").ok(f"Slurm accepts {counted(len(jobs), 'test-only job')}")


def _rejected(job: TrialJob, words: str) -> Finding:
    check, problem = Check("jobs", job.partition), f"Slurm would reject {job}: {words}."
    if not trial_jobs.faults_the_files(words):
        return check.unknown(
            problem, "If a rule of yours is the cause, try `sbatch --test-only` as a user would."
        )
    fix = "Follow the advice of `slurm-gcp conf --dry-run`, and have slurmctld load the files."
    if job.nodeset:
        return check.failed(problem, fix)
    return check.warning(problem, f"Unless that partition's jobs must ask for more: {fix}")


def registered_nodes(
    config: Config, slurm: Slurm, nodes: Mapping[str, Node], version: Version
) -> Iterator[Finding]:
    """Judge the nodes that are in no file, under a tree that only files can fill."""
    conf = slurm.conf
    if conf.plugin("TopologyPlugin") != "tree" or switches.is_optional(conf):
        return
    if not (registered := {name for name, node in nodes.items() if "dynamic_norm" in node.state}):
        return
    # An older Slurm lists such a node under its switch, and still rejects its jobs.
    placed = switches.placed_in(slurm.show("topology")) if version >= (23, 11) else set()
    if missing := registered - placed:
        wait = "From Slurm 23.11 sync places them within five minutes. Before that, add"
        yield Check("jobs", hostlist.fold(missing)).failed(
            "These nodes are on no switch, so Slurm rejects their jobs.",
            f"{wait if config.enable_topology else 'Add'} TopoOptional to TopologyParam.",
        )


def saved_places(conf: SlurmConf, nodes: Mapping[str, Node]) -> Iterator[Finding]:
    """Judge the places that sync gave nodes, against the file that slurmctld will read next."""
    moved = [n.name for n in nodes.values() if n.topology.startswith(topology_yaml.OUR_PLACE)]
    path = topology_yaml.beside(conf.path)
    if moved and not topology_yaml.has_our_root(path):
        yield Check("slurm-conf", path.name).failed(
            f"{hostlist.fold(moved)} are placed below {topology_yaml.OUR_PLACE.rstrip(':')}, "
            f"which is not in {path}. The next reconfigure or restart will end slurmctld.",
            f"Put that back, or first run `{topology_yaml.FORGET_PLACES}`.",
        )
