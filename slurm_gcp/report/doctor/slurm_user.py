"""What SlurmUser may do. The kernel is asked, so groups, ACLs and NFS all have their say."""

import os
import pwd
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_TIMEOUT = 10
_MODES = {"r": os.R_OK, "w": os.W_OK, "x": os.X_OK}


class CannotTell(Exception):
    """This process cannot act as SlurmUser."""


class SlurmUser:
    def __init__(self, name: str) -> None:
        """Raise KeyError if there is no such user."""
        self._entry = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
        self.name = self._entry.pw_name
        self.home = Path(self._entry.pw_dir)
        self._is_us = self._entry.pw_uid == os.geteuid()

    def may(self, modes: str, path: Path) -> bool:
        """`modes` holds any of r, w and x."""
        if self._is_us:
            return os.access(path, sum(_MODES[mode] for mode in modes))
        return not any(self.run(["test", f"-{mode}", str(path)]).returncode for mode in modes)

    def obstacle(self, modes: str, path: Path) -> Path | None:
        """Return what denies this access: a folder on the way, or the file itself."""
        if self.may(modes, path):
            return None
        real = Path(os.path.realpath(path))
        way = [*reversed(path.parents), *reversed(real.parents)]
        return next((folder for folder in way if not self.may("x", folder)), real)

    def run(self, argv: Sequence[str]) -> "subprocess.CompletedProcess[str]":
        """Run a program as Slurm runs a hook: as this user, with no environment."""
        entry = self._entry
        identity: dict[str, Any] = {}
        if not self._is_us:
            groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
            identity = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": groups}
        try:
            return subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                env={},
                cwd="/",
                timeout=_TIMEOUT,
                check=False,
                **identity,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CannotTell(f"Cannot act as {self.name}: {error}.") from None
