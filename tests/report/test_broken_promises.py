"""`status` exits 1 while jobs are stranded or money burns, and 0 for an ordinary wait."""

from tests.harness import OURS, A


def problems(sim):
    report = sim.cli("status", "--json")
    assert report.status == bool(report.json["problems"])
    return {problem["kind"]: problem["message"] for problem in report.json["problems"]}


def test_a_long_wait_for_a_full_limit_is_no_problem(sim):
    sim.setup(top={"limits": {"max_nodes": 1}})
    sim.start(sync_every=60)
    jobs = [sim.submit(script="sleep 3000") for _ in range(3)]
    sim.advance(900)
    assert sim.cluster.job_state(jobs[-1]) == "PENDING" and problems(sim) == {}


def test_a_job_that_slurm_keeps_placing_over_a_limit_is_named(sim):
    sim.setup(top={"limits": {"max_nodes": 1}})
    sim.start(sync_every=60).refuses_job_updates = True
    job = sim.submit("-N2")
    sim.advance(900)
    assert f"Job {job} has been given nodes and refused by a limit" in problems(sim)["loop"]


def test_a_job_whose_vms_are_made_and_deleted_again_and_again_is_named(sim):
    sim.setup({"a": sim.nodeset("a"), "b": sim.nodeset("b", "n2-standard-8")})
    sim.start(sync_every=60)
    sim.cloud.exhaust(machine_type="n2-standard-8")
    job = sim.submit("-w", "c-a-0,c-b-0")
    sim.advance(1200)
    assert len(sim.cloud.deleted) >= 3
    assert f"Job {job} has had VMs made and deleted unused" in problems(sim)["loop"]


def test_a_node_that_runs_on_another_controllers_vm_is_named(sim):
    sim.start()
    sim.cloud.add_instance("c-n-3", A, labels=OURS | {"slurm_controller": "old-name"})
    sim.advance(100)
    assert "c-n-3" in problems(sim)["foreign"]


def test_two_controllers_need_a_folder_that_they_share(sim):
    sim.start(StateSaveLocation=None)
    with sim.cluster.conf_path.open("a") as conf:
        conf.write("SlurmctldHost=backup\n")
    sim.advance(40)
    assert list(problems(sim)) == ["handover"]
    with sim.cluster.conf_path.open("a") as conf:
        conf.write(f"StateSaveLocation={sim.folder}\n")
    sim.advance(40)
    assert problems(sim) == {}
