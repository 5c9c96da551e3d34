"""Show that Slurm alone can lose a job's launch in a restart, and time its own recovery.

    python -m tests.benchmarks.lost_launch

There is no cloud node and no hook of ours. A job's PrologSlurmctld ends just after slurmctld is
told to stop. Slurm saves the job as RUNNING, but the launch was only queued in memory. It
notices when the node next registers, which it asks for at every 20th ping. Pings come every third
of SlurmdTimeout, which is 15 s here and 300 s by default.
"""

import os
import re
import signal
import tempfile
import time
from pathlib import Path

from slurm_gcp.sandbox.cluster import Nodes, Partition, PrivateCluster
from slurm_gcp.sandbox.install import find_slurm

TRIES = 10


def lose_a_launch(cluster, pipe):
    """Return a job that is RUNNING and whose script has not started, if the race gave one."""
    job = cluster.sbatch("--wrap", "touch $SLURM_JOB_ID.started")
    pid_file = re.search(r"SlurmctldPidFile=(\S+)", cluster.conf.read_text())[1]
    with pipe.open("w"):
        os.kill(int(Path(pid_file).read_text()), signal.SIGTERM)
    cluster.stop_controller()
    cluster.start_controller()
    time.sleep(10)
    if cluster.job_state(job) == "RUNNING" and not (cluster.folder / f"{job}.started").exists():
        return job
    cluster.run("scancel", str(job))
    return None


def main(folder):
    pipe, prolog, install = folder / "pipe", folder / "prolog", find_slurm()
    os.mkfifo(pipe)
    prolog.write_text(f"#!/bin/sh\nread -r _ <{pipe}\nexit 0\n")
    prolog.chmod(0o755)
    with PrivateCluster(
        folder,
        install,
        nodes=[Nodes("rack1", cloud=False)],
        partitions=[Partition("local", ["rack1"])],
        resume_program="/bin/true",
        suspend_program="/bin/true",
        settings={"PrologSlurmctld": prolog, "SlurmdTimeout": 15},
    ) as cluster:
        for attempt in range(1, TRIES + 1):
            began = time.monotonic()
            if job := lose_a_launch(cluster, pipe):
                print(f"Slurm {install.version_text} lost a launch at try {attempt}.", flush=True)
                while cluster.job_state(job) == "RUNNING":
                    time.sleep(10)
                print(f"It noticed after {time.monotonic() - began:.0f} s:")
                print(*re.findall(".*missing from.*", cluster.controller_log.read_text()))
                return
        print(f"Slurm {install.version_text} lost no launch in {TRIES} tries.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
