"""The process behind `Supervisor`. Run as a script; it needs only the standard library.

It reads one JSON request a line, and forks a keeper for each daemon. A keeper is a subreaper,
so whatever its daemon starts stays below it, however well that detaches. When the input ends,
even because the owner was killed, everything below this process is killed.
"""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_KILL_ALL = signal.SIGTERM
_STOP_DAEMON = signal.SIGUSR1
_KEEPER_SIGNALS = {_KILL_ALL, _STOP_DAEMON, signal.SIGCHLD}
_ENDING_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}

_libc = ctypes.CDLL(None)


def main(runtime_dir: str) -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: _end(runtime_dir))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    keepers: dict[str, int] = {}
    try:
        for line in sys.stdin:
            _serve(json.loads(line), keepers)
    except Exception:
        traceback.print_exc()
    finally:
        _end(runtime_dir)


def _end(runtime_dir: str) -> None:
    """Clean up and exit. A signal handler that merely raised could cut the cleaning short."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
    _kill_descendants()
    shutil.rmtree(runtime_dir, ignore_errors=True)
    os._exit(0)


def _serve(request: dict[str, Any], keepers: dict[str, int]) -> None:
    # A keeper is reaped only here, so its number cannot have passed to another process.
    action, name = request["action"], request["name"]
    if action == "stop":
        if name in keepers:
            os.kill(keepers[name], _STOP_DAEMON)
        return
    if name in keepers:
        os.kill(keepers[name], _KILL_ALL)
        os.waitpid(keepers.pop(name), 0)
    if action == "start":
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _KEEPER_SIGNALS | _ENDING_SIGNALS)
        keepers[name] = os.fork()
        if keepers[name] == 0:
            try:
                _keep(request)
            except OSError as error:
                _record_exit(request, str(error))
            finally:
                os._exit(0)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _keep(request: dict[str, Any]) -> None:
    """Run one daemon, and reap for it until nothing that it started is left."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    _prctl(_PR_SET_PDEATHSIG, _KILL_ALL)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    if signal.sigtimedwait({_KILL_ALL, _STOP_DAEMON}, max(0, request["not_before"] - time.time())):
        return
    daemon: int | None = _spawn(request)
    while (received := signal.sigwait(_KEEPER_SIGNALS)) != _KILL_ALL:
        if received == _STOP_DAEMON and daemon:
            os.kill(daemon, signal.SIGTERM)
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == daemon:
                    daemon = None
                    _record_exit(request, f"exit status {os.waitstatus_to_exitcode(ended[1])}")
        except ChildProcessError:
            return
    _kill_descendants()


def _spawn(request: dict[str, Any]) -> int:
    if scratch := request["scratch"]:
        shutil.rmtree(scratch, ignore_errors=True)
        Path(scratch).mkdir()
    return os.posix_spawn(
        request["argv"][0],
        request["argv"],
        request["env"],
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ],
        setpgroup=0,
        setsigmask=(),
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
    )


def _record_exit(request: dict[str, Any], how: str) -> None:
    Path(request["exit_file"]).write_text(how)


def _kill_descendants() -> None:
    """Kill parents before children, so that none lives to report another's death."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in _descendants():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for process in Path("/proc").iterdir():
        if process.name.isdigit():
            with contextlib.suppress(OSError, IndexError):  # it ended meanwhile
                parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
                children.setdefault(int(parent), []).append(int(process.name))
    family = [os.getpid()]
    for pid in family:
        family.extend(children.pop(pid, ()))
    return family[1:]


def _prctl(option: int, value: int) -> None:
    _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


if __name__ == "__main__":
    main(sys.argv[1])
