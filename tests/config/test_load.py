import json
from pathlib import Path

import pytest
import yaml

from slurm_gcp.config.load import find_config, load
from slurm_gcp.model.errors import ConfigError

CASES = Path(__file__).parents[1] / "cases/config"
SHORT = (CASES / "short.yaml").read_text()
FOLDERS = {
    "nodeset": "nodeset_configs",
    "nodeset_dyn": "nodeset_dyn_configs",
    "nodeset_tpu": "nodeset_tpu_configs",
    "partitions": "partition_configs",
    "login_groups": "login_group_configs",
}


def test_the_short_form_loads():
    config, warnings = load(CASES / "short.yaml")
    cpu = config.nodeset["cpu"]
    assert (cpu.nodeset_name, cpu.size, cpu.region, warnings) == ("cpu", 200, "us-central1", [])
    assert [entry.machine_type or entry.provisioning_model for entry in cpu.fallback] == [
        "c2d-standard-112",
        "STANDARD",
    ]
    assert [each.partition_name for each in config.partitions_of("cpu")] == ["batch"]


def test_googles_older_file_loads_without_a_warning():
    config, warnings = load(CASES / "terraform-6.yaml")
    assert warnings == []
    assert config.nodeset["debug"].maintenance_interval is None
    assert (
        config.nodeset["a100"].subnetwork
        == "projects/example-ocean-lab/regions/us-central1/subnetworks/orca-primary"
    )
    assert config.partitions["gpu"].partition_conf == {
        "ResumeTimeout": "900",
        "SuspendTime": "INFINITE",
        "SuspendTimeout": "120",
    }
    assert config.nodeset_tpu["v2x8"].node_conf["CPUs"] == "96"
    assert config.slurm_log_dir == "/var/log/slurm"


def test_googles_newest_file_loads_without_a_warning():
    config, warnings = load(CASES / "terraform-newest.yaml")
    assert warnings == []
    assert config.nodeset["debugnodeset"].reservation_name is None
    assert config.nodeset["a4xnodeset"].reservation_name.endswith("/a4x-pool-block-0001")
    assert config.nodeset["flexnodeset"].dws_flex.max_run_duration == 86400
    assert config.nodeset["spotnodeset"].instance_properties == {"minCpuPlatform": "AMD Milan"}


@pytest.mark.parametrize("name", ["terraform-6.yaml", "terraform-newest.yaml"])
@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
def test_a_file_that_a_tool_rewrote_means_the_same(file, name, dump):
    rewritten = dump(yaml.safe_load((CASES / name).read_text()))
    assert file.read(rewritten) == load(CASES / name)[0]


@pytest.fixture
def split(tmp_path):
    top = yaml.safe_load((CASES / "terraform-newest.yaml").read_text())
    for section, folder in FOLDERS.items():
        (tmp_path / folder).mkdir()
        for number, entry in enumerate(top.pop(section).values()):
            (tmp_path / folder / f"{number}.yaml").write_text(yaml.safe_dump(entry))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(top))
    return tmp_path


def test_the_split_layout_equals_the_merged_file(split):
    (split / "nodeset_configs/0.yaml~").write_text("an editor's copy")
    assert load(split) == load(split / "config.yaml") == load(CASES / "terraform-newest.yaml")


def test_the_controllers_published_address_is_used(split):
    (split / "controller_addr.yaml").write_text("slurm_control_addr: 10.0.0.9")
    assert load(split)[0].slurm_control_addr == "10.0.0.9"


def test_a_mistake_in_the_split_layout_names_its_own_file(split):
    (split / "partition_configs/new.yaml").write_text("#\npartition_nodeset: [gone]")
    with pytest.raises(ConfigError, match=r"new.yaml:2: partitions.new.partition_nodeset\[0\]"):
        load(split)
    (split / "partition_configs/new.yaml").write_text("partition_name: a3mega")
    with pytest.raises(ConfigError, match=r"new.yaml:1: .* is also the name at .*0.yaml:1"):
        load(split)


def test_paths_start_from_the_real_file_however_it_is_reached(file, tmp_path):
    file.top(slurm_log_dir="logs", slurm_bin_dir="/opt/bin/")
    link = tmp_path / "bin/config.yaml"
    link.parent.mkdir()
    link.symlink_to(file.path)
    config, _ = load(link)
    assert (config.slurm_log_dir, config.slurm_bin_dir) == (str(tmp_path / "logs"), "/opt/bin")


def test_the_project_is_implied_only_where_nothing_disagrees(file, tmp_path):
    (tmp_path / "key.json").write_text('{"project_id": "keyed"}')
    template = {"instance_template": "projects/lab/global/instanceTemplates/t"}
    assert file.top(project="", n=template).project == "lab"
    assert file.top(project="", google_app_cred_path="key.json").project == "keyed"
    assert 'could be "keyed" or "lab"' in file.refusal(
        project="", google_app_cred_path="key.json", n=template
    )
    assert "gone.json" in file.refusal(project="", google_app_cred_path="gone.json")
    assert "project: is not set. Set it" in file.refusal(project="")


def test_a_missing_file_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match=r"config\.yaml: cannot be read: No such file"):
        load(tmp_path)


def test_the_file_is_sought_in_the_documented_order(tmp_path, monkeypatch):
    named = [tmp_path / name for name in ("flag", "env", "link/config.yaml", "real/config.yaml")]
    for path in named:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    script = tmp_path / "link/resume.py"
    script.symlink_to(tmp_path / "real/resume.py")

    monkeypatch.setenv("SLURM_CONFIG_YAML", str(named[1]))
    assert find_config(str(named[0]), script) == named[0]
    assert find_config(None, script) == named[1]
    monkeypatch.setenv("SLURM_CONFIG_YAML", "")
    assert find_config(None, script) == named[2]
    named[2].unlink()
    assert find_config(None, script) == named[3]


def test_a_named_file_that_is_missing_never_falls_back_on_another(file, tmp_path, monkeypatch):
    file.read(SHORT)
    monkeypatch.setenv("SLURM_CONFIG_YAML", str(tmp_path / "gone"))
    for flag, source in ((None, "SLURM_CONFIG_YAML"), ("", "--config"), ("gone", "--config")):
        with pytest.raises(ConfigError, match=f"{source} names"):
            find_config(flag, tmp_path / "resume.py")


def test_with_no_file_the_message_lists_where_it_looked(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_CONFIG_YAML", raising=False)
    monkeypatch.setattr("slurm_gcp.config.load.USUAL_PLACES", [tmp_path / "etc/config.yaml"])
    with pytest.raises(ConfigError, match=r"bin/config.yaml or .*etc/config.yaml.*slurm-gcp init"):
        find_config(None, tmp_path / "bin/resume.py")
