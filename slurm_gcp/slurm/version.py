"""Slurm's releases, by year and month."""

import re

Version = tuple[int, int]
OLDEST: Version = (22, 5)


def parse(text: str) -> Version | None:
    """Read what a command of Slurm's prints for `--version`.

    >>> parse("slurm-wlm 22.05.8")
    (22, 5)
    """
    found = re.match(r"slurm\S* (\d\d)\.(\d\d)\b", text)
    return (int(found[1]), int(found[2])) if found else None
