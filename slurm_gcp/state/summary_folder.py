"""The folder of the summary: one file for everybody, and one that only its user can read."""

import os
import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from slurm_gcp.model.summary import Figures, Summary
from slurm_gcp.state.files import Files

_SUMMARY, _USERS = "summary.json", "users"
_ACL_VERSION, _NO_ID = 2, 0xFFFFFFFF


def write_summary(folder: Path, files: Files, summary: Summary) -> None:
    files.folder(folder)
    files.replace(folder / _SUMMARY, msgspec.json.encode(summary).decode())


def write_users(folder: Path, files: Files, by_uid: Mapping[int, Figures]) -> None:
    """Raise OSError with ENOTSUP where the file system has no POSIX ACLs."""
    users = files.folder(files.folder(folder) / _USERS, mode=0o711)
    for path in users.glob("*.json"):
        if not path.stem.isdecimal() or int(path.stem) not in by_uid:
            path.unlink(missing_ok=True)
    for uid, figures in by_uid.items():
        path, text = users / f"{uid}.json", msgspec.json.encode(figures).decode()
        with suppress(FileNotFoundError):
            if path.read_text("utf-8") == text:
                continue
        files.replace(path, text, mode=0o600, acl=_readable_by(uid))


def read_summary(folder: Path) -> Summary:
    return msgspec.json.decode((folder / _SUMMARY).read_bytes(), type=Summary)


def read_own(folder: Path) -> Figures:
    try:
        content = (folder / _USERS / f"{os.getuid()}.json").read_bytes()
    except FileNotFoundError:
        return Figures()
    return msgspec.json.decode(content, type=Figures)


def _readable_by(uid: int) -> bytes:
    """Return Linux's form of the ACL `u::rw,u:UID:r,g::-,m::r,o::-`: tag, rights and id."""
    entries = ((1, 6, _NO_ID), (2, 4, uid), (4, 0, _NO_ID), (16, 4, _NO_ID), (32, 0, _NO_ID))
    return struct.pack("<I", _ACL_VERSION) + b"".join(
        struct.pack("<HHI", *entry) for entry in entries
    )
