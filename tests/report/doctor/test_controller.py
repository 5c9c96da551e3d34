import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from slurm_gcp.config.load import load
from slurm_gcp.config.schema import Config
from slurm_gcp.model.history import Stop
from slurm_gcp.report.doctor.credentials import borrowed_environment
from slurm_gcp.report.doctor.files import folders
from slurm_gcp.report.doctor.finding import STATUSES
from slurm_gcp.report.doctor.slurm_user import SlurmUser
from slurm_gcp.state.files import Files
from slurm_gcp.state.store import State


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def copy_of_hook(clinic, mode=0o755, name="resume.py", old="", new=""):
    path = clinic.world.bin / f"my-{name}"
    path.write_text((clinic.world.bin / "resume.py").read_text().replace(old, new))
    path.chmod(mode)
    clinic.slurm_conf(ResumeProgram=path)
    return path


def rewrite_config(clinic, **changes):
    path = clinic.world.config_path
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


def test_a_sound_site_passes_and_nothing_is_touched(clinic):
    before = files(clinic.folder)
    result = clinic.world.cli("doctor", "--json")
    assert (result.status, result.err) == (0, "")
    assert result.json["counts"] == dict.fromkeys(STATUSES, 0) | {
        "ok": len(result.json["findings"])
    }
    assert {"hooks", "node-size", "quota"} <= {each["check"] for each in result.json["findings"]}
    assert files(clinic.folder) == before
    assert not clinic.world.log_dir.exists()
    assert all(
        call.method.endswith(("token", ".get", ".list", ".testIamPermissions"))
        for call in clinic.cloud.calls
    )


def test_the_report_fits_a_terminal_and_ends_with_the_worst(clinic):
    clinic.slurm_conf(ResumeRate=5, ResumeProgram=clinic.folder / ("\x1b[2J" + "x" * 100))
    out = clinic.world.cli("doctor").out
    assert max(map(len, out.splitlines())) <= 80
    assert "\x1b" not in out
    assert out.index("ok ") < out.index("warning  power-settings") < out.index("failed   hooks")
    assert out.splitlines()[-1].startswith("1 failed, 1 warning, 0 unknown")
    assert clinic.world.cli("doctor", "--quiet").out.startswith("warning")


def test_a_misspelt_key(clinic):
    clinic.world.setup(enable_placment=True)
    clinic.only("warning", "config", "enable_placement")


@pytest.mark.parametrize(
    ("changes", "status", "check", "words"),
    [
        ({"ResumeRate": None}, "warning", "power-settings", "ResumeRate=0"),
        ({"ResumeTimeout": None}, "warning", "power-settings", "60 s"),
        ({"PrivateData": "jobs"}, "failed", "power-settings", "PrivateData"),
        ({"TreeWidth": 9}, "warning", "power-settings", "TreeWidth=65533"),
        ({"SlurmctldParameters": "enable_configless"}, "failed", "power-settings", "reg_addrs"),
        ({"SlurmctldParameters": "cloud_dns"}, "warning", "power-settings", "enable_configless"),
        (
            {"SlurmctldParameters": "cloud_dns,enable_configless,idle_on_node_suspend"},
            "warning",
            "power-settings",
            "idle_on_node_suspend",
        ),
        ({"PartitionName": "main"}, "failed", "power-settings", "power saving is off"),
        ({"SuspendExcParts": "main"}, "warning", "power-settings", "never deleted"),
        ({"ResumeProgram": "resume.py"}, "failed", "hooks", "relative"),
        ({"ResumeProgram": "/no/resume.py"}, "failed", "hooks", "No such file"),
        ({"ResumeProgram": "/bin/true"}, "failed", "hooks", "another program"),
        ({"SuspendProgram": None}, "failed", "hooks", "SuspendProgram"),
        ({"ResumeFailProgram": None}, "warning", "hooks", "ResumeFailProgram"),
        ({"ResumeProgram": None, "SuspendProgram": None}, "failed", "slurm-conf", "cloud.conf"),
        ({"SlurmUser": "no-such-user"}, "failed", "slurm-user", "no such user"),
        ({"SlurmctldHost": "ctl"}, "warning", "controller-address", "short name"),
        ({"SlurmctldHost": "ctl(ctl.example.org)"}, "unknown", "controller-address", "getent"),
    ],
)
def test_a_wrong_setting_in_slurm_conf(clinic, changes, status, check, words):
    clinic.slurm_conf(**changes)
    clinic.only(status, check, words)


def test_a_newer_slurm_needs_fewer_settings(clinic):
    clinic.answer("--version", "slurm-wlm 23.11.1")
    clinic.slurm_conf(PrivateData=None, SlurmctldParameters="enable_configless", TreeWidth=2)
    assert clinic.problems() == []


def test_a_slurm_that_is_too_old(clinic):
    clinic.answer("--version", "slurm 21.08.5")
    clinic.only("failed", "slurm", "22.05")


def test_no_scontrol(clinic):
    (clinic.slurm_bin / "scontrol").unlink()
    clinic.only("failed", "slurm", "slurm_bin_dir")


def test_no_slurm_conf(clinic):
    (clinic.folder / "slurm.conf").unlink()
    clinic.only("failed", "slurm-conf", "SLURM_CONF")


def test_an_include_that_is_missing(clinic):
    clinic.slurm_conf("Include cloud.conf", ResumeProgram=None)
    clinic.only("failed", "slurm-conf", "cloud.conf")


def test_a_slurm_conf_that_was_not_loaded(clinic):
    clinic.answer("config", "ResumeProgram = (null)")
    clinic.nodes(count=0)
    clinic.only("failed", "slurm", "Restart slurmctld")


def test_the_configured_address_wins(clinic):
    clinic.slurm_conf(SlurmctldHost="ctl")
    clinic.world.setup(top={"slurm_control_addr": "10.0.0.2"})
    assert clinic.problems() == []
    clinic.world.setup(top={"slurm_control_addr": "127.0.1.1"})
    clinic.only("failed", "controller-address", "the VM itself")


@pytest.mark.parametrize(
    ("nodes", "status", "check", "words"),
    [
        ({"count": 8}, "failed", "nodes", "c-n-[8-9]"),
        ({"cpus": 16}, "failed", "node-size", "16 CPUs"),
        ({"gres": "gpu:1"}, "failed", "node-size", "1 GPU"),
        ({"memory": 32768}, "warning", "node-size", "kernel"),
        ({"cpus": 4}, "warning", "node-size", "only 4 CPUs"),
    ],
)
def test_nodes_that_differ_in_slurm(clinic, nodes, status, check, words):
    clinic.nodes(**nodes)
    clinic.only(status, check, words)


@pytest.mark.parametrize("features", [{"threadsPerCore": 1}, {"visibleCoreCount": 2}])
def test_a_template_that_hides_cpus(clinic, features):
    clinic.world.setup(template={"advancedMachineFeatures": features})
    clinic.only("failed", "node-size", "gives 4")


def test_a_local_node_that_would_be_suspended(clinic):
    lines = ("NodeName=rack1", "PartitionName=local Nodes=rack1")
    clinic.nodes("NodeName=rack1 State=IDLE Partitions=local")
    clinic.slurm_conf(*lines, SuspendTime=60)
    clinic.only("failed", "nodes", "rack1")
    clinic.slurm_conf(*lines, SuspendTime=60, SuspendExcParts="local")
    assert clinic.problems() == []


def test_a_static_node_that_would_be_suspended(clinic):
    clinic.world.setup(node_count_static=2, node_count_dynamic_max=8)
    clinic.slurm_conf(SuspendExcNodes="c-n-0")
    assert clinic.only("warning", "nodes", "SuspendExcNodes")["subject"] == "c-n-1"


@pytest.mark.parametrize(("mode", "words"), [(0o775, "chmod go-w"), (0o644, "chmod 755")])
def test_a_hook_with_the_wrong_mode(clinic, mode, words):
    copy_of_hook(clinic, mode)
    clinic.only("failed", "hooks", words)


def test_hooks_that_are_swapped(clinic):
    clinic.slurm_conf(SuspendProgram=clinic.world.bin / "resume.py")
    clinic.only("failed", "hooks", "not for suspend")


def test_a_wrapper_is_unknown(clinic):
    copy_of_hook(clinic).write_text('#!/bin/sh\nexec /opt/bin/resume.py "$@"\n')
    clinic.only("unknown", "hooks", "wrapper")


@pytest.mark.parametrize("python", ["/gone/python3", f"{sys.executable} -S"])
def test_a_hook_whose_python_does_not_work(clinic, python):
    path = copy_of_hook(clinic)
    path.write_text(f"#!{python}\n" + path.read_text().partition("\n")[2])
    clinic.only("failed", "hook-python", python.split()[0])


def test_a_configuration_that_the_hooks_do_not_find(clinic, monkeypatch):
    moved = clinic.world.config_path.rename(clinic.folder / "site.yaml")
    clinic.only("failed", "hook-config", "ln -s", "--config", moved)
    monkeypatch.setenv("SLURM_CONFIG_YAML", str(moved))
    clinic.only("failed", "hook-config", "ln -s")
    clinic.world.config_path.symlink_to(moved)
    assert clinic.problems() == []


def test_credentials_from_the_environment(clinic, monkeypatch):
    rewrite_config(clinic, google_app_cred_path=None)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(clinic.folder / "key.json"))
    clinic.only("failed", "hook-environment", "GOOGLE_APPLICATION_CREDENTIALS")


def test_credentials_from_a_login(clinic):
    rewrite_config(clinic, google_app_cred_path=None)
    gcloud = Path(os.environ["CLOUDSDK_CONFIG"])
    gcloud.mkdir()
    shutil.copy(clinic.folder / "key.json", gcloud / "application_default_credentials.json")
    clinic.only("failed", "hook-environment", "gcloud")


@pytest.mark.skipif(bool(shutil.which("scontrol", path="/usr/bin:/usr/local/bin")), reason="found")
def test_scontrol_only_on_our_own_path(clinic, monkeypatch):
    rewrite_config(clinic, slurm_bin_dir=None)
    monkeypatch.setenv("PATH", str(clinic.slurm_bin))
    clinic.only("failed", "hook-environment", f"slurm_bin_dir: {clinic.slurm_bin}")


def test_a_boot_script_that_is_not_text(clinic):
    (clinic.folder / "startup.sh").write_bytes(b"\xff\xfe")
    clinic.world.setup(top={"slurm_scripts_dir": str(clinic.folder)})
    clinic.only("failed", "boot-scripts", "UTF-8")


def test_a_file_where_a_folder_should_be(clinic):
    shutil.rmtree(clinic.world.state_dir)
    clinic.world.state_dir.touch()
    clinic.only("failed", "folders", "not a folder")


def test_a_damaged_database_is_left_as_it_is(clinic):
    database = clinic.world.state_dir / "state.db"
    database.write_text("not SQLite" * 200)
    clinic.only("failed", "state", "not a database")
    assert database.read_text() == "not SQLite" * 200


@pytest.mark.parametrize(
    ("last", "good", "status", "words"),
    [
        (None, None, "warning", "never run"),
        (900, 900, "failed", "timer"),
        (0, 900, "failed", "has had a problem"),
    ],
)
def test_sync_that_is_not_working(clinic, last, good, status, words):
    clinic.synced(last=last, good=good)
    clinic.only(status, "sync", words)


def test_a_pause(clinic):
    clinic.world.cli("pause", "n", "--reason", "new image")
    assert "new image" in clinic.only("warning", "pauses", "slurm-gcp reopen n")["message"]


@pytest.fixture
def open_folder():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


def test_a_key_that_anyone_can_read(clinic, open_folder):
    key = clinic.cloud.write_key_file(open_folder / "key.json")
    key.chmod(0o644)
    rewrite_config(clinic, google_app_cred_path=str(key))
    if not all(folder.stat().st_mode & 1 for folder in key.parents):
        pytest.skip("the folder for temporary files is private")
    clinic.only("warning", "key-file", "chmod o=")


@pytest.mark.skipif(os.geteuid() == 0, reason="root can")
def test_one_user_cannot_judge_for_another(clinic):
    clinic.slurm_conf(SlurmUser="root")
    clinic.only("unknown", "slurm-user", "as root")


@pytest.mark.parametrize(
    ("spoilt", "check"),
    [
        ("key.json", "key-file"),
        ("config.yaml", "config-file"),
        ("resume.py", "hooks"),
        ("log", "folders"),
        ("log/resume.log", "folders"),
        ("state/state.db", "folders"),
    ],
)
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
@pytest.mark.slow
def test_root_judges_access_as_the_slurm_user(clinic, open_folder, spoilt, check):
    home = open_folder
    shutil.copy(clinic.folder / "key.json", home)
    shutil.copytree(clinic.world.state_dir, home / "state")
    (home / "log").mkdir()
    (home / "log/resume.log").touch()
    rewrite_config(
        clinic,
        google_app_cred_path=str(home / "key.json"),
        slurm_log_dir=str(home / "log"),
        slurm_state_dir=str(home / "state"),
    )
    for name in ("config.yaml", "resume.py", "suspend.py"):
        shutil.copy(clinic.world.bin / name, home)
    for path in home.rglob("*"):
        shutil.chown(path, "nobody")
    hooks = dict.fromkeys(("SuspendProgram", "ResumeFailProgram"), home / "suspend.py")
    clinic.slurm_conf(SlurmUser="nobody", ResumeProgram=home / "resume.py", **hooks)
    # This Python may be closed to other users, which doctor rightly reports.
    before = clinic.problems("--config", home / "config.yaml")
    assert {each["check"] for each in before} <= {"hook-python"}

    shutil.chown(home / spoilt, "root")
    (home / spoilt).chmod(0o700)
    new = [each for each in clinic.problems("--config", home / "config.yaml") if each not in before]
    assert [(each["status"], each["check"]) for each in new] == [("failed", check)]
    assert "nobody cannot" in new[0]["message"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_a_closed_folder_is_one_fault_however_much_it_holds(clinic):
    clinic.folder.chmod(0o700)
    clinic.slurm_conf(SlurmUser="nobody")
    clinic.only("failed", "config-file", "Let nobody enter")


def test_an_include_that_vms_would_not_be_sent(clinic):
    (clinic.world.bin / "more.conf").write_text("MaxJobCount=99\n")
    clinic.slurm_conf("Include bin/more.conf")
    clinic.only("failed", "power-settings", "as: Include more.conf")


def test_a_nodeset_stopped_by_failed_boots(clinic):
    state = State(load(clinic.world.config_path)[0], Files(None))
    state.stops.add(Stop("n", "boot_failures", "10 boots failed in a row", 0))
    state.database.close()
    clinic.only("failed", "pauses", "10 boots failed")


def test_a_proxy_that_the_hooks_would_not_have(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    config = Config(project="p", slurm_cluster_name="c", google_app_cred_path="/key")
    found = [(each.status, each.subject) for each in borrowed_environment(config, None)]
    assert found == [("warning", "https_proxy")]
    config = Config(
        project="p",
        slurm_cluster_name="c",
        google_app_cred_path="/key",
        https_proxy="http://127.0.0.1:9",
    )
    assert not list(borrowed_environment(config, None))


def test_a_second_partition_that_keeps_cloud_nodes_up(clinic):
    clinic.slurm_conf("PartitionName=all Nodes=ALL SuspendTime=INFINITE")
    clinic.only("failed", "power-settings", "Partition all keeps Slurm from suspending c-n-[0-9]")


def test_a_bad_hostlist_is_a_finding(clinic):
    clinic.slurm_conf("PartitionName=all Nodes=x[1-")
    clinic.only("failed", "slurm-conf", "slurm.conf:11: ")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_the_topology_file_is_judged_where_it_really_lies():
    with tempfile.TemporaryDirectory() as name:
        etc, state = Path(name), Path(name, "state")
        etc.chmod(0o755)
        state.mkdir()
        shutil.chown(state, "nobody")
        config = Config(
            project="p", slurm_cluster_name="c", slurm_state_dir=str(state), enable_topology=True
        )
        *_, before = folders(config, etc / "slurm.conf", SlurmUser("nobody"))
        (etc / "cloud_topology.conf").symlink_to(state / "cloud_topology.conf")
        *_, after = folders(config, etc / "slurm.conf", SlurmUser("nobody"))
    assert (before.status, after.status) == ("failed", "ok")
    assert "slurm-gcp conf" in before.fix


def test_a_backup_controller_is_not_blamed_for_leaving_sync_to_the_primary(clinic):
    clinic.slurm_conf("SlurmctldHost=spare(10.0.0.3)")
    clinic.answer("ping", "Slurmctld(primary) at ctl is UP", "Slurmctld(backup) at spare is UP")
    clinic.synced(last=4000, good=4000)
    assert clinic.problems() == []


@pytest.mark.parametrize("cpus", ["²", "9" * 5000], ids=["superscript", "endless"])
def test_a_node_conf_that_is_no_number_does_not_stop_the_checks(clinic, cpus):
    clinic.world.setup(node_conf={"CPUs": cpus})
    findings = clinic.world.cli("doctor", "--json").json["findings"]
    assert "node-size" in [each["check"] for each in findings]
