"""What a bug report needs, with no secret in it."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

import msgspec

from slurm_gcp import __version__
from slurm_gcp.config.schema import Config
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.report.doctor.files import LOGS
from slurm_gcp.report.doctor.offerings import SECRET_OPTION
from slurm_gcp.slurm.controller import Slurm

_HIDDEN = "(hidden)"
_LOG_BYTES, _LOG_LINES = 2**18, 500
_LIBRARIES = ("google-api-python-client", "google-auth", "google-auth-httplib2", "httplib2")
# Of slurm.conf, only what bears on power saving. Other keys can hold passwords.
_SLURM_KEYS = re.compile(
    r"Resume\w+|Suspend\w+|Slurmctld(Parameters|Port)|Slurmd(Port|Timeout)|SchedulerParameters|"
    r"PrivateData|TreeWidth|ReturnToService|JobRequeue|SelectType\w*|AuthType|TopologyPlugin|"
    r"AccountingStorageEnforce|PrologFlags",
    re.IGNORECASE,
)
# In instance_properties: metadata's values, and keys for disks.
_SECRET_KEYS = frozenset({"value", "content", "rawKey", "rsaEncryptedKey"})
_SECRET_TEXT = (
    SECRET_OPTION,
    re.compile(r"(?<=://)[^/\s]+(?=@)"),
    re.compile(r"(?i)\bBearer\s+\S+|\bya29\.[\w.-]+|\beyJ[\w-]+\.[\w.-]+"),
    re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY.*", re.DOTALL),
    re.compile(r"""(?i)(?:password|passwd|secret|token|api_?key|private_key)\\?["']?\s*[=:].*"""),
)
_SHORTEST_SECRET = 6


def versions() -> Json:
    return {
        "slurm-gcp": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        **{name: metadata.version(name) for name in _LIBRARIES},
    }


def about_site(config: Config, slurm: Slurm) -> Json:
    try:
        version = slurm.commands.run("scontrol", "--version").strip()
    except SlurmError as error:
        version = str(error)
    settings = [f"{s.key}={s.value}" for s in slurm.conf.settings if _SLURM_KEYS.fullmatch(s.key)]
    return {
        "slurm": {"version": version, "settings": settings},
        "configuration": msgspec.to_builtins(config),
        "logs": {name: _last_lines(Path(config.slurm_log_dir, name)) for name in LOGS},
    }


def without_secrets(bundle: Json) -> Json:
    """Hide what looks like a secret, and each secret of the configuration wherever it recurs."""
    known = {
        text for text in _secrets(bundle.get("configuration")) if len(text) >= _SHORTEST_SECRET
    }

    def cleaned(value: object, key: str = "") -> object:
        if isinstance(value, dict):
            return {name: cleaned(inner, name) for name, inner in value.items()}
        if key in _SECRET_KEYS:
            return _HIDDEN
        if isinstance(value, list | tuple):
            return [cleaned(inner) for inner in value]
        if isinstance(value, str):
            for secret in sorted(known, key=len, reverse=True):
                value = value.replace(secret, _HIDDEN)
            for pattern in _SECRET_TEXT:
                value = pattern.sub(_HIDDEN, value)
        return value

    return {name: cleaned(part) for name, part in bundle.items()}


def _secrets(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _secrets(inner, name)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets(inner)
    elif isinstance(value, str):
        if key in _SECRET_KEYS:
            yield value
        for option in SECRET_OPTION.finditer(value):
            yield re.split("[=%]", option[0], maxsplit=1 + option[0].startswith("user"))[-1]
        for password in re.findall(r"://[^/:]*:([^/]+)@", value):
            yield from (password, unquote(password))


def _last_lines(path: Path) -> list[str]:
    with suppress(FileNotFoundError):
        try:
            with path.open("rb") as log:
                start = max(0, os.fstat(log.fileno()).st_size - _LOG_BYTES)
                log.seek(start)
                lines = log.read(_LOG_BYTES).decode(errors="replace").splitlines()
        except (PermissionError, IsADirectoryError) as error:
            return [f"It cannot be read: {error.strerror}."]
        # A line cut in two may have lost the word that marks its secret. Traces hold whole bodies.
        return [line for line in lines[bool(start) :] if " DEBUG: " not in line][-_LOG_LINES:]
    return []
