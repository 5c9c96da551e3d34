"""The emulator's catalogue, policies, reservations and managed instance groups."""

import time

import pytest

from tests.sandbox import test_emulator
from tests.sandbox.test_emulator import REGION, A, B, codes, eventually, names, refusal

cloud, api, beta = test_emulator.cloud, test_emulator.api, test_emulator.beta
TERMINATE = {"onHostMaintenance": "TERMINATE"}
BOUND = {"provisioningModel": "RESERVATION_BOUND", "instanceTerminationAction": "DELETE"}


def placed(policy="close", **more):
    return {"resourcePolicies": [policy], "scheduling": TERMINATE, **more}


def reserved(value="held", **more):
    affinity = {
        "consumeReservationType": "SPECIFIC_RESERVATION",
        "key": "compute.googleapis.com/reservation-name",
        "values": [value],
    }
    return {"reservationAffinity": affinity, **more}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("c2-standard-60", (60, 245760, "X86_64", 0)),
        ("n1-highcpu-2", (2, 1843, "X86_64", 0)),
        ("t2a-standard-4", (4, 16384, "ARM64", 0)),
        ("a3-highgpu-8g", (208, 1916928, "X86_64", 8)),
        ("n2-custom-6-12288", (6, 12288, "X86_64", 0)),
    ],
)
def test_machine_types_have_their_published_sizes(api, name, expected):
    found = api("machineTypes.get", zone=A, machineType=name)
    gpus = sum(each["guestAcceleratorCount"] for each in found.get("accelerators", []))
    assert (found["guestCpus"], found["memoryMb"], found["architecture"], gpus) == expected


def test_a_zone_can_lack_a_machine_type(cloud, api):
    cloud.remove_machine_type(A, "c2-standard-8")
    assert refusal(api, "machineTypes.get", zone=A, machineType="c2-standard-8").startswith("404")
    assert len(api.listed("machineTypes.list", zone=A, filter="name eq c2-.*")) == 4
    assert "does not exist in zone" in refusal(api.bulk, ["vm"])
    api.bulk(["vm"], zone=None)
    assert cloud.vms_by_zone() == {B: 1}


def test_any_project_and_region_exist_with_live_quota(cloud, api):
    cloud.add_instance("vm", "europe-west4-b", machine_type="n2-standard-4")
    cloud.set_quota("N2_CPUS", 24, "europe-west4")
    region = api("regions.get", region="europe-west4")
    assert [zone[-1] for zone in region["zones"]] == ["a", "b", "c"]
    assert {"metric": "N2_CPUS", "limit": 24, "usage": 4} in region["quotas"]
    assert api.listed(project="other", zone="europe-west4-b") == []
    cloud.set_zones("us-east1", ["us-east1-d"])
    assert [z["name"] for z in api.listed("zones.list", filter="name:us-east*")] == ["us-east1-d"]


def test_templates_are_global_or_regional(cloud, api):
    link = cloud.add_template("near", "n2-standard-2", region=REGION, project="images")
    where = {"project": "images", "instanceTemplate": "near"}
    assert api("regionInstanceTemplates.get", region=REGION, **where)["selfLink"] == link
    assert refusal(api, "instanceTemplates.get", **where).startswith("404")
    body = {"sourceInstanceTemplate": link, "namePattern": "vm-##", "count": 1}
    for _ in range(2):
        api("instances.bulkInsert", zone=A, body=body)
    assert cloud.names() == ["vm-01", "vm-02"]
    assert "must be in" in refusal(api, "instances.bulkInsert", zone="us-east1-b", body=body)
    cloud.switches.bulk_accepts_regional_template = False
    assert "must be global" in refusal(api, "instances.bulkInsert", zone=A, body=body)


def test_a_mistake_in_arranging_is_caught(cloud):
    with pytest.raises(ValueError, match="lables"):
        cloud.add_template("typo", lables={})
    with pytest.raises(ValueError, match="CPUS_PER_VM_FAMILY"):
        cloud.set_quota("C4_CPUS", 1)
    with pytest.raises(ValueError, match="rate_limit"):
        cloud.inject("*", "ratelimit")


def test_a_policy_is_made_once_and_deleted_only_when_unused(cloud, api, beta):
    body = {
        "name": "close",
        "groupPlacementPolicy": {"collocation": "COLLOCATED", "maxDistance": 2},
    }
    assert "maxDistance" in refusal(api, "resourcePolicies.insert", region=REGION, body=body)
    beta.done(beta("resourcePolicies.insert", region=REGION, body=body))
    assert refusal(beta, "resourcePolicies.insert", region=REGION, body=body).startswith("409")
    assert "TERMINATE" in refusal(api.bulk, ["vm"], properties={"resourcePolicies": ["close"]})
    api.bulk(["vm"], properties=placed())
    assert cloud.instance("vm")["resourceStatus"]["physicalHost"].count("/") == 3
    cloud.stop("vm")
    where = {"region": REGION, "resourcePolicy": "close"}
    assert "resourceInUse" in refusal(api, "resourcePolicies.delete", **where)
    cloud.vanish("vm")
    api("resourcePolicies.delete", **where)
    assert api.listed("resourcePolicies.list", region=REGION) == []


@pytest.mark.parametrize(
    ("machine_type", "placement", "size"),
    [
        ("c2-standard-8", {"maxDistance": 1}, 22),
        ("c2-standard-8", {"maxDistance": 2}, 150),
        ("a3-megagpu-8g", {"maxDistance": 2}, 256),
        ("a4x-highgpu-4g", {"gpuTopology": "1x72"}, 18),
    ],
)
def test_a_policy_holds_a_limited_number_of_vms(cloud, api, machine_type, placement, size):
    cloud.add_policy("close", groupPlacementPolicy=placement)
    api.bulk(names(300), minCount=1, properties=placed(machineType=machine_type))
    assert len(cloud.names()) == size


@pytest.mark.parametrize(
    ("machine_type", "placement"),
    [("n1-standard-2", {}), ("n2-standard-2", {"maxDistance": 3}), ("a4x-highgpu-4g", {})],
)
def test_a_policy_must_suit_the_machine_series(cloud, api, machine_type, placement):
    cloud.add_policy("close", groupPlacementPolicy=placement)
    properties = placed(machineType=machine_type)
    assert "does not support" in refusal(api.bulk, ["vm"], properties=properties)


def test_members_of_a_policy_share_a_zone_unless_switched_off(cloud, api):
    cloud.add_instance("first", B, resourcePolicies=[cloud.add_policy("close")])
    assert f"are in {B}" in refusal(api.bulk, ["second"], properties=placed())
    api.bulk(["second"], zone=None, properties=placed())
    cloud.switches.policy_needs_one_zone = False
    api.bulk(["third"], properties=placed())
    assert cloud.vms_by_zone() == {A: 1, B: 2}


@pytest.mark.parametrize("clears", [True, False])
def test_an_empty_list_may_not_clear_the_templates_policy(cloud, api, clears):
    cloud.add_policy("close")
    cloud.add_template("cpu", resourcePolicies=["close"])
    cloud.switches.empty_list_clears_template = clears
    api.bulk(["vm"], properties={"resourcePolicies": []})
    assert ("resourcePolicies" not in cloud.instance("vm")) == clears


def test_a_reservation_serves_through_a_stockout_until_it_is_full(cloud, api):
    cloud.add_reservation("held", A, count=3)
    cloud.exhaust()
    api.bulk(["a"], properties=reserved())
    cloud.resize_reservation("held", 3, assured=2)
    api.bulk(["b", "c"], minCount=1, properties=reserved())
    assert "does not have available resources" in refusal(api.bulk, ["c"], properties=reserved())
    found = api("reservations.get", zone=A, reservation="held")
    counts = [found["specificReservation"][key] for key in ("count", "assuredCount", "inUseCount")]
    assert (found["status"], counts) == ("DEGRADED", ["3", "2", "2"])


def test_a_shared_reservation_can_be_used_without_being_read(cloud, api):
    cloud.add_reservation("held", A, count=1, project="owner", readable=False, blocks={"b": ["s"]})
    where = {"project": "owner", "zone": A, "reservation": "held"}
    assert refusal(api, "reservations.get", **where).startswith("403")
    block = "projects/owner/reservations/held/reservationBlocks/b/reservationSubBlocks"
    assert "does not exist" in refusal(api.bulk, ["vm"], properties=reserved())
    assert "does not exist" in refusal(api.bulk, ["vm"], properties=reserved(f"{block}/other"))
    assert codes(api.bulk(["vm"], properties=reserved(f"{block}/s"))) == []


def test_a_vm_must_match_its_reservation(cloud, api):
    cloud.add_reservation("held", A, count=1, policy="close")
    assert "placement policy differs" in refusal(api.bulk, ["vm"], properties=reserved())
    other = reserved(**placed(machineType="c2-standard-4"))
    assert "machine type differs" in refusal(api.bulk, ["vm"], properties=other)
    bound = reserved(**placed(scheduling=BOUND | TERMINATE))
    assert "provisioning model differs" in refusal(api.bulk, ["vm"], properties=bound)
    assert codes(api.bulk(["vm"], properties=reserved(**placed()))) == []


def test_a_calendar_reservation_exists_only_in_its_window(cloud, api):
    cloud.add_template("cpu", "a3-ultragpu-8g")
    now = time.time()
    terms = {"count": 1, "machine_type": "a3-ultragpu-8g", "reservationMode": "CALENDAR"}
    cloud.add_future_reservation("later", A, start=now + 3600, end=now + 7200, **terms)
    cloud.add_future_reservation("soon", A, start=now + 0.05, end=now + 3600, **terms)

    def status(name):
        return api("futureReservations.get", zone=A, futureReservation=name)["status"]

    eventually(lambda: status("soon")["procurementStatus"] == "FULFILLED")
    assert status("later") == {"procurementStatus": "APPROVED"}
    name = status("soon")["autoCreatedReservations"][0].rpartition("/")[2]
    assert "provisioning model differs" in refusal(api.bulk, ["vm"], properties=reserved(name))
    assert codes(api.bulk(["vm"], properties=reserved(name, scheduling=BOUND))) == []
    cloud.end_reservation(name)
    assert cloud.names() == []


class Group:
    """A managed instance group fit for resize requests."""

    def __init__(self, api, regional):
        self.api = api
        self.kind = "regionInstanceGroupManager" if regional else "instanceGroupManager"
        self.place = {"region": REGION} if regional else {"zone": A}
        self.body = {
            "name": "flex",
            "targetSize": 0,
            "instanceTemplate": "global/instanceTemplates/cpu",
            "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
            "allInstancesConfig": {"properties": {"labels": {"job": "7"}}},
        }
        if regional:
            self.body["distributionPolicy"] = {"targetShape": "ANY_SINGLE_ZONE"}
            self.body["updatePolicy"] = {"instanceRedistributionType": "NONE"}

    def create(self):
        self.api.done(self.api(f"{self.kind}s.insert", body=self.body, **self.place))

    def call(self, verb, **params):
        return self.api(f"{self.kind}s.{verb}", instanceGroupManager="flex", **self.place, **params)

    def request(self, verb, **params):
        params |= {} if verb in ("insert", "list") else {"resizeRequest": "first"}
        method = f"{self.kind}ResizeRequests.{verb}"
        return self.api(method, instanceGroupManager="flex", **self.place, **params)

    def ask_for(self, wanted):
        body = {
            "name": "first",
            "instances": [{"name": name} for name in wanted],
            "requestedRunDuration": {"seconds": 3600},
        }
        self.api.done(self.request("insert", body=body))


@pytest.fixture(params=[False, True], ids=["zonal", "regional"])
def group(request, api):
    return Group(api, regional=request.param)


def test_a_resize_request_waits_for_all_its_vms_and_then_fills(cloud, group):
    cloud.exhaust(remaining=2)
    group.create()
    group.ask_for(names(3))
    waiting = group.request("get")
    assert (waiting["state"], cloud.names()) == ("ACCEPTED", [])
    assert codes(waiting["status"]["lastAttempt"]) == ["ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"]
    assert "cannot be deleted" in refusal(group.request, "delete")

    cloud.restock()
    assert group.request("get")["state"] == "SUCCEEDED"
    # As Google documents, a group's all-instances configuration does not reach these VMs.
    assert [vm.get("labels") for vm in cloud.instances()] == [None] * 3
    assert "cannot be cancelled" in refusal(group.request, "cancel")

    group.call("deleteInstances", body={"instances": [f"zones/{A}/instances/vm-0"]})
    members = group.call("listManagedInstances")["managedInstances"]
    assert [member["name"] for member in members] == cloud.names() == ["vm-1", "vm-2"]
    assert group.call("get")["targetSize"] == 2
    group.call("delete")
    assert cloud.names() == cloud.groups() == cloud.resize_requests() == []


def test_a_cancelled_request_never_fills(cloud, group):
    cloud.exhaust()
    group.create()
    group.ask_for(["vm"])
    queued = {"instances": [f"zones/{A}/instances/vm"]}
    assert "not a member" in refusal(group.call, "deleteInstances", body=queued)
    group.request("cancel")
    cloud.restock()
    assert [each["state"] for each in group.request("list")["items"]] == ["CANCELLED"]
    assert cloud.created == []
    group.request("delete")
    assert cloud.resize_requests() == []


def test_a_request_for_a_taken_name_fails(cloud, group):
    cloud.add_instance("vm", A)
    group.create()
    group.ask_for(["vm"])
    failed = group.request("get")
    assert (failed["state"], codes(failed["status"])) == ("FAILED", ["RESOURCE_ALREADY_EXISTS"])


def test_a_group_that_repairs_its_vms_takes_no_resize_request(group):
    del group.body["instanceLifecyclePolicy"]
    group.create()
    assert "DO_NOTHING" in refusal(group.ask_for, ["vm"])


def test_a_workload_policy_is_for_groups_only(cloud, api, group):
    link = cloud.add_policy("close", workloadPolicy={"type": "HIGH_THROUGHPUT"})
    assert "managed instance groups" in refusal(api.bulk, ["vm"], properties=placed())
    group.create()
    group.call("patch", body={"resourcePolicies": {"workloadPolicy": link}})
    where = {"region": REGION, "resourcePolicy": "close"}
    assert "instanceGroupManagers/flex" in refusal(api, "resourcePolicies.delete", **where)
    group.ask_for(["vm"])
    assert cloud.instance("vm")["resourcePolicies"] == [link]
