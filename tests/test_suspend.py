import time

import pytest

from tests.harness import OURS, A, F


def test_only_our_vms_are_deleted(world):
    world.resume("c-n-0")
    foreign_vms = {
        "c-n-2": {},
        "c-n-3": {**OURS, "slurm_cluster_name": "c-n"},
        "c-n-4": {**OURS, "slurm_instance_role": "login"},
        "c-n-5": {**OURS, "slurm_controller": "production"},
    }
    for name, labels in {"c-n-1": OURS, **foreign_vms}.items():
        world.cloud.add_instance(name, F, labels=labels)
    assert world.cli("suspend", "c-n-[0-9],rack1").status == 0
    assert world.cloud.names() == sorted(foreign_vms)


def test_a_staging_controller_with_a_copied_config_cannot_delete_production(world):
    world.setup(top={"slurm_control_host": "ctl"})
    world.resume("c-n-0")
    (world.folder / "slurm.conf").write_text("SlurmctldHost=staging\n")
    assert "not ours" in world.cli("suspend", "c-n-0").out
    assert world.cloud.names() == ["c-n-0"]


def test_a_dry_run_deletes_nothing(world):
    world.resume("c-n-0")
    report = world.cli("suspend", "c-n-[0-1]", "--dry-run", "--json").json
    assert (report["deleted"][0]["nodes"], report["no_vm"]) == ("c-n-0", "c-n-1")
    assert world.cloud.names() == ["c-n-0"]


def test_one_node_needs_no_listing_and_many_go_in_batches(world):
    world.setup(node_count_dynamic_max=1200)
    world.resume("c-n-[0-1199]")
    listings = world.cloud.count("instances.*ist")
    world.cli("suspend", "c-n-0")
    assert world.cloud.count("instances.*ist") == listings
    assert world.cli("suspend", "c-n-[1-1199]").status == 0
    assert not world.cloud.names()


@pytest.mark.parametrize("fault", ["rate_limit", "503", "lost_answer"])
def test_a_delete_survives_a_passing_fault(world, fault):
    world.resume("c-n-[0-2]")
    world.cloud.inject("instances.delete", fault)
    assert world.cli("suspend", "c-n-[0-2]", "--wait").status == 0
    assert not world.cloud.names()


def test_a_repeated_delete_spares_a_new_vm_of_the_same_name(world):
    world.cloud.add_instance("c-n-0", A, labels=OURS)
    world.cloud.inject("instances.delete", *["503"] * 4)
    suspend = world.spawn("suspend.py", "c-n-0")
    while not world.cloud.count("instances.delete") and suspend.poll() is None:
        time.sleep(0.01)
    world.cloud.vanish("c-n-0")
    world.cloud.add_instance("c-n-0", A, labels=OURS)
    suspend.communicate(timeout=60)
    assert (suspend.returncode, world.cloud.names()) == (0, ["c-n-0"])


def test_a_refused_delete_is_a_failure_and_the_rest_still_go(world):
    world.resume("c-n-[0-2]")
    world.cloud.inject("instances.delete", "forbidden")
    assert world.cli("suspend", "c-n-[0-2]").status == 1
    assert len(world.cloud.names()) == 1


def test_a_held_vm_survives_even_force_and_the_loss_of_the_database(world):
    world.resume("c-n-0")
    world.cli("hold", "c-n-0", "--for", "1h")
    (world.state_dir / "state.db").unlink()
    assert "held until" in world.cli("suspend", "c-n-0", "--force").out
    world.cli("release", "c-n-0")
    world.cli("suspend", "c-n-0")
    assert not world.cloud.names()


def test_a_refused_delete_is_reported_when_the_vms_group_is_gone(world):
    world.cloud.add_instance("c-n-0", A, labels=OURS | {"slurm_instance_group": "c-n-0badcafe"})
    world.cloud.deny("compute.instances.delete")
    result = world.cli("suspend", "c-n-0", "--json")
    assert (result.status, result.json["failed"][0]["nodes"]) == (1, "c-n-0")
