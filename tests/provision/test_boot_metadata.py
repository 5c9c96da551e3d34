from pathlib import Path

import pytest

from slurm_gcp.provision.boot_metadata import MAX_SCRIPT_BYTES

OURS = Path(__file__).parents[2] / "templates"


def sent(world, *, template=None, slurm_conf=None, nodeset=None, **top):
    """Return the metadata of a VM made under these settings."""
    if slurm_conf:
        (world.folder / "slurm.conf").write_text(slurm_conf)
    items = [{"key": key, "value": value} for key, value in (template or {}).items()]
    world.setup(top=top, template={"metadata": {"items": items}}, **nodeset or {})
    assert world.resume("c-n-0").status == 0
    items = world.inserts()[-1]["instanceProperties"]["metadata"]["items"]
    return {each["key"]: each["value"] for each in items}


def scripts_dir(world, files):
    for name, content in files.items():
        path = world.folder / "scripts" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return str(world.folder / "scripts")


def test_with_no_other_script_ours_is_sent_as_it_is(world):
    metadata = sent(world)
    assert metadata["startup-script"] == (OURS / "startup.sh").read_text()
    assert metadata["slurm_gcp_controllers"] == "ctl ctl 6817"
    assert metadata["slurm_gcp_key_mount"] == "ctl:/etc/munge nfs defaults"
    assert metadata["slurm_gcp_mounts"].splitlines() == [
        "ctl:/home nfs defaults /home",
        "ctl:/opt/apps nfs nofail /opt/apps",
    ]
    assert "shutdown-script" not in metadata


@pytest.mark.parametrize("key", ["startup-script", "startup-script-url"])
def test_a_templates_script_stays_and_nothing_is_added(world, key):
    folder = scripts_dir(world, {"startup.d/a": b"true"})
    metadata = sent(world, template={key: "theirs"}, slurm_scripts_dir=folder)
    assert metadata == {key: "theirs", "slurm_cluster_name": "c", "slurm_instance_role": "compute"}


def test_a_sites_script_replaces_the_templates(world):
    folder = scripts_dir(world, {"startup.sh": b"\xef\xbb\xbf#!/bin/sh\r\ntrue\r\n"})
    theirs = {"startup-script": "theirs", "startup-script-url": "gs://theirs"}
    metadata = sent(world, template=theirs, slurm_scripts_dir=folder)
    assert metadata["startup-script"] == "#!/bin/sh\ntrue\n"
    assert metadata["startup-script-url"] == ""
    assert "slurm_gcp_controllers" not in metadata


def test_a_sites_copy_of_our_script_gets_the_settings(world):
    folder = scripts_dir(world, {"startup.sh": (OURS / "startup.sh").read_bytes() + b"true\n"})
    assert sent(world, slurm_scripts_dir=folder)["slurm_gcp_controllers"] == "ctl ctl 6817"


@pytest.mark.parametrize("key", ["startup-script", "shutdown-script", "shutdown-script-url"])
def test_our_shutdown_script_is_added_unless_the_template_has_one(world, key):
    metadata = sent(world, template={key: "theirs"}, enable_shutdown_script=True)
    assert metadata[key] == "theirs"
    ours = (OURS / "shutdown.sh").read_text()
    assert (metadata.get("shutdown-script") == ours) == (key == "startup-script")


@pytest.mark.parametrize(
    ("slurm_conf", "top", "expected"),
    [
        (
            "SlurmctldHost=a(10.0.0.1)\nSlurmctldHost=b.example.org\nSlurmctldPort=7000-7003\n",
            {},
            "10.0.0.1 10.0.0.1 7000\nb.example.org b.example.org 7000",
        ),
        ("SlurmctldHost=a,b(10.0.0.9)\n", {}, "10.0.0.9 10.0.0.9 6817"),
        ("SlurmctldHost=a\nSlurmctldHost=b\nSlurmctldAddr=vip\n", {}, "vip vip 6817"),
        (
            "ControlMachine=a\nControlAddr=10.0.0.1\nBackupController=b\n",
            {},
            "10.0.0.1 10.0.0.1 6817\nb b 6817",
        ),
        (
            "SlurmctldHost=a\nSlurmctldPort=7000\n",
            {
                "slurm_control_host": "a.example.org",
                "slurm_control_addr": "10.0.0.1",
                "slurm_control_host_port": 6820,
                "slurm_backup_controller_ip": "10.0.0.2",
            },
            "10.0.0.1 a 6820\n10.0.0.2 10.0.0.2 6820",
        ),
    ],
)
def test_controllers_come_from_the_configuration_and_else_from_slurm_conf(
    world, slurm_conf, top, expected
):
    assert sent(world, slurm_conf=slurm_conf, **top)["slurm_gcp_controllers"] == expected


@pytest.mark.parametrize("plugin", ["auth/slurm", "slurm"])
def test_slurm_conf_can_choose_slurm_auth(world, plugin):
    metadata = sent(world, slurm_conf=f"SlurmctldHost=a\nAuthType={plugin}\n")
    assert metadata["slurm_gcp_auth"] == "slurm"
    assert metadata["slurm_gcp_key_mount"] == "a:/slurm/key_distribution nfs defaults"


@pytest.mark.parametrize(
    ("secret", "url"),
    [
        ("k", "googleapis.com/v1/projects/demo/secrets/k/versions/latest"),
        ("projects/p/secrets/k/versions/3", "googleapis.com/v1/projects/p/secrets/k/versions/3"),
        (
            "projects/p/locations/us-east1/secrets/k",
            "us-east1.rep.googleapis.com/v1/projects/p/locations/us-east1/secrets/k/versions/latest",
        ),
    ],
)
def test_a_secret_is_named_in_place_of_the_key_mount(world, secret, url):
    metadata = sent(world, auth_key_secret=secret)
    assert metadata["slurm_gcp_key_url"] == f"https://secretmanager.{url}:access"
    assert metadata["slurm_gcp_key_mount"] == ""


def test_mounts_go_parents_first_and_the_nodesets_win(world):
    shared = [
        {"remote_mount": "bucket", "local_mount": "/data/in", "fs_type": "gcsfuse"},
        {"server_ip": "$controller", "remote_mount": "/a b\n", "local_mount": "/data"},
    ]
    own = [
        {"server_ip": "n@tcp", "remote_mount": "h", "local_mount": "/home/", "fs_type": "lustre"}
    ]
    metadata = sent(world, network_storage=shared, nodeset={"network_storage": own})
    assert metadata["slurm_gcp_mounts"].splitlines()[1:3] == [
        "bucket gcsfuse defaults /data/in",
        "n@tcp:/h lustre defaults /home",
    ]
    assert metadata["slurm_gcp_mounts"].startswith(r"ctl:/a\x20b")


def test_a_vm_gets_the_common_scripts_and_then_its_nodesets(world):
    names = ["b", "a", "n/a", "other/a", ".a.swp", "a~"]
    folder = scripts_dir(world, {f"startup.d/{name}": name.encode() for name in names})
    metadata = sent(world, slurm_scripts_dir=folder)
    scripts = [value for key, value in metadata.items() if key.split("_")[-1].isdigit()]
    assert scripts == ["a", "b", "n/a"]


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"\xff\xfe#", "not UTF-8"), (b"#" * (MAX_SCRIPT_BYTES + 1), "over the 256 KiB")],
    ids=["binary", "large"],
)
def test_a_script_that_cannot_be_sent_is_named_and_no_vm_is_made(world, content, words):
    world.setup(top={"slurm_scripts_dir": scripts_dir(world, {"startup.sh": content})})
    result = world.resume("c-n-0")
    assert result.status != 0
    assert f"startup.sh is {words}" in result.err
    assert not world.cloud.instances()
