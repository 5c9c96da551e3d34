#!/bin/bash
# Checks a VM's GPUs before slurmd starts. Its argument is how many there should be.
# On a failure it prints one line, and its tools' output goes to stderr. Only a line that starts
# with "faulty hardware" gets the host reported, so a fault of the image must never say that.
set -uo pipefail

readonly expected=$1 QUERY_SECONDS=60 DIAGNOSIS_SECONDS=120

unfit() {
    echo "$*"
    exit 1
}

faulty() { unfit "faulty hardware: $*"; }

check_count_and_memory() {
    local rows status=0 index errors found=0
    command -v nvidia-smi >/dev/null || unfit "the image has no nvidia-smi."
    rows=$(timeout -k 5 $QUERY_SECONDS nvidia-smi --format=csv,noheader,nounits \
        --query-gpu=index,ecc.errors.uncorrected.volatile.total) || status=$?
    ((status == 0)) || printf '%s\n' "$rows" >&2
    case $status in
        0) ;;
        14) faulty "a GPU's infoROM is corrupt." ;;
        15) faulty "a GPU has fallen off the bus." ;;
        124 | 137) unfit "nvidia-smi gave no answer in ${QUERY_SECONDS}s." ;;
        *) unfit "nvidia-smi ended with status $status. Is the driver loaded?" ;;
    esac
    while IFS=', ' read -r index errors; do
        [[ $index =~ ^[0-9]+$ ]] || continue
        found=$((found + 1))
        # A GPU with no ECC gives [N/A].
        [[ ! $errors =~ ^[1-9][0-9]*$ ]] || faulty "GPU $index has $errors uncorrected memory errors."
    done <<<"$rows"
    ((found > 0)) || unfit "nvidia-smi finds no GPU. Does the driver suit them?"
    ((found >= expected)) || faulty "only $found of its $expected GPUs are there."
}

diagnose() {
    local output status=0 findings
    command -v dcgmi >/dev/null || return 0
    if ! timeout -k 5 $QUERY_SECONDS dcgmi discovery --list &>/dev/null; then
        systemctl start nvidia-dcgm >&2 && sleep 3
        if ! timeout -k 5 $QUERY_SECONDS dcgmi discovery --list &>/dev/null; then
            echo "slurm-gcp: warning: DCGM does not answer, so its diagnosis is skipped." >&2
            return 0
        fi
    fi
    output=$(timeout -k 5 $DIAGNOSIS_SECONDS dcgmi diag --run 1 2>&1) || status=$?
    # Some releases end with 0 after a failed test.
    ((status != 0)) || grep -qE '\| *Fail' <<<"$output" || return 0
    printf '%s\n' "$output" >&2
    findings=$(grep -vE '\| *(Pass|Skip)' <<<"$output")
    if grep -qE '\| *Fail' <<<"$findings" && grep -qiE 'remap|retire|inforom' <<<"$findings"; then
        faulty "DCGM's quick diagnosis found a fault in a GPU's memory."
    fi
    unfit "DCGM's quick diagnosis failed."
}

check_count_and_memory
diagnose
