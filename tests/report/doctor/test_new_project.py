"""What a new project meets first."""

import json

import pytest

from tests.harness import A

SUBNETWORK = "projects/demo/regions/us-central1/subnetworks/default"
GPU_NODES = {"machine_type": "a2-highgpu-1g"}


def disks(disk_type):
    parameters = {"diskType": disk_type, "diskSizeGb": "50"}
    return {"disks": [{"boot": True, "autoDelete": True, "initializeParams": parameters}]}


def failures(clinic):
    found = (finding for finding in clinic.problems() if finding["status"] == "failed")
    return {finding["check"]: finding for finding in found if finding["check"] != "node-size"}


@pytest.mark.parametrize(
    ("metric", "keys"),
    [
        ("SSD_TOTAL_GB", {"template": disks("pd-balanced")}),
        ("DISKS_TOTAL_GB", {}),
        (
            "IN_USE_ADDRESSES",
            {
                "template": {
                    "networkInterfaces": [{"subnetwork": SUBNETWORK, "accessConfigs": [{}]}]
                }
            },
        ),
        ("CPUS_ALL_REGIONS", {}),
        ("GPUS_ALL_REGIONS", GPU_NODES),
    ],
)
def test_doctor_and_a_launch_agree_that_a_quota_is_in_the_way(clinic, metric, keys):
    clinic.world.setup(**keys)
    clinic.cloud.set_quota(metric, 0)
    assert metric in failures(clinic)["quota"]["subject"]
    assert metric in clinic.world.resume("c-n-0").out


def test_they_agree_that_a2_needs_no_cpu_quota(clinic):
    clinic.world.setup(**GPU_NODES)
    for metric in ("A2_CPUS", "CPUS", "CPUS_ALL_REGIONS"):
        clinic.cloud.set_quota(metric, 0)
    assert "quota" not in {finding["check"] for finding in clinic.problems()}
    assert clinic.world.resume("c-n-0").status == 0


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"machine_type": "a4-highgpu-8g"}, "not sold as a standard VM"),
        ({"machine_type": "a3-ultragpu-8g"}, "not sold as a standard VM"),
        ({"dws_flex": {"enabled": True}}, "not for c2-standard-8"),
        ({"machine_type": "n4-standard-8", "template": disks("pd-ssd")}, "pd-ssd"),
    ],
)
def test_they_agree_on_what_is_not_sold(clinic, keys, words):
    clinic.world.setup(**keys)
    clinic.cloud.switches.refuses_unsold_models = True
    assert words in failures(clinic)["template"]["message"]
    assert clinic.world.resume("c-n-0").status == 1


def test_a_fallback_that_cannot_boot_from_the_templates_disk(clinic):
    clinic.world.setup(template=disks("pd-balanced"), fallback=[{"machine_type": "n4-standard-8"}])
    assert "hyperdisk" in clinic.only("failed", "fallback", "pd-balanced")["fix"]


def test_a_placement_that_flex_start_leaves_out(clinic):
    flex = {"dws_flex": {"enabled": True}, "enable_placement": True}
    clinic.world.setup(machine_type="a3-highgpu-8g", **flex)
    assert ("warning", "placement") in {(f["status"], f["check"]) for f in clinic.problems()}


def test_a_group_that_could_not_be_deleted(clinic):
    clinic.world.setup(dws_flex={"enabled": True}, **GPU_NODES)
    clinic.cloud.deny("compute.instanceGroups.delete")
    assert "compute.instanceGroups.delete" in failures(clinic)["permissions"]["message"]


def test_a_reservation_that_is_not_specific(clinic):
    clinic.cloud.add_reservation("r", A, count=4, specificReservationRequired=False)
    clinic.world.setup(reservation_name="r", zone_policy_allow=[A])
    assert clinic.problems() == []


def test_a_controller_vm_with_the_default_scopes(clinic):
    clinic.cloud.switches.compute_scope = "none"
    assert "billing" not in clinic.only("failed", "credentials", "cloud-platform scope")["fix"]


@pytest.mark.parametrize(
    "options", ["username=me,password=s3cret", "user=me%s3cret", "pass=s3cret"]
)
def test_a_password_that_every_job_could_read(clinic, options):
    mount = {"server_ip": "nas", "remote_mount": "/x", "fs_type": "cifs", "mount_options": options}
    clinic.world.setup(network_storage=[mount])
    assert "s3cret" not in str(clinic.only("failed", "mounts", "credentials=FILE"))


def test_a_credentials_file_in_the_image_is_in_order(clinic):
    options = "credentials=/etc/nas,bypass=1"
    mount = {"server_ip": "nas", "remote_mount": "/x", "fs_type": "cifs", "mount_options": options}
    clinic.world.setup(network_storage=[mount])
    assert clinic.problems() == []


def test_federation_that_runs_a_program_would_not_work_in_a_hook(clinic):
    credentials = {
        "type": "external_account",
        "audience": "site",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{clinic.cloud.url}/token",
        "credential_source": {"executable": {"command": "/bin/false"}},
    }
    (clinic.folder / "key.json").write_text(json.dumps(credentials))
    assert "--credential-source-file" in failures(clinic)["hook-environment"]["fix"]
