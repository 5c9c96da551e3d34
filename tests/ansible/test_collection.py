import re
import shutil
import subprocess

import pytest
import yaml

import slurm_gcp
from slurm_gcp.slurm.generated import MARK
from tests.ansible.controller import ROOT, TOOLS, ansible_environment

ROLE = ROOT / "ansible/roles/slurm_gcp"


def run(folder, *argv, cwd=None):
    env = ansible_environment(folder)
    del env["ANSIBLE_ROLES_PATH"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(argv, cwd=cwd or folder, env=env, text=True, **streams)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture
def copy(tmp_path):
    target = tmp_path / "repo/ansible"
    return shutil.copytree(ROOT / "ansible", target, ignore=shutil.ignore_patterns(".ansible"))


@pytest.mark.slow
def test_ansible_lint_passes(tmp_path, copy):
    run(tmp_path, TOOLS / "ansible-lint", "--project-dir", copy, cwd=copy)


@pytest.mark.slow
def test_the_role_installs_as_a_collection_from_git(tmp_path, copy):
    git = ["git", "-C", copy.parent, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(tmp_path, *git, *command)
    url = f"git+file://{copy.parent}#/ansible"
    run(tmp_path, TOOLS / "ansible-galaxy", "collection", "install", "--no-deps", url)
    manual = run(tmp_path, TOOLS / "ansible-doc", "-t", "role", "slurm_gcp.autoscaler.slurm_gcp")
    assert "slurm_gcp_allow_restart" in manual
    assert "slurm_gcp_image_users" in manual


@pytest.mark.slow
@pytest.mark.cluster
def test_an_image_is_made_only_of_the_right_release_and_of_no_clusters_machine(
    tmp_path, slurm_install
):
    cases = {
        "fresh": {},
        "old": {"slurm_gcp_image_slurm_version": "21.08"},
        "controller": {},
        "accounting": {"slurm_gcp_image_allow_delete": True},
        "login": {},
        "allowed": {"slurm_gcp_image_allow_delete": True},
    }
    for host in cases:
        (tmp_path / host).mkdir()
    for name in ("controller/slurmctld.active", "accounting/slurmdbd.active"):
        (tmp_path / name).touch()
    for name in ("login/munge.key", "allowed/munge.key"):
        (tmp_path / name).touch()
    own = f"{tmp_path}/{{{{ inventory_hostname }}}}"
    variables = {
        "slurm_gcp_image_slurm_version": slurm_install.version_text,
        "slurm_gcp_image_users": [{"name": "slurm", "uid": 64030, "gid": 64030}],
        "slurm_gcp_image_slurm_packages": [],
        "slurm_gcp_image_packages": [],
        "slurm_gcp_image_remove": [f"{own}/munge.key"],
    }
    task = {"import_role": {"name": "slurm_gcp", "tasks_from": "image"}}
    play = {"hosts": "all", "gather_facts": False, "environment": {"UNITS": own}, "tasks": [task]}
    (tmp_path / "play.yml").write_text(yaml.safe_dump([play]))
    inventory = {"all": {"hosts": cases, "vars": variables}}
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump(inventory))
    env = ansible_environment(tmp_path)
    env["PATH"] += f":{slurm_install.sbin_dir}"
    # Only ever in check mode: for real, it would change this machine's users.
    argv = [TOOLS / "ansible-playbook", "--check", "-i", "hosts.yml", "-c", "local", "play.yml"]
    out = subprocess.run(
        argv, cwd=tmp_path, env=env, input="", capture_output=True, text=True
    ).stdout

    failures = dict(re.findall(r"^fatal: \[(\w+)\]: (.*)", out, re.MULTILINE))
    assert failures.keys() == {"old", "controller", "accounting", "login"}, out
    assert "packages of that release" in failures["old"]
    assert "Slurm is running" in failures["controller"]
    assert "Slurm is running" in failures["accounting"]
    assert "set slurm_gcp_image_allow_delete" in failures["login"]
    assert f"ok: [fresh] => (item={tmp_path}/fresh/munge.key)" in out
    assert re.findall(r"^changed: \[(\w+)\].*munge.key", out, re.MULTILINE) == ["allowed"]


def test_the_role_knows_the_mark_of_generated_files():
    assert yaml.safe_load((ROLE / "vars/main.yml").read_text())["_slurm_gcp_mark"] == MARK


def test_the_collection_has_the_packages_version():
    galaxy = yaml.safe_load((ROOT / "ansible/galaxy.yml").read_text())
    assert galaxy["version"] == slurm_gcp.__version__


def test_defaults_specification_and_manual_agree():
    defaults = yaml.safe_load((ROLE / "defaults/main.yml").read_text())
    specs = yaml.safe_load((ROLE / "meta/argument_specs.yml").read_text())["argument_specs"]
    options = specs["main"]["options"] | specs["image"]["options"]
    assert defaults.keys() == {name for name, each in options.items() if not each.get("required")}
    assert all(each["default"] == defaults[name] for name, each in specs["main"]["options"].items())
    pages = (ROOT / "docs/ansible.md").read_text()
    assert options.keys() == set(re.findall(r"^\| `(slurm_gcp_\w+)`", pages, re.MULTILINE))
