"""topology.yaml, as `conf` writes it from Slurm 25.05."""

import pytest
import yaml

from tests.cli.test_conf_sites import GOOGLE, TREE, Site

ON = {"enable_topology": True}
GOOGLES_YAML = "- {topology: topology-tree, cluster_default: true, tree: {switches: []}}\n"


@pytest.fixture
def site(world):
    return Site(world)


def with_domains(world, **top):
    keys = {"enable_placement": True, "accelerator_topology": "1x72", "node_count_dynamic_max": 40}
    nodesets = {"gb": world.nodeset("gb", "a4x-highgpu-4g", **keys), "n": world.nodeset()}
    partitions = {
        "racks": {"partition_nodeset": ["gb"]},
        "main": {"partition_nodeset": ["gb", "n"]},
    }
    world.setup(nodesets, top={"partitions": partitions, **top})


def written(site):
    text = (site.world.folder / "topology.yaml").read_text()
    return {entry["topology"]: entry for entry in yaml.safe_load(text)}


def chosen(site):
    return {name: line.get("topology") for name, line in site.written.partitions.items()}


def test_a_partition_of_whole_domains_gets_blocks_cut_by_node_number(site):
    with_domains(site.world, **ON)
    assert site.conf(version="25.05").status == 0
    blocks = written(site)["gcp-blocks-18"]["block"]
    assert blocks["block_sizes"] == [18]
    hosts = [block["nodes"] for block in blocks["blocks"]]
    assert hosts == ["c-gb-[0-17]", "c-gb-[18-35]", "c-gb-[36-39]"]
    assert chosen(site) == {"racks": "gcp-blocks-18", "main": None}
    assert not site.written.get("TopologyPlugin")
    assert not site.conf(version="25.05").json["changed"]


@pytest.mark.parametrize(("version", "top"), [("24.11", ON), ("26.05", {})])
def test_it_is_written_only_when_asked_for_and_understood(site, version, top):
    with_domains(site.world, **top)
    assert site.conf(version=version).status == 0
    assert not (site.world.folder / "topology.yaml").exists()


def test_a_tpu_slice_is_no_nvlink_domain(site):
    keys = {"accelerator_topology": "2x2x4", "node_count_dynamic_max": 4}
    site.world.setup(machine_type="tpu7x-standard-4t", top=ON, **keys)
    assert site.conf(version="26.05").status == 0
    assert set(written(site)) == {"gcp-tree"}


def test_the_sites_tree_carries_over(site):
    site.world.setup(top=ON)
    theirs = "SwitchName=top Switches=s[1-1]\nSwitchName=s1 Nodes=prem1,c-n-9"
    said = site.advice("TopologyPlugin=topology/tree", version="26.05", topology_conf=theirs)
    assert "after each edit of topology.conf" in said
    assert written(site)["gcp-tree"]["tree"]["switches"] == [
        {"switch": "top", "children": "s[1-1]"},
        {"switch": "s1", "nodes": "prem1,c-n-9"},
        {"switch": "gcp", "children": "gcp_nodeset_n,gcp_other"},
        {"switch": "gcp_nodeset_n", "nodes": "c-n-[0-8]"},
        {"switch": "gcp_other", "nodes": "prem2"},
    ]


def test_the_sites_blocks_stay_its_default(site):
    site.world.setup(top=ON)
    theirs = "BlockName=b1 Nodes=prem[1-2]\nBlockSizes=2,4"
    site.conf("TopologyPlugin=topology/block", version="26.05", topology_conf=theirs)
    assert written(site)["site"] == {
        "topology": "site",
        "cluster_default": True,
        "block": {"block_sizes": [2, 4], "blocks": [{"block": "b1", "nodes": "prem[1-2]"}]},
    }
    assert chosen(site) == {"main": "gcp-tree"}


def test_a_topology_that_cannot_carry_over_is_refused(site):
    site.world.setup(top=ON)
    assert "cannot be carried" in site.refusal("TopologyPlugin=topology/ring", version="26.05")


def test_a_sites_own_file_is_left_alone_and_what_is_printed_completes_it(site):
    with_domains(site.world, **ON)
    theirs = TREE % "prem[1-2]" + "- {topology: any, flat: true}\n"
    to_add = site.conf(version="26.05", topology_yaml=theirs).json["topology_to_add"]
    assert to_add in site.world.cli("conf").out
    assert (set(written(site)), chosen(site)["racks"]) == ({"ib", "any"}, "any")
    assert not site.conf(version="26.05", topology_yaml=theirs + to_add).json["topology_to_add"]
    assert chosen(site) == {"racks": "gcp-blocks-18", "main": "gcp-tree"}


def test_googles_file_is_replaced_even_without_enable_topology(site):
    with_domains(site.world)
    folder = site.world.folder
    (folder / "cloud_topology.yaml").write_text(GOOGLES_YAML)
    (folder / "topology.yaml").symlink_to("cloud_topology.yaml")
    named = site.conf("PartitionName=x Nodes=prem1 Topology=topology-tree", version="26.05")
    assert named.status == 2 and "Topology=topology-tree will not be" in " ".join(named.err.split())

    said = site.advice(version="26.05", cloud_conf=GOOGLE)

    assert "left by Google's scripts" in said and "Set enable_topology" not in said
    assert set(written(site)) == {"gcp-tree", "gcp-blocks-18"}
    assert (folder / "topology.yaml.before-slurm-gcp").read_text() == GOOGLES_YAML
    assert site.written.get("TopologyParam") == "SwitchAsNodeRank"
    (folder / "topology.yaml").unlink()
    site.conf(version="26.05")
    assert chosen(site) == {"racks": None, "main": None}
    assert not (folder / "topology.yaml").exists()
