import pytest

from slurm_gcp.model.cloud import MachineType, Quota, Reservation, Template
from slurm_gcp.model.offering import Offering
from slurm_gcp.report.quotas import is_unreadable, metrics_of

ORDINARY = ("INSTANCES", "CPUS", "N2_CPUS", "A2_CPUS", "NVIDIA_T4_GPUS", "NVIDIA_A100_GPUS")
T4 = {"guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]}


def quotas(**limits):
    every = dict.fromkeys(ORDINARY, 100) | {"PREEMPTIBLE_CPUS": 0} | limits
    return {metric: Quota(limit, 0) for metric, limit in every.items()}


def offering(name, model="STANDARD", properties=None, gpu="", **more):
    machine = MachineType(name, 8, 1024, int(bool(gpu)), gpu)
    template = Template("t", properties or {})
    return Offering(template, template, name, model, ("z",), machine=machine, **more)


@pytest.mark.parametrize(
    ("vm", "limits", "expected"),
    [
        (offering("n2-standard-8"), {}, {"N2_CPUS": 8}),
        (offering("g2-standard-8", gpu="nvidia-l4"), {"NVIDIA_L4_GPUS": 4}, {"NVIDIA_L4_GPUS": 1}),
        (offering("e2-standard-8"), {}, {"CPUS": 8}),
        (offering("custom-8-1024", properties=T4), {}, {"CPUS": 8, "NVIDIA_T4_GPUS": 2}),
        (offering("n2-standard-8", "SPOT"), {}, {"N2_CPUS": 8}),
        (offering("n2-standard-8", "SPOT"), {"PREEMPTIBLE_CPUS": 9}, {"PREEMPTIBLE_CPUS": 8}),
        (
            offering("a2-highgpu-1g", "FLEX_START", gpu="nvidia-tesla-a100"),
            {"A2_CPUS": -1, "PREEMPTIBLE_NVIDIA_A100_GPUS": 4},
            {"PREEMPTIBLE_NVIDIA_A100_GPUS": 1},
        ),
    ],
)
def test_a_vm_draws_on_the_quotas_of_its_kind(vm, limits, expected):
    assert metrics_of(vm, quotas(**limits)) == {"INSTANCES": 1, **expected}
    assert not is_unreadable(vm, quotas(**limits))


def test_a_reserved_vm_draws_on_nothing():
    vm = offering("c4-standard-8", reservation=Reservation("r"))
    assert metrics_of(vm, quotas()) == {}
    assert not is_unreadable(vm, quotas())


def test_a_quota_that_the_region_does_not_show_is_unreadable():
    assert is_unreadable(offering("c4-standard-8"), quotas())
    assert is_unreadable(offering("a2-highgpu-1g", gpu="nvidia-b200"), quotas())
    assert is_unreadable(offering("n2-standard-8"), {})
    assert not is_unreadable(offering("c4-standard-8", "SPOT"), quotas(PREEMPTIBLE_CPUS=9))
