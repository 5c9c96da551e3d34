"""Reclaim gives back what costs least, and nothing that is not ours to give."""

import pytest

from tests.harness import A

pytestmark = pytest.mark.cluster


def powered_up(world, count, **settings):
    world.start(SuspendTime=600, **settings)
    world.scontrol("update", f"nodename=c-n-[0-{count - 1}]", "state=POWER_UP")
    for number in range(count):
        world.until_node(f"c-n-{number}", "IDLE", without=("POWERED_DOWN", "POWERING_UP"))


def running(world, nodes, *options):
    job = world.submit("-w", nodes, *options)
    world.until_job(job, "RUNNING")
    return job


def back_in_service(world, node):
    unfit = ("DRAIN", "DOWN", "POWERING_DOWN")
    world.until_node(node, "POWERED_DOWN", without=unfit, syncing=True)
    world.until(lambda: node not in world.cloud.names(), f"the VM of {node} is deleted")


def chosen(result):
    return [each["node"] for each in result.json["nodes"]]


def test_a_lowered_limit_is_met_by_draining_and_the_nodes_come_back(world):
    powered_up(world, 3)
    older, newer = running(world, "c-n-0", "--no-requeue"), running(world, "c-n-1", "-t", "10")
    assert "No limit or reservation is exceeded" in world.cli("reclaim").out
    world.configure(world.config | {"limits": {"max_vcpus": 12}})
    plan = world.cli("reclaim", "--dry-run", "--json")
    assert (plan.status, chosen(plan)) == (0, ["c-n-2", "c-n-1"])
    assert 0 < plan.json["jobs"][0]["seconds_left"] <= 600
    declined = world.cli("reclaim", stdin="n\n")
    assert declined.status == 1 and "Over limits.max_vcpus by 12" in declined.out
    assert world.cli("reclaim").status == 2
    assert not world.cluster.run("sinfo", "-hR")

    assert world.cli("reclaim", stdin="y\n").status == 0
    assert world.reason("c-n-1") == "slurm-gcp: reclaimed"
    assert world.cli("reclaim", "--json").json["goals"] == []
    back_in_service(world, "c-n-2")
    assert {world.cluster.job_state(job) for job in (older, newer)} == {"RUNNING"}
    assert "DRAIN" in world.cluster.node_state("c-n-1")
    world.cluster.run("scancel", str(newer))
    back_in_service(world, "c-n-1")
    assert world.cloud.names() == ["c-n-0"]


def test_requeue_takes_only_what_nothing_protects(world):
    world.setup(node_count_static=1)
    powered_up(world, 8, SuspendExcNodes="c-n-[0-1]")
    assert world.cli("hold", "c-n-2").status == 0
    world.scontrol("update", "nodename=c-n-3", "state=DRAIN", "reason=bad disk")
    reservation = ("ReservationName=course", "StartTime=now", "Duration=60", "Users=root")
    world.scontrol("create", "reservation", *reservation, "Nodes=c-n-4")
    protected, wide = running(world, "c-n-5", "--no-requeue"), running(world, "c-n-[6-7]")
    result = world.cli("reclaim", "8", "--requeue", "--yes", "--json")
    assert {each["nodes"]: each["reason"] for each in result.json["excluded"]} == {
        "c-n-0": "it is a static node",
        "c-n-1": "it is in SuspendExcNodes",
        "c-n-2": "its VM is held",
        "c-n-3": "an administrator has taken it out of service",
        "c-n-4": "it is in Slurm reservation course",
        "c-n-5": f"job {protected} cannot be requeued",
    }
    assert (result.status, result.json["goals"][0]["shortfall"]) == (1, 6)
    assert (result.json["reclaimed"], result.json["requeued"]) == ("c-n-[6-7]", [str(wide)])
    assert result.json["problems"] == []
    world.until_job(wide, "RUNNING", syncing=True)
    assert (world.field(wide, "RestartCnt"), world.field(protected, "RestartCnt")) == ("1", "0")
    world.until(lambda: {vm["name"] for vm in world.cloud.deleted} == {"c-n-6", "c-n-7"})
    assert world.reason("c-n-3") == "bad disk"


def test_what_changed_while_it_asked_is_left_alone(world):
    powered_up(world, 3)
    process = world.spawn("slurm-gcp", "reclaim", "3", "--requeue", stdin=-1)
    assert process.stderr.read(len("Drain 3 nodes")) == "Drain 3 nodes"
    job = running(world, "c-n-0")
    world.scontrol("update", "nodename=c-n-1", "state=DRAIN", "reason=bad disk")
    out, _ = process.communicate("y\n", timeout=120)
    assert process.returncode == 1 and f"job {job} has started there since" in out
    back_in_service(world, "c-n-2")
    assert world.cloud.names() == ["c-n-0", "c-n-1"]
    assert (world.field(job, "RestartCnt"), world.reason("c-n-1")) == ("0", "bad disk")


def test_a_shrunken_reservation_is_met(world):
    world.cloud.add_reservation("r", A, count=3)
    world.setup(reservation_name="projects/demo/reservations/r", zone_policy_allow=[A])
    powered_up(world, 3)
    world.cloud.resize_reservation("r", 3, assured=1)
    result = world.cli("reclaim", "--dry-run", "--json")
    assert chosen(result) == ["c-n-0", "c-n-1"]
    assert result.json["goals"][0]["name"] == "reservation r"
    world.cloud.deny("compute.instances.list")
    blind = world.cli("reclaim", "--yes")
    assert blind.status == 1 and "Nothing is given back" in blind.err


@pytest.mark.slow
def test_a_heterogeneous_job_is_requeued_whole_and_forced_nodes_come_back(world):
    world.start(SuspendTime=600)
    job = world.cluster.sbatch("-w", "c-n-0", ":", "-w", "c-n-1", "--wrap", "sleep 600")
    world.until(lambda: world.cluster.job_state(job).split() == ["RUNNING"] * 2)
    world.configure(world.config | {"limits": {"max_nodes": 1}})
    result = world.cli("reclaim", "--requeue", "--yes", "--json")
    assert (result.status, len(chosen(result))) == (0, 1)
    assert sorted(result.json["requeued"]) == [f"{job}+0", f"{job}+1"]
    world.cluster.run("scancel", str(job))
    back_in_service(world, chosen(result)[0])
    assert len(world.cloud.names()) == 1


def test_a_partition_that_slurm_keeps_up_is_left_alone(world):
    powered_up(world, 1, SuspendExcParts="main")
    (excluded,) = world.cli("reclaim", "1", "--yes", "--json").json["excluded"]
    assert excluded == {"nodes": "c-n-0", "reason": "its partition main is in SuspendExcParts"}


def test_requeue_hurries_an_earlier_drain_and_a_filter_hides_no_excess(world):
    powered_up(world, 3)
    jobs = {node: running(world, node) for node in ("c-n-0", "c-n-1")}
    limits = {"max_nodes": 1, "accounts": {"bio": {"max_nodes": 1}}}
    world.configure(world.config | {"limits": limits})
    for option in ("--account", "--reservation"):
        typo = world.cli("reclaim", option, "typo", "--dry-run")
        assert typo.status == 2 and "'typo'" in typo.err
    narrowed = world.cli("reclaim", "--account", "Bio", "--dry-run").out
    assert "Over limits.max_nodes" in narrowed and "No limit" not in narrowed

    _, drained = chosen(world.cli("reclaim", "--yes", "--json"))
    assert chosen(world.cli("reclaim", "1", "--requeue", "--dry-run", "--json")) == [drained]
    result = world.cli("reclaim", "--requeue", "--yes", "--json")
    assert (result.status, result.json["requeued"]) == (0, [str(jobs.pop(drained))])
    world.until(lambda: drained in {vm["name"] for vm in world.cloud.deleted})
    assert [world.field(job, "RestartCnt") for job in jobs.values()] == ["0"]


def test_a_node_that_powers_down_after_its_job_is_not_counted_as_leaving(world):
    world.setup(exclusive=True)
    world.start()
    running(world, "c-n-0")
    plan = world.cli("reclaim", "1", "--dry-run", "--json")
    assert (chosen(plan), plan.json["leaving"]) == (["c-n-0"], "")
