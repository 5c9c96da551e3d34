"""Snakemake's Slurm executor, with its defaults, on real Slurm with slurmdbd and real timers.

It reads each job's state from sacct, and ends the workflow if that shows a failure.
"""

import subprocess
import sys
import time
import venv
from contextlib import contextmanager

from slurm_gcp.sandbox.timers import REAL
from tests.benchmarks.situations import CACHE, Outcome, Situation, compare, wait

VENV = CACHE / "snakemake"
PACKAGES = ("snakemake", "snakemake-executor-plugin-slurm")
# Longer than Snakemake's first few looks at sacct are apart.
STOCKOUT_SECONDS = 150
SNAKEFILE = """\
rule all:
    input: expand("part{{number}}", number=range({jobs}))

rule part:
    output: "part{{number}}"
    resources: {resources}
    shell: "sleep 20; touch {{output}}"
"""
ONE_NODE = "nodes=1"
TWO_NODES = 'nodes=2, tasks=2, mpi="srun"'


@contextmanager
def snakemake(world, jobs, resources, **keys):
    world.setup(node_conf={"RealMemory": 8000}, **keys)
    cluster = world.start(timers=REAL, accounts=["research"])
    (world.folder / "Snakefile").write_text(SNAKEFILE.format(jobs=jobs, resources=resources))
    world.log_dir.mkdir(exist_ok=True)
    # Inside a job, Snakemake unsets SLURM_CONF. A site's srun would find slurm.conf without it.
    srun = world.bin / "srun"
    srun.write_text(f'#!/bin/sh\nSLURM_CONF={cluster.conf} exec {cluster.bin_dir}/srun "$@"\n')
    srun.chmod(0o700)
    own = {"HOME": str(world.folder), "PATH": f"{world.bin}:{cluster.env['PATH']}"}
    with (
        (world.log_dir / "snakemake.log").open("w") as log,
        subprocess.Popen(
            [VENV / "bin/snakemake", "--executor", "slurm", "--jobs", str(jobs)],
            cwd=world.folder,
            env=cluster.env | own,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def finish(world, process, began):
    ended = wait(lambda: process.poll() is not None, "the workflow to end", patience=900)
    states = world.cluster.run("sacct", "--duplicates", "-nPXo", "State").split("\n")[:-1]
    note = f"exit status {process.returncode}; sacct has {', '.join(sorted(set(states)))}"
    return Outcome(ended - began, note, sound=not process.returncode and "NODE_FAIL" not in states)


def two_node_workflow(world):
    with snakemake(world, 1, TWO_NODES) as process:
        return finish(world, process, time.monotonic())


def two_node_workflow_through_a_stockout(world):
    world.cloud.exhaust()
    with snakemake(world, 1, TWO_NODES) as process:
        began = time.monotonic()
        wait(world.inserts, "an insert")
        time.sleep(STOCKOUT_SECONDS)
        world.cloud.restock()
        return finish(world, process, began)


def four_job_workflow_on_one_node(world):
    with snakemake(world, 4, ONE_NODE, node_count_dynamic_max=1) as process:
        return finish(world, process, time.monotonic())


def four_job_workflow_under_a_limit_of_one_node(world):
    with snakemake(world, 4, ONE_NODE, top={"limits": {"max_nodes": 1}}) as process:
        return finish(world, process, time.monotonic())


SITUATIONS = (
    Situation(two_node_workflow_through_a_stockout, two_node_workflow, bound=None),
    Situation(
        four_job_workflow_under_a_limit_of_one_node, four_job_workflow_on_one_node, bound=None
    ),
)


def main(only=()):
    if not (VENV / "bin/snakemake").exists():
        venv.create(VENV, with_pip=True)
        subprocess.run([VENV / "bin/pip", "install", "--quiet", *PACKAGES], check=True)
    frozen = subprocess.check_output([VENV / "bin/pip", "freeze"], text=True).split()
    print(*(line for line in frozen if line.partition("==")[0] in PACKAGES))
    compare(SITUATIONS, only)


if __name__ == "__main__":
    main(sys.argv[1:])
