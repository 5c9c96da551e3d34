"""The steps of an upgrade that no Ansible module does. It needs only the standard library.

prune FOLDER PROGRAM...     delete the builds that no program names and no process runs
save-state DATABASE         copy the state database
restore-state DATABASE      put that copy back, if the schema has changed since
"""

# ruff: noqa: TID251

import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

LOCK_SECONDS = 30
# Long enough for a hook that has just started to open the database.
HOOK_SECONDS = 30


def prune(folder: str, *programs: str) -> None:
    root = Path(folder)
    scripts = [path.read_bytes() for path in map(Path, programs) if path.exists()]
    for build in root.glob("builds/*"):
        python = os.fsencode(f"/builds/{build.name}/bin/python")
        if not (
            build.samefile(sys.prefix) or _runs(python) or any(python in text for text in scripts)
        ):
            shutil.rmtree(build)

    # The folder itself was the virtual environment, before there were builds.
    python = os.fsencode(root / "bin/python")
    is_replaced = all(os.fsencode(f"/{root.name}/builds/") in text for text in scripts)
    if (root / "pyvenv.cfg").exists() and is_replaced and not _runs(python):
        _remove_environment(root, python)


def _remove_environment(root: Path, python: bytes) -> None:
    for path in root.glob("bin/*"):
        is_venvs = path.name.lower().startswith(("python", "activate"))
        if is_venvs or (not path.is_symlink() and path.is_file() and python in path.read_bytes()):
            path.unlink()
    for name in ("lib", "include"):
        shutil.rmtree(root / name, ignore_errors=True)
    for path in (*root.glob("slurm_gcp-*.whl"), root / "lib64", root / "pyvenv.cfg"):
        path.unlink(missing_ok=True)


def save_state(database: str) -> None:
    os.umask(0o027)
    _copy_of(database).unlink(missing_ok=True)
    live = _open(database if Path(database).exists() else ":memory:")
    with live as source, _open(_copy_of(database)) as copy:
        _schema(source)  # backup() would wait for ever for a lock.
        source.backup(copy)


def restore_state(database: str) -> None:
    """Run it with the failed build's Python, once the old programs are back."""
    deadline = time.monotonic() + HOOK_SECONDS
    while True:
        hooks_have_ended = not _runs(os.fsencode(f"{sys.prefix}/bin/python"))
        if Path(database).exists():
            _undo_migration(database)
        if hooks_have_ended or time.monotonic() > deadline:
            return
        time.sleep(1)


def _undo_migration(database: str) -> None:
    # Through SQLite and not by replacing the file, which other processes have open.
    with _open(database) as live, _open(_copy_of(database)) as copy:
        if _schema(live) != _schema(copy):
            copy.backup(live)
            print("restored")


def _runs(python: bytes) -> bool:
    """Whether another process was started with this interpreter."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if int(path.parent.name) != os.getpid() and python in path.read_bytes().split(b"\0")[0]:
                return True
    return False


def _open(path: str | Path) -> "closing[sqlite3.Connection]":
    return closing(sqlite3.connect(path, timeout=LOCK_SECONDS))


def _schema(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _copy_of(database: str) -> Path:
    return Path(f"{database}.before-upgrade")


if __name__ == "__main__":
    step, *arguments = sys.argv[1:]
    try:
        {"prune": prune, "save-state": save_state, "restore-state": restore_state}[step](*arguments)
    except (OSError, sqlite3.Error) as error:
        sys.exit(f"{step} {arguments[0]}: {error}")
