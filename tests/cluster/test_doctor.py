import pytest

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def problems(world):
    findings = world.cli("doctor", "--json").json["findings"]
    return [(each["status"], each["check"]) for each in findings if each["status"] != "ok"]


def test_doctor_follows_a_real_controller(world):
    size = {"node_conf": {"CPUs": 8, "RealMemory": 1000}}
    world.setup(**size)
    world.start(SlurmctldParameters="cloud_reg_addrs,enable_configless")
    assert problems(world) == [("warning", "sync")]
    assert world.sync().status == 0
    assert problems(world) == []

    world.setup(template={"advancedMachineFeatures": {"threadsPerCore": 1}}, **size)
    assert problems(world) == [("failed", "node-size")]
    world.setup(node_count_dynamic_max=12, **size)
    assert problems(world) == [("failed", "nodes")]
    world.cluster.stop_controller()
    assert problems(world) == [("failed", "slurm")]
