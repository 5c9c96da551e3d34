"""What `conf` makes of the unusual things in a site's Slurm files, by Slurm's version."""

import pytest

from slurm_gcp.slurm import conf_file, site_conf, switches
from tests.generated_files import keep_files_beside_slurm_conf

OWN = "NodeName=prem[1-2] CPUs=4 RealMemory=4000 Features=ib\nPartitionName=local Nodes=prem[1-2]\n"
GOOGLE = """# This file is managed by a script.
UnkillableStepTimeout=300
TopologyPlugin=topology/tree
TopologyParam=SwitchAsNodeRank
BatchStartTimeout=99
PartitionName=main Nodes=c-n-[0-9] Topology=topology-tree
"""


class Site:
    def __init__(self, world):
        self.world = world
        (world.folder / "no-slurm").mkdir()

    def conf(self, text="", version="24.11", own=OWN, include="Include cloud.conf", **files):
        scontrol = self.world.folder / "no-slurm/scontrol"
        scontrol.write_text(f"#!/bin/sh\necho slurm {version}.1\n")
        scontrol.chmod(0o755)
        files["slurm_conf"] = f"SlurmctldHost=ctl\n{own}{text}\n{include}"
        for name, content in files.items():
            (self.world.folder / name.replace("_", ".")).write_text(f"{content}\n")
        keep_files_beside_slurm_conf(self.world)
        return self.world.cli("conf", "--json")

    def advice(self, *arguments, **options):
        return "\n".join(self.conf(*arguments, **options).json["advice"])

    def refusal(self, *arguments, **options):
        result = self.conf(*arguments, **options)
        assert (result.status, list(self.world.folder.glob("cloud*"))) == (2, [])
        return " ".join(result.err.split())

    def partition(self, top=None, **keys):
        partitions = {"main": {"partition_nodeset": ["n"], **keys}}
        self.world.setup(top={"partitions": partitions, **(top or {})})

    @property
    def written(self):
        return conf_file.read(self.world.folder / "cloud.conf")

    def node(self, name="c-n-0"):
        return site_conf.nodes(self.written)[name]


@pytest.fixture
def site(world):
    return Site(world)


def test_too_small_a_node_table_is_refused_with_the_number_needed(site):
    said = site.refusal("MaxNodeCount=11")
    assert "slurm.conf:4: " in said and "Set MaxNodeCount=12" in said
    assert site.conf("MaxNodeCount=12").status == 0


def test_the_include_goes_above_a_lone_localhost(site):
    own = "NodeName=DEFAULT CPUs=2\nNodeName=localhost\n"
    assert "slurm.conf:3: " in site.refusal(own=own)
    assert site.conf(own=own, include="").json["includes"][0]["before_line"] == 3
    assert site.conf(own=f"Include cloud.conf\n{own}", include="").status == 0


def test_a_sites_tree_gets_the_cloud_nodes_that_it_lacks(site):
    theirs = "SwitchName=a Nodes=prem1\nSwitchName=b Nodes=c-n-[2-9]"
    said = site.advice("TopologyPlugin=topology/tree TopologyParam=RouteTree", topology_conf=theirs)
    assert sorted(switches.read(site.world.folder / "cloud_topology.conf")) == ["c-n-0", "c-n-1"]
    assert "topology.conf: Include cloud_topology.conf" in said
    assert "no switch joins" in said


@pytest.mark.parametrize(("version", "option"), [("22.05", "TopoOptional"), ("24.11", None)])
def test_nodes_that_register_themselves_can_take_jobs_under_our_tree(site, version, option):
    dynamic = {"guest": {"nodeset_feature": "guest"}}
    site.world.setup(top={"enable_topology": True, "nodeset_dyn": dynamic})
    site.conf(version=version)
    assert site.written.get("TopologyParam") == option


TREE = "- {topology: ib, cluster_default: true, tree: {switches: [{switch: s, nodes: '%s'}]}}\n"


def test_under_topology_yaml_cloud_partitions_get_a_topology_that_takes_them(site):
    assert "flat: true" in site.refusal(version="26.05", topology_yaml=TREE % "prem[1-2]")
    assert "cannot be read" in site.refusal(version="26.05", topology_yaml="- [")
    for version, text, chosen in (
        ("24.11", TREE % "prem[1-2]", None),
        ("26.05", TREE % "prem[1-2],c-n-[0-9]", None),
        ("26.05", TREE % "prem[1-2]" + "- {topology: any, flat: true}", "any"),
    ):
        site.conf(version=version, topology_yaml=text)
        assert site.written.partitions["main"].get("topology") == chosen


@pytest.mark.parametrize(
    ("version", "text", "exposed"),
    [
        ("22.05", "SuspendTime=9 SuspendExcNodes=prem1,c-n-[0-3]:2,prem2", "prem1"),
        ("24.11", "SuspendTime=9 SuspendExcNodes=prem1,c-n-[0-3]:2,prem2", None),
        ("24.11", "SuspendTime=9 SuspendExcNodes=prem[1-2]:1", "prem[1-2]"),
        ("24.11", "SuspendTime=9 SuspendExcNodes=prem[1,2]:2", None),
        ("22.05", "SuspendTime=9 SuspendExcNodes=s\nNodeSet=s Feature=ib", "prem[1-2]"),
        ("24.11", "SuspendTime=9 SuspendExcNodes=s\nNodeSet=s Feature=ib", None),
        (
            "24.11",
            "SuspendExcNodes=prem1\nPartitionName=p Nodes=feature{ib} SuspendTime=9",
            "prem2",
        ),
        ("26.05", "SuspendExcNodes=prem1\nNodeName=z SuspendTime=9", "z"),
        ("26.05", "SuspendTime=9 SuspendExcParts=local\nNodeName=z SuspendTime=INFINITE", None),
    ],
)
def test_which_of_the_sites_nodes_would_be_suspended_depends_on_the_version(
    site, version, text, exposed
):
    if exposed:
        assert f"a SuspendTime covers {exposed}," in site.refusal(text, version)
    else:
        assert site.conf(text, version).status == 0
        assert site.written.get("SuspendExcNodes") is None


def test_a_suspend_time_in_the_node_defaults_does_not_reach_cloud_nodes(site):
    site.partition(partition_conf={"SuspendTime": 70})
    assert "never deleted" not in site.advice("NodeName=DEFAULT SuspendTime=INFINITE", "26.05")
    assert site.node()["suspendtime"] == "70"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SuspendExcStates=down,CLOUD", "slurm.conf:4: SuspendExcStates keeps"),
        ("SuspendExcNodes=n", "SuspendExcNodes keeps Slurm from suspending c-n-[0-9]"),
        ("SlurmctldParameters=power_save_min_interval=60", "may wait 60 s"),
        ("SlurmctldParameters=max_powered_nodes=5", "5 of the 12 nodes"),
        ("RebootProgram=/sbin/reboot", "Set site_resume_program"),
        ("NodeName=far State=CLOUD", "nothing powers them up"),
    ],
)
def test_what_would_go_wrong_later_is_named(site, text, words):
    assert words in site.advice(text)
    assert words not in site.advice()


def test_a_partition_that_would_power_down_the_sites_nodes_is_refused(site):
    assert "slurm.conf:4: " in site.refusal("PartitionName=p Nodes=prem1 PowerDownOnIdle=YES")
    site.partition(site_nodes="prem1", enable_job_exclusive=True)
    assert "power_down_on_idle: false" in site.refusal()
    site.partition(site_nodes="prem1", enable_job_exclusive=True, power_down_on_idle=False)
    assert (site.conf().status, site.conf().err) == (0, "")


def test_the_sites_own_programs_keep_their_nodes(site):
    assert "`site_resume_program: /up`" in site.refusal("ResumeProgram=/up")
    site.partition(
        {"site_resume_program": "/up", "site_suspend_program": "/down"}, site_nodes="prem2"
    )
    site.conf("PartitionName=green Nodes=prem1 SuspendTime=9")
    assert site.written.get("SuspendExcNodes") == "prem2"


def test_a_power_action_that_names_our_script_is_our_hook(site):
    action = 'PowerAction=up Location=slurmctld Program="{} --debug"\nResumeProgram=up'
    assert "ResumeProgram is /theirs," in site.refusal(action.format("/theirs"), "26.05")
    assert "ResumeProgram" not in site.advice(action.format(site.world.bin / "resume.py"), "26.05")


def test_the_flat_topology_is_no_topology(site):
    site.world.setup(top={"enable_topology": True})
    assert "TopologyPlugin=topology/tree" in site.advice("TopologyPlugin=topology/flat")


def test_site_nodes_share_a_partition_and_weigh_less_than_the_cloud(site):
    site.partition(site_nodes="prem[1,2],big")
    assert "big is no node or nodeset" in site.refusal()
    assert "may choose" not in site.advice(
        "NodeName=x Weight=70 CPUs=8 RealMemory=800\nNodeSet=big Nodes=x"
    )
    main = site.written.partitions["main"]
    assert (main["nodes"], main["defmempercpu"]) == ("prem[1,2],big,n", "100")
    assert (site.node()["weight"], site.written.get("SuspendExcNodes")) == ("71", "prem[1-2],x")


def test_weights_that_were_given_keep_their_order_and_are_checked(site):
    world = site.world
    world.setup({"n": world.nodeset(), "m": world.nodeset("m", node_conf={"Weight": 10})})
    said = site.advice("NodeName=x Weight=70\nPartitionName=both Nodes=x,m")
    assert ("weight" in site.node(), site.node("c-m-0")["weight"]) == (False, "10")
    assert "In partition both, Slurm may choose c-m-[0-9]" in said


def test_what_googles_cloud_conf_set_is_kept_or_named(site):
    said = site.advice(cloud_conf=GOOGLE)
    assert site.written.get("UnkillableStepTimeout") == "300"
    for words in ("TopologyParam=Switch", "BatchStartTimeout=99", "Topology=topology-tree"):
        assert words in said
    site.world.setup(top={"enable_topology": True})
    assert "TopologyParam" not in site.advice()
    assert site.written.get("TopologyParam") == "SwitchAsNodeRank"


def test_a_null_leaves_a_computed_setting_off_the_partition_line(site):
    site.partition(partition_conf={"DefMemPerCPU": None, "resumetimeout": None, "State": ""})
    site.conf()
    assert site.written.partitions["main"].keys() == {
        "nodes",
        "state",
        "suspendtime",
        "suspendtimeout",
    }
    assert site.written.get("ResumeTimeout") == "300"


@pytest.mark.parametrize(
    ("version", "own", "written"),
    [
        ("24.11", {}, {"oversubscribe": "EXCLUSIVE"}),
        ("26.05", {}, {"exclusive": "NODE"}),
        ("26.05", {"Exclusive": "USER"}, {"exclusive": "USER"}),
        ("26.05", {"OverSubscribe": "NO"}, {"oversubscribe": "NO"}),
    ],
)
def test_whole_node_jobs_are_asked_for_in_the_versions_own_words(site, version, own, written):
    site.partition(enable_job_exclusive=True, partition_conf=own)
    site.conf(version=version)
    line = site.written.partitions["main"]
    assert {key: line[key] for key in line.keys() & {"exclusive", "oversubscribe"}} == written


@pytest.mark.parametrize(
    ("text", "defaults"),
    [
        ("DefCpuPerGPU=4", {"defmempercpu": "2000"}),
        ("MaxMemPerCPU=900", {"defmempercpu": "900"}),
        ("PartitionName=DEFAULT MaxMemPerNode=2400", {"defmempercpu": "100"}),
        (
            "DefCpuPerGPU=32 DefMemPerGPU=200000",
            {"defmempercpu": "2000", "defcpupergpu": "12", "defmempergpu": "24000"},
        ),
    ],
)
def test_job_defaults_fit_the_cloud_nodes_and_the_sites_maxima(site, text, defaults):
    node_conf = {"RealMemory": 48000, "Gres": "gpu:a100:2"}
    site.world.setup(machine_type="a2-highgpu-2g", node_conf=node_conf)
    site.conf(text)
    line = site.written.partitions["main"]
    assert {key: value for key, value in line.items() if key.startswith("def")} == defaults
