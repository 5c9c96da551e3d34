"""Host maintenance: jobs are kept clear of it, and it never costs one that is running."""

import time

import pytest

from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.controller import Slurm
from tests.harness import A

pytestmark = pytest.mark.cluster

NODE, HOUR = "c-n-0", 3600
NAME = f"{NODE}_maintenance"
PERFORM = "instances.performMaintenance"


def one_node(world, **keys):
    world.setup(node_count_static=1, node_count_dynamic_max=0, zone_policy_allow=[A], **keys)
    world.start()
    world.until_node(NODE, "IDLE", without=["POWERED_DOWN", "POWERING_UP"], syncing=True)
    world.until_node(NODE, without=["NOT_RESPONDING"])


def announce(world, begins_in, length=4 * HOUR, **options):
    start = int(time.time()) + begins_in
    world.cloud.announce_maintenance(NODE, start, start + length, **options)
    return start, start + length


def reservations(world):
    slurm = Slurm(Commands(str(world.cluster.install.bin_dir)))
    return {each.name: (each.start, each.end) for each in slurm.reservations()}


def upkeep(world, *options):
    result = world.sync("--json", *options)
    assert result.status == 0, result.err
    return result.json["upkeep"]


def until_refused(world, job):
    world.until(lambda: "ReqNodeNotAvail" in world.field(job, "Reason"), "the job to be kept off")


def test_a_reservation_follows_the_window_and_spares_the_running_job(world):
    one_node(world, enable_maintenance_reservation=True)
    job = world.submit()
    world.until_job(job, "RUNNING")
    window = announce(world, HOUR)
    assert len(upkeep(world, "--dry-run")) == 1
    assert not reservations(world)
    assert NODE in upkeep(world)[0]
    assert reservations(world) == {NAME: window}
    assert upkeep(world) == []

    window = announce(world, 24 * HOUR)
    upkeep(world)
    assert reservations(world) == {NAME: window}

    _, end = announce(world, -HOUR)
    upkeep(world)
    assert reservations(world)[NAME] == (pytest.approx(time.time(), abs=60), end)
    assert upkeep(world) == []

    window = announce(world, 2 * HOUR)
    upkeep(world)
    assert reservations(world) == {NAME: window}

    world.cloud.end_maintenance(NODE)
    upkeep(world)
    assert not reservations(world)
    assert (world.cluster.job_state(job), world.field(job, "RestartCnt")) == ("RUNNING", "0")
    assert not world.cloud.count(PERFORM)


@pytest.mark.slow
def test_only_jobs_that_end_before_the_window_start(world):
    one_node(world, enable_maintenance_reservation=True)
    announce(world, HOUR)
    upkeep(world)
    long = world.submit("-t", "120")
    world.until_job(world.submit("-t", "10", script="true"), "COMPLETED")
    until_refused(world, long)


@pytest.mark.slow
def test_googles_reservation_is_adopted_kept_in_doubt_and_ended_with_the_vm(world):
    one_node(world, enable_maintenance_reservation=True)
    for name, start in ((NAME, "now+7200"), ("rack_maintenance", "now+9days")):
        terms = [f"ReservationName={name}", f"StartTime={start}", "Duration=180", f"Nodes={NODE}"]
        world.scontrol("create", "reservation", *terms, "Users=root", "Flags=MAINT,IGNORE_JOBS")
    window = announce(world, HOUR)
    upkeep(world)
    assert reservations(world)[NAME] == window

    world.cloud.make_unreachable(A)
    assert world.sync().status == 1
    assert reservations(world)[NAME] == window

    world.cloud.make_reachable(A)
    world.cloud.vanish(NODE)
    upkeep(world)
    assert list(reservations(world)) == ["rack_maintenance"]


def test_maintenance_starts_once_the_node_is_idle_and_jobs_wait_for_its_end(world):
    one_node(world, enable_opportunistic_maintenance=True)
    first = world.submit()
    world.until_job(first, "RUNNING")
    announce(world, 48 * HOUR)
    assert upkeep(world) == []
    world.cluster.run("scancel", str(first))
    world.until_node(NODE, "IDLE", without=["COMPLETING"])
    assert "early" in upkeep(world, "--dry-run")[0]
    assert not world.cloud.count(PERFORM)
    assert "early" in upkeep(world)[0]

    second = world.submit("-t", "1")
    until_refused(world, second)
    for status in ("STOPPING", "TERMINATED", "REPAIRING", "RUNNING"):
        world.cloud.set_status(NODE, status)
        assert upkeep(world) == []
        assert "POWERING_DOWN" not in world.cluster.node_state(NODE)
    assert (world.cloud.count(PERFORM), world.cloud.deleted) == (1, [])
    assert world.cluster.job_state(second) == "PENDING"

    world.cloud.end_maintenance(NODE)
    upkeep(world)
    world.until_job(second, "RUNNING")


@pytest.mark.slow
def test_jobs_stay_off_while_the_vm_does_not_yet_show_that_work_has_begun(world):
    one_node(world, enable_opportunistic_maintenance=True)
    announce(world, 48 * HOUR)
    upkeep(world)
    announce(world, 48 * HOUR)
    assert upkeep(world) == []
    assert reservations(world)[NAME][0] <= time.time()
    assert world.cloud.count(PERFORM) == 1


@pytest.mark.slow
def test_a_job_that_lands_after_the_first_look_is_not_disturbed(world, tmp_path):
    one_node(world, enable_opportunistic_maintenance=True)
    announce(world, 48 * HOUR)
    real, slow = world.cluster.install.bin_dir, tmp_path / "slow"
    slow.mkdir()
    (slow / "squeue").symlink_to(real / "squeue")
    (slow / "scontrol").write_text(
        f"""#!/bin/sh
if [ "$1" = create ]; then
    {real}/sbatch -o /dev/null --wrap 'sleep 600'
    until {real}/squeue -ht RUNNING | grep -q .; do sleep 0.2; done
fi
exec {real}/scontrol "$@"
"""
    )
    (slow / "scontrol").chmod(0o755)
    world.config_path.write_text(world.config_path.read_text().replace(str(real), str(slow)))
    upkeep(world)
    assert world.cluster.run("squeue", "-ho", "%T").split() == ["RUNNING"]
    assert not world.cloud.count(PERFORM)
    assert not reservations(world)


@pytest.mark.slow
def test_a_refused_start_gives_the_node_back_until_its_window(world):
    one_node(world, enable_opportunistic_maintenance=True, enable_maintenance_reservation=True)
    announce(world, 48 * HOUR, can_reschedule=False)
    upkeep(world)
    window = announce(world, 24 * HOUR)
    world.cloud.deny("compute.instances.performMaintenance")
    result = world.sync()
    assert result.status == 1
    assert "compute.instances.performMaintenance" in result.err
    assert reservations(world) == {NAME: window}
    assert upkeep(world) == []
    assert world.cloud.count(PERFORM) == 1


@pytest.mark.slow
def test_a_quiet_pass_costs_one_slurm_call_and_none_without_the_keys(world):
    def calls():
        return world.sync("--debug").err.count("Running scontrol")

    one_node(world)
    announce(world, HOUR)
    # The first pass over a registered node also writes the VM's id on it.
    world.sync()
    plain = calls()
    assert not reservations(world)
    keys = {"node_count_static": 1, "node_count_dynamic_max": 0, "zone_policy_allow": [A]}
    world.setup(enable_maintenance_reservation=True, **keys)
    upkeep(world)
    assert calls() == plain + 1
