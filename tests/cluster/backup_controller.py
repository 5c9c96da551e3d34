"""A backup slurmctld, as if on a second machine: its own host name, address and state folder."""

import os
import subprocess

import pytest

from slurm_gcp.sandbox import network
from slurm_gcp.slurm import conf_file
from tests.harness import Result

ADDRESS = "127.0.0.2"
# Slurm listens on the address of its host name, and this name is ADDRESS with no look-up.
HOST = "0x7f000002"
_AS_SELF = [] if os.getuid() == 0 else ["--map-current-user", "--keep-caps"]
_UNSHARE = ["/usr/bin/unshare", *_AS_SELF, "--uts", "--mount"]
_ENTER = """
hostname "$1"; mount -n --bind "$2" "$3"; [ ! "$4" ] || mount -n --bind "$4" "$5"
shift 5; exec "$@"
"""


class BackupController:
    """Joins a started world. Both controllers read the same slurm.conf and config.yaml."""

    def __init__(self, world):
        if not network.can_bind_to_loopback():
            pytest.skip("Two controllers share a port only if each listens on its own address.")
        if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
            pytest.skip("This machine allows no namespaces.")
        self._world, cluster = world, world.cluster
        self.state_dir = world.folder / "backup-state"
        for folder in (world.state_dir, self.state_dir):
            folder.mkdir(mode=0o700, exist_ok=True)

        cluster.stop_controller()
        with cluster.conf.open("a") as conf:
            # A command that finds the backup standing by sleeps for half this timeout.
            conf.write(f"SlurmctldHost={HOST}({ADDRESS})\nSlurmctldTimeout=10\n")
        cluster.start_controller()
        self._starts = 0
        self._start()

    def take_over(self):
        """Have the primary end, and wait until the backup is in charge."""
        self._world.scontrol("takeover")
        self._world.cluster.stop_controller()
        self._until_served()

    def hand_back(self):
        """Put the primary in charge again, with the backup standing by."""
        # Told by a returning primary, Slurm 26.05 may give way before it has saved its state.
        self._world.cluster.stop_daemon(f"backup{self._starts}")
        self._world.cluster.start_controller()
        self._start()
        self._until_served()

    def cli(self, *argv):
        """Run `slurm-gcp` on the backup's machine."""
        command = [*self._enter(), self._world.bin / "slurm-gcp", *map(str, argv)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return Result(done.returncode, done.stdout, done.stderr)

    def _start(self):
        world, cluster = self._world, self._world.cluster
        # A new name each time, so that hooks which the last one left running live on.
        self._starts += 1
        # A slurmctld ends the one whose id it finds in the pid file.
        pid_file = world.folder / "backup.pid"
        pid_file.touch()
        enter = self._enter(pid_file, conf_file.read(cluster.conf).get("SlurmctldPidFile"))
        cluster.start_daemon(
            f"backup{self._starts}", [*enter, cluster.install.sbin_dir / "slurmctld", "-D"]
        )
        world.until(lambda: f"{HOST} is UP" in self._ping(), "the backup answers")

    def _enter(self, own_file="", shared_file=""):
        mounts = [self.state_dir, self._world.state_dir, own_file, shared_file]
        return [*_UNSHARE, "sh", "-ec", _ENTER, "sh", HOST, *mounts]

    def _ping(self):
        return self._world.cluster.run("scontrol", "ping", check=False)

    def _until_served(self):
        self._world.until(lambda: self._world.cluster.run("sinfo", check=False), "sinfo answers")
