#!/bin/bash
# Powers off a VM that has no job and has not reached its controller for controller_timeout, so that
# a dead controller does not leave it running up a bill. It needs no permission in the cloud.
# The startup script runs it as a service: watchdog.sh NODE SECONDS
set -uo pipefail
export PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin
export SLURM_CONF=/run/slurm/conf/slurm.conf SLURM_TIME_FORMAT=%s

readonly NODE=$1 TIMEOUT=$2
readonly METADATA=http://${GCE_METADATA_HOST:-169.254.169.254}/computeMetadata/v1/instance
readonly RUN=/run/slurm-gcp
readonly INTERVAL=$((TIMEOUT < 600 ? TIMEOUT / 10 + 1 : 60))
# squeue fetches every job of the cluster, so while the same work goes on it is asked this rarely.
readonly QUEUE_SECONDS=$((INTERVAL * 10))

# By job: its end time and its batch host's address and port, as the controller last gave them.
declare -A allocated=()
# Jobs whose script has run on this VM, so that its own processes show when they are over.
declare -A script_here=()

say() { printf 'slurm-gcp: %s\n' "$*" >&2; }

# Unlike the time of day, it is never stepped.
seconds_up() { cut -d . -f 1 /proc/uptime; }

# Prints the item, or nothing if there is none. Fails if the server does not say.
attribute() {
    local answer
    answer=$(curl --silent --max-time 10 --noproxy '*' --header 'Metadata-Flavor: Google' \
        --write-out %\{http_code\} "$METADATA/attributes/$1")
    case $answer in
        *200) echo "${answer%200}" ;;
        *404) ;;
        *) return 1 ;;
    esac
}

listening() {
    # shellcheck disable=SC2016
    timeout 5 bash -c ': <"/dev/tcp/$1/$2"' probe "$1" "$2" 2>/dev/null
}

# Sets `working` if a step has a process, and `guests` to the jobs that have a step but no script.
# A slurmstepd alone proves nothing: after its job it goes on calling the controller for ever.
read_steps() {
    local file line pid title job
    local -A parents=() jobs=()
    local daemons=()
    for file in /proc/[0-9]*/stat; do
        read -r line 2>/dev/null <"$file" || continue
        [[ $line != *" (slurmstepd) "* ]] || daemons+=("${line%% *}")
        [[ ! $line =~ .*\)\ [^Z]\ ([0-9]+) ]] || parents[${BASH_REMATCH[1]}]=1
    done
    working=
    for pid in "${daemons[@]}"; do
        title=$(tr -d '\0' 2>/dev/null <"/proc/$pid/cmdline")
        [[ ! $title =~ \[([0-9]+)\. ]] || jobs[${BASH_REMATCH[1]}]=1
        [[ ! $title =~ \[([0-9]+)\.batch ]] || script_here[${BASH_REMATCH[1]}]=1
        # An extern step sleeps until the controller ends it.
        [[ ! ${parents[$pid]-} || $title == *.extern* ]] || working=1
    done
    guests=()
    for job in "${!jobs[@]}"; do [[ ${script_here[$job]-} ]] || guests+=("$job"); done
}

slurmd_address() {
    local record port
    record=$(timeout 30 scontrol -a -o show node "$1") && [[ $record =~ NodeAddr=([^ ]+) ]] || return
    printf '%s ' "${BASH_REMATCH[1]}"
    port=$(sed -n 's/^ *SlurmdPort *= *\([0-9]*\).*/\1/Ip' $SLURM_CONF)
    [[ ! $record =~ \ Port=([0-9]+) ]] || port=${BASH_REMATCH[1]}
    echo "${port:-6818}"
}

# A job on several nodes, or from salloc, may have no process here between its steps.
read_allocations() {
    local rows job end batch host place
    local -A found=()
    rows=$(timeout 30 squeue -a -h -w "$NODE" -t configuring,running,suspended \
        -O 'JobID: ,EndTime: ,BatchFlag: ,BatchHost: ') || return 1
    while read -r job end batch host; do
        if [[ $batch == 0 ]]; then
            found[$job]=$end
        elif [[ $host == "$NODE" ]]; then
            script_here[$job]=1
        elif [[ $job ]]; then
            # The controller may have gone since squeue, and with no address the job never ends.
            place=$(slurmd_address "$host") || read -r _ place <<<"${allocated[$job]-}"
            found[$job]="$end $place"
        fi
    done <<<"$rows"
    allocated=()
    for job in "${!found[@]}"; do allocated[$job]=${found[$job]}; done
}

reach_controller() {
    local use address port
    if [[ ! -e $SLURM_CONF ]]; then
        # A boot may be long. Until it is over, a controller that listens is enough.
        flock --nonblock $RUN/startup.lock true && return 1
        while read -r address _ port; do
            listening "$address" "$port" && return
        done <<<"$(attribute slurm_gcp_controllers)"
        return 1
    fi
    use=$(timeout 60 sinfo -a -h -n "$NODE" -o %C 2>/dev/null) || return 1
    if [[ $use == 0/* ]]; then
        allocated=() script_here=() last_use=
    elif [[ ! $working || "$use ${guests[*]}" != "$last_use" ]] ||
        ((now - last_read >= QUEUE_SECONDS)); then
        read_allocations && last_use="$use ${guests[*]}" last_read=$now
    fi
    return 0
}

has_job() {
    local job end address port
    [[ ! $working ]] || return 0
    for job in "${guests[@]}"; do [[ ${allocated[$job]+known} ]] || return 0; done
    for job in "${!allocated[@]}"; do
        read -r end address port <<<"${allocated[$job]}"
        [[ $end =~ ^[0-9]+$ ]] && ((end < $(date +%s))) && continue
        # The batch host powers off only when the job's script has ended.
        if [[ ! $address ]] || listening "$address" "$port"; then return 0; fi
    done
    return 1
}

is_held() {
    local until
    until=$(attribute slurm_gcp_hold_until) || return 0
    [[ $until ]] || return 1
    [[ ! $until =~ ^[1-9][0-9]{0,10}$ ]] || ((until > $(date +%s)))
}

last_contact=$(seconds_up) last_use='' last_read=0 was_idle=
while sleep $INTERVAL; do
    now=$(seconds_up)
    read_steps
    if reach_controller; then
        last_contact=$now was_idle=
    elif ((now - last_contact < TIMEOUT)) || has_job || is_held; then
        was_idle=
    elif [[ ! $was_idle ]]; then
        # One more interval lets a step that has just ended write the last of its output.
        was_idle=1
    else
        say "POWERING OFF: $NODE has no job, and has not reached its controller for" \
            "$((now - last_contact))s (controller_timeout is ${TIMEOUT}s)."
        systemctl poweroff && exit
    fi
done
