#!/bin/sh
# PrologSlurmctld of the private cluster. It sleeps on a pipe until the cluster sees that the
# job's nodes are up; its end then makes Slurm start the job without waiting for a 30 s tick.
# It always succeeds, because Slurm holds a job whose prolog fails.
PATH=/usr/bin:/bin
pipe="${0%/*}/${SLURM_JOB_ID}_${SLURM_JOB_RESTART_COUNT:-0}.$$"
mkfifo "$pipe" && read -r _ <"$pipe"
exit 0
