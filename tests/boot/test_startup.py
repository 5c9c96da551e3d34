"""startup.sh, run with the metadata that a resume really sent."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.boot.machine import NODE, TOKEN, submit_to_a_vm_that_only_its_script_can_boot

pytestmark = pytest.mark.cluster

KEY = bytes(range(256))
SECRET = "projects/demo/secrets/key/versions/latest"
BARE = {"disable_default_mounts": True, "slurm_control_addr": "127.0.0.1"}


@pytest.fixture
def lone(world, created):
    """A machine with no controller, whose last site script stops the boot before slurmd."""

    def create(scripts=None, **top):
        folder = world.folder / "scripts/startup.d"
        folder.mkdir(parents=True)
        for name, text in {**(scripts or {}), "99-stop": "exit 99"}.items():
            (folder / name).write_text(text)
        world.setup(top=BARE | {"slurm_scripts_dir": str(folder.parent)} | top)
        assert world.resume(NODE).status == 0
        machine = created()
        machine.export("127.0.0.1:/etc/munge/munge.key", KEY)
        return machine

    return create


def failure(machine):
    status, console = machine.boot()
    assert status == 1, console
    assert console.count("BOOT FAILED") == 1, console
    return console.splitlines()[-1]


def test_a_bare_image_joins_the_cluster_and_runs_a_job_and_a_second_run_changes_nothing(
    world, created
):
    data = world.folder / "my data; $(touch x)"
    mount = {"server_ip": "nas", "remote_mount": "/vol 1", "local_mount": str(data)}
    world.setup(top={"disable_default_mounts": True, "network_storage": [mount]})
    job, key = submit_to_a_vm_that_only_its_script_can_boot(world, f"cat '{data}/input'")
    machine = created()
    machine.export("127.0.0.1:/etc/munge/munge.key", key)
    machine.export("nas:/vol 1/input", b"from the file server\n")

    status, console = machine.boot()

    assert status == 0, console
    assert f"{NODE} joined the cluster" in console
    world.until_job(job, "COMPLETED")
    assert (world.cluster.folder / f"slurm-{job}.out").read_text() == "from the file server\n"
    assert (machine.etc / "munge/munge.key").stat().st_mode & 0o777 == 0o400
    assert machine.run("ls -A /run/slurm-gcp/key") == (0, "")

    status, console = machine.boot()
    assert (status, "already joined" in console) == (0, True)
    assert machine.systemctl_calls.count("restart slurmd") == 1


@pytest.mark.slow
def test_a_wrong_key_shows_slurmds_own_words_on_the_console(world, created):
    world.setup(top=BARE)
    submit_to_a_vm_that_only_its_script_can_boot(world)
    machine = created()
    machine.export("127.0.0.1:/etc/munge/munge.key", KEY)
    script = machine.metadata.values["attributes/startup-script"]

    status, console = machine.run(script.replace("JOIN_SECONDS=120", "JOIN_SECONDS=8"))

    assert status == 1
    assert re.search(r"error: .*(fetch|auth|config)", console, re.IGNORECASE), console
    assert re.search(r"BOOT FAILED while starting slurmd: .* the key", console)


@pytest.mark.parametrize("auth", ["munge", "slurm"])
def test_the_key_comes_from_secret_manager_and_stays_off_the_console(lone, auth):
    machine = lone(auth_key_secret="key", enable_slurm_auth=auth == "slurm")
    machine.metadata.secrets[SECRET] = KEY[::-1]
    _, console = machine.boot()
    assert "running 99-stop" in console
    assert (machine.etc / auth / f"{auth}.key").read_bytes() == KEY[::-1]
    assert ("restart munge" in machine.systemctl_calls) == (auth == "munge")
    assert TOKEN not in console


def test_a_key_set_is_installed_under_its_own_name(lone):
    machine, keys = lone(enable_slurm_auth=True), b'{"keys": [{"kty": "oct", "k": "AAAA"}]}'
    machine.export("127.0.0.1:/slurm/key_distribution/slurm.jwks", keys)
    assert "running 99-stop" in machine.boot()[1]
    assert (machine.etc / "slurm/slurm.jwks").read_bytes() == keys
    assert not (machine.etc / "slurm/slurm.key").exists()


def test_a_secret_that_cannot_be_read_is_named(lone):
    machine = lone(auth_key_secret="key")
    assert re.search(rf"fetching the munge key: .*{SECRET}.*secretAccessor", failure(machine))
    assert not (machine.etc / "munge/munge.key").exists()


def test_the_name_in_slurm_conf_is_made_to_resolve_once(lone):
    machine = lone()
    machine.boot()
    machine.boot()
    assert (machine.etc / "hosts").read_text().count("127.0.0.1 ctl\n") == 1


def test_a_controller_name_that_does_not_resolve_says_what_to_set(lone):
    assert "Set slurm_control_addr" in failure(lone(slurm_control_addr=None))


def test_a_failed_mount_stops_the_boot_unless_it_is_nofail(lone, tmp_path):
    optional = {"remote_mount": "/a", "local_mount": f"{tmp_path}/a", "mount_options": "nofail"}
    needed = {"remote_mount": "/b", "local_mount": f"{tmp_path}/b"}
    machine = lone(network_storage=[optional, needed])
    assert "mounting storage: cannot mount 127.0.0.1:/b" in failure(machine)


def test_site_scripts_run_in_order_and_a_failure_keeps_slurmd_from_starting(lone):
    machine = lone({"2 b": "#!/bin/sh\r\necho second\r\n", "1": "echo first $SLURMD_NODENAME"})
    status, console = machine.boot()
    assert status == 1
    assert re.search(rf"first {NODE}\n.*running 2 b\nsecond\n", console)
    assert "BOOT FAILED while running 99-stop: it exited with status 99" in console
    assert "restart slurmd" not in machine.systemctl_calls


def test_a_site_script_that_hangs_is_cut_off(lone):
    machine = lone({"1-hang": "sleep 600"}, compute_startup_scripts_timeout=1)
    assert "1-hang: it outlasted compute_startup_scripts_timeout (1s)" in failure(machine)


def test_a_vm_without_its_settings_says_so(lone):
    machine = lone()
    del machine.metadata.values["attributes/slurm_gcp_mounts"]
    assert "no metadata item slurm_gcp_mounts" in failure(machine)


def test_the_scripts_pass_shellcheck():
    scripts = sorted(Path(__file__).parents[2].glob("templates/*.sh"))
    shellcheck = Path(sysconfig.get_path("scripts"), "shellcheck")
    done = subprocess.run([shellcheck, *scripts], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_tpu_worker_finds_its_name_and_runs_the_sites_scripts_first(lone):
    machine = lone({"10-install": 'echo "installing on $SLURMD_NODENAME"'})
    names = "WORKER_0:c-t-4;WORKER_1:c-t-5;WORKER_10:c-t-14"
    machine.metadata.set_attributes({"slurm_names": names, "tpu-env": "ZONE: 'z'\nWORKER_ID: '1'"})
    _, console = machine.boot()
    assert "installing on c-t-5\n" in console and "finding the controller" not in console
