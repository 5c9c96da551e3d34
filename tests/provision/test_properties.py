import copy

import pytest

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import Reservation, Template
from slurm_gcp.provision.properties import Identity, instance_properties

OURS = {"slurm_cluster_name": "c", "slurm_instance_role": "compute", "slurm_controller": "ctl"}
PLACED = {"onHostMaintenance": "TERMINATE", "automaticRestart": False}
RESERVATION = "projects/other/reservations/r"
TEMPLATE = {
    "machineType": "c2-standard-8",
    "labels": {"team": "ocean", "slurm_instance_role": "login"},
    "metadata": {
        "items": [
            {"key": "startup-script", "value": "theirs"},
            {"key": "slurm_cluster_name", "value": "old"},
        ]
    },
    "disks": [
        {"boot": True, "initializeParams": {"diskType": "pd-ssd", "labels": {"backup": "no"}}},
        {"type": "SCRATCH", "initializeParams": {"diskType": "local-ssd"}},
        {"source": "shared-data"},
    ],
}


def properties(identity=None, template=None, nodeset=None, **options):
    settings = Nodeset(nodeset_name="n", instance_template="t", subnetwork="s", **(nodeset or {}))
    template = Template("t", template or copy.deepcopy(TEMPLATE))
    return instance_properties(identity or Identity("c", "ctl"), settings, template, **options)


def metadata(result):
    return {item["key"]: item["value"] for item in result["metadata"]["items"]}


def test_our_metadata_is_laid_over_the_templates():
    assert metadata(properties()) == {
        "startup-script": "theirs",
        "slurm_cluster_name": "c",
        "slurm_instance_role": "compute",
    }
    ours = Identity("c", "ctl", metadata={"startup-script": "ours"})
    assert metadata(properties(ours))["startup-script"] == "ours"


def test_labels_go_on_the_vm_and_on_persistent_disks_only():
    result = properties(labels={"slurm_job_id": "7"})
    assert result["labels"] == {"team": "ocean", **OURS, "slurm_job_id": "7"}
    boot, scratch, attached = result["disks"]
    assert boot["initializeParams"]["labels"] == {"backup": "no", **OURS, "slurm_job_id": "7"}
    assert [scratch, attached] == TEMPLATE["disks"][1:]


def test_one_groups_labels_never_reach_the_next():
    template = copy.deepcopy(TEMPLATE)
    properties(template=template, labels={"slurm_job_id": "7"})
    assert template == TEMPLATE


def test_a_plain_vm_keeps_the_templates_scheduling_and_policies():
    assert properties().keys() == {"labels", "metadata", "disks"}


def test_placement_changes_only_what_it_must_so_spot_stays_spot():
    result = properties(placement="p")
    assert (result["resourcePolicies"], result["scheduling"]) == (["p"], PLACED)


def test_a_reservation_is_named_in_its_own_universe():
    elsewhere = Identity("c", "ctl", "example.test")
    assert properties(elsewhere, reservation=Reservation(RESERVATION))["reservationAffinity"] == {
        "consumeReservationType": "SPECIFIC_RESERVATION",
        "key": "compute.example.test/reservation-name",
        "values": [RESERVATION],
    }


@pytest.mark.parametrize(
    ("policies", "expected", "scheduling"), [(("its",), ["its"], PLACED), ((), [], None)]
)
def test_a_reservations_policies_replace_ours(policies, expected, scheduling):
    result = properties(placement="p", reservation=Reservation(RESERVATION, policies=policies))
    assert (result["resourcePolicies"], result.get("scheduling")) == (expected, scheduling)


def test_the_maintenance_interval_joins_the_other_scheduling():
    result = properties(nodeset={"maintenance_interval": "PERIODIC"}, placement="p")
    assert result["scheduling"] == {**PLACED, "maintenanceInterval": "PERIODIC"}


@pytest.mark.parametrize(
    "labels", [None, {}, {"slurm_cluster_name": None}, {"slurm_controller": "x"}]
)
def test_raw_properties_go_on_last_but_cannot_disown_the_vm(labels):
    raw = {"labels": labels, "scheduling": {"minNodeCpus": 2}, "minCpuPlatform": "AMD Milan"}
    result = properties(nodeset={"instance_properties": raw}, placement="p")
    assert result["labels"] == OURS
    assert (result["scheduling"], result["minCpuPlatform"]) == ({"minNodeCpus": 2}, "AMD Milan")
