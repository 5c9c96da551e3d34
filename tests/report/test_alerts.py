"""The alert rules, run by Prometheus's own promtool."""

import os
import shutil
import subprocess
from importlib.resources import files

import pytest
import yaml

RULES = str(files("slurm_gcp.templates") / "alerts.yml")
SYNCING = {"last_sync_timestamp_seconds": "0+60x120"}
HEALTHY = SYNCING | {
    "sync_problems": "0 1 1 0x117",
    'stopped{kind="boot_failures"}': "0x120",
    'stopped{kind="pause"}': "1x120",
    'launches_total{cause="stockout"}': "0+1x120",
    'launches_total{cause="invalid"}': "4x120",
    "boot_failures_total": "0x60 1x59",
    "cooldown_nodes": "0x50 9x10 0x58",
    "orphans": "0x60 3 3 0x57",
    "limit_used": "5x120",
    "limit_maximum": "10x120",
    "api_calls_total": "0+100x120",
    "api_throttles_total": "0+1x120",
    "budget_amount": "100x120",
    "budget_spent": "50x120",
    "budget_warning": "0x120",
    "prices_timestamp_seconds": "-90000x120",
}
FAULTS = {
    "BudgetNearlySpent": {"budget_spent": "85x120", "budget_warning": "1x120"},
    "BudgetSpent": {"budget_spent": "100x120", "budget_warning": "1x120"},
    "PricesStale": {"prices_timestamp_seconds": "-300000x120"},
    "SyncNotRunning": {"last_sync_timestamp_seconds": "0x120"},
    "SyncFailing": {"sync_problems": "1x120"},
    "NodesetStopped": {'stopped{kind="boot_failures"}': "1x120"},
    "LaunchesRefused": {'launches_total{cause="invalid"}': "0x60 1x59"},
    "BootFailures": {"boot_failures_total": "0x60 3x59"},
    "LongCooldown": {"cooldown_nodes": "9 9 9 9 9 0 " * 20},
    "Orphans": {"orphans": "1x120"},
    "LimitNearlyFull": {"limit_used": "9x120"},
    "Throttled": {"api_throttles_total": "0+20x120"},
}


@pytest.fixture
def promtool():
    program = shutil.which("promtool")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("promtool is not installed")

    def run(*argv, stdin=None):
        done = subprocess.run([program, *argv], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def series(values, instance="ctl"):
    for selector, samples in values.items():
        name, _, labels = selector.rstrip("}").partition("{")
        labels = f'slurm_cluster="c",instance="{instance}",{labels}'
        yield {"series": f"slurm_gcp_{name}{{{labels}}}", "values": samples.strip()}


def case(inputs, *firing):
    expected = [{"labels": f'{{alertname="SlurmGcp{name}"}}', "value": 1} for name in firing]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": list(inputs),
        "promql_expr_test": [{"expr": query, "eval_time": "70m", "exp_samples": expected}],
    }


def test_each_fault_fires_its_own_alert_and_a_busy_day_fires_none(promtool, tmp_path):
    left_behind = {
        "last_sync_timestamp_seconds": "0x120",
        **FAULTS["SyncFailing"] | FAULTS["NodesetStopped"] | FAULTS["Orphans"],
        **FAULTS["BudgetSpent"] | FAULTS["PricesStale"],
    }
    cases = [
        case(series(HEALTHY)),
        case([*series(HEALTHY), *series(left_behind, "backup")]),
        case([], "MetricsMissing"),
        *(case(series(HEALTHY | fault), name) for name, fault in FAULTS.items()),
    ]
    path = tmp_path / "cases.yml"
    path.write_text(yaml.safe_dump({"rule_files": [RULES], "tests": cases}))
    promtool("check", "rules", RULES)
    promtool("test", "rules", path)


def test_promtool_finds_no_fault_in_the_metrics(promtool, world):
    world.setup(top={"limits": {"max_nodes": 4}})
    world.resume("c-n-0")
    world.sync()
    promtool("check", "metrics", stdin=(world.state_dir / "metrics.prom").read_text())
