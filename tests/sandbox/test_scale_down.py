"""The small copy of a site, and what is invented for it."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from slurm_gcp.config.load import load
from slurm_gcp.model.errors import UsageError
from slurm_gcp.sandbox import layout
from slurm_gcp.sandbox.environment import Environment
from slurm_gcp.sandbox.fixtures import Choices, choose_shapes
from slurm_gcp.sandbox.scale_down import scale_down

CASES = Path(__file__).parent.parent / "cases/config"
SAMPLES = ["short.yaml", "terraform-6.yaml", "terraform-newest.yaml"]
NO_CHOICES = Choices()


def sample(name):
    return load(CASES / name)[0]


@pytest.fixture
def site(tmp_path):
    def write(top=None, **nodesets):
        base = {"subnetwork": "regions/us-east1/subnetworks/net", "node_count_dynamic_max": 50}
        nodesets = {n: {"instance_template": n} | base | keys for n, keys in nodesets.items()}
        config = {"project": "p", "slurm_cluster_name": "c", "nodeset": nodesets, **(top or {})}
        (tmp_path / "site.yaml").write_text(yaml.safe_dump(config))
        return load(tmp_path / "site.yaml")[0]

    return write


def resume(environment, hosts):
    argv = [environment.lab.bin / "slurm-gcp", "resume", hosts]
    done = subprocess.run(argv, env=environment.variables(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", SAMPLES)
def test_every_nodeset_of_a_sample_gets_a_vm(name):
    config, _, _ = scale_down(sample(name), 8)
    nodes = sorted(f"{config.slurm_cluster_name}-{each}-0" for each in sample(name).nodeset)
    with Environment(config, NO_CHOICES) as environment:
        written, warnings = load(environment.lab.config_path)
        assert (written.nodeset, written.partitions) == (config.nodeset, config.partitions)
        assert not warnings
        resume(environment, ",".join(nodes))
        tpus = [tpu["name"].rpartition("/")[2] for tpu in environment.cloud.tpus()]
        assert sorted([*environment.cloud.names(), *tpus]) == nodes
    assert not environment.folder.exists()


def test_it_says_what_it_scaled_and_what_it_left_out():
    config, scaled, left_out = scale_down(sample("terraform-newest.yaml"), 8)
    assert max(each.size for each in config.nodeset.values()) == 8
    assert "nodeset spotnodeset has 8 of 5,000 dynamic nodes" in scaled
    assert "nodeset a4xnodeset has 2 of 36 static nodes" in scaled
    for thing in ("guestnodeset", "prolog_scripts"):
        assert thing in " ".join(left_out)


def test_nothing_in_the_copy_leads_to_the_real_site(site):
    keys = "google_app_cred_path metrics_file output_dir install_dir slurm_bin_dir slurm_log_dir"
    top = dict.fromkeys([*keys.split(), "slurm_state_dir", "slurm_scripts_dir"], "/real/thing")
    top |= {"compute_endpoint": "https://real.invalid", "slurm_control_host": "real"}
    config, _, left_out = scale_down(site(top, n={"node_conf": {"NodeAddr": "real"}}), 8)
    with Environment(config, NO_CHOICES) as environment:
        assert "real" not in environment.lab.config_path.read_text().replace(
            str(environment.folder), ""
        )
    assert all(key in " ".join(left_out) for key in [*top, "NodeAddr"])


def test_a_fallback_is_rehearsed_in_its_own_reservation_template_and_zone(site):
    entry = {"reservation_name": "spare", "zones": ["us-east1-d"], "instance_template": "other"}
    config, _, _ = scale_down(site(n={"fallback": [entry]}), 8)
    with Environment(config, NO_CHOICES) as environment:
        environment.cloud.exhaust()
        resume(environment, "c-n-0")
        assert "us-east1-d/reservations/spare" in json.dumps(environment.cloud.instance("c-n-0"))


@pytest.mark.parametrize("spare", ["c2d-standard-112", "e2-standard-2", "t2a-standard-4"])
def test_the_guessed_type_is_one_that_the_fallback_can_replace(site, spare):
    config, _, _ = scale_down(site(n={"fallback": [{"machine_type": spare}]}), 8)
    with Environment(config, NO_CHOICES) as environment:
        (shape,) = choose_shapes(config, NO_CHOICES).values()
        environment.cloud.exhaust(machine_type=shape.machine_type)
        resume(environment, "c-n-0")
        assert environment.cloud.instance("c-n-0")["machineType"].endswith(spare)


def test_nodes_have_the_size_of_the_type_that_the_user_names(site):
    config, _, _ = scale_down(site(a={}, b={"node_conf": {"RealMemory": 2000}}), 2)
    with Environment(config, Choices({"": "c2-standard-60", "b": "a2-highgpu-4g"})) as environment:
        a, b = (each.line().split() for each in layout.nodes(config, environment.sizes))
    assert {"NodeName=c-a-[0-1]", "CPUs=60", "Sockets=2", "RealMemory=238160"} <= set(a)
    assert {"CPUs=48", "Gres=gpu:4", "RealMemory=2000"} <= set(b)


@pytest.mark.parametrize(
    ("choices", "words"),
    [
        (Choices({"z": "c2-standard-8"}), "no nodeset 'z'. Choose from: a, b"),
        (Choices({"a": "c2-standard-61"}), "The nearest: .*c2-standard-60"),
        (Choices(models={"a": "SPOT", "b": "STANDARD"}), "share a template"),
    ],
)
def test_a_wrong_choice_is_explained(site, choices, words):
    with pytest.raises(UsageError, match=words):
        choose_shapes(site(a={}, b={"instance_template": "a"}), choices)


def test_a_site_with_nothing_to_rehearse_is_told_why(site):
    with pytest.raises(UsageError, match="GKE makes its nodes"):
        scale_down(site(n={"gke_nodepool": "pool"}), 8)
