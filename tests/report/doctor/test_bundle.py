import json
import stat

from slurm_gcp import __version__

SECRETS = ["mountS3cret", "proxy%40S3cret", "proxy@S3cret", "metaS3cret", "diskS3cret"]


def bundle(clinic, *options):
    path = clinic.folder / "report.json"
    result = clinic.world.cli("doctor", "--bundle", path, *options)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    return result, path.read_text()


def test_it_holds_what_a_report_needs(clinic):
    clinic.world.resume("c-n-0")
    clinic.cloud.set_quota("C2_CPUS", 8)
    result, text = bundle(clinic, "--json")
    report = json.loads(text)
    assert report["findings"] == result.json["findings"] and "C2_CPUS" in text
    assert report["versions"]["slurm-gcp"] == __version__
    assert report["slurm"]["version"] == "slurm 22.05.8"
    assert "ResumeTimeout=300" in report["slurm"]["settings"]
    assert report["configuration"]["nodeset"]["n"]["node_count_dynamic_max"] == 10
    assert "c-n-0" in "".join(report["logs"]["resume.log"])


def test_it_holds_no_secret(clinic):
    world = clinic.world
    mount = {"remote_mount": "/x", "fs_type": "cifs", "mount_options": "password=mountS3cret,ro"}
    properties = {
        "metadata": {"items": [{"key": "licence", "value": "metaS3cret"}]},
        "disks": [{"boot": True, "diskEncryptionKey": {"rawKey": "diskS3cret"}}],
    }
    proxy = world.cloud.url.replace("//", "//me:proxy%40S3cret@")
    world.setup(top={"https_proxy": proxy}, network_storage=[mount], instance_properties=properties)
    clinic.slurm_conf("AccountingStoragePass=confS3cret")
    world.resume("c-n-0", "--trace-api")
    with (world.log_dir / "resume.log").open("a") as log:
        print(*SECRETS, "Bearer tokenS3cret", "ya29.S3cret", "https://u:oldS3cret@p", file=log)
    _, text = bundle(clinic)
    assert "S3cret" not in text and "PRIVATE KEY" not in text
    assert not any(token and token in text for token in world.cloud.tokens_seen())


def test_a_configuration_that_does_not_load_is_reported(clinic):
    clinic.world.configure(clinic.world.config | {"orphan_grace": "soon"})
    result, text = bundle(clinic)
    assert result.status == 2 and "orphan_grace" in json.loads(text)["configuration"]


def test_a_huge_log_gives_only_its_end(clinic):
    clinic.world.log_dir.mkdir(exist_ok=True)
    lines = b"".join(b"line \xff %d\n" % number for number in range(100_000))
    (clinic.world.log_dir / "slurm-gcp.log").write_bytes(lines)
    kept = json.loads(bundle(clinic)[1])["logs"]["slurm-gcp.log"]
    assert len(kept) == 500 and kept[-1].endswith("99999")


def test_a_file_that_is_there_is_kept_and_a_missing_folder_is_named(clinic):
    before = clinic.world.config_path.read_text()
    for path in (clinic.world.config_path, clinic.folder / "gone/report.json"):
        assert clinic.world.cli("doctor", "--bundle", path).status == 2
    assert clinic.world.config_path.read_text() == before
