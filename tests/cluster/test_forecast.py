"""The forecast, beside the VMs that Slurm then really asks for."""

import json
from collections import Counter

import pytest

from slurm_gcp.sandbox.cluster import Nodes
from tests.harness import A

pytestmark = pytest.mark.cluster

SMALL = {"CPUs": 4, "RealMemory": 4000}
THREADED = SMALL | {"CoresPerSocket": 2, "ThreadsPerCore": 2}
BIG = {"CPUs": 8, "RealMemory": 32000, "Features": "fast"}
GPU = {"CPUs": 8, "RealMemory": 8000, "Gres": "gpu:2"}
MEMORY = {"SelectTypeParameters": "CR_Core_Memory"}

# The small nodes, slurm.conf, the jobs, and the forecast.
QUEUES = {
    "serial and wide": (SMALL, {}, ["-a1-6", "-c3", "-N2 -c4", "-c8"], {"s": 5, "b": 1}),
    "memory": (
        SMALL,
        MEMORY,
        ["-a1-3 --mem=3G", "", "--mem=20G", "--mem=20G", "-n4 --mem-per-cpu=900"],
        {"s": 5, "b": 2},
    ),
    "gpus and features": (
        SMALL,
        {},
        ["-a1-3 --gres=gpu:1", "-Cfast", "--exclusive", "-N2 --exclusive"],
        {"s": 3, "b": 1, "g": 2},
    ),
    "free tasks": (SMALL, {}, ["-n10", "-n10", "-N2 --ntasks-per-node=4"], {"s": 5, "b": 2}),
    "whole cores": (THREADED, {}, ["-a1-5"], {"s": 3}),
    "throttle and licences": (
        SMALL,
        {"Licenses": "solver:2"},
        ["-a1-9%2 -c4", "-a1-3 -c4 -Lsolver"],
        {"s": 4},
    ),
    "overflow": (SMALL, {}, ["-a1-10 -c4"], {"s": 6, "b": 2}),
    "a job wider than any nodeset": (SMALL, {}, ["-N8 -c4"], {}),
}
# What Slurm asks for instead. 22.05 does not keep to the weights of powered-down nodes.
IN_22_05 = {
    "gpus and features": {"b": 4, "g": 2},
    "free tasks": {"b": 4},
    "a job wider than any nodeset": {"b": 6, "g": 2},
}
LATER = {"free tasks": {"s": 6, "b": 1}, "a job wider than any nodeset": {"s": 6, "b": 2}}


def held(world, *jobs):
    return [world.submit("--hold", *options.split()) for options in jobs]


def forecast(world, *options):
    result = world.cli("forecast", "--json", *options)
    assert result.status == 0, result.err
    return result.json


def binding(world):
    found = forecast(world, "--all")
    return found["new_nodes"], [(e["name"], e["short_by"], e["waiting"]) for e in found["limits"]]


@pytest.mark.parametrize("name", QUEUES)
def test_the_forecast_beside_what_slurm_asks_for(world, slurm_install, name):
    small, settings, jobs, expected = QUEUES[name]
    otherwise = (IN_22_05 if slurm_install.version < (23, 0) else LATER).get(name)
    world.setup(
        {
            key: world.nodeset(key, "n2-standard-8", node_conf=conf, node_count_dynamic_max=6)
            for key, conf in {"s": small, "b": BIG, "g": GPU}.items()
        }
    )
    world.start(GresTypes="gpu", **settings).break_boot("c-s-[0-5],c-b-[0-5],c-g-[0-5]")
    ids = held(world, *jobs)
    found = forecast(world, "--all")
    # Slurm meets the whole queue at once, as the forecast did.
    world.scontrol("update", "partitionname=main", "state=down")
    world.scontrol("release", ",".join(map(str, ids)))
    world.scontrol("update", "partitionname=main", "state=up")

    def started():
        return world.cluster.run("squeue", "-hrt", "CF,R", "-o", "%i").split()

    startable = len(found["placed"]) - (0 if otherwise else len(found["waiting"]))
    world.until(lambda: len(started()) >= startable, "the jobs to be given nodes")
    nodes = set(world.cluster.run("sinfo", "-hNt", "alloc,mix", "-o", "%N").split())
    world.until(lambda: set(world.cloud.names()) == nodes, "their VMs")
    asked = Counter(node.split("-")[1] for node in nodes)
    assert (found["new_nodes"], asked) == (expected, otherwise or expected)


def test_quota_binds_and_a_saved_snapshot_answers_what_if(world):
    world.setup(top={"prices": {"c2-standard-8": {"STANDARD": 0.4}}})
    world.cloud.set_quota("C2_CPUS", 24)
    world.start()
    held(world, "-N2", "-N3", "")
    assert forecast(world)["left_out"] == dict.fromkeys("123", "JobHeldUser")

    path = world.folder / "queue.json"
    text = world.cli("forecast", "--all", "--save", path).out
    assert "2 of 3 pending jobs can start, with 3 new VMs at 1.20 an hour." in text
    assert "Binds first: quota.us-central1.C2_CPUS allows 24; 0 in use, 24 planned." in text
    assert "needs 24 more" in text
    assert "Waiting for it: 1 job (2)" in text
    assert not world.state_dir.exists()

    saved = json.loads(path.read_text())
    saved["limits"]["named"]["quota.us-central1.C2_CPUS"]["limit"] = 48
    path.write_text(json.dumps(saved))
    assert forecast(world, "--snapshot", path)["new_nodes"] == {"n": 6}


def test_each_kind_of_limit_is_named_when_it_binds(world):
    world.start()
    held(world, "-N2 -Abio", "-N2 -Abio", "-N2 -Ageo")
    world.setup(top={"limits": {"accounts": {"bio": {"max_vcpus": 24}}}})
    assert binding(world) == ({"n": 4}, [("limits.accounts.bio.max_vcpus", 8, ["2"])])

    world.cloud.add_reservation("r", A, count=5, machine_type="c2-standard-8")
    world.setup(reservation_name="r", zone_policy_allow=[A])
    assert binding(world) == ({"n": 4}, [(f"reservation.{A}/r", 1, ["3"])])

    world.setup(fallback=[{"machine_type": "n2-standard-8", "only_for": {"account": "geo"}}])
    world.cloud.set_quota("C2_CPUS", 16)
    new, limits = binding(world)
    assert new == {"n": 2, "n/fallback1/n2-standard-8": 2}
    assert limits == [("quota.us-central1.C2_CPUS", 32, ["2"])]

    world.setup()
    world.cloud.exhaust()
    world.resume("c-n-9")
    behind = [("cooldown.n", 6, ["1", "2", "3"]), ("quota.us-central1.C2_CPUS", 32, ["2", "3"])]
    assert binding(world) == ({}, behind)

    world.cli("pause")
    assert binding(world) == ({}, [("closed.n", 6, ["1", "2", "3"]), *behind])


def test_nodes_that_are_up_take_work_first_and_a_vanished_one_takes_none(world):
    world.setup(node_conf={"CPUs": 2}, top={"limits": {"max_nodes": 3}})
    world.start(more_nodes=[Nodes("lab[1-2]", {"CPUs": 2}, cloud=False)], SuspendTime=600)
    world.until_job(world.submit("-N2"), "RUNNING")
    world.scontrol("update", "partitionname=main", "nodes=lab[1-2],c-n-[0-9]")
    world.until_node("lab2", "IDLE", without=["NOT_RESPONDING"])
    world.until_node("lab1", "IDLE", without=["NOT_RESPONDING"])
    held(world, "-N2 -c2", "-a1-5", "-c64")
    found = forecast(world, "--all")
    assert (found["new_nodes"], found["first_limit"]) == ({"n": 1}, "limits.max_nodes")
    assert list(found["waiting"]) == ["3_5"]
    assert "fits no node" in found["left_out"]["4"]
    assert (found["merge"]["lab1"], found["merge"]["c-n-0"]) == ("unmanaged", "merged")

    world.cloud.vanish("c-n-1")
    assert "Up in Slurm, but with no VM: 1 node (c-n-1)" in world.cli("forecast").out

    world.cloud.revoke_credentials()
    found = forecast(world, "--all")
    assert found["new_nodes"] == {"n": 2}
    assert any("without its quotas" in warning for warning in found["warnings"])
