"""The product wired to the emulator and, if asked, to a private Slurm cluster."""

import sys
import sysconfig
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from slurm_gcp.config.load import load
from slurm_gcp.model.errors import UsageError
from slurm_gcp.sandbox.accounting import Accounting, accounting
from slurm_gcp.sandbox.cluster import PrivateCluster
from slurm_gcp.sandbox.emulator import Emulator
from slurm_gcp.sandbox.install import SlurmInstall
from slurm_gcp.sandbox.timers import SHORT, Timers

PROGRAMS = ("resume.py", "suspend.py", "slurmsync.py", "slurm-gcp")
_REPEAT = 'while :; do "$0"; sleep "$1"; done'


class Lab:
    """A context manager. `bin` holds the installed programs, with config.yaml beside them."""

    def __init__(self, folder: Path, project: str = "demo") -> None:
        self.folder = folder
        self.bin = folder / "bin"
        self.config_path = self.bin / "config.yaml"
        self.log_dir = folder / "log"
        self.state_dir = folder / "state"
        self._cleanup = ExitStack()
        self._slurm_bin_dir = folder / "no-slurm"
        self._config: Mapping[str, Any] = {}
        self.bin.mkdir(parents=True, exist_ok=True)
        for name in PROGRAMS:
            (self.bin / name).unlink(missing_ok=True)
            (self.bin / name).symlink_to(_installed(name))
        self.cloud = self._cleanup.enter_context(Emulator(project=project))
        self.cloud.write_key_file(folder / "key.json")

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def configure(self, config: Mapping[str, Any]) -> None:
        """Write config.yaml, with everything that reaches outside pointed into the lab."""
        self._config = config
        inside = {
            "compute_endpoint": self.cloud.url,
            "billing_endpoint": self.cloud.url,
            "tpu_endpoint": self.cloud.url,
            "google_app_cred_path": str(self.folder / "key.json"),
            "slurm_bin_dir": str(self._slurm_bin_dir),
            "slurm_log_dir": str(self.log_dir),
            "slurm_state_dir": str(self.state_dir),
            "output_dir": str(self.folder / "generated"),
            "metrics_file": None,
            "summary_dir": None,
        }
        draft = self.config_path.with_suffix(".new")
        draft.write_text(yaml.safe_dump({**config, **inside}, sort_keys=False))
        draft.replace(self.config_path)

    def use_slurm_programs(self, install: SlurmInstall) -> None:
        self._slurm_bin_dir = install.bin_dir
        self.configure(self._config)

    def start_accounting(self, install: SlurmInstall) -> Accounting:
        """Start slurmdbd. Pass its `settings` on to `start_slurm`."""
        return self._cleanup.enter_context(accounting(self.folder / "accounting", install))

    def start_slurm(
        self, install: SlurmInstall, *, timers: Timers = SHORT, **options: Any
    ) -> PrivateCluster:
        """Start a cluster whose hooks are ours, and in which each VM is a slurmd."""
        self.use_slurm_programs(install)
        options.setdefault("resume_program", self.bin / "resume.py")
        options.setdefault("suspend_program", self.bin / "suspend.py")
        config = load(self.config_path)[0]
        cluster = PrivateCluster(
            self.folder / "slurm", install, config=config, timers=timers, **options
        )
        self._cleanup.enter_context(cluster)
        self.cloud.on_start = lambda vm: cluster.boot(vm["name"])
        self.cloud.on_stop = lambda vm: self._halt(cluster, vm["name"])
        if timers.durations:
            self.cloud.set_durations(**timers.durations._asdict())
        if timers.sync_seconds:
            sync = self.bin / "slurmsync.py"
            cluster.start_daemon(
                "sync.timer", ["/bin/sh", "-c", _REPEAT, sync, str(timers.sync_seconds)]
            )
        return cluster

    def _halt(self, cluster: PrivateCluster, name: str) -> None:
        # A namesake in another zone may be the one that runs slurmd.
        running = (vm for vm in self.cloud.instances() if vm["status"] == "RUNNING")
        if not any(vm["name"] == name for vm in running):
            cluster.halt(name)


def _installed(name: str) -> Path:
    for folder in (Path(sysconfig.get_path("scripts")), Path(sys.argv[0]).resolve().parent):
        if (folder / name).is_file():
            return folder / name
    raise UsageError(f"{name} is not installed beside {sys.executable}. Install with pip.")
