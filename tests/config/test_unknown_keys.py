"""A key that is ignored must not pass for a limit, and no hint may change what a number means."""

import pytest


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        ({"limits": {"max_monthly_cost": 2000}}, None),
        ({"limits": {"max_cost": 2000}}, None),
        ({"limits": {"accounts": {"bio": {"max_cores": 64}}}}, None),
        ({"limits": {"max_cpus": 64}}, None),
        ({"limits": {"max_hourly_cots": 3}}, "max_hourly_cost"),
        ({"limits": {"MaxNodes": 3}}, "max_nodes"),
        ({"limit": {"max_nodes": 3}}, "limits"),
        ({"max_nodes": 3}, None),
    ],
    ids=str,
)
def test_a_limit_that_limits_nothing_loads_but_fails_status_and_doctor(world, keys, hint):
    world.configure(world.config | keys)
    assert world.resume("c-n-0").status == 0
    problems = world.cli("status", "--json").json["problems"]
    (message,) = (problem["message"] for problem in problems if problem["kind"] == "limit")
    assert f'Did you mean "{hint}"' in message if hint else "Did you mean" not in message
    findings = world.cli("doctor", "--json").json["findings"]
    assert [
        f["message"] for f in findings if (f["check"], f["status"]) == ("config", "failed")
    ] == [message]


@pytest.mark.parametrize("key", ["orphan_grace_minutes", "controller_timeout_hours"])
def test_no_hint_changes_a_unit(world, key):
    world.configure(world.config | {key: 2})
    result = world.cli("status", "--json")
    assert key in result.err and "Did you mean" not in result.err
    assert "limit" not in [problem["kind"] for problem in result.json["problems"]]
