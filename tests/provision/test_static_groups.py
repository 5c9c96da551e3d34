"""Static nodes in the site's managed groups."""

import pytest

from tests.harness import OURS, A, B

REGION = "us-central1"


def in_groups(world, *names, location=REGION, labels=OURS, group=None, **keys):
    counts = {"node_count_static": 4, "node_count_dynamic_max": 0}
    world.setup(provisioning_engine="MIG", template={"labels": labels}, **counts | keys)
    template = world.config["nodeset"]["n"]["instance_template"]
    for name in names:
        world.cloud.add_group(name, location, template, **(group or {}))


@pytest.mark.parametrize("location", [REGION, B])
def test_static_nodes_go_in_their_groups_and_dynamic_ones_do_not(world, location):
    in_groups(
        world, "c-n-mig-0", "c-n-mig-1", location=location, slice_size=2, node_count_dynamic_max=1
    )
    shown = world.resume("c-n-[1-4]", "--dry-run", "--json").json["groups"][0]["requests"]
    assert [call.get("name") for call in shown] == ["c-n-mig-0", "c-n-mig-1", None]
    result = world.resume("c-n-[1-4]")
    assert result.status == 0 and "WARNING" not in result.err
    assert world.cloud.members() == {"c-n-mig-0": ["c-n-1"], "c-n-mig-1": ["c-n-2", "c-n-3"]}
    assert [list(body["perInstanceProperties"]) for body in world.inserts()] == [["c-n-4"]]
    vm = world.cloud.instance("c-n-1")
    assert vm["labels"]["slurm_controller"] == "ctl"
    assert "startup-script" in [item["key"] for item in vm["metadata"]["items"]]

    assert world.cli("suspend", "c-n-[1-4]").status == 0
    assert not world.cloud.names()
    assert [group["targetSize"] for group in world.cloud.groups()] == [0, 0]


def test_a_gpu_domain_is_one_group_and_gets_no_policy_of_ours(world):
    domain = {"accelerator_topology": "1x72", "enable_placement": True, "node_count_static": 36}
    in_groups(world, "racks-0", "racks-1", mig_name="racks-0", **domain)
    assert world.resume("c-n-[17-18]").status == 0
    assert world.cloud.members() == {"racks-0": ["c-n-17"], "racks-1": ["c-n-18"]}
    assert not world.cloud.policies()


@pytest.mark.parametrize("links", [True, False])
def test_after_a_stockout_the_group_stops_trying(world, links):
    in_groups(world, "c-n-mig-0")
    world.cloud.switches.links_unmade_members = links
    world.cloud.exhaust(remaining=1)
    result = world.resume("c-n-[0-2]")
    assert result.status == 1 and "stockout" in result.err
    assert world.cloud.count("*.createInstances") == 1
    world.cloud.restock()
    assert world.cloud.names() == world.cloud.members()["c-n-mig-0"] == ["c-n-0"]


def test_a_member_whose_vm_vanished_is_made_again(world):
    lifecycle = {"instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"}}
    in_groups(world, "c-n-mig-0", group=lifecycle)
    world.resume("c-n-0")
    world.cloud.vanish("c-n-0")
    assert world.resume("c-n-0").status == 0
    assert world.cloud.names() == ["c-n-0"]


def test_a_lost_answer_makes_no_second_vm(world):
    in_groups(world, "c-n-mig-0")
    world.cloud.switches.repeated_request_runs_again = True
    world.cloud.inject("*.createInstances", "lost_answer")
    assert world.resume("c-n-[0-1]").status == 0
    assert len(world.cloud.created) == 2


def test_a_vm_from_before_the_groups_is_still_deleted(world):
    in_groups(world, "c-n-mig-0")
    world.cloud.add_instance("c-n-0", A, labels=OURS)
    assert world.cli("suspend", "c-n-0").status == 0
    assert not world.cloud.names()


def test_a_member_is_removed_through_its_group_after_the_key_has_gone(world):
    in_groups(world, "c-n-mig-0")
    world.resume("c-n-0")
    del world.config["nodeset"]["n"]["provisioning_engine"]
    world.configure(world.config)
    assert world.cli("suspend", "c-n-0").status == 0
    assert world.cloud.members() == {"c-n-mig-0": []} and not world.cloud.names()


def test_with_no_group_the_nodes_launch_with_a_warning(world):
    in_groups(world)
    result = world.resume("c-n-0")
    assert result.status == 0 and "no instance group c-n-mig-0" in result.err
    assert world.cloud.names() == ["c-n-0"]
    assert "made outside any" in world.cli("doctor").out


def test_no_vm_is_made_that_would_not_be_known_as_ours(world):
    in_groups(world, "c-n-mig-0", labels={})
    assert "slurm_cluster_name=c" in world.resume("c-n-0").err
    assert not world.cloud.created
    assert "slurm_cluster_name=c" in world.cli("doctor").out


@pytest.mark.parametrize("action", ["REPAIR", "DO_NOTHING"])
def test_sync_keeps_the_nodes_up_and_teardown_leaves_the_group_empty(sim, action):
    lifecycle = {"instanceLifecyclePolicy": {"defaultActionOnFailure": action}}
    in_groups(sim, "c-n-mig-0", group=lifecycle, node_count_static=2)
    sim.start()
    job = sim.submit("-N2", script="sleep 200")
    sim.until_job(job, "RUNNING")
    sim.cloud.exhaust()
    sim.cloud.vanish("c-n-1")
    sim.cloud.exhaust()
    sim.until(lambda: "stockout" in sim.cli("why", "c-n-1").out, "the stockout shows")
    sim.cloud.restock()
    sim.until_job(job, "COMPLETED")
    assert sim.cli("teardown", "--yes").status == 0
    assert sim.cloud.members() == {"c-n-mig-0": []} and not sim.cloud.names()


def test_a_member_that_a_killed_resume_left_waiting_is_removed(sim):
    in_groups(sim, "c-n-mig-0", node_count_static=1)
    sim.cloud.exhaust()
    sim.start()
    trap = sim.after("createInstances", sim.kill_caller)
    sim.until(lambda: trap.sprung)
    sim.cli("pause")
    sim.until(lambda: sim.cloud.members() == {"c-n-mig-0": []}, "the member is removed")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"provisioning_engine": "FLEET"}, "Write MIG"),
        ({"provisioning_engine": "MIG"}, "Only static nodes"),
    ],
)
def test_an_engine_that_changes_nothing_earns_a_warning_and_still_launches(world, keys, words):
    world.setup(**keys)
    assert words in " ".join(world.cli("doctor").out.split())
    assert world.resume("c-n-0").status == 0
    assert not world.cloud.count("*nstanceGroupManagers.*")


@pytest.mark.cluster
def test_a_static_nodeset_in_a_group_from_sbatch_to_deletion(world):
    in_groups(world, "c-n-mig-0", node_count_static=2)
    world.start(SuspendExcNodes="c-n-[0-1]")
    world.until_job(world.submit("-N2", script="true"), "COMPLETED", syncing=True)
    assert world.cloud.members() == {"c-n-mig-0": ["c-n-0", "c-n-1"]} and not world.inserts()
    world.until_node("c-n-1", "IDLE", without=["COMPLETING"])
    assert world.cli("teardown", "--yes").status == 0
    assert world.cloud.members() == {"c-n-mig-0": []} and not world.cloud.names()
