import json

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


def launches(world, *options):
    report = world.cli("doctor", "--launch", "--yes", "--json", *options).json
    assert world.cloud.names() == [] and world.cluster.run("squeue", "-h") == ""
    found = [finding for finding in report["findings"] if finding["check"] == "launch"]
    return [launch["failed_step"] for launch in report["launches"]], found


def test_a_trial_launch_says_what_to_do_about_each_entry(world):
    disk = {"boot": True, "autoDelete": True, "initializeParams": {"diskType": "pd-ssd"}}
    entries = [{"machine_type": f"{series}-standard-8"} for series in ("n2", "n4", "n2d")]
    world.setup(template={"disks": [disk]}, fallback=entries)
    world.cloud.set_quota("N2_CPUS", 0)
    world.start()
    steps, found = launches(world, "--bundle", world.folder / "report.json")
    assert steps == [None, "create", "create", None]
    assert "N2_CPUS" in found[1]["message"] and "Quotas" in found[1]["fix"]
    assert "pd-ssd" in found[2]["message"] and "entry 2" in found[2]["fix"]
    assert "n2d-standard-8" in found[3]["message"]
    assert "slurm-gcp" not in world.scontrol("show", "reservation")
    saved = json.loads((world.folder / "report.json").read_text())["last_launch"]
    assert [launch["failed_step"] for launch in saved["launches"]] == steps


def test_a_trial_launch_finds_a_permission_and_then_a_bad_image(world):
    world.setup(template={"region": "us-central1"})
    world.start(ResumeTimeout=20)
    world.cloud.deny("compute.instances.create")
    steps, (finding,) = launches(world)
    assert steps == ["create"] and "compute.instances.create" in finding["message"]

    world.cloud.allow("compute.instances.create")
    world.cloud.on_start = lambda vm: world.cloud.write_console(vm["name"], "slurmd: not found\n")
    steps, (finding,) = launches(world)
    assert steps == ["register"] and finding["console"][-1] == "slurmd: not found"
    assert "down" not in world.cluster.run("sinfo", "-h", "-O", "StateLong")


def test_a_trial_launch_that_is_ended_by_a_signal_leaves_nothing(world):
    world.start().break_boot("c-n-[0-9]")
    with world.spawn("slurm-gcp", "doctor", "--launch", "--yes") as doctor:
        world.until(world.cloud.names, "its VM")
        doctor.terminate()
        doctor.communicate(timeout=120)
    assert (doctor.returncode, world.cloud.names()) == (130, [])
    assert world.cluster.run("squeue", "-h") == ""
