import pytest

from tests.generated_files import keep_files_beside_slurm_conf

CLOUD = "NodeName=c-n-[0-9] State=CLOUD"


def arrange(clinic, *lines, files=None, **settings):
    for name, text in (files or {}).items():
        (clinic.folder / name).parent.mkdir(exist_ok=True)
        (clinic.folder / name).write_text(f"{text}\n")
    clinic.slurm_conf(*lines, **settings)
    keep_files_beside_slurm_conf(clinic.world)


@pytest.mark.parametrize(
    ("lines", "files", "words"),
    [
        (
            [CLOUD, "TopologyPlugin=topology/tree"],
            {"topology.conf": "SwitchName=s Nodes=c-n-[0-7]"},
            "topology.conf: Include cloud_topology.conf",
        ),
        ([f"{CLOUD} Gres=gpu:1"], {"gres.conf": ""}, "gres.conf: Include cloud_gres.conf"),
        ([CLOUD], {"gres.conf": "AutoDetect=nvml"}, "gres.conf:1: AutoDetect covers c-n-[0-9]"),
        ([CLOUD], {"gres.conf": "#\nName=gpu File=/dev/nvidia0"}, "gres.conf:2: this line has no"),
        ([CLOUD], {"gres.conf": "Include gone.conf"}, "there is no file"),
        ([CLOUD], {"gres.conf": "NodeName=x[1- Name=gpu"}, "not a valid host list"),
    ],
)
def test_a_gres_conf_or_topology_conf_that_breaks_cloud_nodes(clinic, lines, files, words):
    arrange(clinic, *lines, files=files)
    clinic.only("failed", "slurm-conf", words)


@pytest.mark.parametrize("file", ["slurm.conf", "gres.conf"])
def test_an_include_with_a_slash_fails_even_beside_slurm_conf(clinic, file):
    arrange(clinic, files={"more.conf": ""})
    with (clinic.folder / file).open("a") as theirs:
        theirs.write(f"Include {clinic.folder}/more.conf\n")
    clinic.only("failed", "power-settings", "Write that line as: Include more.conf")
    clinic.world.setup(top={"network_storage": [{"remote_mount": str(clinic.folder)}]})
    assert clinic.problems() == []


def test_all_that_the_image_must_hold_is_listed(clinic):
    files = {
        "plugstack.conf": "optional a.so\ninclude plugstack.d/*.conf\ninclude plugstack.conf",
        "plugstack.d/b.conf": "#required no.so\nrequired /opt/pyxis.so x=1",
    }
    lines = ("Prolog=/opt/one", "Prolog=/opt/two", "Epilog=sent.sh", "SwitchType=switch/none")
    arrange(clinic, *lines, "JobContainerType=job_container/tmpfs", files=files)
    clinic.answer("--version", "slurm 24.11.5")
    said = clinic.only("unknown", "image", "b.conf:2")["message"]
    assert all(words in said for words in ("/opt/one", "/opt/two", "pyxis.so", "tmpfs"))
    assert not any(words in said for words in ("a.so", "no.so", "sent.sh", "SwitchType"))


@pytest.mark.parametrize(
    ("lines", "status", "words"),
    [
        (["ControlMachine=ctl", "ControlAddr=ctl.example.org"], "unknown", "ctl.example.org"),
        (["SlurmctldHost=ctl(10.0.0.2)", "SlurmctldAddr=vip"], "warning", "vip"),
        (
            ["ControlMachine=a ControlAddr=10.0.0.2 BackupController=b"],
            "warning",
            "backup_controller",
        ),
    ],
)
def test_the_address_that_is_judged_is_the_one_that_vms_use(clinic, lines, status, words):
    arrange(clinic, *lines, SlurmctldHost=None)
    clinic.only(status, "controller-address", words)


def test_a_configured_address_does_not_hide_loopback_in_slurm_conf(clinic):
    arrange(clinic, SlurmctldHost="localhost")
    clinic.world.setup(top={"slurm_control_addr": "10.0.0.2"})
    clinic.only("failed", "controller-address", "slurm.conf:1: ")


def test_a_power_action_is_followed_to_its_program(clinic):
    action = f'PowerAction=up Location=slurmctld Program="{clinic.world.bin}/resume.py"'
    arrange(clinic, action, ResumeProgram="up")
    assert clinic.problems() == []


def test_a_suspend_time_that_was_changed_with_scontrol(clinic):
    clinic.answer("partition", "PartitionName=main Nodes=c-n-[0-9] SuspendTime=INFINITE")
    clinic.only("warning", "power-settings", "In the running slurmctld")
