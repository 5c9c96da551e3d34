"""Files and folders that stay the slurm user's, even when root makes them."""

import os
import pwd
from contextlib import suppress
from pathlib import Path


class Files:
    """Root gives what it makes to `user`, or without one to the owner of the folder it is in."""

    def __init__(self, user: str | None) -> None:
        self._owner: tuple[int, int] | None = None
        if user and os.geteuid() == 0:
            with suppress(KeyError):
                entry = pwd.getpwuid(int(user)) if user.isdigit() else pwd.getpwnam(user)
                self._owner = (entry.pw_uid, entry.pw_gid) if entry.pw_uid else None

    def folder(self, path: Path, mode: int = 0o755) -> Path:
        if not path.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.mkdir(mode=mode)
                self._hand_over(path, path)
        return path

    def open(self, path: Path, flags: int, mode: int = 0o640) -> int:
        """Open a file, creating it if need be. Root follows no link that slurm could plant."""
        flags |= os.O_NOFOLLOW if os.geteuid() == 0 else 0
        try:
            descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, mode)
        except FileExistsError:
            return os.open(path, flags)
        os.fchmod(descriptor, mode)
        self._hand_over(descriptor, path)
        return descriptor

    def replace(
        self,
        path: Path,
        text: str,
        mode: int = 0o644,
        *,
        like: Path | None = None,
        acl: bytes = b"",
    ) -> None:
        """Write a file so that a reader sees either the old text or the new.

        It takes the owner and mode of the file `like`, if there is one.
        """
        draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
        try:
            with os.fdopen(self.open(draft, os.O_WRONLY, mode), "w", encoding="utf-8") as file:
                if like and like.exists():
                    status = like.stat()
                    os.fchmod(file.fileno(), status.st_mode & 0o777)
                    with suppress(PermissionError):
                        os.fchown(file.fileno(), status.st_uid, status.st_gid)
                if acl:
                    os.setxattr(file.fileno(), "system.posix_acl_access", acl)
                file.write(text)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _hand_over(self, target: int | Path, path: Path) -> None:
        if os.geteuid() == 0:
            parent = path.parent.stat()
            # Root may have no such right on NFS.
            with suppress(PermissionError):
                os.chown(target, *(self._owner or (parent.st_uid, parent.st_gid)))
