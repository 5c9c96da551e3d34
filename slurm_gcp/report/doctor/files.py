"""The files and folders that the hooks need, as SlurmUser finds them."""

import os
import shlex
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from slurm_gcp.config.schema import Config
from slurm_gcp.model.text import some_of
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.slurm_user import SlurmUser
from slurm_gcp.slurm import generated, site_conf, topology_yaml

LOGS = ("resume.log", "suspend.log", "slurmsync.log", "slurm-gcp.log")
_STATE = ("state.db", "state.db-wal", "state.db-shm", "claims", "consoles", "locks", "locks/*")


def readable(check: Check, user: SlurmUser, path: Path) -> Finding:
    obstacle = user.obstacle("r", path)
    if obstacle is None:
        return check.ok(f"{user.name} can read it")
    return denied(check, user, "read", path, obstacle)


def key_file(user: SlurmUser, path: Path) -> Finding:
    check = Check("key-file", path.name)
    finding = readable(check, user, path)
    if finding.status == "ok" and _anyone_may_read(path):
        return check.warning(
            f"Every user of this host can read {path}, and create VMs with it.",
            f"Give it to {user.name}, and run `chmod o= {shlex.quote(str(path))}`.",
        )
    return finding


def boot_scripts(user: SlurmUser, folder: Path) -> Iterator[Finding]:
    check = Check("boot-scripts", "slurm_scripts_dir")
    patterns = ("startup.sh", "startup.d", "startup.d/[!.]*", "startup.d/*/[!.]*")
    for path in (path for pattern in patterns for path in sorted(folder.glob(pattern))):
        if obstacle := user.obstacle("r", path):
            yield denied(check, user, "read", path, obstacle)
            return


def _anyone_may_read(path: Path) -> bool:
    way_is_open = all(folder.stat().st_mode & stat.S_IXOTH for folder in path.resolve().parents)
    return way_is_open and bool(path.stat().st_mode & stat.S_IROTH)


def denied(check: Check, user: SlurmUser, verb: str, path: Path, obstacle: Path) -> Finding:
    problem, quoted = f"{user.name} cannot {verb} {path}", shlex.quote(str(obstacle))
    if obstacle != Path(os.path.realpath(path)):
        fix = f"Let {user.name} enter {obstacle}, or move what it needs out of there."
        return check.failed(f"{problem}, because it cannot enter {obstacle}.", fix)
    fixes = {
        "read": f"chown {user.name} {quoted}; chmod u+r {quoted}",
        "run": f"chmod 755 {quoted}",
    }
    return check.failed(f"{problem}.", f"Run `{fixes[verb]}`.")


def folders(config: Config, slurm_conf: Path, user: SlurmUser) -> Iterator[Finding]:
    yield _folder(user, "slurm_log_dir", Path(config.slurm_log_dir), LOGS)
    yield _folder(user, "slurm_state_dir", Path(config.slurm_state_dir), _STATE)
    if config.metrics_file and Path(config.metrics_file).parent != Path(config.slurm_state_dir):
        yield _folder(user, "metrics_file", Path(config.metrics_file).parent)
    if config.summary_dir:
        yield _folder(user, "summary_dir", Path(config.summary_dir))
    # Sync rewrites no file under topology.yaml.
    if config.enable_topology and topology_yaml.author(slurm_conf) is None:
        yield _topology_folder(config, slurm_conf, user)


def _topology_folder(config: Config, slurm_conf: Path, user: SlurmUser) -> Finding:
    path = generated.folder(config, slurm_conf) / generated.TOPOLOGY_CONF
    state = Path(config.slurm_state_dir)
    if site_conf.same_file(path, state / path.name):
        return _folder(user, "output_dir", state)
    finding = _folder(user, "output_dir", path.parent)
    fix = f"Run `slurm-gcp conf` as root. It makes {path.name} a link into {state}."
    return finding if finding.status == "ok" else replace(finding, fix=fix)


def _folder(user: SlurmUser, key: str, folder: Path, patterns: Sequence[str] = ()) -> Finding:
    check = Check("folders", key)
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not os.path.isdir(nearest):  # noqa: PTH112 (Path's can raise)
        return check.failed(f"{nearest} is not a folder.", f"Move it away, or change {key}.")
    if obstacle := user.obstacle("wx", nearest):
        if obstacle != Path(os.path.realpath(nearest)):
            return denied(check, user, "write in", nearest, obstacle)
        return check.failed(
            f"{user.name} cannot {'write in' if nearest == folder else 'create'} {folder}.",
            f"Run `install -d -o {user.name} {shlex.quote(str(folder))}`.",
        )
    ours = (path for pattern in patterns for path in folder.glob(pattern))
    # SQLite's side files come and go.
    if spoilt := [str(path) for path in ours if not user.may("rw", path) and path.exists()]:
        return check.failed(
            f"{user.name} cannot write {some_of(spoilt)}.",
            f"Run `chown -R {user.name} {shlex.join(spoilt)}`, and let the owner write.",
        )
    return check.ok(f"{user.name} can write there")
