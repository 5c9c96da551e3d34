"""`slurm-gcp demo` and `slurm-gcp sandbox`, as processes."""

import os
import pty
import re
import shlex
import shutil
import signal
import stat
import subprocess
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from slurm_gcp.sandbox.demo import Demo, StoryFailed
from slurm_gcp.sandbox.environment import DEMO_CHOICES, Environment, demo_config

PROGRAM = Path(sysconfig.get_path("scripts"), "slurm-gcp")
CASES = Path(__file__).parent.parent / "cases/config"


@pytest.fixture(autouse=True)
def personal_settings(monkeypatch, tmp_path):
    """Each of these would spoil the run, if it were heeded. Nothing listens on the port."""
    for name in ("SLURM_CONFIG_YAML", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(name, str(tmp_path / "missing"))
    monkeypatch.setenv("SBATCH_PARTITION", "elsewhere")
    monkeypatch.setenv("SLURM_CLUSTERS", "elsewhere")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    monkeypatch.delenv("no_proxy")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.chdir(tmp_path)


@contextmanager
def started(*argv, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [PROGRAM, *argv], text=True, start_new_session=True, **streams | options
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def finished(*argv):
    with started(*argv) as process:
        out, err = process.communicate()
    assert "Traceback" not in err, err
    return process.returncode, out, err


def until(look, what):
    deadline = time.monotonic() + 120
    while not (value := look()):
        assert time.monotonic() < deadline, what
        time.sleep(0.5)
    return value


def family(pid):
    """Return a process and all below it."""
    parents = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parents[int(file.parent.name)] = int(file.read_bytes().rpartition(b")")[2].split()[1])
    members = [pid]
    for member in members:
        members += [child for child, parent in parents.items() if parent == member]
    return members


def alive(pids):
    return [pid for pid in pids if Path(f"/proc/{pid}/exe").exists()]


class Inside:
    """Another shell, which has sourced the file that the sandbox printed."""

    def __init__(self, process):
        self.source = process.stdout.readline()
        assert self.source, process.stderr.read()
        self.folder = Path(self.source.split()[1]).parent

    def __call__(self, *argv, status=0):
        script = f'{self.source}"$@"'
        done = subprocess.run(["sh", "-c", script, "sh", *argv], capture_output=True, text=True)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout + done.stderr

    def until(self, words, *argv):
        until(lambda: words in self(*argv, status=None), f"{argv} says {words}")


@pytest.mark.cluster
@pytest.mark.slow
def test_the_demo_tells_its_three_acts(slurm_install):
    status, out, err = finished("demo")
    assert status == 0, out + err
    assert re.findall(r"created 4 VMs, (.*) \(", out) == [
        "Spot c2-standard-60 in us-central1-a",
        "Spot c2-standard-60 in us-central1-b",
        "c2-standard-60 in us-central1-b",
    ]
    assert re.findall(r"job (\d): COMPLETED", out) == ["1", "2", "3"]
    assert re.findall(r"^Act (\d)", out, re.MULTILINE) == ["1", "2", "3"]
    assert shutil.which(shlex.split(out.splitlines()[-1])[0])
    assert "printed demo-mpi-0 demo-mpi-1 demo-mpi-2 demo-mpi-3" in out
    assert "deleted: 12, left: 0. Placement policies left: 0." in out
    assert "\x1b" not in out


@pytest.mark.cluster
def test_ctrl_c_in_the_middle_of_the_demo_leaves_no_process(slurm_install):
    with started("demo") as process:
        assert any("job 1: RUNNING" in line for line in process.stdout)
        everyone = family(process.pid)
        assert len(everyone) > 8
        os.killpg(process.pid, signal.SIGINT)
        _, err = process.communicate()
    assert (process.returncode, err) == (130, "error: Interrupted.\n")
    assert not alive(everyone)


@pytest.mark.slow
def test_without_slurm_the_demo_says_so_and_shows_the_cloud_half(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_GCP_SLURM_ROOT", str(tmp_path))
    status, out, err = finished("demo")
    assert status == 0, out + err
    assert "Slurm cannot be had here" in out
    assert "created 4 VMs, c2-standard-60" in out and "deleted: 12, left: 0." in out
    assert "COMPLETED" not in out


def test_a_story_that_did_not_happen_fails():
    with Environment(demo_config(), DEMO_CHOICES) as environment:
        environment.cloud.exhaust(model="SPOT")
        with pytest.raises(StoryFailed, match="were STANDARD, not Spot"):
            Demo(environment, None, print, print).play()


@pytest.mark.cluster
@pytest.mark.slow
def test_a_user_rehearses_mishaps_from_another_shell(slurm_install):
    with started("sandbox") as process:
        inside = Inside(process)
        assert stat.S_IMODE(inside.folder.stat().st_mode) == 0o700
        sandbox = ("slurm-gcp", "sandbox")
        assert "Choose from: us-central1-a" in inside(*sandbox, "exhaust", "mars", status=2)
        assert "Use one of CPUS" in inside(*sandbox, "quota", "cpu", "1", status=2)
        assert "no running VM" in inside(*sandbox, "preempt", "cpu", status=2)
        assert "neither a nodeset nor nodes" in inside(*sandbox, "break-boot", "x", status=2)

        inside(*sandbox, "exhaust", "--machine-type", "n2-standard-8")
        assert "n2d-standard-8" in inside("slurm-gcp", "resume", "demo-cpu-6")
        inside(*sandbox, "quota", "n2d_cpus", "0")
        assert "N2D_CPUS" in inside("slurm-gcp", "resume", "demo-cpu-7", status=1)
        inside(*sandbox, "restock")
        inside(*sandbox, "break-boot", "cpu")
        inside(*sandbox, "repair-boot")
        inside("slurm-gcp", "reopen")

        assert "+PartitionName=batch" in inside("slurm-gcp", "conf", "--dry-run")
        assert "Wrote" in inside("slurm-gcp", "conf")
        assert "Wrote" not in inside("slurm-gcp", "conf")
        inside("scontrol", "reconfigure")

        inside("sbatch", "-w", "demo-cpu-0", "--wrap", "sleep 600")
        inside.until("RUNNING", "squeue", "-ho", "%T")
        assert "1 n2-standard-8 in" in inside("slurm-gcp", "status", status=None)
        inside("slurm-gcp", "doctor")
        assert '"missing_prices": []' in inside("slurm-gcp", "cost", "--json")
        assert "n2-standard-8" in inside("slurm-gcp", "why", "1")
        assert "not in the role" in inside(*sandbox, "deny", "everything", status=2)
        inside(*sandbox, "deny", "compute.instances.create")
        trial = inside("slurm-gcp", "doctor", "--launch", "--yes", status=1)
        assert "lacks compute.instances.create" in trial and "Nothing was launched" in trial
        inside(*sandbox, "allow", "compute.instances.create")
        inside(*sandbox, "preempt", inside("squeue", "-ho", "%N").strip())
        inside.until("Restarts=1", "scontrol", "show", "job", "1")

        everyone = family(process.pid)
        process.terminate()
        assert process.wait() == 0
    assert not alive(everyone) and not inside.folder.exists()


@pytest.mark.cluster
@pytest.mark.slow
def test_a_broken_boot_is_seen_and_explained(slurm_install):
    with started("sandbox") as process:
        inside = Inside(process)
        inside("slurm-gcp", "sandbox", "break-boot")
        inside("sbatch", "-w", "demo-cpu-0", "--wrap", "true")
        inside.until("break-boot", "slurm-gcp", "why", "demo-cpu-0")


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("sample", "nodeset", "partition"),
    [
        ("terraform-6.yaml", "a100", "gpu"),
        pytest.param("terraform-newest.yaml", "flexnodeset", "flex", marks=pytest.mark.slow),
    ],
)
def test_a_gpu_job_runs_on_a_copy_of_a_site(slurm_install, sample, nodeset, partition):
    site = ("--config", CASES / sample, "--machine-type", f"{nodeset}=a2-highgpu-2g")
    job = f"srun -p {partition} --gres=gpu:2 printenv CUDA_VISIBLE_DEVICES && exit 7"
    status, out, err = finished("sandbox", "run", *site, "--", "sh", "-c", job)
    assert (status, out) == (7, "0,1\n"), err
    assert f"template of nodeset {nodeset}: a2-highgpu-2g" in err
    assert "its nodes join by themselves" in err


@pytest.mark.cluster
def test_on_a_terminal_it_opens_a_shell_that_the_users_bashrc_cannot_lead_away(
    slurm_install, tmp_path
):
    (tmp_path / ".bashrc").write_text("export SLURM_CONF=$HOME/missing\n")
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    env = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": cache}
    keyboard, terminal = pty.openpty()
    with started("sandbox", stdin=terminal, stdout=terminal, env=env) as process:
        os.write(keyboard, b"sinfo -ho %R >partitions; exit\n")
        _, err = process.communicate()
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == 0, err
    assert (tmp_path / "partitions").read_text().split() == ["batch", "mpi", "gpu"]


def test_an_action_with_no_sandbox_says_how_to_get_one(monkeypatch, tmp_path):
    status, _, err = finished("sandbox", "restock")
    assert status == 2 and "works inside a sandbox" in err
    monkeypatch.setenv("SLURM_GCP_SANDBOX", str(tmp_path))
    status, _, err = finished("sandbox", "restock")
    assert status == 2 and "No sandbox of yours answers" in err


@pytest.mark.cluster
@pytest.mark.slow
def test_a_sandbox_with_real_timers_accounting_and_a_node_of_the_sites_own(slurm_install):
    with started("sandbox", "--real-timers", "--accounting", "--site-node") as process:
        inside = Inside(process)
        assert "SuspendTimeout=300" in inside("scontrol", "show", "partition", "batch")
        assert re.search(r"ReturnToService +=\s0", inside("scontrol", "show", "config"))
        assert inside("srun", "-Q", "printenv", "SLURMD_NODENAME") == "site1\n"
        inside.until("research|COMPLETED|site1", "sacct", "-PXo", "Account,State,NodeList")
