"""Blocks, and placing nodes with no reconfigure, from Slurm 25.05."""

import re

import pytest

from slurm_gcp.slurm import hostlist
from tests.cluster.test_generated_files import site_with_stopped_controller
from tests.generated_files import keep_files_beside_slurm_conf

pytestmark = pytest.mark.cluster

# The private cluster has no GPU devices.
SMALL = {"RealMemory": 500, "CPUs": 1, "Gres": "gpu:0"}


@pytest.fixture
def start(world, slurm_install):
    if slurm_install.version < (25, 5):
        pytest.skip("topology.yaml came with Slurm 25.05.")

    def start(nodes, accelerator_topology="1x72", **settings):
        world.setup(node_count_dynamic_max=nodes)
        text = "PartitionName=local Nodes=prem\nInclude cloud.conf\n"
        ports = site_with_stopped_controller(world, text, **settings)
        world.setup(
            machine_type="a4x-highgpu-4g" if accelerator_topology else "c2-standard-8",
            template={"spot": True},
            node_count_dynamic_max=nodes,
            node_conf={"Port": ports, **SMALL},
            top={"enable_topology": True},
            enable_placement=True,
            accelerator_topology=accelerator_topology,
        )
        keep_files_beside_slurm_conf(world)
        assert world.cli("conf", "--json").json["trial"]["status"] == "passed"
        world.cluster.start_controller()

    return start


def nodes_of(world, job):
    return world.until(lambda: hostlist.expand(world.field(job, "NodeList")), "the job has nodes")


def units(world, topology):
    found = re.findall(r"Name=(\S+) .*?Nodes=(\S*)", world.scontrol("show", "topology", topology))
    return dict(found)


def findings(world):
    every = world.cli("doctor", "--json").json["findings"]
    return [finding for finding in every if finding["subject"] == "topology.yaml"]


def test_a_job_of_18_nodes_stays_within_one_block_and_one_placement_policy(world, start):
    start(40)
    world.cluster.break_boot("c-n-[0-39]")
    assert nodes_of(world, world.submit("-p", "main", "-w", "c-n-3")) == ["c-n-3"]

    whole = nodes_of(world, world.submit("-p", "main", "-N18", "--exclusive"))

    assert hostlist.fold(whole) == "c-n-[18-35]"
    world.until(lambda: len(world.cloud.names()) == 19, "the VMs")
    assert len({world.cloud.instance(node)["resourcePolicies"][0] for node in whole}) == 1
    # Enough nodes are free, but not in one block.
    second = world.submit("-p", "main", "-N18", "--exclusive")
    world.until(lambda: "topology" in world.field(second, "Reason"), "the job waits")


def reconfigure(world, **changes):
    world.config["nodeset"]["n"] |= changes
    world.configure(world.config)
    keep_files_beside_slurm_conf(world)
    assert world.cli("conf").status == 0
    world.cluster.stop_controller()
    world.cluster.start_controller()


def test_a_node_is_placed_with_no_reconfigure(world, start):
    start(3, accelerator_topology=None, MaxNodeCount=9)
    started = re.search("BOOT_TIME.*", world.scontrol("show", "config"))[0]
    job = world.submit("-p", "main", "-w", "c-n-[0-1]")
    world.until_job(job, "RUNNING")
    for node, rack in (("c-n-0", "r1"), ("c-n-1", "r2")):
        world.cloud.move(node, "block", rack, node)
    world.scontrol("create", "NodeName=guest", "State=CLOUD", "CPUs=1")
    world.scontrol("update", "nodename=c-n-1", "state=DRAIN", "reason=a b", "comment=c d")
    assert "Would move c-n-0" in world.sync("--dry-run").out

    assert world.sync().status == 0

    assert {"c-n-0", "c-n-1", "c-n-2", "guest,prem"} <= {*units(world, "gcp-tree").values()}
    assert "Moved" not in world.sync().out
    # A reconfigure starts slurmctld anew.
    assert started in world.scontrol("show", "config")
    assert (world.cluster.job_state(job), findings(world)) == ("RUNNING", [])
    assert not world.cli("conf", "--json").json["changed"]

    # Before 25.11.3 a power-down may drop a node from the tree, as this does.
    world.scontrol("update", "nodename=c-n-2", "Topology=")
    assert "Moved c-n-2 to gcp-tree:gcp:gcp_nodeset_n" in world.sync().out

    # The way out that the file's heading gives.
    (world.cluster.folder / "topology.yaml").unlink()
    assert "will end slurmctld" in str(findings(world))
    world.scontrol("update", "NodeName=ALL", "Topology=")
    assert findings(world) == []
    world.config["enable_topology"] = False
    reconfigure(world)
    assert world.cluster.job_state(job) == "RUNNING"


@pytest.mark.slow
def test_blocks_can_go_and_come_while_their_nodes_are_up(world, start):
    start(3)
    job = world.submit("-p", "main", "-w", "c-n-[0-1]")
    world.until_job(job, "RUNNING")
    assert world.sync().status == 0
    assert units(world, "gcp-blocks-18") == {"n_0": "c-n-[0-2]"}
    reconfigure(world, accelerator_topology=None)
    assert "Moved c-n-[0-1]" in world.sync().out
    reconfigure(world, accelerator_topology="1x72")
    assert (world.sync().status, world.cluster.job_state(job)) == (0, "RUNNING")


@pytest.mark.slow
def test_the_sites_blocks_carry_over_and_doctor_sees_a_stale_file(world, start):
    start(2)
    folder = world.cluster.folder
    (folder / "topology.conf").write_text("BlockName=room Nodes=prem\nBlockSizes=1\n")
    with world.cluster.conf.open("a") as conf:
        conf.write("TopologyPlugin=topology/block\n")
    assert "have changed" in str(findings(world))
    assert world.cli("conf", "--json").json["trial"]["status"] == "passed"
    world.scontrol("reconfigure")
    world.until(lambda: "BlockName=room" in world.scontrol("show", "topology"), "the site's blocks")
    world.until_job(world.submit("-p", "local", script="true"), "COMPLETED")

    (folder / "topology.yaml").rename(folder / "cloud_topology.yaml")
    (folder / "topology.yaml").symlink_to("cloud_topology.yaml")
    assert "left by Google's scripts" in str(findings(world))


@pytest.mark.slow
def test_sync_says_so_while_slurm_has_not_loaded_the_file(world, start):
    start(2)
    (world.cluster.folder / "topology.yaml").unlink()
    world.config["enable_topology"] = False
    reconfigure(world)
    world.configure(world.config | {"enable_topology": True})
    keep_files_beside_slurm_conf(world)
    world.cli("conf")
    assert "Run `scontrol reconfigure`" in " ".join(world.sync().err.split())
