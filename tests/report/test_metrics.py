"""Each real sync pass leaves metrics that node_exporter can read and that say nothing false."""

import re
import stat
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import OURS, A, B


def reader(path):
    """Return a function that sums the samples with a name and these labels, or gives None."""
    families = text_string_to_metric_families(path.read_text())
    samples = [sample for family in families for sample in family.samples]

    def total(name, **labels):
        named = (each for each in samples if each.name == f"slurm_gcp_{name}")
        values = [each.value for each in named if labels.items() <= each.labels.items()]
        return sum(values) if values else None

    return total


def test_a_pass_with_problems_writes_what_it_knows_and_no_more(world):
    account = 'odd"\\name'
    limits = {"max_vcpus": 100, "accounts": {account: {"max_nodes": 3}}}
    world.setup(zone_policy_allow=[A], fallback=[{"zones": [B]}], top={"limits": limits})
    world.cloud.exhaust(A)
    world.resume("c-n-[0-1]")
    world.cli("pause")
    path = world.state_dir / "metrics.prom"
    world.sync("--dry-run")
    assert not path.exists()
    assert world.sync().status == 1
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    metric = reader(path)
    assert (metric("readable", source="slurm"), metric("nodes")) == (0, None)
    assert metric("sync_problems") > 0 == metric("last_good_sync_timestamp_seconds")
    assert metric("vms", zone=B, stopped="false") == 2
    assert metric("launches_total", outcome="failed", cause="stockout") == 2
    assert metric("launches_total", outcome="created") == 2
    assert metric("launches_total", cause="invalid") == 0
    assert metric("shortage", zone=A) == metric("stopped", kind="pause", nodeset="n") == 1
    assert metric("limit_used", limit="limits.max_vcpus") == 16
    assert metric("limit_maximum", limit=f"limits.accounts.{account}.max_nodes") == 3


def test_the_count_of_calls_is_the_clouds_own(world):
    world.resume("c-n-0")
    world.sync()
    world.sync()
    calls = [each for each in world.cloud.calls if "." in each.method]
    assert reader(world.state_dir / "metrics.prom")("api_calls_total") == len(calls)


def test_the_file_goes_where_it_is_told_and_a_failure_is_reported(world):
    def sync_to(path):
        config = yaml.safe_load(world.config_path.read_text())
        world.config_path.write_text(yaml.safe_dump(config | {"metrics_file": str(path)}))
        return world.sync().err

    path = world.folder / "textfile" / "slurm.prom"
    assert "metrics" not in sync_to(path)
    assert list(path.parent.iterdir()) == [path]
    assert "Could not write the metrics" in sync_to(path / "inside-a-file.prom")


@pytest.mark.cluster
def test_a_good_pass_has_every_metric_that_the_docs_and_alerts_name(world):
    world.start().break_boot("c-n-5")
    world.until_job(world.submit("-N2"), "RUNNING")
    world.cloud.add_instance("c-n-5", A, labels=OURS, age=600)
    assert world.sync().status == 0
    path = world.state_dir / "metrics.prom"
    metric = reader(path)
    assert (metric("nodes", state="up"), metric("nodes", state="off")) == (2, 8)
    assert metric("boot_seconds_count") == metric("boot_seconds_bucket", le="+Inf") == 2
    assert metric("orphans") == metric("orphans_deleted_total") == 1
    assert metric("last_good_sync_timestamp_seconds") >= metric("last_sync_timestamp_seconds")

    names = set(re.findall(r"^# TYPE slurm_gcp_(\w+)", path.read_text(), re.MULTILINE))
    alerts = (files("slurm_gcp.templates") / "alerts.yml").read_text()
    assert set(re.findall(r"slurm_gcp_(\w+)", alerts)) <= names
    manual = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text()
    assert {name for name in names if f"`{name}`" not in manual} == set()
