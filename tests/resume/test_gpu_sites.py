"""What is asked of the cloud for reservations, placement and flex-start."""

import time
from collections import Counter
from pathlib import Path

import pytest
import yaml

from slurm_gcp.sandbox.cluster import Nodes
from slurm_gcp.sandbox.emulator.faults import Fault
from tests.harness import OURS, A, B

POOL = "projects/demo/reservations/pool"
GPU = "a3-highgpu-8g"
SAMPLES = Path(__file__).parents[1] / "cases" / "config"


def reserved(world, name=POOL, **keys):
    world.setup(reservation_name=name, zone_policy_allow=[A], **keys)


def resumed(world, hosts, *options, **jobs):
    result = world.resume(hosts, *options, **jobs)
    assert result.status == 0, result.err
    return result


def models(world):
    return Counter(vm["scheduling"]["provisioningModel"] for vm in world.cloud.instances())


def policy_sizes(world):
    return sorted(Counter(vm["resourcePolicies"][0] for vm in world.cloud.instances()).values())


@pytest.mark.parametrize(
    ("kind", "model", "policy"),
    [
        ({}, "STANDARD", None),
        ({"policy": "theirs"}, "STANDARD", "theirs"),
        ({"deploymentType": "DENSE"}, "RESERVATION_BOUND", "c-slurmgcp-managed-n-0-0"),
        ({"deploymentType": "DENSE", "policy": "theirs"}, "RESERVATION_BOUND", "theirs"),
        ({"reservationMode": "CALENDAR"}, "RESERVATION_BOUND", None),
    ],
)
def test_the_reservation_decides_the_model_and_the_policy(world, kind, model, policy):
    world.cloud.add_reservation("pool", A, count=2, machine_type=GPU, **kind)
    reserved(world, machine_type=GPU, enable_placement=True)
    resumed(world, "c-n-[0-1]")
    assert models(world) == {model: 2}
    used = world.cloud.instance("c-n-0").get("resourcePolicies", [])
    assert [each.rpartition("/")[2] for each in used] == ([policy] if policy else [])


@pytest.mark.parametrize("readable", [True, False])
@pytest.mark.parametrize(("fallback", "vms"), [([], 2), ([{"reservation_name": "none"}], 3)])
def test_a_degraded_reservation_spills_only_through_a_fallback(world, readable, fallback, vms):
    world.cloud.add_reservation("pool", A, count=3, project="owner", readable=readable)
    world.cloud.resize_reservation("pool", 3, assured=2)
    reserved(world, "projects/owner/reservations/pool", fallback=fallback)
    assert world.resume("c-n-[0-2]").status == (0 if fallback else 1)
    inside = ["reservationAffinity" in vm for vm in world.cloud.instances()]
    assert (inside.count(True), len(inside)) == (2, vms)


def test_a_template_bound_to_a_reservation_spills_as_standard_vms(world):
    world.cloud.add_reservation("pool", A, count=1, machine_type=GPU, deploymentType="DENSE")
    bound = {"provisioningModel": "RESERVATION_BOUND", "instanceTerminationAction": "DELETE"}
    fallback = [{"reservation_name": "none"}]
    reserved(world, machine_type=GPU, template={"scheduling": bound}, fallback=fallback)
    resumed(world, "c-n-[0-1]")
    assert models(world) == {"RESERVATION_BOUND": 1, "STANDARD": 1}


@pytest.mark.parametrize(
    ("name", "words"),
    [(f"{POOL}/reservationBlocks/b2", "block does not exist"), (f"{POOL}s", "pools")],
)
def test_a_wrong_name_is_reported_and_does_not_spill(world, name, words):
    world.cloud.add_reservation("pool", A, count=2, blocks={"b1": []})
    reserved(world, name, fallback=[{"reservation_name": "none"}])
    result = world.resume("c-n-0")
    assert (result.status, world.cloud.names()) == (1, [])
    assert words in result.err


@pytest.mark.parametrize(
    ("machine", "keys", "cap"),
    [
        ("c2-standard-4", {"placement_max_distance": 1}, 22),
        ("c2-standard-4", {"placement_max_distance": 2}, 150),
        ("a3-megagpu-8g", {"placement_max_distance": 2}, 256),
        ("c2-standard-4", {"placement_max_distance": 3}, 1500),
        ("a4x-highgpu-4g", {"accelerator_topology": "1x72"}, 18),
    ],
)
def test_nodes_past_a_policys_cap_get_another(world, machine, keys, cap):
    world.setup(machine_type=machine, enable_placement=True, node_count_dynamic_max=2000, **keys)
    resumed(world, f"c-n-[0-{cap}]")
    assert policy_sizes(world) == [1, cap]
    distances = {e["groupPlacementPolicy"].get("maxDistance") for e in world.cloud.policies()}
    assert distances == {keys.get("placement_max_distance")}


def test_a_job_larger_than_a_policy_stays_in_one_zone(world):
    keys = {"placement_max_distance": 1, "node_count_dynamic_max": 30}
    world.setup(enable_placement=True, exclusive=True, **keys)
    world.cloud.exhaust(A, remaining=25)
    resumed(world, "c-n-[0-29]", jobs={7: "c-n-[0-29]"})
    assert (world.cloud.vms_by_zone(), policy_sizes(world)) == ({B: 30}, [8, 22])


def test_a_distance_that_the_machine_cannot_have_is_reported(world):
    world.setup(machine_type="a3-megagpu-8g", enable_placement=True, placement_max_distance=1)
    result = world.resume("c-n-[0-1]")
    assert (result.status, world.cloud.names()) == (1, [])
    assert "does not support this placement policy" in result.err


def flex(world, **keys):
    keys.setdefault("machine_type", GPU)
    world.setup(dws_flex={"enabled": True, "max_run_duration": 3600}, **keys)


def test_flex_start_makes_nodes_from_an_ordinary_template(world):
    template = {"spot": True, "labels": {"team": "x"}, "resourcePolicies": ["old"]}
    flex(world, template=template, instance_properties={"tags": {"items": ["gpu"]}})
    resumed(world, "c-n-[0-1]")
    vm = world.cloud.instance("c-n-1")
    assert vm["labels"].items() >= {**OURS, "team": "x"}.items()
    assert {"key": "slurm_cluster_name", "value": "c"} in vm["metadata"]["items"]
    assert (vm["tags"]["items"], models(world)) == (["gpu"], {"FLEX_START": 2})
    assert vm["scheduling"]["maxRunDuration"] == {"seconds": "3600"}


def test_a_dry_run_shows_the_flex_start_requests_and_sends_none(world):
    flex(world, machine_type="h4d-standard-192", enable_placement=True)
    out = resumed(world, "c-n-[0-1]", "--dry-run", "--json").out
    for method in ("resourcePolicies", "instanceTemplates", "GroupManagers", "resizeRequests"):
        assert f"{method}.insert" in out
    assert not world.cloud.count("*.insert")


def test_a_node_that_is_queued_is_not_queued_twice(world):
    flex(world)
    world.cloud.exhaust()
    world.cloud.switches.empty_pages = True
    resumed(world, "c-n-[0-1]")
    resumed(world, "c-n-[1-2]")
    names = [vm["name"] for each in world.cloud.resize_requests() for vm in each["instances"]]
    assert sorted(names) == ["c-n-0", "c-n-1", "c-n-2"]


@pytest.mark.parametrize(
    "refused", ["instanceGroupManagers.create", "instanceGroupManagers.update"]
)
def test_teardown_finds_what_a_refused_flex_start_left(world, refused):
    flex(world, zone_policy_allow=[A])
    theirs = world.cloud.add_template("c-n-0123abcd", region="us-central1")
    world.cloud.deny(f"compute.{refused}")
    result = world.resume("c-n-0")
    assert result.status == 1
    assert refused in result.err
    assert len(world.cli("teardown", "--yes", "--json").json["found"]["groups"]) == 1
    assert [e["selfLink"] for e in world.cloud.templates() if e["name"] != "n"] == [theirs]
    assert not world.cloud.groups()


MACHINES = {
    "a100": "a2-highgpu-1g",
    "a3meganodeset": "a3-megagpu-8g",
    "a4xnodeset": "a4x-highgpu-4g",
    "flexnodeset": GPU,
    "futurenodeset": "a3-megagpu-8g",
    "h4dnodeset": "h4d-standard-192",
    "spotnodeset": "c2d-standard-8",
}


def provide(cloud, name, nodeset):
    """Give the emulator all that a sample's nodeset names."""
    machine, zone = MACHINES.get(name, "c2-standard-8"), nodeset["zone_policy_allow"][0]
    project, _, _, template = nodeset["instance_template"].split("/")[-4:]
    host, _, region, _, subnetwork = nodeset["subnetwork"].split("/")[-5:]
    cloud.set_zones(region, sorted({*nodeset["zone_policy_allow"], *nodeset["zone_policy_deny"]}))
    interfaces = [{"subnetwork": cloud.add_subnetwork(region, subnetwork, host)}]
    cloud.add_template(
        template, machine, project=project, spot="spot" in name, networkInterfaces=interfaces
    )
    size = {"count": 40, "machine_type": machine}
    if link := nodeset["reservation_name"]:
        dense = {"deploymentType": "DENSE"} if "Blocks" in link else {}
        _, owner, _, pool, *_ = link.split("/")
        cloud.add_reservation(pool, zone, project=owner, **size, **dense)
    if link := nodeset.get("future_reservation"):
        window = {"start": time.time() - 60, "end": time.time() + 3600}
        cloud.add_future_reservation(link.split("/")[-1], zone, project=project, **window, **size)


@pytest.mark.parametrize("sample", ["terraform-6.yaml", "terraform-newest.yaml"])
def test_every_nodeset_of_a_sample_works(world, sample):
    config = yaml.safe_load((SAMPLES / sample).read_text())
    cluster = config["slurm_cluster_name"]
    for name, nodeset in config["nodeset"].items():
        provide(world.cloud, name, nodeset)
    world.configure(config)
    nodes = sorted(f"{cluster}-{name}-{i}" for name in config["nodeset"] for i in (0, 1))
    resumed(world, ",".join(nodes))
    assert world.cloud.names() == nodes

    (tpu,) = config["nodeset_tpu"]
    (world.folder / "startup.sh").write_text("start the container")
    world.configure(config | {"slurm_scripts_dir": str(world.folder)})
    nodes.append(f"{cluster}-{tpu}-0")
    resumed(world, nodes[-1])
    (made,) = world.cloud.tpus()
    assert made["metadata"]["slurm_docker_image"] == config["nodeset_tpu"][tpu]["docker_image"]
    assert made["metadata"]["slurm_bucket_path"] == config["bucket_path"]
    assert made["metadata"]["startup-script"] == "start the container"

    assert world.cli("suspend", ",".join(nodes)).status == 0
    assert not (world.cloud.names() or world.cloud.tpus())
    assert world.cli("teardown", "--yes", "--json").json["found"]["policies"]
    assert not (world.cloud.policies() or world.cloud.groups())
    assert len(world.cloud.templates()) == len(config["nodeset"]) + 1


@pytest.mark.cluster
def test_dynamic_and_kubernetes_nodes_and_their_vms_are_left_alone(world):
    pods = world.nodeset("pods", gke_nodepool="pool", node_count_static=1, enable_placement=True)
    guests = {"nodeset_dyn": {"guest": {"nodeset_feature": "guest"}}}
    world.setup({"n": world.nodeset(), "pods": pods}, top=guests)
    theirs = ["c-guest-0", "c-pods-1"]
    for name in theirs:
        world.cloud.add_instance(name, A, labels=OURS, age=3600)
    world.start(more_nodes=[Nodes("c-guest-[0-1]")])
    world.scontrol("update", "nodename=c-pods-2", "state=down", "reason=Not responding")
    hosts = "c-guest-[0-1],c-pods-[0-2]"
    before = world.cluster.run("sinfo", "-haN", "-n", hosts, "-O", "NodeList,StateComplete:60")

    world.resume(hosts)
    world.cli("suspend", hosts, "--force")
    assert world.sync("--json").json["decisions"] == []
    assert world.cli("teardown", "--yes", "--force").status == 0
    assert world.cloud.names() == theirs
    after = world.cluster.run("sinfo", "-haN", "-n", hosts, "-O", "NodeList,StateComplete:60")
    assert after == before != ""


AI_ZONES = ["us-central1-ai1a", "us-central1-ai1b"]


def test_ai_zones_that_are_named_are_used_by_the_first_call(world):
    world.cloud.set_zones("us-central1", [A, *AI_ZONES])
    world.setup(zone_policy_allow=AI_ZONES)
    assert world.resume("c-n-[0-1]").status == 0
    assert len(world.inserts()) == 1
    assert world.cloud.vms_by_zone().keys() <= set(AI_ZONES)


def test_an_ai_zone_is_not_used_unasked(world):
    world.cloud.set_zones("us-central1", [A, *AI_ZONES])
    world.cloud.exhaust(A)
    assert world.resume("c-n-0").status == 1
    assert not world.cloud.names()


def test_a_flex_start_request_is_cut_to_what_a_group_holds(world):
    world.setup(node_count_dynamic_max=1200, dws_flex={"enabled": True})
    (group,) = world.resume("c-n-[0-1199]", "--dry-run", "--json").json["groups"]
    bodies = [e["body"] for e in group["requests"] if e["method"] == "resizeRequests.insert"]
    assert [len(each["instances"]) for each in bodies] == [1000, 200]


def test_a_job_that_takes_two_flex_start_requests_never_queues_in_two_zones(world):
    world.setup(node_count_dynamic_max=1200, dws_flex={"enabled": True}, zone_policy_allow=[A, B])
    world.cloud.exhaust()
    world.cloud.inject("*ResizeRequests.insert", Fault(503, "ZONE_RESOURCE_POOL_EXHAUSTED"))
    assert world.resume("c-n-[0-1199]", jobs={1: "c-n-[0-1199]"}).status == 1
    assert len(world.cloud.resize_requests()) == 1
