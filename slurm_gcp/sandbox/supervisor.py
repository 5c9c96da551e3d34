"""Daemons that cannot outlive the program that started them."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from slurm_gcp.model.errors import SlurmError

_START_TIMEOUT = 60


class Supervisor:
    """Runs named daemons, each logging to `<log_dir>/<name>.log`.

    `start`, `stop` and `kill` return at once, may be called from any thread, and take effect
    in the order of the calls. The descriptors in `locks` stay open until every daemon is dead.
    """

    def __init__(self, log_dir: Path, locks: Sequence[int] = ()) -> None:
        self._log_dir = log_dir
        # Not $TMPDIR, which may be long: sockets live here, and their paths end at 107 bytes.
        self.runtime_dir = Path(tempfile.mkdtemp(prefix="sg", dir="/tmp"))
        self._reaper = subprocess.Popen(
            [sys.executable, "-IS", Path(__file__).with_name("reaper.py"), self.runtime_dir],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=log_dir,
            pass_fds=locks,
            start_new_session=True,  # Ctrl-C is for the owner, which may still need its daemons
        )
        self._requests: queue.SimpleQueue[dict[str, object] | None] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._send, name="supervisor", daemon=True)
        self._sender.start()

    def start(
        self,
        name: str,
        argv: Sequence[str | Path],
        env: Mapping[str, str],
        *,
        not_before: float = 0,
        scratch: Path | None = None,
    ) -> None:
        """Start a daemon in place of any of that name, with `scratch` as a new, empty folder."""
        self._exit_file(name).unlink(missing_ok=True)
        self._requests.put(
            {
                "action": "start",
                "name": name,
                "argv": argv,
                "env": dict(env),
                "not_before": not_before,
                "scratch": scratch,
                "log": self.log(name),
                "exit_file": self._exit_file(name),
            }
        )

    def stop(self, name: str) -> None:
        """Ask the daemon to end. What it started lives on."""
        self._requests.put({"action": "stop", "name": name})

    def kill(self, name: str) -> None:
        """Kill the daemon and all that it started, or cancel its start."""
        self._requests.put({"action": "kill", "name": name})

    def has_exited(self, name: str) -> bool:
        return self._exit_file(name).exists()

    def wait_until_ready(self, name: str, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while not is_ready():
            if self.has_exited(name):
                how = self._exit_file(name).read_text()
                raise SlurmError(f"{name} did not start ({how}):\n{tail(self.log(name))}")
            if time.monotonic() > deadline:
                raise SlurmError(
                    f"{name} was not ready after {_START_TIMEOUT} s:\n{tail(self.log(name))}"
                )
            time.sleep(0.05)

    def log(self, name: str) -> Path:
        return self._log_dir / f"{name}.log"

    def close(self) -> None:
        """Kill everything, remove the runtime folder, and wait until that is done."""
        self._requests.put(None)
        self._reaper.terminate()
        self._reaper.wait()
        self._sender.join()
        # The reaper has done this, unless it was ended before it had begun.
        with contextlib.suppress(OSError):
            self.runtime_dir.rmdir()

    def _exit_file(self, name: str) -> Path:
        return self.runtime_dir / f"{name}.exit"

    def _send(self) -> None:
        assert self._reaper.stdin
        with contextlib.suppress(BrokenPipeError), self._reaper.stdin as pipe:
            while request := self._requests.get():
                pipe.write(json.dumps(request, default=os.fspath).encode() + b"\n")
                pipe.flush()


def start_munged(supervisor: Supervisor, munged: Path) -> Path:
    """Start a munged with a new key, and return its socket, which only this user can reach."""
    key, socket = supervisor.runtime_dir / "munge.key", supervisor.runtime_dir / "munge.socket"
    key.touch(mode=0o600)
    key.write_bytes(os.urandom(128))
    argv = [*munged_argv(munged, key, supervisor.runtime_dir), "--foreground"]
    supervisor.start("munged", argv, {})
    supervisor.wait_until_ready("munged", key.with_suffix(".pid").exists)
    return socket


def munged_argv(munged: Path, key: Path, folder: Path) -> list[str]:
    """Return the command for a munged that listens on munge.socket in `folder`."""
    return [
        str(munged),
        "--force",  # it would rather have a socket that everybody can reach
        f"--key-file={key}",
        f"--socket={folder}/munge.socket",
        f"--pid-file={folder}/munge.pid",
        f"--seed-file={folder}/munge.seed",
    ]


def tail(log: Path, lines: int = 25) -> str:
    if not log.exists():
        return f"({log} was not written)"
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])
