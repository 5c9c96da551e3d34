"""Log files and stderr. Nothing here may need more than the standard library."""

import itertools
import logging
import os
import re
import sys
import syslog
from contextlib import suppress
from pathlib import Path

from slurm_gcp.cli.start import Start
from slurm_gcp.model.text import one_line
from slurm_gcp.state.files import Files

_FILES = {"resume": "resume.log", "suspend": "suspend.log", "sync": "slurmsync.log"}
_OTHERS = "slurm-gcp.log"
_LOG_DIR = re.compile(r"""^["']?slurm_log_dir["']?\s*:\s*["']?(/[^"'#\r\n]*)""", re.MULTILINE)

_ours = logging.getLogger("slurm_gcp")


def _lines(record: logging.LogRecord) -> list[str]:
    lines = [one_line(record.getMessage())]
    if record.exc_info:
        lines += logging.Formatter().formatException(record.exc_info).splitlines()
    return [line if line.isprintable() else one_line(line) for line in lines]


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError, ValueError):
            # Looked up each time, because a progress display takes stderr over.
            sys.stderr.write(prefix + "\n".join(_lines(record)) + "\n")


class _LogFile(logging.Handler):
    """Keeps lines until it is told where they go. What no file will take goes to syslog."""

    def __init__(self, invocation: str) -> None:
        super().__init__()
        self._invocation = invocation
        self._early: list[logging.LogRecord] | None = []
        self._descriptor: int | None = None

    @property
    def is_waiting(self) -> bool:
        return self._early is not None

    @property
    def has_news(self) -> bool:
        return bool(self._early)

    def open(self, folder: Path, name: str, files: Files) -> None:
        early, self._early = self._early or [], None
        try:
            self._descriptor = files.open(files.folder(folder) / name, os.O_WRONLY | os.O_APPEND)
        except OSError as error:
            _ours.warning("Logging to syslog: %s: %s.", folder / name, error.strerror)
        for record in early:
            self.emit(record)

    def emit(self, record: logging.LogRecord) -> None:
        if self._early is not None:
            self._early.append(record)
            return
        stamp = logging.Formatter().formatTime(record)
        lines = [f"{record.levelname}: [{self._invocation}] {line}" for line in _lines(record)]
        with suppress(OSError):
            if self._descriptor is not None:
                # One write to a file opened for appending is never mixed with another's.
                text = "".join(f"{stamp} {line}\n" for line in lines)
                os.write(self._descriptor, text.encode(errors="replace"))
                return
        syslog.openlog("slurm-gcp", syslog.LOG_PID, syslog.LOG_DAEMON)
        for line in lines:
            syslog.syslog(
                syslog.LOG_ERR if record.levelno > logging.INFO else syslog.LOG_INFO, line
            )


def begin(start: Start) -> None:
    _ours.handlers = [_Terminal(), _LogFile(start.invocation)]
    _ours.propagate = False
    set_verbosity(debug=False, trace=False)
    # The Google client logs things that we report ourselves.
    logging.getLogger().addHandler(logging.NullHandler())


def set_verbosity(*, debug: bool, trace: bool) -> None:
    _ours.setLevel(logging.DEBUG if debug else logging.INFO)
    logging.getLogger("slurm_gcp.trace").setLevel(logging.DEBUG if trace else logging.INFO)


def write_to(folder: Path, command: str, files: Files) -> None:
    for handler in _ours.handlers:
        if isinstance(handler, _LogFile) and handler.is_waiting:
            handler.open(folder, _FILES.get(command, _OTHERS), files)


def show_only_trouble() -> None:
    for handler in _ours.handlers:
        if isinstance(handler, _Terminal):
            handler.setLevel(logging.WARNING)


def write_nowhere() -> None:
    _ours.handlers = [handler for handler in _ours.handlers if not isinstance(handler, _LogFile)]


def end(start: Start) -> None:
    """If a script failed before it had its configuration, find a log file all the same."""
    waiting = any(isinstance(handler, _LogFile) and handler.has_news for handler in _ours.handlers)
    if waiting and start.command:
        write_to(_guess_folder(start.script), start.command, Files(None))


def _guess_folder(script: Path) -> Path:
    """Find slurm_log_dir with no YAML parser: the file or the parser may be what is broken."""
    named = [value for flag, value in itertools.pairwise(sys.argv) if flag == "--config"]
    places = [*named, os.environ.get("SLURM_CONFIG_YAML"), script.with_name("config.yaml")]
    for place in filter(
        None, [*places, "/etc/slurm-gcp/config.yaml", "/slurm/scripts/config.yaml"]
    ):
        with suppress(OSError), Path(place).open(encoding="utf-8-sig", errors="replace") as file:
            found = _LOG_DIR.search(file.read(2**23))
            return Path(found[1].strip() if found else "/var/log/slurm")
    return Path("/var/log/slurm")
