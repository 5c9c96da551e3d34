"""The channel to a running sandbox: a socket in a folder that only its owner can enter."""

import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from slurm_gcp.model.errors import UsageError
from slurm_gcp.sandbox.faults import SandboxFault

_SOCKET = "control"
_MOST_BYTES = 2**20
_TIMEOUT = 30


class _Reply(msgspec.Struct):
    done: bool
    words: str


@contextmanager
def serving(folder: Path, act: Callable[[SandboxFault], str]) -> Iterator[None]:
    class Handler(socketserver.StreamRequestHandler):
        timeout = _TIMEOUT

        def handle(self) -> None:
            with suppress(OSError):  # The client has gone.
                try:
                    fault = msgspec.json.decode(self.rfile.readline(_MOST_BYTES), type=SandboxFault)
                    reply = _Reply(True, act(fault))
                except (UsageError, msgspec.DecodeError) as error:
                    reply = _Reply(False, str(error))
                self.wfile.write(msgspec.json.encode(reply) + b"\n")

    with socketserver.ThreadingUnixStreamServer(str(folder / _SOCKET), Handler) as server:
        server.daemon_threads = True
        (folder / _SOCKET).chmod(0o600)
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def send(folder: Path, fault: SandboxFault) -> str:
    """Have the sandbox in `folder` do it, and return what it says."""
    try:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(_TIMEOUT)
            channel.connect(str(folder / _SOCKET))
            channel.sendall(msgspec.json.encode(fault) + b"\n")
            with channel.makefile("rb") as answer:
                reply = msgspec.json.decode(answer.readline(_MOST_BYTES), type=_Reply)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(
            f"No sandbox of yours answers in {folder} ({error}). Start one: slurm-gcp sandbox"
        ) from None
    if not reply.done:
        raise UsageError(reply.words)
    return reply.words
