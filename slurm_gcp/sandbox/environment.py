"""A configuration brought to life in a folder of its own: what the demo and the sandbox run on."""

import os
import re
import shlex
import tempfile
from contextlib import ExitStack, suppress
from importlib import resources
from pathlib import Path

from slurm_gcp.config.load import load
from slurm_gcp.config.schema import Config
from slurm_gcp.model.cloud import Json
from slurm_gcp.sandbox import fixtures, layout
from slurm_gcp.sandbox.cluster import SLURM_VARIABLES, PrivateCluster
from slurm_gcp.sandbox.fixtures import Choices
from slurm_gcp.sandbox.install import SlurmInstall
from slurm_gcp.sandbox.lab import Lab
from slurm_gcp.sandbox.scale_down import as_written, scale_down
from slurm_gcp.sandbox.slurm_conf import Settings, assignments, user_name
from slurm_gcp.sandbox.timers import INTERACTIVE, Timers
from slurm_gcp.state.files import Files
from slurm_gcp.state.store import State

FOLDER_VARIABLE = "SLURM_GCP_SANDBOX"
DEFAULT_ACCOUNT = "research"
DEMO_CHOICES = Choices({"mpi": "c2-standard-60", "cpu": "n2-standard-8", "gpu": "g2-standard-24"})

# Variables that lead to the user's own cluster, project or proxy, or change Slurm's commands.
_PERSONAL = f"(({'|'.join(SLURM_VARIABLES)}|GOOGLE_|GCE_)[A-Za-z0-9_]*|https?_proxy|HTTPS?_PROXY)"


def demo_config(most_nodes: int = 8, *, real_timers: bool = False) -> Config:
    with resources.as_file(resources.files("slurm_gcp.templates") / "sandbox-config.yaml") as path:
        return scale_down(load(path)[0], most_nodes, real_timers=real_timers)[0]


class Environment:
    """A context manager. It starts as the cloud alone; `start_slurm` adds the cluster."""

    def __init__(self, config: Config, choices: Choices, timers: Timers = INTERACTIVE) -> None:
        self.config = config
        self.timers = timers
        self.shapes = shapes = fixtures.choose_shapes(config, choices)
        self.sizes = {
            name: fixtures.size_of(nodeset, shapes[nodeset.instance_template].machine_type)
            for name, nodeset in config.nodeset.items()
        }
        with ExitStack() as cleanup:
            # Not $TMPDIR: a socket's path must be short, and slurm.conf cannot quote every name.
            made = tempfile.TemporaryDirectory(prefix="slurm-gcp-", dir="/tmp")
            self.folder = Path(cleanup.enter_context(made))
            self.lab = cleanup.enter_context(Lab(self.folder, config.project))
            self.cloud = self.lab.cloud
            self.invented = list(fixtures.furnish(self.cloud, config, shapes))
            self.lab.configure(as_written(config))
            state = State(load(self.lab.config_path)[0], Files(None))
            cleanup.callback(state.database.close)
            self.history = state.events
            # Without one, the commands would read the machine's own slurm.conf.
            conf = self.folder / "no-slurm.conf"
            conf.write_text("SlurmctldHost=sandbox\nResumeTimeout=60\n")
            self._cleanup = cleanup.pop_all()
        # Long enough to watch, and the least helpful of the ways in which Google may pick a zone.
        self.cloud.switches.operation_seconds = 1
        self.cloud.switches.regional_tries_one_zone = True
        self._path = [self.lab.bin]
        self._variables = {
            FOLDER_VARIABLE: str(self.folder),
            "SLURM_CONF": str(conf),
            "SLURM_CONFIG_YAML": str(self.lab.config_path),
        }

    def __enter__(self) -> "Environment":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def accounts(self) -> list[str]:
        """Return the accounts that accounting gives the user, the default one first."""
        limited = [account for _, account, _ in self.config.limits.levels() if account]
        limited += [name for budget in self.config.budgets.values() for name in budget.accounts]
        return list(dict.fromkeys([DEFAULT_ACCOUNT, *limited]))

    def start_slurm(
        self,
        install: SlurmInstall,
        *,
        accounting: bool = False,
        site_node: bool = False,
        **settings: str | int,
    ) -> PrivateCluster:
        """Start the cluster, and sync on a timer. `settings` go to slurm.conf."""
        home = self.folder / "slurm"
        home.mkdir()
        layout.write_gres_conf(home, self.config, self.sizes)
        nodes = layout.nodes(self.config, self.sizes)
        partitions = layout.partitions(self.config, self.timers)
        if site_node:
            nodes, partitions = layout.with_site_node(nodes, partitions)
        database = self._start_accounting(install) if accounting else {}
        cluster = self.lab.start_slurm(
            install,
            timers=self.timers,
            nodes=nodes,
            partitions=partitions,
            settings={**layout.settings(self.sizes), **database, **settings},
        )
        self.cloud.on_start = lambda vm: self._boot(cluster, vm)
        self._path = [self._divert_conf(install), self.lab.bin, cluster.bin_dir]
        self._variables["SLURM_CONF"] = str(cluster.conf)
        cluster.env = self.variables()
        return cluster

    def variables(self) -> dict[str, str]:
        """Return this process's environment, with Slurm and slurm-gcp pointed at the sandbox."""
        kept = {k: v for k, v in os.environ.items() if not re.fullmatch(_PERSONAL, k)}
        path = os.pathsep.join([*map(str, self._path), kept.get("PATH", os.defpath)])
        return kept | self._variables | {"PATH": path}

    def write_env_file(self) -> Path:
        """Write what gives any POSIX shell the same environment."""
        lines = [
            f"unset SLURM_CONF $(env | grep -Eo '^{_PERSONAL}')",
            *(f"export {name}={shlex.quote(value)}" for name, value in self._variables.items()),
            f'export PATH={shlex.quote(os.pathsep.join(map(str, self._path)))}:"$PATH"',
        ]
        path = self.folder / "env"
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def _start_accounting(self, install: SlurmInstall) -> Settings:
        database = self.lab.start_accounting(install)
        database.enrol(self.accounts)
        return database.settings

    def _divert_conf(self, install: SlurmInstall) -> Path:
        """Return a folder for PATH whose `slurm-gcp conf` sees a slurm.conf with no nodes yet.

        The running cluster cannot use what `conf` writes: each of its nodes needs its own port.
        """
        conf, launcher = self.folder / "generated/slurm.conf", self.folder / "front/slurm-gcp"
        settings = {
            "ClusterName": "sandbox",
            "SlurmctldHost": "localhost",
            "SlurmUser": user_name(),
            "PluginDir": install.plugin_dir,
            "SelectType": "select/cons_tres",
        }
        conf.parent.mkdir(exist_ok=True)
        conf.write_text("".join(f"{line}\n" for line in assignments(settings)))
        launcher.parent.mkdir()
        launcher.write_text(
            f'#!/bin/sh\n[ "$1" = conf ] && export SLURM_CONF={shlex.quote(str(conf))}\n'
            f'exec {shlex.quote(str(self.lab.bin / "slurm-gcp"))} "$@"\n'
        )
        launcher.chmod(0o755)
        return launcher.parent

    def _boot(self, cluster: PrivateCluster, vm: Json) -> None:
        cluster.boot(vm["name"])
        if cluster.is_broken(vm["name"]):
            words = "error: slurmd did not start, because of `slurm-gcp sandbox break-boot`\n"
            with suppress(LookupError):  # Deleted already.
                self.cloud.write_console(vm["name"], words)
