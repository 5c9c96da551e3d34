"""watchdog.sh, started by startup.sh beside a real slurmd. A power-off is only recorded."""

import time

import pytest

from tests.boot.machine import NODE, submit_to_a_vm_that_only_its_script_can_boot

pytestmark = pytest.mark.cluster

TOP = {"disable_default_mounts": True, "slurm_control_addr": "127.0.0.1", "controller_timeout": 1}
# The watchdog needs two looks, a second apart, after the timeout. Each waits for sinfo.
LONG_ENOUGH = 8
QUICK = {"MessageTimeout": 1}
# As when the controller dies between two of the watchdog's questions.
SCONTROL_ANSWERS_ONCE = """
real=$(command -v scontrol) && cp "$real" /run/scontrol
echo '#!/bin/sh
[ -e /run/answered ] && touch /run/refused && exit 1
/run/scontrol "$@" && touch /run/answered' >/run/once
chmod +x /run/once && mount -n --bind /run/once "$real"
"""


def is_off(machine):
    return "poweroff" in machine.systemctl_calls


def until_off(machine):
    deadline = time.monotonic() + 90
    while not is_off(machine):
        assert time.monotonic() < deadline, machine.run("cat /run/watchdog.journal")
        time.sleep(0.1)


def stays_up(machine, seconds=LONG_ENOUGH):
    time.sleep(seconds)
    return not is_off(machine)


def failed_boot(world, created, node=NODE):
    """Boot a machine whose image lacks the user that the key belongs to."""
    machine = created(node)
    (machine.etc / "passwd").write_text("")
    assert "BOOT FAILED" in machine.boot()[1]
    return machine


def joined(world, created, script, *options, **settings):
    world.setup(top=TOP | {"controller_timeout": 3})
    job, key = submit_to_a_vm_that_only_its_script_can_boot(
        world, script, *options, **QUICK, **settings
    )
    machine = created()
    machine.export("127.0.0.1:/etc/munge/munge.key", key)
    status, console = machine.boot()
    assert status == 0, console
    return job, machine


def test_a_vm_that_never_joins_powers_off_and_says_why(world, created):
    world.setup(top=TOP)
    world.resume(NODE)
    machine = failed_boot(world, created)
    until_off(machine)
    assert f"POWERING OFF: {NODE} has no job" in machine.run("cat /run/watchdog.journal")[1]


def test_of_one_calls_vms_only_the_dynamic_node_has_a_watchdog(world, created):
    world.setup(top=TOP, node_count_static=1)
    world.resume("c-n-[0-1]")
    started = {
        node: "start slurm-gcp-watchdog.service"
        in failed_boot(world, created, node).systemctl_calls
        for node in ("c-n-0", "c-n-1")
    }
    assert started == {"c-n-0": False, "c-n-1": True}


@pytest.mark.parametrize("exempt", ["turned off", "reserved", "flex-start"])
def test_exempt_vms_have_no_watchdog(world, created, exempt):
    zone = {"zone_policy_allow": ["us-central1-a"]}
    if exempt == "turned off":
        world.setup(top=TOP | {"controller_timeout": 0})
    elif exempt == "reserved":
        world.cloud.add_reservation("ours", "us-central1-a", count=2, machine_type="c2-standard-8")
        world.setup(top=TOP, reservation_name="ours", **zone)
    else:
        flex = {"enabled": True, "use_bulk_insert": True}
        world.setup(top=TOP, machine_type="a2-highgpu-1g", dws_flex=flex, **zone)
    assert world.resume(NODE).status == 0
    assert failed_boot(world, created).systemctl_calls == []


@pytest.mark.slow
def test_a_running_job_outlasts_the_controller_and_then_its_vm_powers_off(world, created):
    started, may_end = world.folder / "started", world.folder / "may-end"
    script = f"touch {started}; until [ -e {may_end} ]; do sleep 0.2; done"
    _, machine = joined(world, created, script, PrologFlags="Alloc")
    world.until(started.exists, "the job runs")

    world.cluster.stop_controller()
    assert stays_up(machine)

    may_end.touch()
    until_off(machine)


@pytest.mark.slow
def test_an_idle_vm_stays_up_with_its_controller_and_powers_off_without(world, created):
    job, machine = joined(world, created, "true")
    world.until_job(job, "COMPLETED")
    assert stays_up(machine)

    world.cluster.stop_controller()

    until_off(machine)


@pytest.mark.slow
def test_a_node_with_no_process_stays_up_while_its_jobs_script_runs_elsewhere(world, created):
    job, machine = joined(world, created, "true")
    world.cluster.run("scancel", str(job))
    world.scontrol("update", "nodename=c-n-1", "AvailableFeatures=head", "ActiveFeatures=head")
    assert machine.run(SCONTROL_ANSWERS_ONCE) == (0, "")
    job = world.submit("-w", "c-n-[0-1]", "-N2", "--batch=head", "--constraint=head*1")
    world.until_job(job, "RUNNING")
    assert world.field(job, "BatchHost") == "c-n-1"
    world.until(lambda: machine.run("[[ -e /run/refused ]]")[0] == 0, "the second question")
    assert not is_off(machine)

    world.cluster.stop_controller()
    assert stays_up(machine)

    world.cluster.halt("c-n-1")
    until_off(machine)
