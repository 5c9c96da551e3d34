"""Going on from the last good copy of a configuration that no longer loads."""

import os
import pwd
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from slurm_gcp.config.layout import file_of, folder_of
from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import ConfigError
from slurm_gcp.model.text import clock_time
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.controller import Slurm
from slurm_gcp.state.handover import shared_folder
from slurm_gcp.state.last_good import Copy, path_of_copy

_STATE_DIR = re.compile(
    r"""^[^#\n]*?\bslurm_state_dir["']?[ \t]*:[ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s,}]+))""",
    re.MULTILINE,
)


class Fallback(NamedTuple):
    source: Path
    config: Config
    # For the log and for `status`.
    message: str


def last_good(sources: list[Path], error: ConfigError) -> Fallback:
    """Return the copy of the first of these files that has one, or raise the error."""
    for source in map(file_of, sources):
        for folder in _folders(source):
            with suppress(OSError, ValueError), path_of_copy(folder, source).open("rb") as file:
                copy = msgspec.json.decode(file.read(), type=Copy)
                _become_owner(os.fstat(file.fileno()))
                message = (
                    f"The configuration does not load: {error} Until it is fixed, no VM is "
                    f"created, and the rest goes on from the copy of {clock_time(copy.saved)}."
                )
                return Fallback(source, copy.current.config, message)
    raise error


def _folders(source: Path) -> Iterator[Path]:
    # The file that names the state folder is the one that is broken, so no parser can help.
    with suppress(OSError), source.open(encoding="utf-8-sig", errors="replace") as file:
        if named := _STATE_DIR.search(file.read(2**20).replace("\0", "")):
            yield folder_of(source) / next(filter(None, named.groups()))
    yield Path(Config(project="", slurm_cluster_name="").slurm_state_dir)
    if shared := shared_folder(Slurm(Commands(None)).conf.get("StateSaveLocation")):
        yield shared


def _become_owner(owner: os.stat_result) -> None:
    """The copy names programs to run, and the slurm user can edit it. So root must not obey it."""
    if os.geteuid() == 0 and owner.st_uid:
        groups = [owner.st_gid]
        with suppress(KeyError):
            groups = os.getgrouplist(pwd.getpwuid(owner.st_uid).pw_name, owner.st_gid)
        os.setgroups(groups)
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
