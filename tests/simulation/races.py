"""Stopping the program between two of its steps, to let something else happen."""

import re
from dataclasses import dataclass


@dataclass
class Trap:
    moment: str
    pattern: re.Pattern
    action: object
    by: str | None
    skip: int
    times: float
    sprung: int = 0


class Steps:
    """A step is a Slurm command line, or a cloud call such as `instances.delete c-n-0 ...`."""

    def __init__(self, clock):
        self._clock = clock
        self.traps = []
        # Each is the command that took the step, and the step.
        self.taken = []

    def add(self, moment, pattern, action, *, by=None, skip=0, times=1):
        self.traps.append(Trap(moment, re.compile(pattern), action, by, skip, times))
        return self.traps[-1]

    def reach(self, moment, step):
        process = self._clock.current.process
        if not process:
            return
        if moment == "before":
            self.taken.append((process.command, step))
        for trap in self.traps.copy():
            meant = trap.moment == moment and trap.by in (None, process.command)
            if meant and trap.sprung < trap.times and trap.pattern.search(step):
                if trap.skip:
                    trap.skip -= 1
                else:
                    trap.sprung += 1
                    trap.action()
