"""What real Slurm makes of the generated files, beside a slurm.conf that a site wrote."""

import re

import pytest

from slurm_gcp.sandbox.cluster import Nodes
from tests.generated_files import adopt_sample, keep_files_beside_slurm_conf, topology_pass

pytestmark = pytest.mark.cluster

LEFT_TO_US = re.compile(
    r"^(Resume|Suspend|TreeWidth|PrivateData|NodeName=c-|PartitionName=main).*\n", re.MULTILINE
)
SITE = """
NodeName=DEFAULT Features=ib Weight=7 TmpDisk=900 MemSpecLimit=50 {hardware}
PartitionName=DEFAULT Default=YES DefMemPerNode=900000 MaxTime=60
PartitionName=local Nodes=prem DefMemPerNode=10
Include cloud.conf
NodeName=later CPUs=4 CoresPerSocket=2 RealMemory=500 NodeAddr=127.0.0.1 Port=9
PartitionName=after Nodes=later Default=NO
"""


def site_with_stopped_controller(world, text, **settings):
    """Leave a slurm.conf with one on-premises node. Return the ports kept for nodeset `n`."""
    cluster = world.start(more_nodes=[Nodes("prem", cloud=False)], **settings)
    cluster.stop_controller()
    written = cluster.conf.read_text()
    cluster.conf.write_text(LEFT_TO_US.sub("", written) + text)
    return re.search(r"NodeName=c-n.* Port=(\S+)", written)[1]


def running_site(world, suspend_time, enable_topology=False, **settings):
    world.setup(node_count_dynamic_max=3)
    text = "PartitionName=local Nodes=prem Default=YES\nInclude cloud.conf\n"
    ports = site_with_stopped_controller(world, text, **settings)
    timers = {"SuspendTime": suspend_time, "SuspendTimeout": 2}
    world.setup(
        machine_type="n2-standard-2",
        node_count_dynamic_max=3,
        node_conf={"Port": ports, "RealMemory": 500},
        top={
            "partitions": {"main": {"partition_nodeset": ["n"], "partition_conf": timers}},
            "enable_topology": enable_topology,
        },
    )
    keep_files_beside_slurm_conf(world)
    assert world.cli("conf").status == 0
    world.cluster.start_controller()


@pytest.fixture
def topology_conf(slurm_install):
    if slurm_install.version >= (25, 5):
        pytest.skip("This Slurm gets topology.yaml, and needs no reconfigure.")


def shown(world, kind, name):
    return dict(re.findall(r"(\w+)=(\S*)", world.scontrol("-ao", "show", kind, name)))


def leaves(world):
    """Return the nodes of each leaf switch that the controller has loaded."""
    lines = re.findall(r"Level=0 .*?Nodes=(\S+)", world.scontrol("show", "topology"))
    return sorted(lines)


@pytest.mark.parametrize(
    ("sample", "hardware"),
    [
        ("terraform-6", "CoreSpecCount=1 Sockets=2"),
        ("terraform-newest", "CpuSpecList=0-1 CpuBind=core SocketsPerBoard=2"),
    ],
)
def test_slurmctld_takes_the_files_of_a_sample_configuration(world, sample, hardware):
    text = SITE.format(hardware=hardware)
    site_with_stopped_controller(world, text, SlurmctldParameters=None, MaxNodeCount=9000)
    config = adopt_sample(world, sample, enable_topology=True)
    assert "version is unknown" not in world.cli("conf").out
    assert not world.cli("conf", "--json").json["changed"]
    world.cluster.controller_log.write_text("")

    world.cluster.start_controller()

    assert set(world.cluster.run("sinfo", "-hao", "%P").split()) == {
        "local*",
        "after",
        *config["partitions"],
    }
    for name, nodeset in (config["nodeset"] | config.get("nodeset_tpu", {})).items():
        last = nodeset["node_count_static"] + nodeset["node_count_dynamic_max"] - 1
        node = shown(world, "node", f"{config['slurm_cluster_name']}-{name}-{last}")
        assert "CLOUD" in node["State"]
        assert "ib" not in node["AvailableFeatures"]
        assert (node["TmpDisk"], node["CPUEfctv"]) == ("0", node["CPUTot"])
        assert node["Weight"] != "7"
    later = shown(world, "node", "later")
    assert (later["AvailableFeatures"], later["Weight"], later["RealMemory"]) == ("ib", "7", "500")
    assert "CLOUD" not in later["State"]
    assert shown(world, "partition", "after").get("SuspendTime", "GLOBAL") == "GLOBAL"
    log = world.cluster.controller_log.read_text()
    complaints = re.findall(r"(?:error|fatal|warning): .*", log, re.IGNORECASE)
    # Only the nodes of NVLink domains are meant to be in blocks.
    outside = [line for line in complaints if line.startswith("warning: Blocks lack access")]
    assert not [line for line in outside if "a4xnodeset" in line]
    complaints = [line for line in complaints if line not in outside]
    about_us = r"(?i)orca|heron|gres|switch(?!es lack access)|sockets|cpus|mem|power|partition"
    assert [each for each in complaints if re.search(about_us, each)] == []


def test_cloud_nodes_power_up_and_down_and_the_on_premises_node_never_does(world):
    running_site(world, suspend_time=2)
    assert re.search(r"^SuspendTime +=\s+(INFINITE|NONE)", world.scontrol("show", "config"), re.M)

    job = world.submit("-p", "main", "-N2", script="srun true")

    world.until_job(job, "COMPLETED")
    world.until(lambda: not world.cloud.names(), "the VMs are deleted")
    world.until_node("c-n-0", "POWERED_DOWN")
    # It has now been idle for longer than the cloud nodes were.
    assert world.cluster.node_state("prem") == {"IDLE"}
    assert "prem" not in world.log("suspend")
    world.until_job(world.submit(script="true"), "COMPLETED")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine_type", "topology", "gres", "nodes"),
    [("ct6e-standard-8t", None, "tpu:8", "1"), ("tpu7x-standard-4t", "2x2x4", "tpu:4", "4")],
)
def test_a_job_gets_tpu_chips_and_by_default_one_slice(world, machine_type, topology, gres, nodes):
    world.setup(node_count_dynamic_max=4)
    text = "PartitionName=local Nodes=prem Default=YES\nInclude cloud.conf\n"
    ports = site_with_stopped_controller(world, text)
    world.setup(
        machine_type=machine_type,
        accelerator_topology=topology,
        node_count_dynamic_max=4,
        node_conf={"Port": ports, "CPUs": 2, "RealMemory": 500},
    )
    keep_files_beside_slurm_conf(world)
    assert world.cli("conf").status == 0
    world.cluster.start_controller()

    job = world.submit("-p", "main", f"--gres={gres}", script="srun true")

    world.until_job(job, "COMPLETED")
    assert world.field(job, "NumNodes") == nodes == str(len(world.cloud.created))
    if topology:
        small = world.submit("-p", "main", "-N1")
        world.until(lambda: world.field(small, "Reason") == "PartitionNodeLimit", "it is held back")


def test_topology_reaches_slurm_by_a_reconfigure_that_harms_no_job(world, topology_conf):
    running_site(world, suspend_time=600, enable_topology=True)
    assert leaves(world) == ["c-n-[0-2]", "prem"]
    running = world.submit(
        "-p", "main", "-w", "c-n-[0-1]", script="until [ -e go ]; do sleep .2; done; srun true"
    )
    world.until_job(running, "RUNNING")
    world.cluster.break_boot("c-n-2")
    booting = world.submit("-p", "main", "-w", "c-n-2", script="srun true")
    world.until(lambda: "c-n-2" in world.cloud.names(), "the third VM")
    for node, rack in (("c-n-0", "r1"), ("c-n-1", "r2"), ("c-n-2", "r1")):
        world.cloud.move(node, "block", rack, node)
    address = shown(world, "node", "c-n-0")["NodeAddr"]
    world.scontrol("update", "partitionname=local", "state=down", "maxtime=10")

    assert topology_pass(world)[-1].startswith("Reconfigured")

    world.until(lambda: leaves(world) == ["c-n-1", "c-n-[0,2]", "prem"], "the new tree")
    local = shown(world, "partition", "local")
    assert (local["State"], local["MaxTime"]) == ("DOWN", "UNLIMITED")
    world.scontrol("update", "partitionname=local", "state=up")
    assert shown(world, "node", "c-n-0")["NodeAddr"] == address == "127.0.0.1"
    assert world.cluster.job_state(running) == "RUNNING"
    assert "POWERING_UP" in world.cluster.node_state("c-n-2")
    assert not world.cli("conf", "--json").json["changed"]
    world.cluster.repair_boot("c-n-2")
    world.cluster.halt("c-n-2")
    world.cluster.boot("c-n-2")
    (world.cluster.folder / "go").touch()
    for job in (running, booting):
        world.until_job(job, "COMPLETED")
        assert world.field(job, "RestartCnt") == "0"
    assert len(world.inserts()) == 2


def test_a_failed_reconfigure_is_tried_again_and_later_ones_are_spaced_out(world, topology_conf):
    running_site(world, suspend_time=600, enable_topology=True, MessageTimeout=4)
    world.cluster.break_boot("c-n-[0-2]")
    world.resume("c-n-[0-1]")
    for node in ("c-n-0", "c-n-1"):
        world.cloud.move(node, "block", "r1", node)

    moved, failure = topology_pass(world, meanwhile=world.cluster.stop_controller)
    assert moved.startswith("Moved 2 nodes")
    assert failure.startswith("Could not update the topology: scontrol failed")

    world.cluster.start_controller()
    assert topology_pass(world, later=61) == ["Reconfigured Slurm, to load the topology."]
    world.cloud.move("c-n-1", "block", "r2", "c-n-1")
    assert [each.split()[0] for each in topology_pass(world, later=200)] == ["Moved"]
    assert leaves(world) == ["c-n-2", "c-n-[0-1]", "prem"]
    assert topology_pass(world, later=400) == ["Reconfigured Slurm, to load the topology."]
    world.until(lambda: leaves(world) == ["c-n-0", "c-n-1", "c-n-2", "prem"], "the new tree")
    assert topology_pass(world, later=900) == []


@pytest.mark.slow
def test_in_one_partition_the_sites_node_comes_first_and_is_never_suspended(world):
    world.setup(node_count_dynamic_max=3)
    ports = site_with_stopped_controller(world, "Include cloud.conf\n")
    conf = world.cluster.conf
    conf.write_text(conf.read_text().replace("NodeName=prem ", "NodeName=prem Weight=40 "))
    main = {"partition_nodeset": ["n"], "site_nodes": "prem", "partition_conf": {"Default": True}}
    world.setup(
        node_count_dynamic_max=3, node_conf={"Port": ports}, top={"partitions": {"main": main}}
    )
    keep_files_beside_slurm_conf(world)
    assert world.cli("conf").status == 0
    world.cluster.start_controller()
    world.until_node("prem", "IDLE", without=["NOT_RESPONDING"])

    def node_of(job):
        return world.until(lambda: world.field(job, "NodeList"), "the job has a node")

    first = world.submit()
    assert node_of(first) == "prem"
    overflow = world.submit(script="true")
    assert node_of(overflow) == "c-n-0"
    world.until_job(overflow, "COMPLETED")
    world.cluster.run("scancel", str(first))
    for node in ("prem", "c-n-0"):
        world.until_node(node, "IDLE", without=["COMPLETING"])
    assert node_of(world.submit()) == "prem"
    assert re.search(r"^SuspendExcNodes +=\s+prem$", world.scontrol("show", "config"), re.M)


@pytest.mark.slow
def test_a_node_that_was_made_with_scontrol_is_put_in_the_tree(world, slurm_install, topology_conf):
    running_site(world, suspend_time=600, enable_topology=True, MaxNodeCount=20)
    world.scontrol("create", "NodeName=guest", "State=CLOUD", "CPUs=1")

    def faults():
        findings = world.cli("doctor", "--json").json["findings"]
        return [each["fix"] for each in findings if each["subject"] == "guest"]

    assert "TopoOptional" in faults()[0]
    topology_pass(world)
    if slurm_install.version >= (23, 11):
        world.until(lambda: "guest,prem" in leaves(world), "the new tree")
        assert faults() == []
        assert not world.cli("conf", "--json").json["changed"]
    else:
        assert faults()
