#!/bin/bash
# Turns a VM whose image has Slurm into a node. The guest agent runs it as root at every boot, and
# copies its output to the serial console. Its settings are the slurm_gcp_* metadata items.
set -Eeuo pipefail
umask 022
export PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin

readonly METADATA=http://${GCE_METADATA_HOST:-169.254.169.254}/computeMetadata/v1/instance
readonly RUN=/run/slurm-gcp
readonly FETCHED_CONF=/run/slurm/conf/slurm.conf
readonly MOUNT_SECONDS=40 JOIN_SECONDS=120

say() { printf 'slurm-gcp: %s\n' "$*" >&2; }

step() {
    current_step=$1
    say "$1"
}

fail() {
    say "BOOT FAILED while $current_step: $*"
    exit 1
}

# For failures with no message of their own. A subshell's failure reaches its parent.
trap '((BASH_SUBSHELL)) || fail "status $? from line $LINENO: $BASH_COMMAND"' ERR

fetch() { curl --silent --show-error --fail --max-time 20 --retry 4 --retry-connrefused "$@"; }

metadata() { fetch --noproxy '*' --header 'Metadata-Flavor: Google' "$METADATA/$1"; }

json_string() { tr -d '\n' | sed -n "s/.*\"$1\" *: *\"\([^\"]*\)\".*/\1/p"; }

# Reads a line of a table into the named variables. Blanks within a field are escaped.
read_row() {
    local variable
    read -r "$@" && [[ ${!1} ]] || return 1
    for variable; do printf -v "$variable" %b "${!variable}"; done
}

declare -A setting

# The workers of a TPU share their metadata, which lists the node name of each.
find_tpu_worker() {
    local names number
    tpu_worker=
    names=$(metadata attributes/slurm_names 2>/dev/null) || return 0
    number=$(metadata attributes/tpu-env | sed -n "s/^WORKER_ID: *'\?\([0-9]*\).*/\1/p") || true
    [[ $number && ";$names" =~ \;WORKER_$number:([^\;]+) ]] ||
        fail "cannot tell which of the TPU's workers this is."
    node=${BASH_REMATCH[1]} tpu_worker=yes
}

read_settings() {
    local key
    node=$(metadata name) || fail "the metadata server does not answer."
    find_tpu_worker
    for key in controllers auth key_url key_mount mounts scripts script_timeout gpus; do
        setting[$key]=$(metadata "attributes/slurm_gcp_$key") ||
            fail "there is no metadata item slurm_gcp_$key. Resume adds it, unless the template" \
                "has a startup script or instance_properties replaces the metadata."
    done
}

install_watchdog() {
    local script seconds static file=$RUN/watchdog.sh unit=slurm-gcp-watchdog.service
    # Reserved and flex-start VMs are sent an empty script.
    script=$(metadata attributes/slurm_gcp_watchdog) &&
        seconds=$(metadata attributes/slurm_gcp_controller_timeout) &&
        static=$(metadata attributes/slurm_gcp_static_nodes) || return 1
    [[ $script ]] && ((seconds > 0 && ${node##*-} >= static)) || return 0
    [[ -e $file ]] || printf '%s\n' "$script" >$file
    mkdir -p /run/systemd/system
    printf '%s\n' '[Unit]' 'Description=Power off an idle VM that has lost its Slurm controller' \
        '[Service]' "Environment=\"PATH=$PATH\"" "ExecStart=/bin/bash $file $node $seconds" \
        Restart=on-failure RestartSec=10 StandardError=journal+console >/run/systemd/system/$unit
    systemctl daemon-reload && systemctl start $unit
}

watch_for_notice() {
    local script seconds file=$RUN/notice.sh unit=slurm-gcp-notice.service
    # Only a VM with a preemptionNoticeDuration is sent these.
    seconds=$(metadata attributes/slurm_gcp_notice_seconds 2>/dev/null) || return 0
    script=$(metadata attributes/slurm_gcp_notice_script) || return 1
    [[ -e $file ]] || printf '%s\n' "$script" >$file
    printf '%s\n' '[Unit]' 'Description=Warn the Slurm jobs of a Spot VM that is to be preempted' \
        '[Service]' "Environment=\"PATH=$PATH\"" "ExecStart=/bin/bash $file $seconds" \
        StandardError=journal+console >/run/systemd/system/$unit
    systemctl daemon-reload && systemctl start $unit
}

check_image() {
    local program programs=(slurmd scontrol systemctl)
    [[ ${setting[auth]} == slurm ]] || programs+=(munged)
    for program in "${programs[@]}"; do
        command -v "$program" >/dev/null || fail "the image has no $program in $PATH."
    done
}

address_of() { getent ahosts "$1" | awk 'NR == 1 { print $1 }'; }

find_controllers() {
    local address name port number
    conf_servers=
    while read_row address name port; do
        if ! number=$(address_of "$address"); then
            say "warning: the controller's name $address does not resolve here."
            continue
        fi
        # Once it has slurm.conf, slurmd uses the name in there, which only the site may know.
        address_of "$name" >/dev/null || printf '\n%s %s\n' "$number" "$name" >>/etc/hosts
        [[ $address != *:* ]] || address=[$address]
        conf_servers+=${conf_servers:+,}$address:$port
    done <<<"${setting[controllers]}"
    [[ $conf_servers ]] || fail "no controller's name resolves. Set slurm_control_addr."
}

attach() {
    local source=$1 type=$2 options=$3 target=$4 tries=$5
    mkdir -p -- "$target"
    # mount's status is no proof: with nofail it hides a failure.
    until mountpoint -q -- "$target"; do
        ((tries--)) || return 1
        timeout -k 5 $MOUNT_SECONDS mount -t "$type" -o "$options" -- "$source" "$target" \
            </dev/null 9>&- || sleep 1
    done
}

key_from_secret() {
    local token
    token=$(metadata service-accounts/default/token | json_string access_token) ||
        fail "the VM has no service account. Give the template one."
    # On stdin, the token stays out of the process list.
    fetch --header @- --url "${setting[key_url]}" <<<"Authorization: Bearer $token" |
        json_string data | base64 --decode >"$1" ||
        fail "cannot read ${setting[key_url]}. The VM needs the cloud-platform scope, and its" \
            "service account the role secretmanager.secretAccessor."
}

key_from_mount() {
    local source type options file=$RUN/key/${setting[auth]}.key status=0
    read_row source type options <<<"${setting[key_mount]}"
    attach "$source" "$type" "$options,ro" $RUN/key 3 ||
        fail "cannot mount $source. Export it to this subnetwork, or set auth_key_secret."
    # As for Slurm, a key set comes before a single key.
    [[ ${setting[auth]} != slurm || ! -e $RUN/key/slurm.jwks ]] || file=$RUN/key/slurm.jwks
    # An export that squashes root still lets the key's owner read it.
    cat "$file" >"$1" || runuser -u "${setting[auth]}" -- cat "$file" >"$1" || status=$?
    umount $RUN/key
    ((status == 0)) || fail "cannot read ${file##*/} in $source."
}

install_key() {
    local auth=${setting[auth]} draft=$RUN/key.draft
    local key=/etc/$auth/$auth.key
    id "$auth" >/dev/null || fail "the image has no user $auth."
    install -m 600 /dev/null $draft
    if [[ ${setting[key_url]} ]]; then key_from_secret $draft; else key_from_mount $draft; fi
    [[ -s $draft ]] || fail "the key is empty."
    if [[ $auth == slurm ]] && grep -q '"kty"' $draft; then key=/etc/slurm/slurm.jwks; fi
    install -D -m 400 -o "$auth" $draft "$key"
    rm $draft
    if [[ $auth == munge ]]; then
        systemctl restart munge || fail_with_log munge "munge did not start."
    elif [[ $(command -v slurmd) == /usr/local/* && ! -e /usr/local/etc/${key##*/} ]]; then
        # Where a Slurm that was built with the default prefix looks.
        ln -sf "$key" /usr/local/etc/
    fi
}

mount_storage() {
    local source type options target
    while read_row source type options target; do
        if [[ ,$options, == *,nofail,* ]]; then
            attach "$source" "$type" "$options" "$target" 1 ||
                say "warning: going on without $source on $target."
        else
            attach "$source" "$type" "$options" "$target" 3 ||
                fail "cannot mount $source on $target. Check the export and the firewall, or" \
                    "change network_storage or disable_default_mounts."
        fi
    done <<<"${setting[mounts]}"
}

run_site_scripts() {
    local name number=0 file status seconds=${setting[script_timeout]}
    # Not in /run, which is often mounted noexec.
    local folder=/var/lib/slurm-gcp-startup
    while read_row name; do
        step "running $name"
        install -d -m 700 $folder
        file=$folder/$number
        metadata "attributes/slurm_gcp_script_$((number++))" >"$file.new"
        install -m 700 "$file.new" "$file"
        rm "$file.new"
        # Through a file, or a daemon that the script starts would hold our output open for ever.
        status=0
        SLURMD_NODENAME=$node timeout -k 10 "$seconds" "$file" </dev/null &>"$file.log" 9>&- ||
            status=$?
        tail -n 200 "$file.log" >&2
        case $status in
            0) ;;
            124) fail "it outlasted compute_startup_scripts_timeout (${seconds}s)." ;;
            *) fail "it exited with status $status." ;;
        esac
    done <<<"${setting[scripts]}"
}

check_gpus() {
    local finding file=$RUN/gpu_check.sh
    ((setting[gpus] > 0)) || return 0
    metadata attributes/slurm_gcp_gpu_check >$file
    # Sync looks for this step's failure on the console.
    step "checking the GPUs"
    finding=$(bash $file "${setting[gpus]}" </dev/null 9>&-) || fail "$finding"
}

image_slurmd_options() {
    local file
    for file in /etc/sysconfig/slurmd /etc/default/slurmd; do
        [[ ! -f $file ]] || sed -n 's/^SLURMD_OPTIONS=//p' $file
    done | tail -n 1 | tr -d "\"'"
}

start_slurmd() {
    local units=/run/systemd/system
    mkdir -p $units/slurmd.service.d $units/slurmstepd.scope.d
    printf 'SLURMD_OPTIONS="%s -N %s --conf-server %s"\n' \
        "$(image_slurmd_options)" "$node" "$conf_servers" >$RUN/slurmd.env
    # Units stop in reverse order, so slurmd and the jobs outlive a shutdown script.
    printf '%s\n' '[Unit]' 'Before=google-shutdown-scripts.service' |
        tee $units/slurmstepd.scope.d/slurm-gcp.conf >$units/slurmd.service.d/slurm-gcp.conf
    # Debian's unit wants a local slurm.conf, which a configless node does not have.
    printf '%s\n' 'ConditionPathExists=' '[Service]' "EnvironmentFile=$RUN/slurmd.env" \
        >>$units/slurmd.service.d/slurm-gcp.conf
    systemctl daemon-reload
    systemctl restart slurmd || fail_with_log slurmd "slurmd did not start."
}

fail_with_log() {
    journalctl --boot --no-pager --lines 30 --unit "$1" >&2 || true
    fail "${@:2}"
}

await_registration() {
    local record deadline=$((SECONDS + JOIN_SECONDS))
    local advice=("Check the firewall, the key, the Slurm versions, and that the controller has"
        "SlurmctldParameters=enable_configless.")
    while ((SECONDS < deadline)); do
        systemctl is-active --quiet slurmd || fail_with_log slurmd "slurmd ended." "${advice[@]}"
        if [[ -e $FETCHED_CONF ]] &&
            record=$(SLURM_CONF=$FETCHED_CONF scontrol -a -o show node "$node"); then
            [[ $record != *INVALID_REG* ]] || fail "Slurm refused the node: ${record#* Reason=}"
            [[ $record =~ \ State=[A-Z_+]*(POWERING_UP|POWERED_DOWN|NOT_RESPONDING) ]] || return 0
        fi
        sleep 1
    done
    fail_with_log slurmd "no registration with $conf_servers in ${JOIN_SECONDS}s." "${advice[@]}"
}

step "reading the settings"
mkdir -p $RUN
exec 9>$RUN/startup.lock
flock 9
read_settings
# Before any step that can fail, since a VM that never joins is billed too.
install_watchdog || say "warning: the watchdog did not start, so this VM will not stop by itself."
# A TPU's runtime has no Slurm, so there the site's scripts come first, and install it.
if [[ $tpu_worker ]]; then
    run_site_scripts
    step "checking the image"
fi
check_image
if [[ -e $RUN/joined ]] && systemctl is-active --quiet slurmd; then
    say "$node has already joined the cluster"
    exit 0
fi
step "finding the controller"
find_controllers
step "fetching the ${setting[auth]} key"
install_key
step "mounting storage"
mount_storage
[[ $tpu_worker ]] || run_site_scripts
# After those scripts, since one of them may install the driver.
check_gpus
step "starting slurmd"
start_slurmd
await_registration
watch_for_notice || say "warning: nothing watches for the notice of a preemption."
touch $RUN/joined
say "$node joined the cluster after ${SECONDS}s"
