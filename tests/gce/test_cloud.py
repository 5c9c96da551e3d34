"""The adapter, against what the API and the libraries really do."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from google.auth import compute_engine
from googleapiclient.discovery_cache import get_static_doc
from msgspec.structs import replace

from slurm_gcp.config.load import load
from slurm_gcp.gce import transport
from slurm_gcp.gce.cloud import Cloud
from slurm_gcp.model.errors import Forbidden, Transient
from slurm_gcp.sandbox.emulator import Fault
from tests.harness import OURS, A, B

LABEL = ("slurm_cluster_name", "c")
NO_OPERATION = Fault(404, "notFound", "The resource 'operations/x' was not found")


def connect(world, retry_seconds=0):
    return Cloud(load(world.config_path)[0], retry_seconds=retry_seconds)


def add_vm(world, cloud, **fields):
    world.cloud.add_instance("c-n-0", A, labels=OURS, **fields)
    (vm,) = cloud.instances.at([(A, "c-n-0")]).instances
    return vm


@pytest.mark.parametrize("fault", ["login_page", "redirect", "no_content", "html"])
@pytest.mark.parametrize("where", ["instances.*", "batch", "token"])
def test_a_proxys_answer_leaves_a_vm_unknown_and_not_gone(world, where, fault):
    world.cloud.inject(where, *[fault] * 9)
    instances = connect(world).instances
    listings = [instances.at([(A, "c-n-0")])]
    if where != "batch":
        listings.append(instances.in_zones([A], LABEL))
    assert all(isinstance(each.unreachable.get(A), Transient) for each in listings)


def test_a_token_that_expires_early_is_renewed_for_a_batch(world):
    cloud = connect(world)
    vm = add_vm(world, cloud)
    world.cloud.expire_tokens()
    cloud.instances.delete([vm])
    assert [each["name"] for each in world.cloud.deleted] == ["c-n-0"]


def test_threads_share_the_wait_for_a_silent_token_server(world, monkeypatch):
    monkeypatch.setattr(transport, "ANSWER_TIMEOUT", 2)
    world.cloud.inject("token", "hang")
    instances, together = connect(world).instances, threading.Barrier(4)

    def look(zone):
        together.wait()
        return bool(instances.in_zones([zone], LABEL).unreachable)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(look, [A] * 4))


def test_a_metadata_server_that_is_down_is_not_a_refusal(world, monkeypatch):
    # conftest.py points the metadata server at a closed port on loopback.
    monkeypatch.setattr("google.auth.default", lambda scopes: (compute_engine.Credentials(), ""))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "unread")
    config = msgspec.structs.replace(load(world.config_path)[0], google_app_cred_path=None)
    with pytest.raises(Transient, match=r"no answer from http://127\.0\.0\.1:9/"):
        Cloud(config, retry_seconds=0).catalog.region("us-central1")


@pytest.mark.parametrize("text", ["", "[]", "{}", {"private_key": None}, {"private_key": "x"}])
def test_a_broken_key_file_is_called_so(world, text):
    key = world.folder / "key.json"
    key.write_text(
        text if isinstance(text, str) else json.dumps(json.loads(key.read_text()) | text)
    )
    with pytest.raises(Forbidden, match="no usable credentials"):
        connect(world).catalog.region("us-central1")


def test_batches_for_a_silent_zone_wait_once_and_other_zones_are_still_asked(world, monkeypatch):
    monkeypatch.setattr(transport, "ANSWER_TIMEOUT", 2)
    world.cloud.add_instance("c-n-0", B, labels=OURS)
    world.cloud.inject("batch", "hang", "hang")
    places = [*((A, f"c-n-{number}") for number in range(1000)), (B, "c-n-0")]
    listing = connect(world).instances.at(places)
    assert ([vm.zone for vm in listing.instances], list(listing.unreachable)) == ([B], [A])
    assert world.cloud.count("instances.get") == 1


@pytest.mark.parametrize("listed", [True, False])
def test_a_search_that_left_out_a_zone_is_not_taken_for_complete(world, listed):
    world.cloud.switches.partial_by_default = True
    world.cloud.switches.unreachables_listed = listed
    world.cloud.make_unreachable(B)
    world.cloud.add_instance("c-n-0", A, labels=OURS)
    assert connect(world).instances.zones_with(LABEL) == ({A}, {B})


def test_an_operation_that_is_not_found_at_first_is_waited_for(world):
    cloud = connect(world)
    (operation,) = cloud.instances.delete([add_vm(world, cloud)]).values()
    world.cloud.inject("*Operations.wait", NO_OPERATION)
    assert cloud.operations.wait(operation, 60).done


def test_an_operation_that_is_gone_does_not_say_that_its_vm_is(world):
    world.cloud.add_instance("c-n-0", A, labels=OURS)
    world.cloud.switches.delete_seconds = 3600
    world.cloud.inject("*Operations.wait", *[NO_OPERATION] * 9)
    result = world.cli("suspend", "c-n-0", "--wait")
    assert result.status == 1 and "the outcome is unknown" in result.err


def test_a_stopped_vms_console_is_not_waited_for(world):
    cloud = connect(world)
    with pytest.raises(Transient, match="not ready"):
        cloud.instances.console(add_vm(world, cloud, status="TERMINATED"), 100)
    assert world.cloud.count("instances.getSerialPortOutput") == 1


def test_more_members_are_deleted_than_one_call_takes(world):
    world.setup(dws_flex={"enabled": True}, zone_policy_allow=[A])
    assert world.resume("c-n-0").status == 0
    cloud = connect(world)
    (vm,), (group,) = cloud.instances.in_zones([A], LABEL).instances, world.cloud.groups()
    gone = [replace(vm, name=f"c-n-{number}") for number in range(1, 1001)]
    cloud.groups.delete_members(f"zones/{A}", group["name"], [*gone, vm])
    assert world.cloud.names() == []


@pytest.mark.parametrize(
    ("properties", "version"),
    [
        ({"labels": {"locked": "yes"}}, "v1"),
        ({"disks": [{"boot": True, "guestOsFeatures": [{"type": "GVNIC"}]}]}, "v1"),
        ({"disks": [{"boot": True, "initializeParams": {"guestOsFeatures": [{}]}}]}, "beta"),
        pytest.param(
            {"localSsdEncryptionMode": "CMEK_ENCRYPTION"},
            "beta",
            marks=pytest.mark.skipif(
                '"CMEK_ENCRYPTION"' not in get_static_doc("compute", "beta"),
                reason="the emulator knows only the values that this Google client does",
            ),
        ),
    ],
)
def test_beta_is_used_just_for_what_v1_lacks(world, properties, version):
    world.setup(instance_properties=properties)
    world.resume("c-n-0")
    assert [e.version for e in world.cloud.calls if e.method.endswith("bulkInsert")] == [version]
