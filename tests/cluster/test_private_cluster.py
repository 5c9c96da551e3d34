"""The private cluster itself, with hooks that only write down what Slurm asked for."""

import contextlib
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from slurm_gcp.model.errors import SlurmError, UsageError
from slurm_gcp.sandbox.cluster import Nodes, Partition, PrivateCluster
from slurm_gcp.sandbox.install import ROOT_VARIABLE, SlurmUnavailable, find_slurm
from slurm_gcp.sandbox.packages import PackageError, unpack
from slurm_gcp.slurm.hostlist import expand

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def install():
    return find_slurm()


def script(path, body):
    path.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{body}\n")
    path.chmod(0o700)
    return path


@pytest.fixture
def start(tmp_path, install):
    """Start a cluster whose hooks boot and halt nodes, as the cloud would."""
    calls = tmp_path / "calls"
    calls.touch()
    done = threading.Event()

    def play_the_cloud(cluster):
        with calls.open() as lines:
            while not done.wait(0.05):
                for action, nodes in map(str.split, lines):
                    for name in expand(nodes):
                        getattr(cluster, action)(name)

    with contextlib.ExitStack() as stack:

        def start(folder="cluster", install=install, **options):
            options = {
                "nodes": [Nodes("n[0-1]")],
                "partitions": [Partition("batch")],
                "resume_program": script(tmp_path / "resume", f'echo boot "$1" >>{calls}'),
                "suspend_program": script(tmp_path / "suspend", f'echo halt "$1" >>{calls}'),
                **options,
            }
            cluster = stack.enter_context(PrivateCluster(tmp_path / folder, install, **options))
            cloud = threading.Thread(target=play_the_cloud, args=[cluster])
            cloud.start()
            stack.callback(cloud.join)
            return cluster

        yield start
        done.set()


def processes(folder):
    """Map pid to name for each live process that works in the folder, as all of a cluster's do."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            environment = (process / "environ").read_bytes()
            if bytes(folder) in environment or (process / "cwd").readlink().is_relative_to(folder):
                found[int(process.name)] = (process / "comm").read_text().strip()
    return found


def running(cluster):
    return set(processes(cluster.folder).values())


def await_job(cluster, job, state):
    cluster.wait_until(lambda: cluster.job_state(job) == state, f"job {job} is {state}")


def await_node(cluster, name, flag):
    cluster.wait_until(lambda: flag in cluster.node_state(name), f"{name} is {flag}")


def job_record(cluster, job):
    return cluster.run("scontrol", "-o", "show", "job", str(job))


def test_a_job_takes_its_nodes_through_two_power_cycles(start):
    cluster = start(folder="a folder with spaces, too long for a socket " + "x" * 100)
    for _ in range(2):
        job = cluster.sbatch("-N2", "--wrap", "srun printenv SLURMD_NODENAME")
        await_job(cluster, job, "COMPLETED")
        assert sorted((cluster.folder / f"slurm-{job}.out").read_text().split()) == ["n0", "n1"]
        await_node(cluster, "n0", "POWERED_DOWN")
        await_node(cluster, "n1", "POWERED_DOWN")
        assert "slurmd" not in running(cluster)
    # Slurm logs this when its 30 s tick, and not the prolog's end, starts a job.
    assert "job_time_limit: Configuration for" not in cluster.controller_log.read_text()


def test_on_premises_nodes_are_up_from_the_start_and_listen_as_promised(start):
    cluster = start(nodes=[Nodes(["local0"], {"CPUs": 64}, cloud=False)])
    assert cluster.node_state("local0") == {"IDLE"}
    assert cluster.run("srun", "-c64", "printenv", "SLURMD_NODENAME") == "local0\n"

    ports = re.findall(
        r"^(?:SlurmctldPort=|NodeName.*Port=\[)(\d+)", cluster.conf.read_text(), re.M
    )
    listeners = re.findall(r": (\w+):(\w+) \S+ 0A ", Path("/proc/net/tcp").read_text())
    addresses = [address for address, port in listeners if str(int(port, 16)) in ports]
    assert addresses == ["00000000" if cluster.exposure else "0100007F"] * 2


def test_a_halted_node_vanishes_without_telling_slurm(start):
    cluster = start()
    job = cluster.sbatch("--wrap", "setsid sleep 600 & srun tail -f /dev/null")
    cluster.wait_until(lambda: {"sleep", "tail"} <= running(cluster), "the job's programs run")
    cluster.halt("n0")
    of_the_node = {"slurmd", "slurmstepd", "srun", "sleep", "tail"}
    cluster.wait_until(lambda: not of_the_node & running(cluster), "nothing is left of n0")
    assert cluster.job_state(job) == "RUNNING"


def test_halting_cancels_a_pending_boot_and_unknown_names_are_ignored(start):
    cluster = start(settings={"SuspendTime": 600})
    time.sleep(1 - time.time() % 1)  # leaves the boot a whole second to be pending in
    cluster.boot("n0")
    cluster.halt("n0")
    cluster.boot("stranger")
    cluster.halt("stranger")
    cluster.boot("n1")
    cluster.wait_until(lambda: "POWERED_DOWN" not in cluster.node_state("n1"), "n1 registers")
    assert "POWERED_DOWN" in cluster.node_state("n0")
    assert list(processes(cluster.folder).values()).count("slurmd") == 1


def test_a_job_whose_node_never_registers_can_be_requeued_at_once(start):
    cluster = start()
    cluster.break_boot("n0")
    job = cluster.sbatch("--wrap", "true")
    await_node(cluster, "n0", "POWERING_UP")
    cluster.wait_until(lambda: "prolog" in running(cluster), "the prolog runs")
    cluster.repair_boot("n0")
    cluster.run("scontrol", "update", "nodename=n0", "state=POWER_DOWN_FORCE", "reason=no VM")
    await_job(cluster, job, "PENDING")
    cluster.run("scontrol", "update", f"jobid={job}", "StartTime=now")
    await_job(cluster, job, "COMPLETED")
    assert " Restarts=1 " in job_record(cluster, job)


def test_a_repaired_node_registers_at_its_next_boot(start):
    cluster = start()
    cluster.break_boot("n0")
    job = cluster.sbatch("-w", "n0", "--wrap", "true")
    await_node(cluster, "n0", "POWERING_UP")
    cluster.repair_boot("n0")
    cluster.halt("n0")
    cluster.boot("n0")
    await_job(cluster, job, "COMPLETED")


def test_cancelling_a_job_that_waits_for_nodes_ends_its_prolog(start):
    cluster = start()
    cluster.break_boot("n[0-1]")
    job = cluster.sbatch("--wrap", "true")
    cluster.wait_until(lambda: "prolog" in running(cluster), "the prolog runs")
    cluster.run("scancel", str(job))
    await_job(cluster, job, "CANCELLED")
    cluster.wait_until(lambda: "prolog" not in running(cluster), "the prolog ends")


def test_a_node_with_too_little_memory_is_invalid(start):
    nodes = [Nodes("n0", {"RealMemory": 100_000_000})]
    cluster = start(nodes=nodes, settings={"SlurmdParameters": None})
    job = cluster.sbatch("--wrap", "true")
    await_node(cluster, "n0", "INVALID_REG")
    assert "Low RealMemory" in cluster.run("sinfo", "-ho", "%E")
    await_job(cluster, job, "PENDING")


@pytest.mark.parametrize("event", ["restart", "reconfigure"])
def test_a_job_that_waits_for_nodes_survives(start, event):
    cluster = start()
    cluster.break_boot("n0")
    job = cluster.sbatch("--wrap", "true")
    await_node(cluster, "n0", "POWERING_UP")
    if event == "restart":
        cluster.stop_controller()
        assert "DOWN" in cluster.run("scontrol", "ping", check=False)
        cluster.start_controller()
    else:
        cluster.run("scontrol", "reconfigure")
    assert cluster.job_state(job) == "CONFIGURING"
    assert " Restarts=0 " in job_record(cluster, job)


@pytest.mark.slow
def test_nodes_of_generated_text_boot_beside_50000_included_ones(start, tmp_path):
    included = tmp_path / "cloud.conf"
    included.write_text(
        "NodeName=far[0-39999] State=CLOUD\nPartitionName=far Nodes=far[0-39999],off[0-9999]\n"
    )
    cluster = start(
        nodes=[Nodes("off[0-9999]", bootable=False)],
        partitions=[],
        extra_conf=(
            f"Include {included}\n"
            "NodeName=DEFAULT State=CLOUD\n"
            "NodeName=near[0-1] CPUs=2  # generated\n"
            "PartitionName=near Nodes=near[0-1]"
        ),
    )
    assert cluster.run("sinfo", "-hp", "far", "-o", "%D %T").split() == ["50000", "idle~"]
    job = cluster.sbatch("-p", "near", "--wrap", "true")
    # slurmd reads every node as it starts, which on a busy machine takes it a minute.
    cluster.wait_until(lambda: cluster.job_state(job) == "COMPLETED", "the job ends", timeout=200)


def test_clusters_run_side_by_side_but_not_in_one_folder(start):
    first = start("first", settings={"clustername": "first", "AuthInfo": "cred_expire=5"})
    second = start("second")
    first.sbatch("--hold", "--wrap", "true")
    assert re.search(r"ClusterName += first\n", first.run("scontrol", "show", "config"))
    assert second.run("squeue", "-h") == ""
    with pytest.raises(UsageError, match="already runs"):
        start("first")


def test_slurms_commands_need_only_slurm_conf(start):
    cluster = start()
    argv = [cluster.bin_dir / "sinfo", "-ho", "%N"]
    assert subprocess.check_output(argv, env={"SLURM_CONF": cluster.conf}) == b"n[0-1]\n"


def test_a_vain_wait_shows_the_cluster(start):
    cluster = start()
    cluster.sbatch("--hold", "--wrap", "true")
    picture = r"(?s)a miracle.*powered_down.*n\[0-1\].*JobHeldUser.*slurmctld\.log\n\["
    with pytest.raises(SlurmError, match=picture):
        cluster.wait_until(lambda: False, "a miracle", timeout=0)


def test_a_setting_that_slurm_refuses_is_named_and_leaves_nothing(start, tmp_path):
    with pytest.raises(SlurmError, match=r"(?s)did not start.*NoSuchKey"):
        start(settings={"NoSuchKey": 1})
    assert processes(tmp_path) == {}


def test_a_root_without_slurm_says_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv(ROOT_VARIABLE, str(tmp_path))
    with pytest.raises(SlurmUnavailable, match=r"sbin/slurmctld is missing\. Install Slurm"):
        find_slurm()


OWNER = """
import signal, sys
from dataclasses import replace
from pathlib import Path
from slurm_gcp.sandbox.cluster import Nodes, Partition, PrivateCluster
from slurm_gcp.sandbox.install import find_slurm

signal.signal(signal.SIGINT, signal.default_int_handler)
with PrivateCluster(
    Path(sys.argv[1]), find_slurm(), resume_program=sys.argv[2], suspend_program="/bin/true",
    nodes=[Nodes("local0", cloud=False), Nodes("n0")], partitions=[Partition("batch")],
) as cluster:
    cluster.sbatch("-w", "local0", "--wrap", "tail -f /dev/null")
    cluster.sbatch("-w", "n0", "--wrap", "true")
    sys.stdin.read()
"""


@pytest.mark.parametrize("ending", ["close", "SIGINT", "SIGTERM", "SIGKILL"])
def test_nothing_outlives_the_owner(tmp_path, install, ending):
    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, processes(folder)
            time.sleep(0.1)

    folder = tmp_path / "cluster"
    hook = script(tmp_path / "resume", "setsid sh -c 'sleep 600 &' </dev/null >/dev/null 2>&1")
    argv = [sys.executable, "-c", OWNER, folder, hook]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True) as owner:
        everything = {"munged", "slurmctld", "slurmd", "slurmstepd", "prolog", "tail", "sleep"}
        wait_for(lambda: everything <= set(processes(folder).values()))
        runtime_dir = Path(re.search("socket=(.*)", (folder / "slurm.conf").read_text())[1]).parent
        assert runtime_dir.stat().st_mode & 0o077 == 0
        if ending != "close":
            os.killpg(owner.pid, signal.Signals[ending])
            owner.wait()
    if ending != "close":
        wait_for(lambda: not processes(folder))
    assert processes(folder) == {}
    assert not runtime_dir.exists()


needs_apt = pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt")


@needs_apt
def test_packages_never_replace_a_folder_with_other_files(tmp_path):
    thesis = tmp_path / "work/thesis.tex"
    thesis.parent.mkdir()
    thesis.touch()
    with pytest.raises(PackageError, match="holds other files"):
        unpack(["munge"], thesis.parent)
    assert list(thesis.parent.iterdir()) == [thesis]


@needs_apt
def test_an_unsigned_archive_is_refused_and_nothing_is_kept(tmp_path, monkeypatch):
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    suite = tmp_path / "archive/dists" / release
    suite.mkdir(parents=True)
    (suite / "Release").write_text(f"Codename: {release}\nComponents: main\n")
    (tmp_path / "sources.list").write_text(f"deb file:{tmp_path}/archive {release} main\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{tmp_path}/sources.list";\nDir::Etc::SourceParts "/dev/null";\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    with pytest.raises(PackageError, match="is not signed"):
        unpack(["munge"], tmp_path / "cache/root")
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["root.lock"]


def test_no_munged_sees_a_credential_twice_unless_slurm_is_built_to_allow_it(start, install):
    def replays(multiple_slurmd):
        cluster = start(str(multiple_slurmd), replace(install, multiple_slurmd=multiple_slurmd))
        nodes = cluster.run("srun", "-N2", "printenv", "SLURMD_NODENAME")
        assert sorted(nodes.split()) == ["n0", "n1"]
        return sum(log.read_text().count("Replayed") for log in cluster.log_dir.glob("*munged.log"))

    assert replays(multiple_slurmd=False) == 0
    if install.version < (23, 0):  # With Slurm 26.05, not even a shared munged logs one.
        assert replays(multiple_slurmd=True) > 0
