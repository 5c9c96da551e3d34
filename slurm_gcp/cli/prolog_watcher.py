"""Wakes the prologs of fast_start when their jobs' nodes are up. The first prolog starts it."""

import sys
from pathlib import Path

from slurm_gcp import clock
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.slurm import prolog
from slurm_gcp.slurm.commands import Commands

_INTERVAL, _LINGERS = 0.5, 10


def watch(folder: Path, commands: Commands) -> None:
    last_work = clock.monotonic()
    while (now := clock.monotonic()) < last_work + _LINGERS:
        if pipes := prolog.waiting(folder):
            last_work = now
            try:
                booting = prolog.booting_runs(commands.run)
            except SlurmError:
                booting = {}  # The controller may be waiting for these very prologs.
            for pipe in pipes:
                if pipe.stem not in booting:
                    prolog.wake(pipe)
        # A controller that answers slowly is asked less often.
        clock.sleep(max(_INTERVAL, clock.monotonic() - now))


if __name__ == "__main__":
    slurm = Commands(sys.argv[2])
    slurm.timeout = 5
    watch(Path(sys.argv[1]), slurm)
