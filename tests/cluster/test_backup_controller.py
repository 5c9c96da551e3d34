"""Two real slurmctlds, each with a state folder of its own."""

import pytest

from tests.cluster.backup_controller import BackupController

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def test_pauses_limits_and_waiting_jobs_survive_a_takeover_and_the_hand_back(world):
    names = ("n", "paused", "scarce")
    nodesets = {name: world.nodeset(name, node_count_dynamic_max=4) for name in names}
    nodesets["scarce"] = world.nodeset("scarce", "n2-standard-8", capacity_cooldown=1800)
    partitions = {name: {"partition_nodeset": [name]} for name in names}
    world.setup(nodesets, top={"partitions": partitions, "limits": {"max_nodes": 2}})
    world.start(MessageTimeout=3, SuspendTime=600)
    backup = BackupController(world)

    first = world.submit("-p", "n")
    world.until_job(first, "RUNNING")
    world.cloud.exhaust(machine_type="n2-standard-8")
    put_off = world.submit("-p", "scarce", "-N", "1")
    world.until(lambda: "stockout" in world.field(put_off, "admin_comment"), "the stockout")
    assert world.cli("pause", "paused").status == world.sync().status == 0

    # Afterwards, Slurm may at any moment run a suspend there for the node that failed.
    assert not any(backup.state_dir.iterdir())
    backup.take_over()
    assert backup.cli("sync").status == 0
    assert "DRAIN" in world.cluster.node_state("c-paused-0")
    second, third = (world.submit("-p", "n") for _ in range(2))
    world.until(lambda: "max_nodes" in world.field(third, "admin_comment"), "the limit holds")
    world.until_job(second, "RUNNING")
    world.cluster.run("scancel", str(put_off))
    assert backup.cli("reopen", "paused").status == backup.cli("pause", "scarce").status == 0

    # The primary's own database has one VM, the pause that is over and not the new one.
    backup.hand_back()
    assert world.resume("c-n-3").status == 1
    assert world.sync().status == 0
    assert [stop["nodeset"] for stop in world.cli("status", "--json").json["stops"]] == ["scarce"]
    assert "DRAIN" not in world.cluster.node_state("c-paused-0")
    assert len(world.cloud.created) == 2

    world.configure(world.config | {"limits": {"max_nodes": 3}})
    world.until_job(third, "RUNNING", syncing=True)
    assert (world.cluster.job_state(first), world.field(first, "RestartCnt")) == ("RUNNING", "0")
