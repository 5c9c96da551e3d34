import json
from pathlib import Path

import pytest

CASES = json.loads((Path(__file__).parents[1] / "cases/capacity/reclaim.json").read_text())["cases"]


def test_every_saved_case_is_ranked_with_no_cluster_or_configuration(world):
    world.config_path.unlink()
    file = world.folder / "case.json"
    for case in CASES:
        file.write_text(json.dumps(case), encoding="utf-8-sig")
        ranking = world.cli("reclaim", "--snapshot", file, "--json").json
        assert ranking.items() >= case["expect"].items(), case["id"]
        assert world.cli("reclaim", "1", "--snapshot", file, "--json").json == {
            "order": ranking["order"][:1],
            "excluded": ranking["excluded"],
        }
    assert not world.cloud.calls


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["0"], "not a number of nodes"),
        (["1", "--nodeset", "x"], "no nodeset 'x'"),
        (["1", "--partition", "x"], "no partition 'x'"),
        (["--snapshot", "absent.json"], "cannot be read"),
        (["--snapshot", "absent.json", "--requeue"], "Leave out --requeue"),
    ],
)
def test_a_mistake_is_named(world, argv, words):
    result = world.cli("reclaim", *argv)
    assert result.status == 2 and words in result.err


def test_nothing_is_given_back_without_slurm(world):
    world.resume("c-n-0")
    result = world.cli("reclaim", "1", "--yes")
    assert result.status == 1 and "Nothing is given back" in result.err
    assert world.cloud.names() == ["c-n-0"]
