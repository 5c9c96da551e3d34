"""The scripts, started as Slurm starts them, on machines in every kind of trouble."""

import os
import pwd
import re
import resource
import signal
import subprocess
import sys
import time

import pytest

from slurm_gcp.cli.main import COMMANDS

LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} [A-Z]+: \[([0-9a-f]{8})\] .*")


def as_slurm_2205(world, program, hosts, **environment):
    def spoil():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM})
        os.closerange(0, 3)

    environment["SLURM_CONF"] = os.environ["SLURM_CONF"]
    return subprocess.run(
        [world.bin / program, hosts], env=environment, preexec_fn=spoil, timeout=60, check=False
    )


def eventually(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_resume_reads_its_file_and_detaches_before_the_work(world):
    world.setup(exclusive=True)
    world.cloud.switches.operation_seconds = 3
    file = world.resume_file("c-n-0", {7: "c-n-0"})
    assert as_slurm_2205(world, "resume.py", "c-n-0", SLURM_RESUME_FILE=str(file)).returncode == 0
    file.unlink()
    assert "created" not in world.log("resume")
    eventually(lambda: "created" in world.log("resume"))
    assert world.cloud.instance("c-n-0")["labels"]["slurm_job_id"] == "7"


@pytest.mark.parametrize("mistake", ["nodeset: [", "orphan_grace: soon"])
def test_a_broken_configuration_is_logged(world, mistake):
    world.config_path.write_text(f"{world.config_path.read_text()}\n{mistake}\n")
    as_slurm_2205(world, "resume.py", "c-n-0")
    eventually(lambda: "config.yaml:" in world.log("resume"))
    by_hand = world.program("suspend.py", "c-n-0")
    assert by_hand.status == 2 and "Traceback" not in by_hand.err


@pytest.mark.parametrize("module", ["yaml", "googleapiclient"])
def test_a_failed_import_is_logged(world, module):
    (world.folder / f"{module}.py").write_text("raise ImportError('broken by an upgrade')")
    as_slurm_2205(world, "resume.py", "c-n-0", PYTHONPATH=str(world.folder))
    eventually(lambda: "broken by an upgrade" in world.log("resume"))


def test_concurrent_hooks_write_whole_lines_each_with_its_own_id(world):
    processes = [world.spawn("resume.py", "-d", "-t", f"c-n-{i}") for i in range(4)]
    for process in processes:
        process.communicate(timeout=120)
    lines = [LINE.fullmatch(line) for line in world.log("resume").splitlines()]
    assert all(lines) and len({line[1] for line in lines}) == 4


@pytest.mark.parametrize(
    ("program", "hosts"), [("resume.py", ["c-n-0"]), ("suspend.py", ["c-n-0"])]
)
def test_a_hook_imports_no_library_that_it_has_no_use_for(world, program, hosts):
    command = [sys.executable, "-X", "importtime", world.bin / program, *hosts]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "googleapiclient" in imported
    assert not re.search(r"\| +(rich|jinja2|prometheus_client|shtab)\b", imported)


@pytest.mark.parametrize("trouble", ["no folder", "full disk"])
def test_a_log_that_cannot_be_written_stops_nothing(world, trouble):
    if trouble == "no folder":
        world.log_dir.touch()
    else:
        world.log_dir.mkdir()
        (world.log_dir / "resume.log").symlink_to("/dev/full")
    assert world.resume("c-n-0").status == 0
    assert world.cloud.names() == ["c-n-0"]


def test_a_full_disk_stops_no_launch(world):
    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = world.program("resume.py", "c-n-0", preexec_fn=no_room, env=environment)
    assert (result.status, world.cloud.names()) == (0, ["c-n-0"]), result.err


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can spoil files for another user")
def test_what_root_makes_belongs_to_the_slurm_user(world):
    (world.folder / "slurm.conf").write_text("SlurmctldHost=ctl\nSlurmUser=nobody\n")
    world.program("resume.py", "c-n-0", umask=0o077)
    world.program("slurmsync.py", umask=0o077)
    made = [world.state_dir, *world.state_dir.rglob("*"), world.log_dir, *world.log_dir.iterdir()]
    assert {each.stat().st_uid for each in made} == {pwd.getpwnam("nobody").pw_uid}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(world, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    result = world.cli(command, "--help")
    assert result.status == 0 and f"slurm-gcp {command}" in result.out.partition("example:")[2]
    assert max(map(len, result.out.splitlines())) <= 80


@pytest.mark.parametrize(
    "argv",
    [
        ["resume", "c-n-[0-"],
        ["resume", "c-n-[0-9999]x[0-9999]"],
        ["resume", "c-n-0", "c-n-1"],
        ["resume", "c-n-0", "--config", "/no/such/file"],
        ["pause", "typo"],
        ["hold", "rack1"],
        ["hold", "c-n-0", "--for", "ever"],
        ["launch"],
    ],
)
def test_a_users_mistake_exits_2_with_a_message(world, argv):
    result = world.cli(*argv)
    assert (result.status, result.out, world.cloud.created) == (2, "", [])
    assert "error: " in result.err


def test_the_version_and_a_completion_script_are_there(world):
    assert re.fullmatch(r"slurm-gcp \d+\.\d+\.\d+\n", world.cli("--version").out)
    assert "--dry-run" in world.cli("--completion", "bash").out


def test_a_proxy_that_does_not_cover_the_endpoint_is_not_in_the_way(world):
    environment = os.environ | {"http_proxy": "http://127.0.0.1:9", "no_proxy": "127.0.0.1"}
    assert world.program("resume.py", "c-n-0", env=environment).status == 0
