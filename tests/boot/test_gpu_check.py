"""gpu_check.sh, with stand-ins for NVIDIA's programs."""

import shutil
import subprocess
from importlib.resources import files

import pytest

from slurm_gcp.policy.gpu_check import failure_on
from tests.boot.machine import NODE

HEALTHY = "printf '0, 0\\n1, [N/A]\\n'"
PASSED = "echo '| Page Retirement/Row Remap | Pass |'"


def check(folder, **programs):
    for name in ("timeout", "grep", "sleep"):
        (folder / name).symlink_to(shutil.which(name))
    for name, text in {"systemctl": "exit 5", **programs}.items():
        program = folder / name.replace("_", "-")
        program.write_text(f"#!/bin/sh\n{text}\n")
        program.chmod(0o755)
    argv = [shutil.which("bash"), str(files("slurm_gcp.templates") / "gpu_check.sh"), "2"]
    result = subprocess.run(argv, env={"PATH": str(folder)}, capture_output=True, text=True)
    assert result.returncode == bool(result.stdout), result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize(
    ("nvidia_smi", "finding"),
    [
        (HEALTHY, ""),
        ("echo 0, 0", "faulty hardware: only 1 of its 2 GPUs are there."),
        ("printf '0, 0\\n1, 12\\n'", "faulty hardware: GPU 1 has 12 uncorrected memory errors."),
        ("exit 15", "faulty hardware: a GPU has fallen off the bus."),
        ("exit 9", "nvidia-smi ended with status 9. Is the driver loaded?"),
        ("echo No devices", "nvidia-smi finds no GPU. Does the driver suit them?"),
        (None, "the image has no nvidia-smi."),
    ],
)
def test_the_number_of_gpus_and_their_memory(tmp_path, nvidia_smi, finding):
    assert check(tmp_path, **({"nvidia_smi": nvidia_smi} if nvidia_smi else {})) == finding


@pytest.mark.parametrize(
    ("diagnosis", "finding"),
    [
        (PASSED, ""),
        (f"{PASSED}; echo '| Permissions | Fail |'; exit 226", "DCGM's quick diagnosis failed."),
        (
            "echo '| Page Retirement/Row Remap | Fail |'",
            "faulty hardware: DCGM's quick diagnosis found a fault in a GPU's memory.",
        ),
    ],
)
def test_dcgms_diagnosis(tmp_path, diagnosis, finding):
    dcgmi = f'[ "$1" = diag ] || exit 0; {diagnosis}'
    assert check(tmp_path, nvidia_smi=HEALTHY, dcgmi=dcgmi) == finding


def test_a_dcgm_that_cannot_start_fails_no_vm(tmp_path):
    assert check(tmp_path, nvidia_smi=HEALTHY, dcgmi="exit 1") == ""


@pytest.mark.cluster
def test_a_vm_that_lacks_a_gpu_never_starts_slurmd_and_its_console_says_why(world, created):
    top = {"disable_default_mounts": True, "slurm_control_addr": "127.0.0.1"}
    fallback = [{"machine_type": "a2-highgpu-4g"}]
    world.setup(machine_type="a2-highgpu-2g", gpu_health_check=True, fallback=fallback, top=top)
    world.cloud.exhaust(machine_type="a2-highgpu-2g")
    assert world.resume(NODE).status == 0
    machine = created()
    machine.export("127.0.0.1:/etc/munge/munge.key", bytes(range(256)))
    (machine.folder / "nvidia-smi").write_text(f"#!/bin/sh\n{HEALTHY}\n")
    (machine.folder / "nvidia-smi").chmod(0o755)
    script = machine.metadata.values["attributes/startup-script"]

    status, console = machine.run(f"PATH={machine.folder}:$PATH\n{script}")

    assert (status, failure_on(console)) == (1, ("only 2 of its 4 GPUs are there.", True)), console
    assert not [call for call in machine.systemctl_calls if "slurmd" in call]
