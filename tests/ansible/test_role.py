"""ansible-playbook on localhost, under a temporary prefix. Only systemd is a stand-in."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from slurm_gcp.sandbox.install import find_slurm
from slurm_gcp.sandbox.lab import PROGRAMS
from slurm_gcp.state.migrations import STEPS
from tests.ansible import sources
from tests.ansible.controller import Controller
from tests.harness import OURS, World

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.timeout(900)]

EVERY_NODE = {"rack1", "c-n-0", "c-n-1"}


@pytest.fixture
def site(world):
    return Controller(world)


@pytest.fixture
def unprivileged_site(monkeypatch, slurm_install):
    """Under root, SlurmUser is nobody, who cannot reach root's own Slurm, Python or tmp_path."""
    user = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        if not os.getuid():
            os.chown(folder, -1, user.pw_gid)
            folder.chmod(0o750)
            with monkeypatch.context() as patch:
                patch.setenv("XDG_CACHE_HOME", name)
                slurm_install = find_slurm()
        with World(folder, monkeypatch, lambda: slurm_install) as world:
            site = Controller(world, user)
            if not os.getuid():
                site.variables["slurm_gcp_python"] = "/usr/bin/python3"
            yield site
            print(*(log.read_text() for log in site.prefix.glob("log/*.log")))


@pytest.fixture
def wheel(tmp_path):
    source = sources.copy_of_the_package(tmp_path / "source")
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


def test_a_running_release_is_upgraded_from_git_or_else_put_back(unprivileged_site):
    site, world = unprivileged_site, unprivileged_site.world
    venv, repository = site.prefix / "venv", sources.Repository(world.folder / "repository")
    later = repository.commit_with_migration("CREATE TABLE later (id)")
    broken = repository.commit_with_migration("ALTER TABLE missing ADD id")
    site.variables |= {"slurm_gcp_allow_restart": True, "slurm_gcp_controller_retries": 1}
    sources.install_the_release(site)

    local_job = world.submit("-p", "local", script="sleep 3600")
    cloud_job = world.submit("-p", "main", script="until [ -e finish ]; do sleep 1; done")
    for job in (local_job, cloud_job):
        world.until_job(job, "RUNNING")
    site.as_slurm_user("slurmsync.py")
    (vm,) = world.cloud.instances()
    before = site.installation(), site.schema()

    def all_goes_on():
        site.as_slurm_user("slurmsync.py")
        world.until_job(world.submit("-p", "main", script="srun true"), "COMPLETED")
        world.until(lambda: len(world.cloud.instances()) == 1, "that job's VM is deleted")
        assert world.cloud.instances()[0]["id"] == vm["id"]
        for job in (local_job, cloud_job):
            assert (site.cluster.job_state(job), world.field(job, "RestartCnt")) == ("RUNNING", "0")
        history = json.loads(site.as_slurm_user("slurm-gcp", "why", vm["name"], "--json"))
        assert "created 1 VM" in str(history)
        files = [*site.prefix.glob("state/**/*"), *site.prefix.glob("log/*")]
        assert {path.owner() for path in files} == {site.slurm_user.pw_name}

    site.config["partitions"]["main"]["partition_conf"]["MaxTime"] = "1:00:00"
    fatal = site.config | {"slurm_bin_dir": str(site.commands_with_a_fatal_reconfigure())}
    run = site.play(slurm_gcp_package=later, slurm_gcp_config=fatal)
    assert "The package, the configuration and Slurm's files are as they were" in run.failure
    assert "changed" in run.out.partition("Put the state database back")[2].partition("TASK")[0]
    assert (site.installation(), site.schema()) == before
    (failed_build,) = venv.glob("builds/*")
    all_goes_on()

    run = site.play(slurm_gcp_package=later)
    assert run.changes
    assert "not tried" not in run.out
    assert "MaxTime=01:00:00" in world.scontrol("show", "partition", "main")
    assert f"= {venv}/bin/resume.py" in world.scontrol("show", "config")
    assert not failed_build.exists()
    all_goes_on()
    assert site.schema() == len(STEPS) + 1
    upgraded = site.installation(), site.schema()

    assert "no such table: missing" in site.play(slurm_gcp_package=broken).failure
    assert (site.installation(), site.schema()) == upgraded
    assert {path.name for path in venv.iterdir()} == {"bin", "builds", "slurm-gcp.source"}
    assert {path.name for path in venv.glob("bin/*")} == {*PROGRAMS, "config.yaml"}

    (site.cluster.folder / "finish").touch()
    world.until_job(cloud_job, "COMPLETED")
    world.until(lambda: not world.cloud.instances(), "the release's VM is deleted")


def test_a_restart_waits_for_permission_and_a_rejected_change_is_undone(world, site, slurm_install):
    site.pretend_installed()
    site.variables["slurm_gcp_config"]["enable_topology"] = True
    topology = site.cluster.folder / "topology.conf"
    topology.write_text("SwitchName=room Nodes=rack1\n")
    for state in ("installed", "enabled", "active"):
        (site.units / f"slurmcmd.timer.{state}").touch()
    shared_config = site.prefix / "etc"
    shared_config.mkdir()
    shared_config.chmod(0o755)
    needs_restart = slurm_install.version < (23, 11)

    first = site.play()
    assert first.changes
    if slurm_install.version < (25, 5):
        assert topology.read_text() == "SwitchName=room Nodes=rack1\nInclude cloud_topology.conf\n"
    else:
        assert "switch: room" in topology.with_suffix(".yaml").read_text()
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
        assert words in site.play(*options).failure
        assert site.files() == good
        assert site.nodes() == EVERY_NODE

    nodeset["node_count_static"] = "many"
    refused("node_count_static", "--check")
    del nodeset["node_count_static"]

    nodeset["node_conf"]["Colour"] = "red"
    refused("unrecognized key: colour")
    del nodeset["node_conf"]["Colour"]

    # Slurm's commands can parse this, and only a controller finds that there is no such node.
    site.config["partitions"]["main"]["partition_conf"]["Nodes"] = "ghost"
    log, calls = site.cluster.controller_log, site.systemctl_calls()
    refused("trial slurmctld")
    assert "ghost" not in log.read_text()
    assert site.systemctl_calls() == calls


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
