"""How long things take in a private cluster: as at a real site, or seconds for its minutes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from slurm_gcp.sandbox.slurm_conf import Settings


class Durations(NamedTuple):
    """The seconds that the emulator takes over a VM."""

    insert: float
    boot: float
    delete: float


@dataclass(frozen=True)
class Timers:
    # These replace what `conf` writes, on its partitions too. Lists of options are added to.
    slurm: Settings
    # Whether a job starts once its nodes are up, and not on Slurm's next 30 s tick.
    skips_tick: bool
    # None: sync runs only when somebody calls it.
    sync_seconds: int | None
    # None: the emulator keeps those that it has.
    durations: Durations | None


# The cloud's durations are plausible, not measured.
REAL = Timers(slurm={}, skips_tick=False, sync_seconds=30, durations=Durations(8, 60, 120))

SHORT = Timers(
    slurm={
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,bf_interval=1",
        "ResumeTimeout": 120,
        "SuspendTime": 3,
        "SuspendTimeout": 2,
    },
    skips_tick=True,
    sync_seconds=None,
    durations=None,
)

# Short, but long enough for a person to follow.
INTERACTIVE = replace(
    SHORT, slurm={**SHORT.slurm, "ResumeTimeout": 60, "SuspendTime": 10}, sync_seconds=3
)
