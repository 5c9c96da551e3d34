"""Situations on real Slurm with real timers. They mostly wait, so they run side by side."""

import multiprocessing
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.rig import new_world, verdict

# Slurm's default sched_interval.
SCHEDULER_PASS = 60
PATIENCE = 600
# Starting a cluster is the only heavy part, so they start this many seconds apart.
STAGGER = 4
CACHE = Path(__file__).resolve().parents[2] / ".cache"


class Outcome(NamedTuple):
    seconds: float
    note: str = ""
    # Whether all but the time was as it should be.
    sound: bool = True


def a_quarter_more(baseline):
    return 1.25 * baseline


def a_quarter_and_a_pass_more(baseline):
    return a_quarter_more(baseline) + SCHEDULER_PASS


class Situation(NamedTuple):
    """`trial` and `baseline` each take a world and return an Outcome. `bound` may be None."""

    trial: Callable
    baseline: Callable
    bound: Callable | None = a_quarter_and_a_pass_more


class GaveUp(Exception):
    pass


def wait(predicate, what, patience=PATIENCE):
    """Return the time at which the predicate came true, to a second."""
    deadline = time.monotonic() + patience
    while not predicate():
        if time.monotonic() > deadline:
            raise GaveUp(f"waited {patience} s in vain for {what}")
        time.sleep(1)
    return time.monotonic()


def wait_for_start(world, job):
    return wait(lambda: world.cluster.job_state(job) == "RUNNING", f"job {job} to start")


def requeues(world, job):
    return int(world.field(job, "RestartCnt"))


def compare(situations, only=()):
    """Print a row for each situation, or for those whose trials are named in `only`."""
    chosen = [s for s in situations if not only or s.trial.__name__ in only]
    trials = dict.fromkeys(trial for s in chosen for trial in (s.baseline, s.trial))
    # A process each, because a world owns the environment.
    with multiprocessing.get_context("spawn").Pool(len(trials)) as pool:
        runs = {
            trial: pool.apply_async(_run, [trial, place * STAGGER])
            for place, trial in enumerate(trials)
        }
        print(f"{'Situation':48} Seconds Baseline  Bound")
        for trial, baseline, bound in chosen:
            outcome, plain = runs[trial].get(), runs[baseline].get()
            most = bound(plain.seconds) if bound else float("inf")
            holds = outcome.sound and plain.sound and outcome.seconds <= most
            note = outcome.note if plain.sound else f"the baseline failed: {plain.note}"
            print(
                f"{trial.__name__.replace('_', ' '):48} {outcome.seconds:7.0f} "
                f"{plain.seconds:8.0f} {most:6.0f} {verdict(holds):4} {note}",
                flush=True,
            )
    print(f"The logs are in {CACHE / 'bench'}.")


def _run(trial, delay):
    time.sleep(delay)
    with new_world() as world:
        # The least helpful of the ways in which Google may pick a zone.
        world.cloud.switches.regional_tries_one_zone = True
        try:
            outcome = trial(world)
        except GaveUp as error:
            outcome = Outcome(float("inf"), str(error), sound=False)
        _keep_logs(world, CACHE / "bench" / trial.__name__)
        return outcome


def _keep_logs(world, folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(world.log_dir, folder)
    shutil.copy(world.cluster.controller_log, folder)
    (folder / "end.txt").write_text(world.cluster.describe())
