"""A second real client, gcloud, agrees with the emulator."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template

import pytest

from slurm_gcp.sandbox.emulator import Emulator

pytestmark = pytest.mark.skipif(not shutil.which("gcloud"), reason="gcloud is not installed")


def loopback_environment(cloud, home):
    """Everything that gcloud could contact is the emulator, the metadata server included."""
    address = cloud.url.removeprefix("http://")
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{cloud.url}/",
        "CLOUDSDK_AUTH_ACCESS_TOKEN": "emulated",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        "CLOUDSDK_CONFIG": str(home / "gcloud"),
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_DISABLE_PROMPTS": "true",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "CLOUDSDK_CORE_PROJECT": cloud.project,
        "CLOUDSDK_METRICS_ENVIRONMENT": "test",
        "CLOUDSDK_SURVEY_DISABLE_PROMPTS": "true",
        "GCE_METADATA_HOST": address,
        "GCE_METADATA_IP": address,
        "GCE_METADATA_ROOT": address,
        "GOOGLE_APPLICATION_CREDENTIALS": str(cloud.write_key_file(home / "key.json")),
        "NO_GCE_CHECK": "true",
    }


@pytest.mark.slow
def test_gcloud_creates_lists_and_deletes_vms(tmp_path):
    with Emulator() as cloud:
        environment = loopback_environment(cloud, tmp_path)

        def instances(*arguments):
            command = ["gcloud", "compute", "instances", *arguments]
            result = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            return result

        cloud.add_template("cpu")
        cloud.add_instance("other", "us-central1-a")
        cloud.exhaust("us-central1-a")
        cloud.exhaust(remaining=2)
        cloud.switches.page_size = 1

        creation = instances(
            *("bulk", "create", "--region=us-central1", "--source-instance-template=cpu"),
            *("--predefined-names=n-0,n-1,n-2", "--min-count=1", "--labels=cluster=demo"),
        )
        assert "created: 2, failed: 1" in creation.stderr
        assert cloud.names() == ["n-0", "n-1", "other"]

        listing = instances(
            "list", "--filter=labels.cluster=demo", "--format=value(name,zone.basename(),status)"
        )
        assert listing.stdout.splitlines() == [f"n-{n}\tus-central1-b\tRUNNING" for n in (0, 1)]

        instances("delete", "n-0", "n-1", "--zone=us-central1-b")
        assert cloud.names() == ["other"]


@pytest.mark.slow
def test_the_docs_lead_from_an_empty_project_to_a_node(world):
    page = (
        (Path(__file__).parents[2] / "docs/guides/new-project.md").read_text().replace("\\\n", "")
    )
    names = {"PROJECT": "demo", "REGION": "us-central1", "ZONE": "us-central1-a"}
    environment = loopback_environment(world.cloud, world.folder)
    world.cloud.add_subnetwork(name="nodes")
    for line in re.findall(r"^gcloud compute .*", page, re.MULTILINE):
        command, calls = shlex.split(Template(line).substitute(names)), world.cloud.count()
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        # gcloud makes no call until it has accepted the flags.
        assert world.cloud.count() > calls, result.stderr
    assert result.returncode == 0, result.stderr

    subnetwork = "projects/demo/regions/us-central1/subnetworks/nodes"
    world.setup(instance_template="hpc-cpu", subnetwork=subnetwork)
    assert world.resume("c-n-0").status == 0
    vm = world.cloud.instance("c-n-0")
    assert vm["machineType"].endswith("/n2-standard-4") and vm["tags"]["items"] == ["slurm-node"]
    assert "serviceAccounts" not in vm and "accessConfigs" not in vm["networkInterfaces"][0]
