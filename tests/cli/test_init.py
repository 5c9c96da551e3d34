import os
from pathlib import Path

import pytest

from slurm_gcp.config.load import load

GIVEN = ("--project", "demo", "--template", "n", "--subnetwork", "default")
REGION = ("--region", "us-central1")


def test_the_first_configuration_loads_without_a_warning(world):
    path = world.folder / "new/config.yaml"
    Path(os.environ["SLURM_CONF"]).write_text("ClusterName=Big_Iron\n")

    result = world.cli("init", *GIVEN, *REGION, "--config", path, "--nodeset", "no")

    config, warnings = load(path)
    assert (result.status, warnings, config.slurm_cluster_name) == (0, [], "big-iron")
    assert config.nodeset["no"].instance_template == "projects/demo/global/instanceTemplates/n"
    assert (config.nodeset["no"].region, config.nodeset["no"].size) == ("us-central1", 10)
    assert config.partitions["cloud"].partition_nodeset == ("no",)
    assert world.cloud.count() == 0


@pytest.mark.parametrize("named", [True, False])
def test_a_configuration_that_is_there_is_never_overwritten(world, named):
    before = world.config_path.read_text()

    result = world.cli("init", *GIVEN, *REGION, *(("--config", world.config_path) * named))

    assert result.status == 2
    assert f"{world.config_path} is already there" in result.err
    assert world.config_path.read_text() == before


def test_a_dry_run_prints_the_file_and_writes_nothing(world):
    path = world.folder / "new.yaml"
    result = world.cli("init", *GIVEN, *REGION, "--config", path, "--dry-run")
    assert 'project: "demo"' in result.out
    assert not path.exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), "Add --region"),
        (("--region", "us-central1-a"), "is a zone. Its region is us-central1"),
        (("--region", "iowa"), "is not a region"),
        (("--subnetwork", "regions/us-east1-b/subnetworks/a"), "is a zone"),
        ((*REGION, "--template", "a\nb: c"), "--template"),
        ((*REGION, "--project", "My Project"), "project"),
        ((*REGION, "--cluster", "Big"), "lower-case"),
        ((*REGION, "--partition", "default"), "makes no partition"),
        ((*REGION, "--max-nodes", "0"), "--max-nodes"),
        ((*REGION, "--subnetwork", "regions/us-east1/subnetworks/a"), "is not in us-central1"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(world, options, words):
    path = world.folder / "new.yaml"
    result = world.cli("init", *GIVEN, "--config", path, *options)
    assert (result.status, path.exists()) == (2, False)
    assert words in result.err
