"""ansible-playbook on localhost, under a temporary prefix. Only systemd is a stand-in."""

import shutil
import subprocess
import sys

import pytest
import yaml

from tests.ansible.controller import ROOT, Controller
from tests.harness import OURS

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.timeout(900)]

EVERY_NODE = {"rack1", "c-n-0", "c-n-1"}


@pytest.fixture
def site(world):
    return Controller(world)


@pytest.fixture
def wheel(tmp_path):
    source = tmp_path / "source"
    for name in ("slurm_gcp", "scripts", "templates"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--wheel-dir", tmp_path / "dist", source], check=True)
    return next(tmp_path.glob("dist/*.whl"))


def test_from_a_wheel_to_a_job_on_cloud_nodes_and_back(world, site, wheel):
    site.variables |= {"slurm_gcp_wheel": str(wheel), "slurm_gcp_allow_restart": True}
    site.add_lookalikes()
    shared_log = site.prefix / "log"
    shared_log.mkdir()
    shared_log.chmod(0o1777)
    before = site.files()
    local_job = world.submit("-p", "local", script="sleep 3600")
    world.until_job(local_job, "RUNNING")

    assert site.play("--check", "--diff").changes
    assert site.files() == before
    assert not [path for path in site.prefix.glob("**/*") if not path.is_dir()]

    assert site.play().changes
    assert site.nodes() == EVERY_NODE
    assert site.files()["slurm.conf"] == before["slurm.conf"] + "Include cloud.conf\n"
    assert f"= {site.prefix}/venv/bin/resume.py" in world.scontrol("show", "config")
    for name in ("config.yaml", "key.json"):
        assert (site.prefix / "etc" / name).stat().st_mode & 0o777 == 0o640
    assert (site.prefix / "etc").stat().st_mode & 0o777 == 0o750
    assert shared_log.stat().st_mode & 0o7777 == 0o1777

    job = world.submit("-p", "main", "-N2", script="srun true")
    world.until_job(job, "COMPLETED")
    assert "created 2 VMs" in (site.prefix / "log/resume.log").read_text()
    world.until(lambda: not world.cloud.instances(), "the VMs are deleted")
    site.cluster.run(site.prefix / "venv/bin/slurmsync.py")
    assert (site.units / "slurm-gcp-sync.timer.active").exists()
    assert (site.units / "slurm-gcp-sync.timer.enabled").exists()

    # Both tools merely warn of a setting that they do not know.
    verify = ["systemd-analyze", "verify", *site.prefix.glob("systemd/*")]
    checked = subprocess.run(verify, capture_output=True, text=True)
    assert (checked.returncode, "slurm-gcp" in checked.stderr) == (0, False), checked.stderr
    logrotate = shutil.which("logrotate") or "/usr/sbin/logrotate"
    rotate = [logrotate, "-f", "-s", world.folder / "rotated", site.prefix / "logrotate/slurm-gcp"]
    assert subprocess.run(rotate, capture_output=True, text=True).stderr == ""
    assert (site.prefix / "log/resume.log.1").exists()

    assert site.play().changes == 0

    assert site.play(slurm_gcp_state="absent").changes
    assert site.files() == before
    assert site.nodes() == {"rack1"}
    assert not (site.prefix / "venv").exists()
    assert not list(site.units.glob("slurm-gcp-*"))
    assert site.cluster.job_state(local_job) == "RUNNING"
    assert world.field(local_job, "RestartCnt") == "0"


def test_a_restart_waits_for_permission_and_a_rejected_change_is_undone(world, site, slurm_install):
    site.pretend_installed()
    for state in ("installed", "enabled", "active"):
        (site.units / f"slurmcmd.timer.{state}").touch()
    shared_config = site.prefix / "etc"
    shared_config.mkdir()
    shared_config.chmod(0o755)
    needs_restart = slurm_install.version < (23, 11)

    first = site.play()
    assert first.changes
    assert shared_config.stat().st_mode & 0o777 == 0o755
    assert ("systemctl restart slurmctld" in first.out) == needs_restart
    assert [path.suffix for path in site.units.glob("slurmcmd.*")] == [".installed"]

    # Alone, this change would be a reconfigure, which must not meet the new nodes.
    site.config["partitions"]["main"]["partition_conf"]["MaxTime"] = "1:00:00"
    (world.folder / "mine.yaml").write_text(
        yaml.safe_dump(site.config).replace("'1:00:00'", "1:00:00")
        + "google_app_cred_path: key.json\n"
    )
    site.variables |= {"slurm_gcp_config": {}, "slurm_gcp_config_file": "mine.yaml"}
    assert site.play().changes
    assert site.nodes() == ({"rack1"} if needs_restart else EVERY_NODE)
    assert "restart slurmctld" not in site.systemctl_calls()

    assert bool(site.play(slurm_gcp_allow_restart=True).changes) == needs_restart
    assert site.nodes() == EVERY_NODE
    assert "MaxTime=01:00:00" in world.scontrol("show", "partition", "main")

    site.variables |= {"slurm_gcp_config": site.config, "slurm_gcp_config_file": ""}
    site.variables |= {"slurm_gcp_allow_restart": True, "slurm_gcp_controller_retries": 1}
    good, nodeset = site.files(), site.config["nodeset"]["n"]

    def refused(words, *options):
        run = site.play(*options)
        assert run.status, run.out
        assert words in run.out.rpartition("FAILED! =>")[2], run.out
        assert site.files() == good
        assert site.nodes() == EVERY_NODE

    nodeset["node_count_static"] = "many"
    refused("node_count_static", "--check")
    del nodeset["node_count_static"]

    nodeset["node_conf"]["Colour"] = "red"
    refused("Colour")
    del nodeset["node_conf"]["Colour"]

    # Slurm's commands can parse this, and only the controller finds that there is no such node.
    site.config["partitions"]["main"]["partition_conf"]["Nodes"] = "ghost"
    refused("are as they were")


def test_uninstalling_is_refused_while_there_is_a_vm(world, site):
    site.pretend_installed()
    (site.prefix / "etc").mkdir()
    shutil.copy(world.config_path, site.prefix / "etc")
    site.cluster.break_boot("c-n-0")
    world.cloud.add_instance("c-n-0", "us-central1-a", labels=OURS)

    run = site.play(slurm_gcp_state="absent")

    assert run.status
    assert "Run `slurm-gcp teardown` first. Ours in the cloud" in run.out
    assert (site.prefix / "venv/bin/suspend.py").exists()
