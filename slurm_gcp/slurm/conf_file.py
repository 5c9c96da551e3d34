"""slurm.conf and the files that it includes, read without asking the controller."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from slurm_gcp.config.names import short_name
from slurm_gcp.model.errors import SlurmError

MAX_BYTES = 64 * 2**20
# Lines and settings together.
MAX_PARTS = 2_000_000
MAX_FILES = 10_000
MAX_INCLUDE_DEPTH = 32
_LONGEST_PATH = 4096

_USUAL_PLACES = (
    "/etc/slurm/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/usr/local/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    # Where a configless slurmd keeps its copy.
    "/run/slurm/conf/slurm.conf",
    "/var/spool/slurmd/conf-cache/slurm.conf",
)
# After one of these keys, the rest of the line describes the thing that it names.
RECORDS = frozenset(
    {"nodename", "nodeset", "partitionname", "downnodes", "frontendname", "poweraction"}
)
_OLD_CONTROLLER_KEYS = (("ControlMachine", "ControlAddr"), ("BackupController", "BackupAddr"))
_PAIR = re.compile(r'\s*([\w.]+)\s*[-*+/]?=\s*(?:"([^"]*)"(?!\S)|(\S*))')
_INCLUDE = re.compile(r"\s*include\s+(\S+)", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(.)")


# Texts to read in place of files, which need not exist yet.
Texts = Mapping[Path, str]


class Setting(NamedTuple):
    """`key` is spelled as in the file. `rest` follows the name on a node or partition line."""

    key: str
    value: str
    file: Path
    line: int
    rest: str = ""

    @property
    def attributes(self) -> dict[str, str]:
        """Return the other settings of a node or partition line, by lower-case key."""
        return {key.lower(): value for key, value, _ in _pairs(self.rest)}


class Include(NamedTuple):
    """`name` is as written, and `path` the file that it means, whether or not that exists."""

    name: str
    path: Path
    file: Path
    line: int


class Line(NamedTuple):
    """All the settings of one line, by lower-case key."""

    values: dict[str, str]
    file: Path
    line: int


class ControllerHost(NamedTuple):
    """One slurmctld. It has several names if another program moves it from host to host."""

    names: tuple[str, ...]
    address: str
    # The setting that gives the address.
    source: Setting


class SlurmConf(Struct, frozen=True, dict=True):
    path: Path
    # In the order in which Slurm meets them.
    settings: tuple[Setting, ...]
    # A sentence for each Include that could not be followed.
    skipped: tuple[str, ...] = ()
    included: tuple[Include, ...] = ()

    def get(self, key: str) -> str | None:
        """Return a setting's value, whatever the case of its key. As in Slurm, the last wins."""
        found = self.find(key)
        return found[-1].value if found else None

    def find(self, key: str) -> list[Setting]:
        return list(self._by_key.get(key.lower(), ()))

    def words(self, key: str) -> dict[str, str]:
        """Return the options of a setting such as SlurmctldParameters, in lower case."""
        options = filter(None, (self.get(key) or "").lower().split(","))
        return dict(option.partition("=")[::2] for option in options)

    def plugin(self, key: str) -> str:
        """Return a plugin's name without its kind, which slurm.conf may leave out."""
        return (self.get(key) or "").lower().rpartition("/")[2]

    @property
    def lines(self) -> Iterator[Line]:
        """Yield the settings line by line, which is how gres.conf and topology.conf mean them."""
        for place, settings in groupby(self.settings, lambda setting: (setting.file, setting.line)):
            values: dict[str, str] = {}
            for setting in settings:
                values |= {setting.key.lower(): setting.value} | setting.attributes
            yield Line(values, *place)

    @cached_property
    def controllers(self) -> list[str]:
        """Return a short host name for each controller, the primary first."""
        return [host.names[0] for host in self.controller_hosts]

    @cached_property
    def controller_hosts(self) -> list[ControllerHost]:
        entries = [
            (setting, setting.value.partition("(")[2].rstrip(")"), setting)
            for setting in self.find("SlurmctldHost")
        ]
        if not entries:
            for host_key, address_key in _OLD_CONTROLLER_KEYS:
                for host in self.find(host_key)[-1:]:
                    source = (self.find(address_key) or [host])[-1]
                    entries.append((host, self.get(address_key) or "", source))
        hosts = []
        for host, address, source in entries:
            if names := [name for name in host.value.partition("(")[0].split(",") if name]:
                short = tuple(map(short_name, names))
                hosts.append(ControllerHost(short, address or names[0], source))
        return hosts

    @cached_property
    def partitions(self) -> dict[str, dict[str, str]]:
        """Return each partition's settings by lower-case key, with the defaults before it."""
        defaults: dict[str, str] = {}
        partitions: dict[str, dict[str, str]] = {}
        for setting in self.find("PartitionName"):
            if setting.value.upper() == "DEFAULT":
                defaults |= setting.attributes
            else:
                partitions.setdefault(setting.value, defaults | setting.attributes)
        return partitions

    @cached_property
    def _by_key(self) -> dict[str, list[Setting]]:
        by_key: dict[str, list[Setting]] = {}
        for setting in self.settings:
            by_key.setdefault(setting.key.lower(), []).append(setting)
        return by_key


def find_slurm_conf() -> Path | None:
    """Return `$SLURM_CONF`, whether or not it exists, or else the first of the usual places."""
    if named := os.environ.get("SLURM_CONF"):
        return Path(named)
    return next((Path(place) for place in _USUAL_PLACES if os.access(place, os.F_OK)), None)


def read(path: Path, planned: Texts | None = None) -> SlurmConf:
    reader = _Reader(path.parent, planned or {})
    try:
        reader.read(path, parents=())
    except OSError as error:
        raise SlurmError(
            f"Cannot read {path}: {error.strerror}. Set SLURM_CONF to the cluster's slurm.conf."
        ) from None
    return SlurmConf(path, tuple(reader.settings), tuple(reader.skipped), tuple(reader.included))


def read_if_there(path: Path, planned: Texts | None = None) -> SlurmConf:
    """Read a file that a site need not have, such as gres.conf."""
    there = os.access(path, os.F_OK) or path in (planned or {})
    return read(path, planned) if there else SlurmConf(path, ())


class _Reader:
    def __init__(self, folder: Path, planned: Texts) -> None:
        self.settings: list[Setting] = []
        self.skipped: list[str] = []
        self.included: list[Include] = []
        self._planned = {os.path.realpath(path): text for path, text in planned.items()}
        self._folder = folder
        self._cluster = ""
        self._bytes_left = MAX_BYTES
        self._parts_left = MAX_PARTS

    def read(self, path: Path, parents: tuple[str, ...]) -> None:
        for number, line in _lines(self._text(path)):
            if include := _INCLUDE.match(line):
                self._include(include[1], path, number, parents)
                continue
            for key, value, end in _pairs(line):
                if key.lower() in RECORDS:
                    self.settings.append(Setting(key, value, path, number, line[end:]))
                    break
                if key.lower() == "clustername":
                    self._cluster = value.lower()
                self.settings.append(Setting(key, value, path, number))

    def _is_planned(self, path: Path) -> bool:
        return (
            bool(self._planned)
            and "\0" not in str(path)
            and os.path.realpath(path) in self._planned
        )

    def _text(self, path: Path) -> str:
        if self._is_planned(path):
            return self._planned[os.path.realpath(path)]
        with path.open("rb") as file:
            data = file.read(self._bytes_left + 1)
        self._bytes_left -= len(data)
        self._parts_left -= data.count(b"\n") + data.count(b"=")
        if self._bytes_left < 0 or self._parts_left < 0:
            raise SlurmError(
                f"{path}: slurm.conf and its includes may have at most {MAX_BYTES >> 20} MiB, "
                f"and {MAX_PARTS:,} lines and settings."
            )
        return data.decode("utf-8-sig", errors="replace")

    def _include(self, name: str, source: Path, line: int, parents: tuple[str, ...]) -> None:
        where = f"{source}:{line}"
        parents = (*parents, os.path.realpath(source))
        if len(self.included) >= MAX_FILES or len(parents) > MAX_INCLUDE_DEPTH:
            raise SlurmError(
                f"{where}: slurm.conf may include at most {MAX_FILES:,} files, "
                f"{MAX_INCLUDE_DEPTH} levels deep."
            )
        # No path is this long, and each %c could multiply the text.
        name = name[:_LONGEST_PATH].replace("%c", self._cluster[:_LONGEST_PATH])[:_LONGEST_PATH]
        # Slurm 24.11 looks beside slurm.conf, and 22.05 beside the file that has the line.
        places = (self._folder / name, source.parent / name)
        path = next(filter(os.path.exists, places), places[0])
        self.included.append(Include(name, path, source, line))
        try:
            if not (self._is_planned(path) or path.is_file()):
                why = " Slurm takes * and quotes as part of the name." if {*'*"'} & {*name} else ""
                self.skipped.append(f"{where}: there is no file {path}.{why}")
            elif os.path.realpath(path) in parents:
                self.skipped.append(f"{where}: {path} includes itself.")
            else:
                self.read(path, parents)
        except OSError as error:
            self.skipped.append(f"{where}: cannot read {path}: {error.strerror}.")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line and where it starts: comments dropped, continuations joined."""
    pieces: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], start=1):
        comment = raw.replace("\\\\", "..").replace("\\#", "..").find("#")
        piece = (raw if comment < 0 else raw[:comment]).rstrip()
        if (len(piece) - len(piece.rstrip("\\"))) % 2:
            pieces.append(piece[:-1])
            continue
        if line := "".join(pieces) + piece:
            yield number - len(pieces), _ESCAPE.sub(r"\1", line) if "\\" in line else line
        pieces.clear()


def _pairs(line: str) -> Iterator[tuple[str, str, int]]:
    """Yield each key, its value and where the value ends, up to the first text that is neither."""
    end = 0
    while pair := _PAIR.match(line, end):
        end = pair.end()
        yield pair[1], pair[2] or pair[3] or "", end
