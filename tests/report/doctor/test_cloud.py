import time

import pytest

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import Template
from slurm_gcp.report.doctor.finding import Check
from slurm_gcp.report.doctor.offerings import subnetwork
from slurm_gcp.sandbox.emulator.faults import Fault
from tests.harness import OURS, A, B, C, F

RESERVED = {"reservation_name": "r", "zone_policy_allow": [A]}
REGION = "projects/demo/regions/us-central1"


def test_revoked_credentials(clinic):
    clinic.cloud.revoke_credentials()
    assert "quota" in clinic.only("failed", "credentials", "refused")["not_checked"]


def test_a_missing_key(clinic):
    (clinic.folder / "key.json").unlink()
    clinic.only("failed", "credentials", "key.json")


def test_a_cloud_that_does_not_answer_is_asked_one_question(clinic):
    clinic.cloud.inject("*", *["503"] * 50)
    clinic.only("failed", "cloud", clinic.cloud.url)
    assert {call.method for call in clinic.cloud.calls} <= {"regions.get", "token"}


def test_an_api_that_is_not_enabled(clinic):
    clinic.cloud.inject("*", Fault(403, "accessNotConfigured", "The API has not been used."))
    clinic.only("failed", "cloud", "has not been used")


@pytest.mark.parametrize(
    "permission",
    [
        "compute.instances.delete",
        "compute.instances.list",
        "compute.instanceTemplates.get",
        "compute.instanceTemplates.useReadOnly",
        "compute.machineTypes.get",
        "compute.regions.get",
        "compute.subnetworks.use",
    ],
)
def test_a_missing_permission(clinic, permission):
    clinic.cloud.deny(permission)
    clinic.only("failed", "permissions", permission)


def test_many_missing_permissions_are_one_finding(clinic):
    clinic.cloud.deny("compute.instances.*")
    clinic.only("failed", "permissions", "compute.instances.create, compute.instances.delete")


def test_permissions_of_a_feature_count_only_when_it_is_used(clinic):
    clinic.cloud.deny("compute.resourcePolicies.create")
    assert clinic.problems() == []
    clinic.world.setup(enable_placement=True)
    clinic.only("failed", "permissions", "compute.resourcePolicies.create")


def test_permissions_that_cannot_be_asked_about_are_unknown(clinic):
    clinic.world.setup(template={"region": "us-central1"})
    clinic.only("unknown", "permissions", "only when it is used")


def test_a_right_that_may_be_granted_elsewhere_is_unknown(clinic):
    clinic.world.setup(template={"serviceAccounts": [{"email": "node@demo"}]})
    clinic.cloud.deny("iam.serviceAccounts.actAs")
    clinic.only("unknown", "permissions", "actAs")


def test_a_template_that_two_nodesets_miss(clinic):
    nodeset = clinic.world.nodeset(instance_template="gone")
    clinic.world.setup({"n": nodeset, "m": nodeset})
    clinic.nodes(sets="nm")
    clinic.only("failed", "template", "gone")


def test_a_disk_that_outlives_its_vm(clinic):
    disk = {"boot": True, "initializeParams": {"diskType": "pd-ssd"}}
    clinic.world.setup(template={"disks": [disk]})
    clinic.only("warning", "template", "autoDelete")


def test_a_missing_subnetwork(clinic):
    clinic.world.setup(subnetwork=f"{REGION}/subnetworks/gone")
    clinic.only("failed", "subnetwork", "gone")


def test_a_subnetwork_in_no_region(clinic):
    clinic.world.setup(subnetwork="regions/us-centrall/subnetworks/default")
    clinic.only("failed", "subnetwork", "us-centrall")


def test_a_template_in_another_region(clinic):
    interface = {"subnetwork": "projects/demo/regions/us-east1/subnetworks/default"}
    clinic.world.setup(template={"networkInterfaces": [interface]})
    clinic.only("failed", "subnetwork", "us-east1")


def test_a_zone_that_does_not_exist(clinic):
    clinic.world.setup(zone_policy_allow=[A, "us-central1-z"])
    clinic.only("failed", "zones", "us-central1-z")


def test_a_zone_that_does_not_answer(clinic):
    clinic.cloud.make_unreachable(B)
    clinic.only("unknown", "other-vms", B)


@pytest.mark.parametrize(("zones", "status"), [([B], "warning"), ([A, B, C, F], "failed")])
def test_a_machine_type_that_zones_lack(clinic, zones, status):
    for zone in zones:
        clinic.cloud.remove_machine_type(zone, "c2-standard-8")
    clinic.only(status, "machine-type", B)


@pytest.mark.parametrize(("limit", "status"), [(79, "warning"), (7, "failed")])
def test_too_little_quota(clinic, limit, status):
    clinic.cloud.set_quota("C2_CPUS", limit)
    clinic.only(status, "quota", "C2_CPUS")


def test_our_own_vms_leave_the_quota_as_large_as_it_was(clinic):
    clinic.cloud.set_quota("C2_CPUS", 80)
    clinic.cloud.add_instance("c-n-0", A, labels=OURS)
    assert clinic.problems() == []
    clinic.cloud.add_instance("web", A)
    clinic.only("warning", "quota", "other VMs leave 72")


def test_nodesets_share_a_quota(clinic):
    clinic.world.setup({name: clinic.world.nodeset(name) for name in "nm"})
    clinic.nodes(sets="nm")
    clinic.cloud.set_quota("C2_CPUS", 100)
    clinic.only("warning", "quota", "need 160")


def test_a_quota_that_is_not_shown(clinic):
    clinic.world.setup(machine_type="n4-standard-8")
    clinic.only("unknown", "quota", "n4-standard-8")


@pytest.mark.parametrize(
    ("reservation", "status", "words"),
    [
        ({"name": "other"}, "failed", "not found"),
        ({"machine_type": "n2-standard-8"}, "failed", "holds n2-standard-8"),
        ({"count": 4}, "warning", "room for 4"),
        ({"count": 0}, "failed", "room for 0"),
        ({"status": "CREATING"}, "failed", "CREATING"),
        ({"readable": False}, "unknown", "compute.reservations.get"),
    ],
)
def test_a_reservation_that_will_not_do(clinic, reservation, status, words):
    clinic.cloud.add_reservation(**{"name": "r", "zone": A, "count": 10} | reservation)
    clinic.world.setup(**RESERVED)
    clinic.only(status, "reservation", words)


def test_a_reservation_that_we_fill_ourselves_is_in_order(clinic):
    clinic.cloud.add_reservation("r", A, count=10)
    clinic.world.setup(**RESERVED)
    assert clinic.world.resume("c-n-[0-9]").status == 0
    assert clinic.problems() == []


def test_spot_in_a_reservation(clinic):
    clinic.cloud.add_reservation("r", A, count=10)
    clinic.world.setup(template={"spot": True}, **RESERVED)
    clinic.only("failed", "reservation", "Spot")


@pytest.mark.parametrize(
    ("hours", "procurement", "status", "words"),
    [
        (1, "APPROVED", "warning", "opens at"),
        (1, "DECLINED", "failed", "DECLINED"),
        (-2, "FULFILLED", "failed", "ended at"),
    ],
)
def test_a_future_reservation_that_is_not_open(clinic, hours, procurement, status, words):
    start = time.time() + hours * 3600
    link = clinic.cloud.add_future_reservation(
        "f", A, start=start, end=start + 3600, count=10, status={"procurementStatus": procurement}
    )
    clinic.world.setup(future_reservation=link)
    clinic.only(status, "future-reservation", words)


def test_a_machine_type_with_no_placement(clinic):
    clinic.world.setup(machine_type="e2-standard-8", enable_placement=True)
    clinic.only("warning", "placement", "e2-standard-8")


def test_flex_start_with_no_time_to_queue(clinic):
    clinic.world.setup(machine_type="g2-standard-8", dws_flex={"enabled": True})
    clinic.nodes(gres="gpu:1")
    clinic.only("warning", "flex-start", "ResumeTimeout")


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"machine_type": "n2-standard-4"}, "4 CPUs"),
        ({"machine_type": "n2-standard-9"}, "not offered"),
        ({"instance_template": "gone"}, "gone"),
        ({"zones": [B]}, "not offered"),
    ],
)
def test_a_fallback_entry_that_is_refused(clinic, entry, words):
    clinic.cloud.remove_machine_type(B, "c2-standard-8")
    clinic.world.setup(zone_policy_allow=[A], fallback=[{"provisioning_model": "SPOT"}, entry])
    assert clinic.only("failed", "fallback", words)["subject"] == "n entry 2"


def test_a_cost_limit_with_no_price_for_a_fallback(clinic):
    limits = {"partitions": {"main": {"accounts": {"bio": {"max_hourly_cost": 9}}}}}
    top = {"limits": limits, "prices": {"c2-standard-8": 0.4}}
    clinic.world.setup(top=top, fallback=[{"provisioning_model": "SPOT"}])
    clinic.only("failed", "prices", "Set prices.c2-standard-8.SPOT.")


@pytest.mark.parametrize(
    ("labels", "words"), [(OURS | {"slurm_controller": "prod"}, "prod"), ({}, "not our labels")]
)
def test_other_vms_under_our_names(clinic, labels, words):
    for name in ("c-n-1", "c-n-2"):
        clinic.cloud.add_instance(name, A, labels=labels)
    assert clinic.only("failed", "other-vms", words)["subject"] == "c-n-[1-2]"


def test_a_tpu_nodeset(clinic):
    clinic.world.setup(top={"nodeset_tpu": {"v4": {"node_count_dynamic_max": 1}}})
    clinic.world.config["partitions"]["tpu"] = {"partition_nodeset_tpu": ["v4"]}
    clinic.world.configure(clinic.world.config)
    clinic.only("failed", "tpu", "nodeset_tpu.v4")


def test_a_subnetwork_with_too_few_addresses():
    nodeset = Nodeset(nodeset_name="n", instance_template="", subnetwork="", node_count_static=13)
    check, template = Check("subnetwork", "s"), Template("t", {})
    assert subnetwork(check, nodeset, {"ipCidrRange": "10.0.0.0/28"}, template).status == "warning"
    assert subnetwork(check, nodeset, {"ipCidrRange": "10.0.0.0/27"}, template).status == "ok"
