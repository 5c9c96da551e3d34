"""One table gives the role. It must be enough for everything that we call."""

from pathlib import Path

import pytest
import yaml

from slurm_gcp.gce import tpus
from slurm_gcp.gce.methods import METHODS
from slurm_gcp.sandbox.emulator import tpus as emulated_tpus
from slurm_gcp.sandbox.emulator.methods import permission_for


@pytest.fixture
def role(world):
    return yaml.safe_load(world.cli("doctor", "--role").out)["includedPermissions"]


def test_the_file_in_the_docs_is_the_one_that_doctor_prints(world):
    world.config_path.unlink()  # The role comes before the configuration.
    documented = (Path(__file__).parents[2] / "docs/role.yaml").read_text()
    assert world.cli("doctor", "--role").out == documented


def test_it_covers_every_method_that_is_called(role):
    needed = {permission_for(name) for name in METHODS if not name.endswith("testIamPermissions")}
    assert needed <= set(role)
    assert len(role) == len(set(role))


def test_it_covers_every_method_of_the_tpu_api(role):
    assert {emulated_tpus.permission_for(f"tpu.{name}") for name in tpus.METHODS} <= set(role)


def test_it_lets_doctor_ask_about_permissions(role):
    asking = (name for name in METHODS if name.endswith("testIamPermissions"))
    assert {f"compute.{name.partition('.')[0]}.list" for name in asking} <= set(role)


def test_it_lets_a_managed_group_be_made_and_deleted(role):
    assert {f"compute.instanceGroups.{verb}" for verb in ("create", "update", "delete")} <= {*role}
