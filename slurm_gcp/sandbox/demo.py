"""The demo. It sets each scene; all that follows is observed, and checked."""

import json
import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_gcp.config.names import node_names
from slurm_gcp.model.cloud import last_segment
from slurm_gcp.model.errors import SlurmGcpError
from slurm_gcp.model.text import one_line
from slurm_gcp.sandbox.cluster import PrivateCluster
from slurm_gcp.sandbox.environment import Environment
from slurm_gcp.sandbox.watcher import Tell, Watcher
from slurm_gcp.slurm import hostlist

NODESET = PARTITION = "mpi"
NODES = 4
_RETRY_SECONDS = 120
_SCRIPT = "srun printenv SLURMD_NODENAME; sleep 3"


class StoryFailed(SlurmGcpError):
    """What the demo set out to show did not happen."""


class Run(NamedTuple):
    """Where one job's VMs were, and the zones that refused them first."""

    zone: str
    model: str
    refused: set[str]


class Demo:
    """With no cluster, it calls resume and suspend as Slurm would."""

    def __init__(
        self,
        environment: Environment,
        cluster: PrivateCluster | None,
        announce: Callable[[str], None],
        tell: Tell,
    ) -> None:
        self._environment = environment
        self._cluster = cluster
        self._announce = announce
        self._watcher = Watcher(environment, cluster, NODESET, tell)
        self._jobs = 0

    def play(self) -> None:
        cloud = self._environment.cloud
        self._announce(f"Act 1. A job asks for {NODES} nodes, close together, on Spot VMs.")
        first = self._run_job()
        _expect(first.model == "SPOT", f"the first job's VMs were {first.model}, not Spot")

        self._announce(f"Act 2. {first.zone} runs dry, and the same job comes again.")
        cloud.exhaust(first.zone)
        second = self._run_job()
        _expect(first.zone in second.refused, f"{first.zone} refused nothing")
        _expect(second.zone != first.zone, f"the VMs were made in {first.zone} all the same")
        _expect(second.model == "SPOT", "the job left Spot while another zone still had some")

        self._announce("Act 3. Spot runs dry in every zone. The nodeset may fall back to standard.")
        cloud.exhaust(model="SPOT")
        third = self._run_job()
        _expect(second.zone in third.refused, f"{second.zone} refused nothing")
        _expect(third.model == "STANDARD", f"the last job's VMs were {third.model}, not standard")

        self._announce(
            f"VMs made: {len(cloud.created)}, deleted: {len(cloud.deleted)}, "
            f"left: {len(cloud.instances())}. Placement policies left: {len(cloud.policies())}."
            + ("" if self._cluster else " Sync deletes those, and it needs Slurm.")
        )

    def _run_job(self) -> Run:
        cloud, watcher = self._environment.cloud, self._watcher
        made_before, heard_before = len(cloud.created), len(watcher.events)
        self._jobs += 1
        if self._cluster:
            self._through_slurm(self._cluster)
        else:
            self._by_hand()
        self._watch(lambda: not watcher.vms, "the VMs to go")
        vms = cloud.created[made_before:]
        _expect(len(vms) == NODES, f"{len(vms)} VMs were made for {NODES} nodes")
        places = {
            (vm["zone"], vm["scheduling"]["provisioningModel"], *vm.get("resourcePolicies", ()))
            for vm in vms
        }
        zone, model, *policies = places.pop()
        _expect(bool(policies) and not places, "the VMs did not share a zone and a policy")
        events = watcher.events[heard_before:]
        _expect(
            any(event.kind == "created" for event in events),
            "resume did not record the VMs it made",
        )
        failures = (event for event in events if event.detail.get("cause") == "stockout")
        return Run(
            last_segment(zone), model, {z for event in failures for z in event.detail["zones"]}
        )

    def _through_slurm(self, cluster: PrivateCluster) -> None:
        watcher, options = self._watcher, ("-p", PARTITION, f"-N{NODES}")
        watcher.tell("you", f"sbatch {' '.join(options)} --wrap '{_SCRIPT}'")
        job = str(cluster.sbatch(*options, "--wrap", _SCRIPT))

        started: set[str] = set()

        def has_ended() -> bool:
            given_back = any("DOWN" in watcher.nodes[node] for node in started)
            _expect(not given_back or watcher.jobs[job] != "PENDING", f"job {job} lost its nodes")
            started.update(name for name, state in watcher.nodes.items() if "POWERING_UP" in state)
            return watcher.jobs[job] not in ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")

        self._watch(has_ended, f"job {job} to end")
        _expect(watcher.jobs[job] == "COMPLETED", f"job {job} ended as {watcher.jobs[job]}")
        lines = sorted((cluster.folder / f"slurm-{job}.out").read_text().splitlines())
        watcher.tell(f"job {job}", f"printed {' '.join(lines)}")
        hosts = {vm["name"] for vm in self._environment.cloud.created[-NODES:]}
        _expect(hosts <= set(lines), f"job {job} did not run on each of its VMs")
        self._watch(
            lambda: all("POWERED_DOWN" in state for state in watcher.nodes.values()),
            "the nodes to power down",
        )
        self._watch(lambda: not watcher.policies, "sync to delete the placement policy")

    def _by_hand(self) -> None:
        config = self._environment.config
        hosts = hostlist.compress(node_names(config, config.nodeset[NODESET])[:NODES])
        job = {"job_id": self._jobs, "partition": PARTITION}
        job |= {"nodes_alloc": hosts, "nodes_resume": hosts}
        file = self._environment.folder / "resume.json"
        file.write_text(json.dumps({"all_nodes_resume": hosts, "jobs": [job]}))
        self._command("resume", hosts, SLURM_RESUME_FILE=str(file))
        self._command("suspend", hosts, "--force")

    def _command(self, *argv: str, **variables: str) -> None:
        self._watcher.tell("you", f"slurm-gcp {' '.join(argv)}")
        complaints = self._environment.folder / "stderr"
        with (
            complaints.open("w") as stderr,
            subprocess.Popen(
                [self._environment.lab.bin / "slurm-gcp", *argv],
                env=self._environment.variables() | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            ) as process,
        ):
            try:
                self._watch(lambda: process.poll() is not None, f"{argv[0]} to end")
            finally:
                process.kill()
        self._watcher.look()
        _expect(not process.returncode, f"{argv[0]} failed: {one_line(complaints.read_text())}")

    def _watch(self, has_happened: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _RETRY_SECONDS
        self._watcher.look()
        while not has_happened():
            _expect(time.monotonic() < deadline, f"it waited {_RETRY_SECONDS} s for {what}")
            time.sleep(0.25)
            self._watcher.look()


def _expect(condition: bool, otherwise: str) -> None:
    if not condition:
        raise StoryFailed(f"The demo went wrong: {otherwise}.")
