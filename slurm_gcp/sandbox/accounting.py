"""A private MariaDB and slurmdbd, for a private cluster that enforces associations.

with accounting(tmp_path / "accounting", install) as database:
    database.add_account("physics")
    database.add_user("ada", account="physics")
    with PrivateCluster(..., settings=database.settings) as cluster:
"""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.sandbox import network, packages, slurm_conf
from slurm_gcp.sandbox.install import SlurmInstall, SlurmUnavailable
from slurm_gcp.sandbox.slurm_conf import Settings
from slurm_gcp.sandbox.supervisor import Supervisor, start_munged

CLUSTER_NAME = "sandbox"


@dataclass(frozen=True)
class Accounting:
    settings: Settings
    bin_dir: Path
    conf: Path

    def sacctmgr(self, *args: str) -> str:
        """Works with or without a running controller."""
        return _run(self.bin_dir / "sacctmgr", "-inP", *args, env={"SLURM_CONF": self.conf})

    def add_account(self, name: str, *options: str) -> None:
        self.sacctmgr("add", "account", name, *options)

    def add_user(self, name: str, *options: str, account: str) -> None:
        self.sacctmgr("add", "user", name, f"Account={account}", *options)

    def enrol(self, accounts: Sequence[str]) -> None:
        """Add the accounts, and let this user submit under each. The first is the default."""
        user = slurm_conf.user_name()
        # The account root is there from the start.
        for account in dict.fromkeys(name.lower() for name in accounts if name.lower() != "root"):
            self.add_account(account)
            self.add_user(user, account=account)
        self.sacctmgr("modify", "user", user, "set", f"DefaultAccount={accounts[0]}")


@contextlib.contextmanager
def accounting(folder: Path, install: SlurmInstall) -> Iterator[Accounting]:
    """Yield an Accounting that knows the cluster, and no account or user but root."""
    if not (install.sbin_dir / "slurmdbd").exists():
        raise SlurmUnavailable(f"Accounting needs slurmdbd in {install.sbin_dir}. Install it.")
    folder.mkdir(mode=0o700, parents=True)
    with contextlib.ExitStack() as stack:
        claim = stack.enter_context(contextlib.closing(network.PortClaim(2)))
        supervisor = stack.enter_context(contextlib.closing(Supervisor(folder, claim.locks)))
        database_port, dbd_port = claim.ports
        munge = start_munged(supervisor, install.munged)
        password = _start_mariadb(supervisor, database_port)

        common: Settings = {
            "AuthType": "auth/munge",
            "AuthInfo": f"socket={munge}",
            "PluginDir": install.plugin_dir,
        }
        _write(
            folder / "slurmdbd.conf",
            common,
            DbdHost="localhost",
            DbdPort=dbd_port,
            CommunicationParameters="NoInAddrAny" if network.can_bind_to_loopback() else None,
            SlurmUser=slurm_conf.user_name(),
            PidFile=supervisor.runtime_dir / "slurmdbd.pid",
            StorageType="accounting_storage/mysql",
            StorageHost=network.LOOPBACK,
            StoragePort=database_port,
            StorageUser="slurm",
            StoragePass=password,
        )
        settings: dict[str, str | int | Path] = {
            "ClusterName": CLUSTER_NAME,
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": network.LOOPBACK,
            "AccountingStoragePort": dbd_port,
            # The cluster has a munged of its own; this names the one for talking to slurmdbd.
            "AccountingStoragePass": munge,
            "AccountingStorageEnforce": "associations",
        }
        conf = folder / "slurm.conf"
        _write(conf, common, SlurmctldHost="localhost", SlurmctldPort=dbd_port, **settings)
        supervisor.start(
            "slurmdbd", [install.sbin_dir / "slurmdbd", "-D"], {"SLURM_CONF": str(conf)}
        )
        supervisor.wait_until_ready("slurmdbd", lambda: is_listening(dbd_port))

        database = Accounting(settings, install.bin_dir, conf)
        database.sacctmgr("add", "cluster", CLUSTER_NAME)
        yield database


def _start_mariadb(supervisor: Supervisor, port: int) -> str:
    """Start a server on loopback with one user, slurm, and return that user's password."""
    try:
        usr = packages.cached("mariadb", ["mariadb-server-core"]) / "usr"
    except packages.PackageError as error:
        raise SlurmUnavailable(f"Accounting needs MariaDB, and {error}.") from None
    data = supervisor.runtime_dir / "mariadb"
    data.mkdir()
    password = os.urandom(16).hex()
    share = next(usr.glob("share/*/english")).parent
    # All that mariadb-install-db does for us, without the packages which that script needs.
    [system_tables] = share.glob("*_system_tables.sql")
    (data / "tables.sql").write_text(
        f"CREATE DATABASE mysql;\nUSE mysql;\n{system_tables.read_text()}"
    )
    (data / "user.sql").write_text(
        f"GRANT ALL ON *.* TO slurm@'{network.LOOPBACK}' IDENTIFIED BY '{password}';\n"
    )
    server: list[str | Path] = [
        usr / "sbin/mariadbd",
        "--no-defaults",
        f"--user={slurm_conf.user_name()}",
        f"--basedir={usr}",
        f"--lc-messages-dir={share}",
        f"--datadir={data}",
        f"--tmpdir={data}",
        "--innodb-log-file-size=8M",
        "--innodb-flush-log-at-trx-commit=0",
    ]
    with (data / "tables.sql").open() as statements:
        _run(*server, "--bootstrap", stdin=statements)
    server += [
        f"--init-file={data}/user.sql",
        f"--socket={data}/socket",
        f"--bind-address={network.LOOPBACK}",
        f"--port={port}",
        "--skip-name-resolve",
    ]
    supervisor.start("mariadbd", server, {})
    supervisor.wait_until_ready("mariadbd", lambda: is_listening(port))
    return password


def _write(path: Path, common: Settings, **settings: str | int | Path | None) -> None:
    path.touch(mode=0o600)
    path.write_text("\n".join(slurm_conf.assignments(common, settings)) + "\n")


def _run(*argv: str | Path, **options: Any) -> str:
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120, **options)
    if done.returncode:
        raise SlurmError(f"{' '.join(map(str, argv))} failed: {done.stdout}{done.stderr}")
    return str(done.stdout)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((network.LOOPBACK, port)) == 0
