"""Watches Slurm, the history and the cloud, and tells each change once."""

import time
from collections.abc import Callable, Iterator, Mapping

from more_itertools import map_reduce

from slurm_gcp.model.cloud import Json, last_segment
from slurm_gcp.model.history import Event
from slurm_gcp.sandbox.cluster import PrivateCluster
from slurm_gcp.sandbox.environment import Environment
from slurm_gcp.slurm import hostlist

# Seconds since the start, who was seen, and what.
Tell = Callable[[float, str, str], None]
GONE = "gone"


class Watcher:
    def __init__(
        self, environment: Environment, cluster: PrivateCluster | None, nodeset: str, tell: Tell
    ) -> None:
        self._environment = environment
        self._cluster = cluster
        self._nodeset = nodeset
        self._tell = tell
        self._began = time.monotonic()
        self.events: list[Event] = []
        self.jobs: dict[str, str] = {}
        self.nodes = self._node_states()
        self.vms: dict[str, str] = {}
        self.policies: dict[str, str] = {}

    def tell(self, who: str, what: str) -> None:
        self._tell(time.monotonic() - self._began, who, what)

    def look(self) -> None:
        # Effects are read before their causes and told after them, so the order is never wrong.
        jobs, nodes = self._job_states(), self._node_states()
        vms = {vm["name"]: _vm_state(vm) for vm in self._environment.cloud.instances()}
        policies = {
            policy["name"]: _policy_state(policy) for policy in self._environment.cloud.policies()
        }
        events = self._environment.history.of_nodeset(self._nodeset)
        for state, names in _changes(self.jobs, jobs):
            self.tell("slurm", f"job {', '.join(names)}: {state}")
        for state, names in _changes(self.nodes, nodes):
            self.tell("slurm", f"{hostlist.fold(names)}: {state}")
        for event in events[len(self.events) :]:
            self.tell("slurm-gcp", ": ".join(filter(None, (event.nodes, _summary(event)))))
        for state, names in _changes(self.policies, policies):
            self.tell("cloud", f"policy {', '.join(names)}: {state}")
        for state, names in _changes(self.vms, vms):
            self.tell("cloud", f"{hostlist.fold(names)}: {state}")
        self.jobs, self.nodes, self.events = jobs, nodes, events
        self.vms, self.policies = vms, policies

    def _job_states(self) -> dict[str, str]:
        return self._listing("squeue", "-hat", "all", "-o", "%i %T")

    def _node_states(self) -> dict[str, str]:
        states = self._listing("sinfo", "-haN", "-O", "NodeList: ,StateComplete:")
        return {name: _plain(state) for name, state in states.items()}

    def _listing(self, *argv: str) -> dict[str, str]:
        lines = self._cluster.run(*argv).splitlines() if self._cluster else []
        return {words[0]: words[1] for words in map(str.split, lines)}


def _changes(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    changed = (name for name in {**before, **now} if before.get(name) != now.get(name))
    yield from map_reduce(changed, lambda name: now.get(name, GONE)).items()


def _plain(node_state: str) -> str:
    """Leave off the flags that every cloud node has, or has while it boots."""
    flags = node_state.upper().split("+")
    return "+".join(flag for flag in flags if flag not in ("CLOUD", "NOT_RESPONDING"))


def _summary(event: Event) -> str:
    """Leave off the cloud's own words, which say the same at length."""
    return event.message.removesuffix(f": {event.detail.get('words')}")


def _vm_state(vm: Json) -> str:
    status: str = vm["status"]
    if status != "RUNNING":
        return status
    policies = ", ".join(map(last_segment, vm.get("resourcePolicies", ())))
    return f"{status} in {last_segment(vm['zone'])}" + (f", policy {policies}" if policies else "")


def _policy_state(policy: Json) -> str:
    return str(policy.get("groupPlacementPolicy", {}).get("collocation", policy["status"]))
