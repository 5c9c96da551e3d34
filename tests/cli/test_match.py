"""`match`, and the snapshot files that it shares with `forecast`."""

import json
import re
from pathlib import Path

import pytest

from tests.harness import A

CASES = Path(__file__).parents[1] / "cases/capacity"
CASE = '{"constraint": {"ncpus": 2e0}, "node": {"resources": {"ncpus": 8}}}'
BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(("command", "name"), [("match", "constraints"), ("forecast", "demand")])
def test_every_case_gives_its_answer_with_no_configuration(world, command, name):
    world.config_path.unlink()
    path = world.folder / "case.json"
    for case in json.loads((CASES / f"{name}.json").read_text())["cases"]:
        path.write_text(json.dumps(case))
        result, expect = world.cli(command, "--snapshot", path, "--json"), case["expect"]
        assert {key: result.json[key] for key in expect} == expect, case["id"]
        status = 2 if "invalid" in expect else 0
        assert result.status == world.cli(command, "--snapshot", path).status == status, case["id"]


@pytest.mark.parametrize(
    "data",
    [
        CASE.replace(" ", "\t").encode("utf-8-sig"),
        CASE.encode("utf-16"),
        "constraint:\r\n  ncpus: 2\r\nnode: {resources: {ncpus: 8}}\r\n".encode("utf-8-sig"),
    ],
)
def test_a_snapshot_reads_the_same_however_it_was_saved(world, data):
    (path := world.folder / "case").write_bytes(data)
    assert world.cli("match", "--snapshot", path, "--json").json["slots"] == 4


def test_a_snapshot_can_come_on_standard_input(world):
    (path := world.folder / "case").write_text(CASE)
    with path.open() as stream:
        assert "Slots: 4" in world.program("slurm-gcp", "match", "--snapshot=-", stdin=stream).out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        (CASE[:-1], "not valid JSON"),
        ('{"job": 1, "job": 2}', "set twice"),
        pytest.param("[" * 300 + "]" * 300, "nesting", id="deep"),
        pytest.param("[" * 100_000, "nesting", id="deeper"),
        pytest.param("[" + "{}," * 3_000_000 + "{}]", "5,000,000 values", id="wide"),
        (r'{"\ud800": 1}', "half of a character"),
        pytest.param(BOMB, "aliases included", id="aliases"),
    ],
)
def test_a_bad_snapshot_is_refused_with_the_cause(world, text, cause):
    (path := world.folder / "case").write_text(text)
    result = world.cli("forecast", "--snapshot", path)
    assert (result.status, result.out) == (2, "")
    assert cause in result.err


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        ("{node.colour: red}", "no such property"),
        ("{ncpus: [", "not valid YAML"),
        ("missing.yaml", "neither a file nor a constraint"),
    ],
)
def test_an_invalid_constraint_exits_2_before_the_cloud_is_asked(world, constraint, cause):
    result = world.cli("match", constraint, "--json")
    assert (result.status, result.json["invalid"], world.cloud.count()) == (2, True, 0)
    assert cause in result.json["reason"]


def test_nodesets_are_ranked_and_the_rest_get_every_reason(world):
    world.setup(
        {
            "c": world.nodeset("c", "c2-standard-16"),
            "m": world.nodeset("m", "n2-standard-32", node_conf={"Features": "fast"}),
            "e": world.nodeset("e", "e2-standard-4"),
        }
    )
    (path := world.folder / "need.yaml").write_text("ncpus: 8\nnode.family: [n2, c2]\n")
    found = world.cli("match", path, "--json").json
    assert [(each["name"], each["slots"]) for each in found["fits"]] == [("m", 4), ("c", 2)]
    assert [(each["name"], len(each["reasons"])) for each in found["misfits"]] == [("e", 2)]
    assert "c: has no fast; wanted true" in world.cli("match", "fast: true").out
    assert "\x1b" not in world.cli("match", '{"never": "\\u001b[31m"}').out
    assert not world.state_dir.exists()


def test_a_nodeset_that_just_ran_out_fails_a_backoff(world):
    backoff = ("match", "capacity-failure-backoff: 200", "--json")
    assert world.cli(*backoff).json["fits"]
    world.cloud.exhaust()
    world.resume("c-n-0")
    assert world.cli(*backoff).json["misfits"][0]["status"] == "CapacityFailureBackoff"


def test_a_nodeset_that_cannot_be_read_is_reported_and_exits_1(world):
    world.cloud.deny("compute.instanceTemplates.get")
    result = world.cli("match", "ncpus: 1")
    assert result.status == 1
    assert "Could not try n" in result.out


def test_a_zones_machine_types_come_by_preference_and_then_smallest_first(world):
    world.cloud.remove_machine_type(A, "c2d-highmem-112")
    need = "{ncpus: 60, mem: 'memory::230g', node.family: [c2, c2d]}"
    found = world.cli("match", need, "--zone", A, "--json").json
    assert [each["name"] for each in found["fits"]] == ["c2-standard-60", "c2d-standard-112"]
    assert world.cli("match", need, "--zone", "us-central1").status == 2
    assert world.cli("match", need, "--zone", "us-central1-z").status == 2


@pytest.mark.parametrize(
    ("constraint", "hint"),
    [
        ("{ncpus: 2, mem: 100G}", "mem: memory::100g"),
        ("{mem: 512 MiB}", "mem: memory::512m"),
        ("{mem: 64}", "64 bytes"),
        ("{ncpus:4}", "ncpus: 4"),
        ("{ncpus: '4'}", "ncpus: 4"),
        ("{cpus: 4}", "mean ncpus?"),
        ("{not: {memory: 4}}", "mean mem?"),
        ("{family: c2}", "mean node.family?"),
    ],
)
def test_a_likely_slip_earns_a_hint(world, constraint, hint):
    (found,) = world.cli("match", constraint, "--json").json["hints"]
    assert hint in found and found in " ".join(world.cli("match", constraint).out.split())


def test_a_snapshot_earns_hints_too(world):
    (path := world.folder / "case").write_text(CASE.replace('"ncpus": 2e0', '"cpus": 2'))
    (hint,) = world.cli("match", "--snapshot", path, "--json").json["hints"]
    assert "mean ncpus?" in hint and f"Hint: {hint}" in world.cli("match", "--snapshot", path).out


def test_memory_is_shown_as_a_size_and_a_sound_constraint_earns_no_hint(world):
    assert re.search(r"mem is [\d.]+g; wanted '100G'", world.cli("match", "mem: 100G").out)
    assert not world.cli("match", "{ngpus: 1, mem: memory::1g, fast: true}", "--json").json["hints"]


def test_a_forecast_lists_every_limit_that_refuses_a_job(world):
    limits = {"cost": {"limit": 1}, "gpus": {"limit": 4}, "ample": {"limit": 99}}
    bucket = {"id": "g", "resources": {"ncpus": 1}, "draws": {"cost": 1, "gpus": 2, "ample": 1}}
    job = {"id": "7", "nodes": 3, "constraints": [{"ncpus": 1}]}
    demand = {"buckets": [bucket], "jobs": [job], "limits": {"named": limits}}
    (path := world.folder / "case").write_text(json.dumps(demand))
    found = world.cli("forecast", "--snapshot", path, "--json").json["limits"]
    assert [(each["name"], each["short_by"], each["waiting"]) for each in found] == [
        ("cost", 2, ["7"]),
        ("gpus", 2, ["7"]),
    ]


def test_a_fallbacks_access_list_may_lie_deep_in_its_constraint(world):
    only_for = {"allow-user": ["ada"]}
    for _ in range(40):
        only_for = {"and": [only_for]}
    world.setup(fallback=[{"machine_type": "n2-standard-8", "only_for": only_for}])
    assert world.cli("match", "ncpus: 1").status == 0
