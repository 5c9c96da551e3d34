#!/bin/bash
# Runs as root when the VM shuts down. On a preemption it has 30 seconds, in which it warns the
# node's jobs with SIGTERM, requeues them and tells the controller. Any other shutdown is left to
# suspend and sync. A step that fails does not stop the rest.
# Given the seconds of a preemptionNoticeDuration, it waits for that notice, and acts then.
set -uo pipefail
export PATH=$PATH:/usr/local/bin

readonly METADATA=http://${GCE_METADATA_HOST:-169.254.169.254}/computeMetadata/v1/instance
# By its first words, sync knows this mark from an administrator's.
readonly REASON="Preempted instance: Compute Engine is taking the Spot VM back"
readonly NOTICE_SECONDS=${1:-0}
readonly GRACE_SECONDS=$((NOTICE_SECONDS + 24))

say() { printf 'slurm-gcp: %s\n' "$*" >&2; }

metadata() {
    curl --silent --show-error --fail --max-time 2 --retry 1 --noproxy '*' \
        --header 'Metadata-Flavor: Google' "$METADATA/$1"
}

slurm() { timeout 5 "$@"; }

# Whether the node is in service, or out of it by this script's doing.
may_mark() {
    local record
    record=$(slurm scontrol -a -o show node "$node") || return 1
    # POWER_DOWN is only a wish for when the jobs have ended.
    [[ ! ${record/+POWER_DOWN/} =~ \ State=[A-Z_+]*(DOWN|DRAIN|FAIL) ||
        $record == *" Reason=$REASON"* ]]
}

mark() {
    if may_mark; then slurm scontrol update "nodename=$node" "state=$1" "reason=$REASON"; fi
}

jobs_here() { slurm squeue -a -h -w "$node" -t "$1" -o %i; }

until [[ $(metadata preempted) == TRUE ]]; do
    ((NOTICE_SECONDS)) || exit 0
    sleep 1
    SECONDS=0
done
node=$(metadata name) || exit 1
say "$node is being preempted"
# Sync would lift a plain drain from a node whose VM is still running.
if ((NOTICE_SECONDS)); then mark power_down_asap; else mark drain; fi

# A job that was merely signalled would end for good as soon as its trap exits. A requeue sends the
# same signal, on all the job's nodes. A heterogeneous job (12+1) is requeued through its leader.
requeued=()
for job in $(jobs_here configuring,running,suspended | cut -d + -f 1 | sort -u); do
    if slurm scontrol requeue "$job"; then
        requeued+=("$job")
    else
        slurm scancel --full --signal=TERM "$job"
    fi
done

# The VM stays up only while this script runs.
while ((SECONDS < GRACE_SECONDS)) && [[ $(jobs_here running,completing) ]]; do sleep 0.5; done
((NOTICE_SECONDS)) || mark down

# Slurm would hold a requeued job back for two minutes.
for job in "${requeued[@]}"; do slurm scontrol update "jobid=$job" StartTime=now; done
say "requeued: ${requeued[*]:-nothing}"
