"""A pending job is told every reason that it cannot run in each nodeset."""

import argparse

import pytest

from slurm_gcp.cli.context import Context
from slurm_gcp.cli.start import Start
from slurm_gcp.report.why.obstacles import obstacles

pytestmark = pytest.mark.cluster

SMALL = {"CPUs": 2, "RealMemory": 2048, "Features": "intel"}
BIG = {"CPUs": 8, "RealMemory": 16384, "Features": "amd,fast", "Gres": "gpu:t4:2"}


@pytest.fixture
def ask(world):
    world.setup(
        {
            "small": world.nodeset("small", node_conf=SMALL, node_count_dynamic_max=3),
            "big": world.nodeset("big", node_conf=BIG),
        }
    )
    world.start(GresTypes="gpu", Licenses="solver:2", SelectTypeParameters="CR_Core_Memory")
    arguments = argparse.Namespace(
        config=str(world.config_path), dry_run=True, debug=False, trace_api=False, command="why"
    )
    context = Context(arguments, Start(None, world.bin / "slurm-gcp"), changes=False)

    def reasons(options=None, job=None):
        job = job or world.submit("--hold", *options.split())
        return obstacles(context.site, context.slurm.jobs(ids=[job])[0])

    yield reasons
    context.close()


def test_every_shortfall_of_a_node_is_named_without_asking_the_cloud(world, ask):
    assert ask("-N4 -c4 --mem=4G --gres=gpu:1 -C amd&fast") == {
        "big": [],
        "small": [
            "the CPU count of a node is 2; wanted at least 4",
            "the memory of a node is 2g; wanted at least 4g",
            "the GPU count of a node is 0; wanted at least 1",
            "the job wants the features amd&fast; its nodes have intel",
            "the job needs 4 nodes; the nodeset has 3",
        ],
    }
    for options, words in {
        "-N3 -n6": None,
        "-N1-3 -n4 --mem=2G": None,
        "-C intel|amd": None,
        "--array=1-5": None,
        "-N1 -n6": "CPU count of a node is 2; wanted at least 6",
        "-n10": "needs 5 nodes",
        "-c2 --mem-per-cpu=1500": "memory of a node",
        "-N2 --gpus=3": "GPU count",
        "--gres=gpu:t4:1": "gpu:t4 count",
        "-w c-big-1": "c-big-1 by name",
        "-N2 -x c-small-[0-1]": "has 1 that it does not exclude",
    }.items():
        found = ask(options)
        assert found["big"] == [], options
        assert [words in each for each in found["small"]] == [True] * bool(words), (options, found)
    assert ask(job=world.submit("--hold", "--account=a ExcNodeList=n["))["small"] == []
    assert world.cloud.count() == 0


def test_tasks_that_could_spread_are_not_called_too_large_outright(ask, slurm_install):
    doubt = "the CPU count of a node is 2; wanted at least 6, if the job gave -N1, which Slurm"
    expected = [f"{doubt} does not show"] if 23 <= slurm_install.version[0] < 26 else []
    assert ask("-n6")["small"] == expected


def test_partition_rules_drained_nodes_licences_and_the_unmodelled_are_named(world, ask):
    world.until_job(world.submit("-L", "solver:1", "-w", "c-small-0"), "RUNNING")
    job = world.submit("--hold", "-N3", "-t60", "-Abio", "-Lsolver:2", "-C[intel|amd]")
    world.scontrol("update", "nodename=c-small-2", "state=drain", "reason=disk")
    world.scontrol("update", "partitionname=main", "MaxNodes=2", "MaxTime=30", "DenyAccounts=bio")
    assert ask(job=job)["small"] == [
        "the job needs 3 nodes; 1 of the nodeset's 3 are down or drained",
        "account 'bio' is in DenyAccounts of partition main",
        "the job needs 3 nodes; partition main has MaxNodes=2",
        "the job's time limit is over MaxTime=00:30:00 of partition main",
        "the job needs 2 of licence solver; 1 free",
        "not modelled, so it may be an obstacle: --constraint=[intel|amd]",
    ]
