"""The Grafana dashboard's queries, put to a real Prometheus that holds a simulated half hour."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import A, B
from tests.simulation.world import simulation

DASHBOARD = json.loads((files("slurm_gcp.templates") / "dashboard.json").read_text())


def busy_half_hour(sim):
    """Return each scrape of the metrics, with its time."""
    top = {
        "prices": {"c2-standard-8": {"SPOT": 2}},
        "limits": {"max_nodes": 8},
        "budgets": {"bio": {"amount": 10, "period": "month", "accounts": ["bio"]}},
    }
    sim.setup(template={"spot": True}, zone_policy_allow=[A], fallback=[{"zones": [B]}], top=top)
    sim.start()
    sim.cloud.exhaust(A)
    scrapes = []
    for minute in range(30):
        if minute in (2, 20):
            sim.submit("-A", "bio", "-N2", script="sleep 3000")
        if minute == 22:
            sim.cloud.preempt("c-n-0")
        sim.advance(60)
        scrapes.append((int(sim.now), (sim.state_dir / "metrics.prom").read_text()))
    return scrapes


def open_metrics(scrapes):
    """A backup controller still serves the file of a turn that it had long ago."""
    left_behind = re.sub(r"(last_sync_timestamp_seconds\S+) \S+", r"\1 1000", scrapes[-1][1])
    lines = []
    for moment, text in scrapes:
        for instance, served in (("primary", text), ("backup", left_behind)):
            for family in text_string_to_metric_families(served):
                for sample in family.samples:
                    labels = {**sample.labels, "instance": instance}.items()
                    written = ",".join(f'{key}="{value}"' for key, value in labels)
                    lines.append(f"{sample.name}{{{written}}} {sample.value} {moment}\n")
    return "".join(lines) + "# EOF\n"


@contextmanager
def prometheus(folder, samples):
    (folder / "samples").write_text(samples)
    (folder / "prometheus.yml").write_text("{}")
    load = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "samples", "data"]
    subprocess.run(load, cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]

    def ask(path, **query):
        url = f"http://{address}/api/v1/{path}?{urlencode(query)}"
        with urllib.request.urlopen(url, timeout=30) as answer:
            return json.load(answer)["data"]

    with ExitStack() as stack:
        command = ["prometheus", *options, f"--web.listen-address={address}"]
        server = stack.enter_context(subprocess.Popen(command, cwd=folder))
        stack.callback(server.kill)
        while server.poll() is None:
            with suppress(OSError):
                ask("labels")
                break
            time.sleep(0.1)
        yield ask


def test_every_query_has_an_answer_and_the_headlines_are_right(tmp_path, monkeypatch):
    if not shutil.which("prometheus"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Prometheus is not installed")
    with simulation(tmp_path, monkeypatch) as sim:
        scrapes = busy_half_hour(sim)
        spent = sim.cli("cost", "--json").json["total"]["estimated_cost"]
        (budget,) = sim.cli("budget", "--json").json["budgets"]
        vms = len(sim.cloud.names())
    now, answers = scrapes[-1][0], {}
    with prometheus(tmp_path, open_metrics(scrapes)) as ask:
        (_, cluster) = DASHBOARD["templating"]["list"]
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", cluster["query"]).groups()
        assert ask(f"label/{label}/values", **{"match[]": metric}) == ["c"]
        for panel in DASHBOARD["panels"]:
            for target in panel.get("targets", ()):
                query = target["expr"].replace("$cluster", "c")
                found = ask("query", query=query, time=now)["result"]
                assert found, query
                named = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
                assert named <= {key for series in found for key in series["metric"]}, query
                assert not ask("query", query=query.replace('"c"', '"other"'), time=now)["result"]
                answers[panel["title"]] = sum(float(series["value"][1]) for series in found)
    assert answers["Last sync"] <= 60 and answers["Problems"] == 0
    assert answers["Nodes up"] == vms == answers["Cost an hour"] / 2
    assert answers["Spent this month"] == pytest.approx(spent, abs=0.1)
    assert answers["Budgets spent"] == pytest.approx(budget["spent"] / 10, abs=0.01)
    assert answers["Preemptions, in 15 minutes"] == pytest.approx(1, abs=0.1)
