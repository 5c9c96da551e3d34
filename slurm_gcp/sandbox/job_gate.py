"""Start jobs as soon as their nodes are up.

Slurm ends CONFIGURING on a fixed 30 s tick, or when a PrologSlurmctld ends. So each job's prolog
sleeps on a named pipe, and one thread that watches for all of them wakes it at the right moment.
Unlike fast_start's watcher it ends with the cluster, and knows which nodes will never boot.
"""

import threading
from collections.abc import Callable, Container
from importlib import resources
from pathlib import Path

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.slurm import prolog

_LOOK_INTERVAL = 0.05  # costs a folder listing
_ASK_INTERVAL = 0.2  # costs a Slurm command or two, and only while a job waits


class JobGate:
    """`ask` runs a Slurm command; `bootable` is a live view of the nodes."""

    def __init__(
        self,
        folder: Path,
        ask: Callable[..., str],
        bootable: Container[str],
    ) -> None:
        self._folder = folder
        self._ask = ask
        self._bootable = bootable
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
            pipes = prolog.waiting(self._folder)
            waiting = self._waiting_runs() if pipes and not self.is_bypassed else set()
            for pipe in pipes:
                if pipe.stem not in waiting:
                    prolog.wake(pipe)

    def _waiting_runs(self) -> set[str]:
        """Return the runs that wait for nodes which may yet come up."""
        try:
            runs = prolog.booting_runs(self._ask)
        except SlurmError:
            # The controller may be waiting for these very prologs. Its own tick still comes.
            return set()
        return {run for run, nodes in runs.items() if all(n in self._bootable for n in nodes)}
