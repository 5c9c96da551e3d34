"""Spares and the replacement of VMs, on real Slurm with real timers. It takes over an hour."""

import sys
import time

from slurm_gcp.sandbox.timers import REAL
from tests.benchmarks.situations import Outcome, Situation, compare, wait

NODES, MOST_OUT = 20, 4
SIZE = {"node_count_dynamic_max": NODES, "max_unavailable": MOST_OUT}


def states(world):
    return world.cluster.run("sinfo", "-hN", "-O", "StateComplete:").split()


def vm_ids(world):
    return {vm["id"] for vm in world.cloud.instances()}


def srun_seconds(world):
    started = time.monotonic()
    world.cluster.run("srun", "true")
    return time.monotonic() - started


def srun_after_an_idle_hour_with_two_spares(world):
    world.setup(warm=[{"spare": 2}])
    world.start(timers=REAL)
    wait(lambda: sum("power" not in state for state in states(world)) == 2, "the spares")
    time.sleep(3600)
    inserts, seconds = len(world.inserts()), srun_seconds(world)
    note = f"{seconds:.2f} s; inserts: {inserts}, VMs: {len(world.cloud.created)}"
    return Outcome(seconds, note, sound=inserts == 1 and seconds < 3)


def roll_out(world, is_over, *, bad_image=False):
    """Keep the queue full while every VM is replaced. Return the old VMs and the most out."""
    world.setup(**SIZE)
    world.start(timers=REAL)
    world.submit("--array=1-900", script="sleep 60")
    wait(lambda: world.cluster.run("squeue", "-ht", "R").count("\n") == NODES, "the jobs")
    old, most_out = vm_ids(world), 0
    if bad_image:
        world.cluster.break_boot(f"c-n-[0-{NODES - 1}]")
    world.setup({"n": world.nodeset("new", **SIZE)})
    world.cli("replace", "n", "--outdated", "--yes")

    def look():
        nonlocal most_out
        out = sum(
            any(word in state for word in ("drain", "power", "down")) for state in states(world)
        )
        most_out = max(most_out, out)
        return is_over(old)

    started = time.monotonic()
    return wait(look, "the replacement", 2700) - started, old & vm_ids(world), most_out


def twenty_busy_nodes_get_a_new_template(world):
    def is_over(old):
        return not old & vm_ids(world) and not any("power" in state for state in states(world))

    seconds, _, most_out = roll_out(world, is_over)
    requeued = world.cluster.controller_log.read_text().lower().count("requeue job")
    restarts = world.cluster.run("squeue", "-hrt", "all", "-O", "RestartCnt:").split()
    requeued += sum(count != "0" for count in restarts)
    note = f"most nodes out: {most_out} of {MOST_OUT} allowed, requeues: {requeued}"
    return Outcome(seconds, note, sound=most_out <= MOST_OUT and not requeued)


def the_new_template_does_not_boot(world):
    stopped = []

    def is_over(_):
        if not stopped and int(time.monotonic()) % 20 == 0:
            problems = world.cli("status", "--json").json["problems"]
            stopped.extend(time.monotonic() for found in problems if found["kind"] == "replace")
        # It must stay stopped.
        return stopped and time.monotonic() > stopped[0] + 600

    seconds, kept, _ = roll_out(world, is_over, bad_image=True)
    note = f"old VMs that serve ten minutes later: {len(kept)} of {NODES}"
    return Outcome(seconds - 600, note, sound=len(kept) > NODES / 2)


TRIALS = (
    twenty_busy_nodes_get_a_new_template,
    the_new_template_does_not_boot,
    srun_after_an_idle_hour_with_two_spares,
)


def main(only=()):
    compare([Situation(trial, trial, bound=None) for trial in TRIALS], only)


if __name__ == "__main__":
    main(sys.argv[1:])
