"""How this process was started. Nothing here may need more than the standard library."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from slurm_gcp.slurm.commands import Commands

# The parser's own limit, and one more byte so that it can tell.
_MOST_BYTES = 64 * 2**20 + 1


class Start:
    def __init__(
        self,
        command: str | None,
        script: Path,
        by_slurm: bool = False,
        resume_file: bytes | OSError | None = None,
        commands: "Commands | None" = None,
    ) -> None:
        # The command that a script stands for; None for `slurm-gcp` itself.
        self.command = command
        self.script = script
        self.by_slurm = by_slurm
        self.resume_file = resume_file
        # What stands in for Slurm's programs, in a simulation.
        self.commands = commands
        self.invocation = os.urandom(4).hex()


def read_resume_file() -> bytes | OSError | None:
    path = os.environ.get("SLURM_RESUME_FILE")
    if not path:
        return None
    try:
        with Path(path).open("rb") as file:
            return file.read(_MOST_BYTES)
    except OSError as error:
        return error
