"""TPUs of the TPU API, by hand and with no Slurm."""

import pytest

from slurm_gcp.sandbox.emulator import Fault
from tests.harness import A, B

SLICE = "c-t-[0-3]"


def names(world):
    return [tpu["name"].rpartition("/")[2] for tpu in world.cloud.tpus()]


def failure(world, hosts=SLICE, **options):
    result = world.resume(hosts, "--json", **options)
    assert result.status == 1, result.err
    return result.out


def add_googles_tpu(world, *nodes, **fields):
    listed = ";".join(f"WORKER_{number}:{node}" for number, node in enumerate(nodes))
    metadata = {"slurm_cluster_name": "c", "slurm_instance_role": "compute", "slurm_names": listed}
    kind = f"v3-{8 * len(nodes)}"
    world.cloud.add_tpu(nodes[0], B, age=600, acceleratorType=kind, metadata=metadata, **fields)


def test_every_key_reaches_the_request_that_a_dry_run_shows(world):
    disk = f"projects/demo/zones/{B}/disks/data"
    world.setup_tpus(
        accelerator_config={"version": "V4", "topology": "2x2x4"},
        tf_version="2.15.0",
        reserved=True,
        subnetwork="tpus",
        enable_public_ip=True,
        service_account={"email": "tpu@demo.example", "scopes": ["one"]},
        data_disks=[disk],
    )
    (shown,) = world.resume("c-t-[4-7]", "--dry-run", "--json").json["groups"][0]["requests"]
    assert not world.cloud.tpus()
    assert world.resume("c-t-[4-7]").status == 0
    (sent,) = (call for call in world.cloud.calls if call.method == "tpu.nodes.create")
    assert (sent.params["nodeId"], sent.body) == (shown["name"], shown["body"])
    metadata, labels = sent.body.pop("metadata"), sent.body.pop("labels")
    assert metadata["slurm_names"] == "WORKER_0:c-t-4;WORKER_1:c-t-5;WORKER_2:c-t-6;WORKER_3:c-t-7"
    assert (labels["slurm_cluster_name"], labels["slurm_controller"]) == ("c", "ctl")
    assert sent.body == {
        "acceleratorConfig": {"type": "V4", "topology": "2x2x4"},
        "runtimeVersion": "tpu-vm-tf-2.15.0",
        "schedulingConfig": {"reserved": True},
        "networkConfig": {"subnetwork": "tpus", "enableExternalIps": True},
        "serviceAccount": {"email": "tpu@demo.example", "scope": ["one"]},
        "dataDisks": [{"sourceDisk": disk}],
        "tags": ["c"],
    }


@pytest.mark.parametrize(("kind", "tpus"), [("v2-8", 8), ("v6e-8", 8), ("v6e-16", 2), ("v4-64", 1)])
def test_nodes_are_cut_into_tpus_by_number(world, kind, tpus):
    world.setup_tpus(kind, node_count_dynamic_max=16)
    world.cloud.switches.page_size = 3
    assert world.resume("c-t-[8-15]").status == 0
    assert set(names(world)) == {f"c-t-{n}" for n in range(8, 16, 8 // tpus)}
    assert world.cli("suspend", "c-t-[8-15]").status == 0
    assert not names(world)


def test_part_of_a_slice_is_not_made(world):
    world.setup_tpus()
    assert "multiple of 4" in failure(world, "c-t-[0-5]", jobs={7: "c-t-[0-5]"})
    assert "part of a TPU slice" in failure(world, "c-t-[2-5]", jobs={8: "c-t-[2-5]"})
    assert "part of a TPU slice" in failure(world, "c-t-0")
    assert not world.cloud.count("tpu.nodes.create")


@pytest.mark.parametrize("stays", [False, True])
def test_a_job_of_two_slices_gets_both_or_neither(world, stays):
    world.setup_tpus()
    world.cloud.switches.failed_tpu_stays = stays
    world.cloud.exhaust(remaining=4)
    assert "no more capacity" in failure(world, "c-t-[0-7]", jobs={7: "c-t-[0-7]"})
    assert not names(world)


@pytest.mark.parametrize("in_operation", [False, True])
def test_a_quota_is_not_taken_for_a_rate_limit(world, in_operation):
    world.setup_tpus()
    world.cloud.switches.tpu_quota_in_operation = in_operation
    world.cloud.set_tpu_quota(B, 3)
    assert '"quota"' in failure(world)
    assert world.cloud.count("tpu.nodes.create") == 1


def test_one_that_is_preempted_as_it_starts_is_deleted(world):
    world.setup_tpus(preemptible=True)
    world.cloud.preempt_at_start()
    assert "preempted" in failure(world)
    assert not names(world)


@pytest.mark.parametrize("refuses", [False, True])
def test_two_suspends_may_delete_one_tpu(sim, refuses):
    sim.setup_tpus()
    sim.cloud.switches.refuses_second_delete = refuses
    sim.resume(SLICE)
    sim.before("DELETE", lambda: sim.cli("suspend", "c-t-0"))
    assert sim.cli("suspend", "c-t-3", "--wait").status == 0
    assert not names(sim)


@pytest.mark.parametrize("fault", ["lost_answer", "503", "rate_limit"])
def test_a_passing_fault_leaves_one_tpu_and_then_none(world, fault):
    world.setup_tpus()
    world.cloud.inject("tpu.nodes.create", fault)
    world.cloud.inject("tpu.nodes.delete", fault)
    assert world.resume(SLICE).status == 0
    assert names(world) == ["c-t-0"]
    assert world.cli("suspend", "c-t-2").status == 0
    assert not names(world)


def test_somebody_elses_tpu_is_left_alone(world):
    world.setup_tpus()
    world.cloud.add_tpu("c-t-0", B, acceleratorType="v3-32")
    assert "not ours" in failure(world)
    world.cli("suspend", SLICE)
    world.cli("teardown", "--yes", "--force")
    assert names(world) == ["c-t-0"]


def test_a_tpu_from_googles_scripts_is_known_by_its_metadata(world):
    world.setup_tpus(node_count_dynamic_max=12)
    add_googles_tpu(world, "c-t-10", "c-t-11", "c-t-8", "c-t-9")
    assert world.cli("suspend", "c-t-8").status == 0
    assert not names(world)


def test_a_hold_keeps_the_whole_tpu(world):
    world.setup_tpus()
    world.resume(SLICE)
    world.cli("hold", "c-t-1", "--for", "1h")
    world.cli("suspend", SLICE)
    assert names(world) == ["c-t-0"]
    world.cli("release", "c-t-1")
    world.cli("suspend", SLICE)
    assert not names(world)


def test_a_preserved_tpu_is_stopped_started_again_and_deleted_by_teardown(world):
    world.setup_tpus("v3-8", preserve_tpu=True)
    world.resume("c-t-[0-1]")
    first = world.cloud.tpus()[0]["id"]
    assert world.cli("suspend", "c-t-[0-1]").status == 0
    assert [tpu["state"] for tpu in world.cloud.tpus()] == ["STOPPED"] * 2
    assert world.resume("c-t-0").status == 0
    assert [(t["id"] == first, t["state"]) for t in world.cloud.tpus()] == [
        (True, "READY"),
        (False, "STOPPED"),
    ]
    world.cli("teardown", "--yes", "--force")
    assert not names(world)


def test_workers_count_against_the_limits(world):
    prices = {"v3-32": 8}
    world.setup_tpus(top={"prices": prices, "limits": {"max_hourly_cost": 50}})
    assert world.resume(SLICE).status == 0
    assert "max_hourly_cost" in failure(world, "c-t-[4-7]")
    assert names(world) == ["c-t-0"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"zone": None}, "names no zone"),
        ({"node_type": "v9-8"}, "not a type of TPU"),
        ({"node_count_dynamic_max": 6}, "multiples of 4"),
        ({"preemptible": True, "reserved": True}, "Keep one"),
        ({"docker_image": "image"}, "needs Google's startup.sh"),
    ],
)
def test_a_fault_stops_only_its_own_nodeset(world, keys, words):
    top = {"nodeset": {"n": world.nodeset()}, "slurm_scripts_dir": str(world.folder)}
    world.setup_tpus(top=top, **keys)
    assert words in failure(world, f"{SLICE},c-n-0")
    assert (world.cloud.names(), names(world)) == (["c-n-0"], [])
    assert words in world.cli("doctor").out


def test_other_nodes_of_the_zone_do_without_the_tpu_api(world):
    world.setup_tpus(zone=A, top={"nodeset": {"n": world.nodeset(zone_policy_allow=[A])}})
    world.cloud.deny("tpu.*")
    assert world.resume("c-n-0").status == 0
    assert world.cli("suspend", "c-n-0").status == 0
    assert not world.cloud.count("tpu.*")
    assert "Enable the Cloud TPU API" in world.cli("doctor").out


def test_a_site_with_no_tpus_never_calls_that_api(world):
    for command in (("resume", "c-n-0"), ("sync",), ("status",), ("suspend", "c-n-0"), ("doctor",)):
        world.cli(*command)
    assert not world.cloud.count("tpu.*")


def test_a_trace_hides_the_metadata(world):
    world.setup_tpus(top={"slurm_scripts_dir": str(world.folder)})
    (world.folder / "startup.sh").write_text('password="hunter2" {}')
    world.cloud.inject("tpu.operations.get", Fault(404, "notFound"))
    result = world.resume(SLICE, "--debug", "--trace-api")
    assert "nodeId=c-t-0" in result.err + world.log("resume")
    assert "hunter2" not in result.err + world.log("resume")


def test_conf_gives_a_job_at_least_one_whole_slice(world):
    world.setup_tpus()
    world.cli("conf")
    text = (world.folder / "generated/cloud.conf").read_text()
    assert "MinNodes=4" in text and "OverSubscribe=EXCLUSIVE" in text and "Nodes=t " in text
    assert "CPUs=96" in text and "Gres" not in text
