#!/usr/bin/env python3
"""ResumeProgram: create the VMs for a hostlist."""

from slurm_gcp.cli.hook import run

if __name__ == "__main__":
    run("resume")
