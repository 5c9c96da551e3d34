"""What the benchmarks share: a world outside pytest, and a way to measure a whole process."""

import gc
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from slurm_gcp.sandbox.install import find_slurm
from tests.harness import World

# A child's peak memory starts from its parent's, so a small process must stand in between.
_MEASURE = """
import json, os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, used = os.wait4(child.pid, 0)
wall = time.perf_counter() - started
print(json.dumps([status, wall, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024]))
"""


class Run(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    calls: int


@contextmanager
def new_world():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("no_proxy", "127.0.0.1")
        with World(Path(folder), patch, find_slurm) as world:
            yield world


def measure(world, *argv, **environment):
    before = len(world.cloud.calls)
    command = [sys.executable, "-S", "-c", _MEASURE, *map(str, argv)]
    # The emulator is in this process, and a collection would silence it for a quarter of a second.
    gc.disable()
    try:
        answer = subprocess.check_output(command, env=os.environ | environment)
    finally:
        gc.enable()
    status, *figures = json.loads(answer)
    if status:
        raise SystemExit(
            f"{argv} failed:\n{world.log('resume')[-2000:]}{world.log('slurmsync')[-2000:]}"
        )
    return Run(*figures, len(world.cloud.calls) - before)


def verdict(holds):
    return "ok" if holds else "MISS"
