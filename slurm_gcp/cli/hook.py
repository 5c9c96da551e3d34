"""The three scripts. Nothing here may need more than the standard library.

Slurm starts a hook with no environment to speak of, and before 23.02 with closed streams and
blocked signals. It removes the resume file when the hook exits, and may then kill its children.
"""

import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from slurm_gcp.cli import logs
from slurm_gcp.cli.start import Start, read_resume_file

log = logging.getLogger(__name__)


def run(command: str) -> NoReturn:
    # Start-up, a pass and a launch make many objects and little garbage. Deletes leave much.
    gc.set_threshold(20_000 if command == "suspend" else 300_000)
    if command == "sync":
        # Or a thread that has its answer from the cloud or SQLite waits 5 ms for one that computes.
        sys.setswitchinterval(0.0002)
    status = _run(command)
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)  # Taking the objects apart would only delay Slurm.


def _run(command: str) -> int:
    _repair_process()
    by_slurm = command != "sync" and _started_by_slurm()
    resume_file = read_resume_file() if command == "resume" else None
    # Whoever passes an option is not Slurm, and wants to see the result.
    if by_slurm and not {"--dry-run", "--json", "-h", "--help"} & {*sys.argv}:
        _detach()
    start = Start(command, Path(sys.argv[0]), by_slurm, resume_file)
    logs.begin(start)
    try:
        from slurm_gcp.cli.main import execute

        return execute(sys.argv[1:], start)
    except Exception:
        log.critical("%s failed before it could do its work.", start.script.name, exc_info=True)
        return 1
    finally:
        logs.end(start)


def _repair_process() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Otherwise the first file that we open would become a standard stream.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)


def _started_by_slurm() -> bool:
    bare = "SLURM_CONF" in os.environ and "PATH" not in os.environ
    return bare or os.environ.get("SLURM_RESUME_FILE", "").startswith("/proc/")


def _detach() -> None:
    """Carry on in a child that slurmctld neither waits for nor kills."""
    ready, readiness = os.pipe()
    if os.fork():
        os.close(readiness)
        os.read(ready, 1)  # Until the child is out of our process group.
        os._exit(0)
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    os.closerange(3, 4096)
