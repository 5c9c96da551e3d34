"""With a real site's timers, a job that has to wait delays no job that could have run."""

import pytest

from tests.simulation.world import ON_AN_EMPTY_CLUSTER, SCHEDULER_PASS

pytestmark = pytest.mark.parametrize("version", ["22.05", "24.11"])
SOON = 1.25 * ON_AN_EMPTY_CLUSTER + SCHEDULER_PASS


def account_limit(nodes):
    return {"limits": {"accounts": {"x": {"max_nodes": nodes}}}}


def no_stock(sim, version, **settings):
    sim.start(version=version, **settings)
    sim.cloud.exhaust()


def until_told(sim, job, words):
    sim.until(lambda: words in sim.field(job, "admin_comment"), f"{job} is told of {words}")


@pytest.mark.parametrize("after", [5, 45, 400])
def test_an_account_over_its_limit_does_not_delay_another(sim, version, after):
    sim.setup(node_count_dynamic_max=20, top=account_limit(2))
    sim.start(version=version)
    sim.submit("-A", "x", "--array=1-200")
    sim.advance(after)
    sim.until_job(sim.submit("-A", "y"), "RUNNING", timeout=SOON)
    assert len(sim.cloud.created) == 3


@pytest.mark.parametrize("after", [5, 45, 400])
def test_a_job_that_can_never_fit_the_quota_does_not_delay_a_small_one(sim, version, after):
    sim.setup(node_count_dynamic_max=16)
    sim.cloud.set_quota("C2_CPUS", 8 * 8)
    sim.start(version=version)
    large = sim.submit("-N16")
    sim.advance(after)
    sim.until_job(sim.submit(), "RUNNING", timeout=SOON)
    assert sim.cluster.job_state(large) == "PENDING"
    assert "C2_CPUS" in sim.field(large, "admin_comment")
    assert "C2_CPUS" in sim.cli("why", large).out


def test_a_job_that_can_never_fit_the_quota_is_tried_again_only_when_it_is_raised(sim, version):
    sim.setup(node_count_dynamic_max=16)
    sim.cloud.set_quota("C2_CPUS", 8 * 8)
    sim.start(version=version)
    large = sim.submit("-N16")
    sim.advance(1200)
    assert len(sim.cluster.runs_of(large)) == 1
    sim.cloud.set_quota("C2_CPUS", 16 * 8)
    sim.until_job(large, "RUNNING", timeout=300 + SOON)


def test_an_array_under_a_limit_uses_its_vms_at_full_speed(simulate, version):
    def seconds_with(**keys):
        with simulate() as sim:
            sim.setup(**keys)
            sim.start(version=version)
            began, array = sim.now, sim.submit("-A", "x", "--array=1-120", script="sleep 4")
            sim.until(
                lambda: sum(r.state == "COMPLETED" for r in sim.cluster.runs_of(array)) == 120
            )
            assert len(sim.cloud.created) == 2
            return sim.now - began

    limited = seconds_with(node_count_dynamic_max=20, top=account_limit(2))
    assert limited <= 1.25 * seconds_with(node_count_dynamic_max=2)


def test_room_under_a_limit_is_kept_for_a_job_that_outranks_the_others(sim, version):
    sim.setup(top={"limits": {"max_nodes": 4}})
    sim.start(version=version)
    sim.until_job(sim.submit(script="sleep 100"), "RUNNING")
    large = sim.submit("-N4", "--priority=4294967000")
    for _ in range(10):
        sim.submit(script="sleep 100")
        sim.advance(45)
    assert sim.cluster.job_state(large) == "RUNNING"
    assert sim.cluster.job(large).priority == 4294967000


def test_a_users_own_exclusions_outlast_a_wait_and_a_lost_database(sim, version):
    sim.setup(top=account_limit(1))
    sim.start(version=version)
    first = sim.submit("-A", "x")
    sim.until_job(first, "RUNNING")
    second = sim.submit("-A", "x", "--exclude=c-n-[0-2]")
    until_told(sim, second, "max_nodes")
    sim.advance(60)
    sim.lose_database()
    sim.cluster.run("scancel", first)
    sim.until_job(second, "RUNNING", timeout=300 + 120 + 30 + SOON)
    assert sim.cluster.job(second).excluded == {"c-n-0", "c-n-1", "c-n-2"}


def test_a_job_that_meets_a_stockout_is_never_a_node_failure(sim, version):
    no_stock(sim, version)
    job = sim.submit("-N2", script="sleep 10")
    sim.advance(700)
    sim.cloud.restock()
    sim.until_job(job, "COMPLETED")
    assert {run.state for run in sim.cluster.runs_of(job)} == {"REQUEUED", "COMPLETED"}


def test_a_job_over_a_limit_is_never_a_node_failure_and_shows_as_pending(sim, version):
    sim.setup(top=account_limit(1))
    sim.start(version=version)
    sim.until_job(sim.submit("-A", "x", script="sleep 200"), "RUNNING")
    job = sim.submit("-A", "x", script="sleep 10")
    sim.advance(90)
    # While a job's start lies ahead, sacct shows only its last run.
    assert sim.cluster.job_state(job) == "PENDING"
    assert sim.cluster.job(job).begin <= sim.now
    assert f"{job}" in sim.cli("status").out
    assert "max_nodes" in sim.cli("why", job).out
    sim.until_job(job, "COMPLETED")
    assert "NODE_FAIL" not in {run.state for run in sim.cluster.runs}


def test_a_job_that_meets_a_stockout_keeps_its_place(sim, version):
    sim.setup(node_count_dynamic_max=1)
    no_stock(sim, version, PriorityType="priority/basic")
    first, second = sim.submit(), sim.submit()
    until_told(sim, first, "stockout")
    sim.advance(30)
    sim.cloud.restock()
    sim.until(lambda: "RUNNING" in map(sim.cluster.job_state, (first, second)))
    assert sim.cluster.job_state(first) == "RUNNING"


def test_without_job_requeue_a_job_still_moves_to_another_nodeset(sim, version):
    sim.setup({"n": sim.nodeset(), "o": sim.nodeset("o", "n2-standard-8")})
    sim.cloud.exhaust(machine_type="c2-standard-8")
    sim.start(version=version, JobRequeue=0)
    job = sim.submit("-N2")
    sim.until_job(job, "RUNNING", timeout=300 + SOON)
    assert sim.field(job, "NodeList") == "c-o-[0-1]"
    assert sim.field(job, "Requeue") == "0"


def test_a_plugin_that_refuses_our_updates_harms_no_other_account(sim, version):
    sim.setup(node_count_dynamic_max=20, top=account_limit(2))
    sim.start(version=version)
    sim.cluster.refuses_job_updates = True
    sim.submit("-A", "x", "--array=1-40")
    sim.advance(400)
    sim.until_job(sim.submit("-A", "y"), "RUNNING", timeout=SOON)
    # On 22.05 only a node's failure makes Slurm delay the job, and we cannot.
    assert {run.state for run in sim.cluster.runs if not run.running_since} == {
        "NODE_FAIL" if version == "22.05" else "REQUEUED"
    }
    assert sim.cli("status").status == 1


@pytest.mark.parametrize("nodes_of_y", [1, 3])
def test_a_vm_that_two_accounts_share_is_labelled_with_the_one_that_pays(sim, version, nodes_of_y):
    limits = {"accounts": {"x": {"max_nodes": 1}, "y": {"max_nodes": 9}}}
    sim.setup(node_conf={"CPUs": 2}, top={"limits": limits})
    sim.start(version=version)
    jobs = [sim.submit("-A", "x", "-w", f"c-n-{number}") for number in (0, 1)]
    jobs.append(sim.submit("-A", "y", "-w", f"c-n-[1-{nodes_of_y}]"))
    sim.until(lambda: {*map(sim.cluster.job_state, jobs)} == {"RUNNING"}, timeout=SOON)
    payers = [vm["labels"]["slurm_charged_account"] for vm in sim.cloud.instances()]
    assert payers == ["x", *["y"] * nodes_of_y]


@pytest.mark.parametrize(
    ("why", "first"), [("pause", "--array=1-9"), ("pause", "-N3"), ("stockout", "--array=1-9")]
)
def test_no_room_is_kept_for_a_job_whose_nodeset_is_closed(sim, version, why, first):
    partitions = {name: {"partition_nodeset": [name]} for name in "no"}
    nodesets = {"n": sim.nodeset(), "o": sim.nodeset("o", "n2-standard-8")}
    sim.setup(nodesets, top=account_limit(3) | {"partitions": partitions})
    sim.start(version=version, PriorityType="priority/basic")
    sim.until_job(sim.submit("-A", "x", "-p", "n", script="sleep 3000"), "RUNNING")
    if why == "pause":
        sim.cli("pause", "n")
    else:
        sim.cloud.exhaust(machine_type="c2-standard-8")
    sim.submit("-A", "x", "-p", "n", first)
    sim.advance(70)
    sim.until_job(sim.submit("-A", "x", "-p", "o", "-N2"), "RUNNING", timeout=SOON)
