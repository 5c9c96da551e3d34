"""Arrays, wide jobs and exclusive jobs of three accounts on shared nodes, held against sacct."""

import random
from collections import Counter

ACCOUNTS = ("bio", "chem", "physics")
CPUS = 4


def start(world, **options):
    conf = {"CPUs": CPUS, "RealMemory": 4000}
    top = {"prices": {"c2-standard-8": 3600}}
    world.setup(node_count_dynamic_max=4, node_conf=conf, top=top)
    world.start(accounts=ACCOUNTS, **options)


def submissions(longest, seed=1):
    """Yield sbatch's options and a script, for ever. Memory is never a job's larger part."""
    chance = random.Random(seed)
    shapes = (["--array=1-6"], ["-N2", "-n5"], ["--exclusive"], ["-c2"], ["-c3", "--array=1-2"])
    while True:
        for shape in shapes:
            options = ["-A", chance.choice(ACCOUNTS), "--mem=100", "-t10", *shape]
            yield options, f"sleep {chance.randint(2, longest)}"


def by_sacct(world):
    """Return each account's node-seconds, or None while a job has yet to end."""
    fields = "--format=Account,AllocCPUS,ElapsedRaw,State"
    rows = world.cluster.run("sacct", "-anXPD", "-S", "now-1day", fields).splitlines()
    seconds = Counter()
    for account, cpus, elapsed, state in (row.split("|") for row in rows):
        if state != "COMPLETED":
            return None
        seconds[account] += int(cpus) * int(elapsed) / CPUS
    return seconds


def compare(world, timeout=240):
    """Return by account the node-seconds that sacct gives, and those that `cost` does."""
    world.until(lambda: not world.cluster.run("squeue", "-h").strip(), timeout=timeout)
    expected = world.until(lambda: by_sacct(world))
    world.until(lambda: "Skipped" not in world.sync().out)
    rows = world.cli("cost", "--json").json["rows"]
    found = {row["account"]: row["busy_hours"] * 3600 for row in rows if row["busy_hours"]}
    return dict(expected), found
