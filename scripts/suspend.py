#!/usr/bin/env python3
"""SuspendProgram and ResumeFailProgram: delete the VMs of a hostlist."""

from slurm_gcp.cli.hook import run

if __name__ == "__main__":
    run("suspend")
