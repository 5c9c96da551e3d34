"""Start jobs as soon as their nodes are up.

Slurm ends CONFIGURING on a fixed 30 s tick, or when a PrologSlurmctld ends. So each job's prolog
sleeps on a named pipe, and one thread that watches for all of them wakes it at the right moment.
"""

import os
import threading
from collections.abc import Callable, Container
from importlib import resources
from pathlib import Path

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.slurm import hostlist, output

_LOOK_INTERVAL = 0.05  # costs a folder listing
_ASK_INTERVAL = 0.2  # costs a Slurm command or two, and only while a job waits


class JobGate:
    """`ask` runs a Slurm command; `bootable` and `booted` are live views of the nodes."""

    def __init__(
        self,
        folder: Path,
        ask: Callable[..., str],
        bootable: Container[str],
        booted: Container[str],
    ) -> None:
        self._folder = folder
        self._ask = ask
        self._bootable = bootable
        self._booted = booted
        self._closed = threading.Event()
        self.is_bypassed = False
        folder.mkdir()
        self.prolog = folder / "prolog"
        script = resources.files("slurm_gcp.templates") / "sandbox-prolog.sh"
        self.prolog.write_bytes(script.read_bytes())
        self.prolog.chmod(0o700)
        self._watcher = threading.Thread(target=self._watch, name="job-gate", daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()

    def _watch(self) -> None:
        pipes: list[Path] = []
        while not self._closed.wait(_ASK_INTERVAL if pipes else _LOOK_INTERVAL):
            pipes = list(self._folder.glob("*_*.*"))
            waiting = self._waiting_runs() if pipes and not self.is_bypassed else set()
            for pipe in pipes:
                if pipe.stem not in waiting:
                    _wake(pipe)

    def _waiting_runs(self) -> set[str]:
        """Return "job_restarts" for each job that waits for nodes which may yet come up."""
        try:
            listing = self._ask("squeue", "-hat", "CF", "-O", "JobID:_,RestartCnt: ,NodeList:")
            rows = (line.split() for line in listing.splitlines())
            runs = {row[0]: hostlist.expand(row[1]) for row in rows if len(row) == 2}
            up = self._up({n for nodes in runs.values() for n in nodes if n in self._booted})
        except SlurmError:
            # The controller may be waiting for these very prologs. Its own tick still comes.
            return set()
        return {
            run
            for run, nodes in runs.items()
            if not up.issuperset(nodes) and all(node in self._bootable for node in nodes)
        }

    def _up(self, nodes: set[str]) -> set[str]:
        if not nodes:
            return set()
        listing = self._ask("scontrol", "-ao", "show", "node", hostlist.compress(sorted(nodes)))
        unready = {"powering_up", "powered_down"}
        return {name for name, node in output.nodes(listing).items() if not node.state & unready}


def _wake(pipe: Path) -> None:
    try:
        os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        # Nobody reads it: the prolog is about to, or Slurm has killed it.
        if Path("/proc", pipe.suffix[1:]).exists():
            return
    pipe.unlink(missing_ok=True)
