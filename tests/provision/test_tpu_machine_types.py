"""TPUs that are Compute Engine machine types: one host as a VM, and several through a group."""

import pytest

from tests.harness import A, B

SLICE = "c-n-[0-3]"
ONE_THREAD = {"advancedMachineFeatures": {"threadsPerCore": 1}}


def in_slices(world, machine_type="tpu7x-standard-4t", **keys):
    usual = {"accelerator_topology": "2x2x4", "node_count_dynamic_max": 8, "template": ONE_THREAD}
    world.setup(machine_type=machine_type, **usual | keys)


def leftovers(world):
    cloud = world.cloud
    templates = [template for template in cloud.templates() if template["name"] != "n"]
    return [found["name"] for found in (*cloud.instances(), *cloud.groups(), *templates)]


def test_one_host_is_an_ordinary_vm_with_tpus_and_no_gpus(world):
    world.setup(machine_type="ct6e-standard-8t", template=ONE_THREAD, enable_placement=True)
    assert world.resume("c-n-[0-1]").status == 0
    assert len(world.inserts()) == 1 and not (world.cloud.groups() or world.cloud.policies())
    world.cli("conf")
    text = "".join(path.read_text() for path in (world.folder / "generated").glob("cloud*.conf"))
    assert "Gres=tpu:ct6e:8" in text and "GresTypes=tpu" in text and "CPUs=360" in text
    assert "gpu" not in text.lower() and "nvidia" not in text


@pytest.mark.parametrize(
    ("machine_type", "keys"),
    [
        ("tpu7x-standard-4t", {"enable_placement": True, "zone_policy_allow": [B]}),
        ("ct6e-standard-4t", {"accelerator_topology": "4x4"}),
    ],
)
def test_each_slice_is_a_group_with_a_workload_policy(world, machine_type, keys):
    in_slices(world, machine_type, **keys)
    shown = world.resume(SLICE, "--dry-run", "--json").json["groups"][0]["requests"]
    assert shown[-1]["body"] == {"instances": [{"name": f"c-n-{n}"} for n in range(4)]}
    assert not leftovers(world)
    assert world.resume("c-n-[0-7]", jobs={7: "c-n-[0-7]"}).status == 0
    assert [len(names) for names in world.cloud.members().values()] == [4, 4]
    assert len(world.cloud.vms_by_zone()) == 1
    shape = keys.get("accelerator_topology", "2x2x4")
    assert [p["workloadPolicy"]["acceleratorTopology"] for p in world.cloud.policies()] == [
        shape
    ] * 2

    assert world.cli("suspend", "c-n-5").status == 0
    assert world.cloud.names() == [f"c-n-{n}" for n in range(4)]
    world.cli("teardown", "--yes", "--force")
    assert not (leftovers(world) or world.cloud.policies())


def test_a_slice_comes_from_its_reservation(world):
    in_slices(world, reservation_name="pool", zone_policy_allow=[A])
    kind = {"machine_type": "tpu7x-standard-4t", "deploymentType": "DENSE"}
    world.cloud.add_reservation("pool", A, count=4, **kind)
    world.cloud.exhaust()
    assert world.resume(SLICE).status == 0
    assert world.cloud.instance("c-n-0")["scheduling"]["provisioningModel"] == "RESERVATION_BOUND"


def test_a_stockout_leaves_no_group_waiting_and_goes_on_to_a_fallback(world):
    in_slices(world, zone_policy_allow=[A], fallback=[{"zones": [B]}])
    world.cloud.exhaust(A, remaining=3)
    assert world.resume(SLICE).status == 0
    world.cloud.restock()
    assert world.cloud.vms_by_zone() == {B: 4} and len(leftovers(world)) == 6


@pytest.mark.parametrize(
    ("machine_type", "keys", "words"),
    [
        ("ct6e-standard-8t", {"accelerator_topology": "2x4"}, "ends in -4t"),
        (
            "ct6e-standard-4t",
            {"accelerator_topology": "4x4", "enable_placement": True},
            "GPU domain",
        ),
        ("tpu7x-standard-4t", {"node_count_dynamic_max": 6}, "multiples"),
    ],
)
def test_a_slice_that_cannot_be_is_refused_with_the_remedy(world, machine_type, keys, words):
    in_slices(world, machine_type, **keys)
    assert words in world.resume(SLICE).err
    assert words in "".join(world.cli("doctor")[1:])
    assert not leftovers(world)


def test_the_loss_of_one_host_replaces_the_slice(sim):
    in_slices(sim, node_count_dynamic_max=4, exclusive=True)
    sim.start()
    job = sim.submit("-N4", script="sleep 200")
    sim.until_job(job, "RUNNING")
    sim.cloud.vanish("c-n-2")
    sim.until_job(job, "COMPLETED")
    assert len(sim.cloud.created) == 8
    sim.until(lambda: not (leftovers(sim) or sim.cloud.policies()), "nothing left in the cloud")


@pytest.mark.parametrize("step", ["InstanceTemplates.insert", "createInstances"])
def test_a_resume_that_is_killed_in_a_stockout_leaks_nothing(sim, step):
    in_slices(sim, node_count_dynamic_max=4, exclusive=True)
    sim.cloud.exhaust()
    sim.start()
    sim.after(step, sim.kill_caller)
    job = sim.submit("-N4", script="true")
    sim.until(lambda: "stockout" in sim.field(job, "admin_comment"), "the job is told")
    sim.cloud.restock()
    sim.until_job(job, "COMPLETED")
    assert len(sim.cloud.created) == 4
    sim.until(lambda: not leftovers(sim), "nothing left in the cloud")


@pytest.mark.cluster
@pytest.mark.slow
def test_a_slice_of_machine_types_from_sbatch_to_deletion(world):
    in_slices(world, node_count_dynamic_max=4, exclusive=True)
    world.start()
    world.until_job(world.submit("-N4", script="srun true"), "COMPLETED")
    assert len(world.cloud.created) == 4
    world.until(lambda: not leftovers(world), "nothing left in the cloud", syncing=True)
