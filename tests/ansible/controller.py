"""A running controller with one node on premises and no word of the cloud, and Ansible for it."""

import contextlib
import json
import os
import pwd
import re
import sqlite3
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.sandbox.cluster import Nodes
from slurm_gcp.sandbox.lab import PROGRAMS

ROOT = Path(__file__).parents[2]
ROLES = ROOT / "ansible/roles"
TOOLS = Path(sysconfig.get_path("scripts"))


def ansible_environment(folder, roles=ROLES):
    return os.environ | {
        "PATH": f"{Path(__file__).parent}:{TOOLS}:{os.environ['PATH']}",
        "ANSIBLE_HOME": str(folder / "ansible-home"),
        "ANSIBLE_REMOTE_TMP": str(folder / "ansible-home/remote"),
        "ANSIBLE_ROLES_PATH": str(roles),
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_PYTHON_INTERPRETER": sys.executable,
        "ANSIBLE_NOCOLOR": "1",
        "LC_ALL": "C.UTF-8",
        "PIP_COMPILE": "false",
        # Ansible polls its workers a thousand times a second otherwise.
        "ANSIBLE_CONFIG": str(Path(__file__).with_name("ansible.cfg")),
    }


class Run(NamedTuple):
    status: int
    out: str

    @property
    def changes(self):
        assert self.status == 0, self.out
        return int(re.search(r"changed=(\d+)", self.out)[1])

    @property
    def failure(self):
        assert self.status, self.out
        return self.out.rpartition("FAILED! =>")[2]


class Controller:
    """`slurm_user` is an entry of passwd. Only root can name another than itself."""

    def __init__(self, world, slurm_user=None):
        self.world, self.prefix = world, world.folder / "root"
        self.slurm_user = slurm_user or pwd.getpwuid(os.getuid())
        self.units = world.folder / "units"
        for each in ("bin", "systemd"):
            (self.prefix / each).mkdir(parents=True)
        self.units.mkdir()
        world.setup(node_count_dynamic_max=2)
        self.cluster = world.start(more_nodes=[Nodes("rack1", cloud=False)])
        ports = self._write_the_sites_slurm_conf()
        self.config = yaml.safe_load(world.config_path.read_text())
        del self.config["google_app_cred_path"], self.config["output_dir"]
        self.config["slurm_state_dir"] = str(self.prefix / "state")
        self.config["slurm_log_dir"] = str(self.prefix / "log")
        self.config["cloud_parameters"] = {"suspend_timeout": 2}
        self.config["nodeset"]["n"]["node_conf"] = {"NodeAddr": "127.0.0.1", "Port": ports}
        self.config["partitions"]["main"]["partition_conf"] = {"SuspendTime": 3}
        self.variables = {
            "slurm_gcp_config": self.config,
            "slurm_gcp_credentials_file": str(world.folder / "key.json"),
            "slurm_gcp_user": self.slurm_user.pw_name,
            "slurm_gcp_python": sys.executable,
            "slurm_gcp_slurm_conf": str(self.cluster.conf),
            "slurm_gcp_venv": str(self.prefix / "venv"),
            "slurm_gcp_config_dir": str(self.prefix / "etc"),
            "slurm_gcp_command_dir": str(self.prefix / "bin"),
            "slurm_gcp_systemd_dir": str(self.prefix / "systemd"),
            "slurm_gcp_logrotate_dir": str(self.prefix / "logrotate"),
        }

    def _write_the_sites_slurm_conf(self):
        """Take the cloud out of the private cluster, and return the ports of its cloud nodes."""
        text = self.cluster.conf.read_text()
        cloudy = ("Resume", "Suspend", "NodeName=c-n", "PartitionName")
        lines = [line for line in text.splitlines() if not line.startswith(cloudy)]
        self.cluster.stop_controller()
        self.cluster.conf.write_text("\n".join([*lines, "PartitionName=local Nodes=rack1\n"]))
        if self.slurm_user.pw_uid != os.getuid():
            self._hand_the_controller_over()
        self.cluster.start_controller()
        self.cluster.boot("rack1")
        return re.search(r"NodeName=c-n.* Port=(\S+)", text)[1]

    def _hand_the_controller_over(self):
        """As at a site: slurmctld runs as SlurmUser, and slurmd and slurm.conf stay root's."""
        text, user = self.cluster.conf.read_text(), self.slurm_user
        self.cluster.halt("rack1")
        self.cluster.conf.write_text(text.replace("SlurmUser=root", f"SlurmUser={user.pw_name}"))
        state = Path(re.search(r"StateSaveLocation=(\S+)", text)[1])
        gate = Path(re.search(r"PrologSlurmctld=(\S+)", text)[1]).parent
        self.cluster.run("chown", "-R", user.pw_name, state, gate, self.cluster.controller_log)
        for folder in (self.cluster.folder, state.parent):
            os.chown(folder, -1, user.pw_gid)
            folder.chmod(0o750)

    def as_slurm_user(self, *argv):
        """Run one of the installed programs, which must succeed, and return its output."""
        user = self.slurm_user
        become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
        become = become if user.pw_uid != os.getuid() else []
        return self.cluster.run(*become, self.prefix / "venv/bin" / argv[0], *argv[1:])

    def add_lookalikes(self):
        """Give the site files of its own whose names resemble ours."""
        included = ("aws/cloud.conf", "cloud.conf.local", "cloud.conf.d/more.conf")
        for name in (*included, "cloud_topology.conf"):
            (self.cluster.folder / name).parent.mkdir(exist_ok=True)
            (self.cluster.folder / name).write_text("# The site's own.\n")
        with self.cluster.conf.open("a") as conf:
            conf.writelines(f"Include {self.cluster.folder / name}\n" for name in included)
        (self.cluster.folder / "topology.conf").write_text("Include cloud_topology.conf\n")

    def pretend_installed(self):
        """Put this environment's programs where the role would have installed them."""
        venv = self.prefix / "venv"
        (venv / "bin").mkdir(parents=True)
        for name in PROGRAMS:
            (venv / "bin" / name).symlink_to(TOOLS / name)
        (venv / "slurm-gcp.source").write_text(str(ROOT))
        self.variables["slurm_gcp_package"] = str(ROOT)

    def commands_with_a_fatal_reconfigure(self):
        """Return a slurm_bin_dir. Its first reconfigure lets sync run, and ends the controller."""
        real, folder = self.cluster.install, self.world.folder / "fatal/bin"
        folder.mkdir(parents=True)
        folder.with_name("sbin").symlink_to(real.sbin_dir)
        for program in real.bin_dir.glob("s*"):
            if program.name != "scontrol":
                (folder / program.name).symlink_to(program)
        (folder / "scontrol").write_text(
            f"""#!/bin/sh
            if [ "$1" = reconfigure ] && mkdir {folder}/once; then
                {self.prefix}/venv/bin/slurmsync.py
                set -- shutdown slurmctld
            fi
            exec {real.bin_dir}/scontrol "$@"
            """
        )
        (folder / "scontrol").chmod(0o755)
        return folder

    def play(self, *options, roles=ROLES, **variables):
        folder = self.world.folder
        play = {"hosts": "all", "gather_facts": False, "roles": ["slurm_gcp"]}
        (folder / "play.yml").write_text(json.dumps([play | {"vars": self.variables | variables}]))
        argv = [TOOLS / "ansible-playbook", "-i", "localhost,", "-c", "local", folder / "play.yml"]
        with (folder / "play.out").open("w+") as out:
            process = subprocess.Popen(
                [*argv, *options],
                env=ansible_environment(folder, roles) | {"UNITS": str(self.units)},
                umask=0o077,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
            )
            while process.poll() is None:
                self._serve_systemctl()
                time.sleep(0.1)
            out.seek(0)
            return Run(process.returncode, out.read())

    def _serve_systemctl(self):
        if (request := self.units / "slurmctld.start").exists():
            self.cluster.stop_controller()
            # systemd, too, reports success once the daemon has been started.
            with contextlib.suppress(SlurmError):
                self.cluster.start_controller()
            request.unlink()

    def nodes(self):
        return set(self.cluster.run("sinfo", "-haN", "-o", "%N").split())

    def files(self):
        """Return the content of all that the role configures."""
        paths = [*self.cluster.folder.glob("*.conf"), *self.prefix.glob("etc/*")]
        return {path.name: path.read_text() for path in paths}

    def installation(self):
        """Return the content, owner and mode of all that a failed upgrade must put back."""
        paths = [*self.cluster.folder.glob("*.conf"), *self.prefix.glob("etc/*")]
        paths += [self.prefix / "venv/bin" / name for name in PROGRAMS]
        return {
            path: (path.read_text(), path.owner(), path.group(), path.stat().st_mode)
            for path in [*paths, self.prefix / "venv/slurm-gcp.source"]
        }

    def schema(self):
        database = f"file:{self.prefix}/state/state.db?mode=ro"
        with contextlib.closing(sqlite3.connect(database, uri=True)) as connection:
            return connection.execute("PRAGMA user_version").fetchone()[0]

    def systemctl_calls(self):
        return (self.units / "calls").read_text().splitlines()
