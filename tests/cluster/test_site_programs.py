"""A site that has power-saving programs of its own keeps them, for the nodes that are not ours."""

import json

import pytest

from slurm_gcp.sandbox.cluster import Nodes

pytestmark = pytest.mark.cluster

PROGRAM = """#!/bin/sh
[ -z "$SLURM_RESUME_FILE" ] || /bin/cat "$SLURM_RESUME_FILE" > "$0.json"
echo "$@" >> "$0.calls"
echo "it went badly"; exit 3
"""


def programs(world, *names):
    for name in names:
        (world.folder / name).write_text(PROGRAM)
        (world.folder / name).chmod(0o755)
    return {f"site_{name}_program": str(world.folder / name) for name in names}


def calls(world, name):
    path = world.folder / f"{name}.calls"
    return path.read_text().split() if path.exists() else []


def test_each_of_slurms_calls_reaches_the_sites_program_with_its_nodes_alone(world):
    world.setup(node_count_dynamic_max=1, top=programs(world, "resume", "suspend", "resume_fail"))
    # The second is named as ours are.
    world.start(more_nodes=[Nodes(["far", "c-aws-1"])])
    world.scontrol("create", "partitionname=both", "nodes=c-n-0,far,c-aws-1")

    job = world.submit("-p", "both", "-N3")

    world.until(lambda: "status 3 for" in world.log("resume"), "the site's program has run")
    assert sorted(calls(world, "resume")[0].split(",")) == ["c-aws-1", "far"]
    file = (world.folder / "resume.json").read_text()
    assert json.loads(file)["jobs"][0]["job_id"] == job
    assert (
        json.loads(file).get("all_nodes_resume", json.loads(file).get("all_nodes")).count("c-") == 1
    )
    assert "it went badly" in world.log("resume")
    world.until(lambda: world.cloud.names() == ["c-n-0"], "our node has its VM")

    world.cluster.run("scancel", str(job))
    world.scontrol("update", "nodename=far,c-n-0", "state=power_down_force", "reason=test")
    world.until(lambda: calls(world, "suspend") and not world.cloud.names(), "both power down")
    assert "c-n-0" not in "".join(calls(world, "suspend"))
    assert calls(world, "resume_fail") == []


@pytest.mark.slow
def test_a_node_that_never_comes_up_goes_to_the_fail_program(world):
    world.setup(top=programs(world, "resume", "suspend", "resume_fail"))
    world.start(more_nodes=[Nodes("far")], ResumeTimeout=3)
    world.scontrol("update", "nodename=far", "state=power_up")
    world.until(lambda: calls(world, "resume_fail"), "ResumeTimeout")
    assert (calls(world, "resume_fail"), calls(world, "suspend")) == (["far"], [])


@pytest.mark.slow
def test_a_job_that_wants_the_sites_node_rebooted_reaches_its_program(world, slurm_install):
    if slurm_install.version >= (26, 5):
        pytest.skip("this Slurm calls RebootProgram itself")
    world.setup(top=programs(world, "resume"))
    world.start(more_nodes=[Nodes("prem", cloud=False)])
    world.scontrol("create", "partitionname=local", "nodes=prem")
    world.submit("-p", "local", "--reboot")
    assert world.until(lambda: calls(world, "resume"), "the call") == ["prem"]


def test_a_person_who_names_such_a_node_does_not_run_the_sites_program(world):
    world.setup(top=programs(world, "resume", "suspend"))
    assert (world.resume("far").status, world.cli("suspend", "far").status) == (0, 0)
    assert calls(world, "resume") == calls(world, "suspend") == []
