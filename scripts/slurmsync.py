#!/usr/bin/env python3
"""The timer's program: make Slurm and the cloud agree, once."""

from slurm_gcp.cli.hook import run

if __name__ == "__main__":
    run("sync")
