"""Outdated VMs, and giving nodes new ones, with a real site's timers."""

import pytest

from slurm_gcp.slurm import hostlist
from tests.harness import OURS, A, B

MOUNT = [{"server_ip": "10.0.0.2", "remote_mount": "/data"}]


def outdated(sim):
    return {
        entry["nodes"]: entry["reason"] for entry in sim.cli("status", "--json").json["outdated"]
    }


def template_of(sim):
    return sim.config["nodeset"]["n"]["instance_template"]


def ids(sim):
    return {vm["id"] for vm in sim.cloud.instances()}


def static(sim, count, version="24.11", **keys):
    """Start static nodes, and return a function that changes their nodeset."""
    keys |= {"node_count_static": count, "node_count_dynamic_max": 0}
    sim.setup(**keys)
    sim.start(version=version)
    sim.advance(150)
    assert len(ids(sim)) == count
    return lambda **changes: sim.setup(**keys | changes)


def out_of_service(sim, count):
    unready = {"DRAIN", "DOWN", "POWERING_UP", "POWERING_DOWN", "POWERED_DOWN"}
    return sum(bool(sim.cluster.node_state(f"c-n-{n}") & unready) for n in range(count))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"name": "new"}, "instance template has changed"),
        ({"machine_type": "c2-standard-16"}, "instance template has changed"),
        ({"instance_properties": {"labels": {"a": "b"}}}, "settings have changed"),
        ({"network_storage": MOUNT}, "settings have changed"),
        ({"top": {"network_storage": MOUNT}}, "settings have changed"),
        ({"zone_policy_allow": [B]}, f"is in {A}"),
    ],
)
def test_a_change_that_reaches_the_vm_outdates_it(sim, change, words):
    edit = static(sim, 1)
    edit(**change)
    assert words in outdated(sim)["c-n-0"] and words in sim.cli("why", "c-n-0").out
    sim.sync()
    metric = 'slurm_gcp_outdated_vms{nodeset="n",slurm_cluster="c"} 1.0'
    assert metric in (sim.state_dir / "metrics.prom").read_text()


@pytest.mark.parametrize(
    "change",
    [
        {"node_count_static": 2, "node_count_dynamic_max": 7},
        {"top": {"prices": {"c2-standard-8": {"STANDARD": 3}}, "limits": {"max_nodes": 9}}},
        {"fallback": [{"machine_type": "n2-standard-8"}], "capacity_cooldown": 9},
        {"top": {"endpoint_versions": {"compute": "beta"}}},
        {"warm": [{"spare": 1}], "node_conf": {"Weight": 3}},
    ],
)
def test_any_other_change_outdates_nothing(sim, change):
    static(sim, 1)(**change)
    report = sim.cli("status", "--json").json
    assert report["outdated"] == report["outdated_unknown"] == []


def test_an_edited_boot_script_outdates_the_vms(sim):
    script = sim.folder / "scripts/startup.d/10-site"
    script.parent.mkdir(parents=True)
    script.write_text("true\n")
    static(sim, 1, top={"slurm_scripts_dir": str(script.parents[1])})
    assert not outdated(sim)
    script.write_text("false\n")
    assert outdated(sim)


def test_the_digests_are_the_same_in_every_release(world):
    """If this fails, an upgrade would outdate every VM of every site."""
    world.setup(network_storage=MOUNT, dws_flex={"max_run_duration": 900})
    world.resume("c-n-0")
    labels = world.cloud.instance("c-n-0")["labels"]
    assert (labels["slurm_template"], labels["slurm_settings"]) == ("7ee9265fb83a", "210c02ea5ad5")


def test_a_vm_of_a_fallback_is_outdated_only_when_its_entry_goes(sim):
    sim.cloud.exhaust(machine_type="c2-standard-8")
    edit = static(sim, 1, fallback=[{"machine_type": "n2-standard-8"}])
    assert not outdated(sim)
    edit(fallback=[])
    assert "n2-standard-8" in outdated(sim)["c-n-0"]


def test_an_earlier_releases_vm_is_unknown_unless_it_shows_a_difference(sim):
    sim.start(sync_every=None)
    sim.cloud.add_instance("c-n-0", A, labels=OURS)
    sim.cloud.add_instance("c-n-1", A, labels=OURS, machine_type="n2-standard-8")
    sim.advance(70)
    sim.sync()
    assert list(outdated(sim)) == ["c-n-1"]
    assert "unknown" in sim.cli("why", "c-n-0").out
    report = sim.cli("replace", "n", "--outdated", "--dry-run", "--json").json
    assert report["nodes"] == "c-n-1" and report["skipped"][0]["nodes"] == "c-n-0"


@pytest.mark.parametrize("version", ["22.05", "24.11"])
@pytest.mark.parametrize("kind", ["node_count_static", "node_count_dynamic_max"])
@pytest.mark.slow
def test_a_busy_nodeset_moves_to_a_new_template_and_no_job_is_requeued(sim, version, kind):
    keys = {"node_count_static": 0, "node_count_dynamic_max": 0, kind: 20, "max_unavailable": 4}
    sim.setup(**keys)
    sim.start(version=version)
    sim.submit("--array=1-300", script="sleep 200")
    sim.advance(200)
    old = ids(sim)
    sim.setup(name="new", **keys)
    assert sim.cli("replace", "n", "--outdated", "--yes").status == 0
    most = 0
    for _ in range(700):
        sim.advance(5)
        most = max(most, out_of_service(sim, 20))
        if not (ids(sim) & old or out_of_service(sim, 20)):
            break
    assert not ids(sim) & old and len(ids(sim)) == 20 and most == 4
    assert {run.state for run in sim.cluster.runs} <= {"COMPLETED", "RUNNING", None}
    sim.advance(30)
    assert sim.cli("status", "--json").json["replacing"] == []


@pytest.mark.parametrize("kind", ["node_count_static", "node_count_dynamic_max"])
@pytest.mark.slow
def test_a_bad_image_stops_the_replacement_until_it_is_mended(sim, kind):
    keys = {"node_count_static": 0, "node_count_dynamic_max": 0, kind: 10, "replace_outdated": True}
    sim.setup(**keys)
    sim.start(SuspendTime=9000)
    sim.until_job(sim.submit("-N10", script="sleep 1"), "COMPLETED")
    old = ids(sim)
    sim.cluster.break_boot("c-n-[0-9]")
    sim.setup(name="bad", **keys)
    sim.advance(2000)
    assert len(ids(sim) & old) == 9
    status = sim.cli("status")
    assert status.status == 1 and "failed to boot" in status.out
    sim.cluster.repair_boot("c-n-[0-9]")
    sim.setup(name="mended", **keys)
    sim.until(lambda: not ids(sim) & old, "the rest", timeout=4000)


def test_no_further_vm_goes_while_the_cloud_has_no_new_one(sim):
    edit = static(sim, 4, replace_outdated=True)
    old = ids(sim)
    sim.cloud.exhaust(machine_type="n2-standard-8")
    edit(machine_type="n2-standard-8")
    sim.advance(1500)
    assert len(ids(sim) & old) == 3


def test_a_replacement_outlasts_a_lost_database_and_a_reconfigure(sim):
    static(sim, 3)
    old = ids(sim)
    sim.cli("replace", "n", "--yes")
    sim.advance(40)
    sim.lose_database()
    sim.scontrol("reconfigure")
    sim.until(lambda: len(ids(sim) - old) == 3, "new VMs")
    sim.advance(600)
    assert len(sim.cloud.created) == 6


def test_max_vm_age_replaces_a_vm_once_its_job_has_ended(sim):
    static(sim, 1, max_vm_age="10m")
    old, job = ids(sim), sim.submit(script="sleep 900")
    sim.advance(700)
    assert ids(sim) == old and "max_vm_age" in sim.cli("why", "c-n-0").out
    second = sim.submit()
    sim.until_job(job, "COMPLETED")
    sim.until_job(second, "RUNNING")
    assert ids(sim).isdisjoint(old)


@pytest.mark.parametrize("state", ["DRAIN", "DOWN"])
@pytest.mark.parametrize("version", ["22.05", "24.11"])
def test_a_drained_node_is_replaced_only_when_it_is_named(sim, state, version):
    static(sim, 1, version)
    old = ids(sim)
    sim.cloud.write_console("c-n-0", "Xid 79")
    sim.scontrol("update", "nodename=c-n-0", f"state={state}", "reason=bad host")
    assert "name the node" in sim.cli("replace", "n", "--yes").out
    sim.advance(100)
    assert ids(sim) == old and sim.reason("c-n-0") == "bad host"
    assert "Saved the console" in sim.cli("replace", "c-n-0", "--yes").out
    sim.until_job(sim.submit(), "RUNNING", timeout=400)
    assert ids(sim).isdisjoint(old) and "Xid 79" in sim.cli("why", "c-n-0").out


def test_a_drained_node_with_no_vm_returns_to_service(sim):
    sim.start()
    sim.scontrol("update", "nodename=c-n-3", "state=DRAIN", "reason=bad host")
    sim.cli("replace", "c-n-3", "--yes")
    sim.until_job(sim.submit("-w", "c-n-3"), "RUNNING", timeout=200)


def test_a_held_vm_a_dry_run_a_no_and_a_cancel_keep_the_vms(sim):
    static(sim, 3)
    old = ids(sim)
    sim.cli("hold", "c-n-2")
    assert sim.cli("replace", "n", "--dry-run", "--json").json["nodes"] == "c-n-[0-1]"
    assert sim.cli("replace", "n", stdin="n\n").status == 1
    sim.advance(100)
    assert ids(sim) == old
    sim.cli("replace", "n", "--yes")
    cancelled = sim.cli("replace", "n", "--cancel", "--json").json["nodes"]
    sim.advance(900)
    assert len(hostlist.expand(cancelled)) == 1 and len(ids(sim) & old) == 2


def test_a_member_of_a_managed_group_is_outdated_by_the_groups_template_alone(sim):
    keys = {"provisioning_engine": "MIG", "template": {"labels": OURS}, "replace_outdated": True}
    keys |= {"node_count_static": 2, "node_count_dynamic_max": 0}
    sim.setup(**keys)
    group = sim.cloud.add_group("c-n-mig-0", "us-central1", template_of(sim))
    sim.start()
    sim.advance(200)
    sim.setup(name="big", machine_type="c2-standard-16", **keys)
    sim.advance(600)
    assert outdated(sim) == {} and len(sim.cloud.created) == 2

    sim.cloud.set_group_template(group, template_of(sim))
    assert outdated(sim) == {"c-n-[0-1]": "its instance template has changed"}
    sim.advance(1200)
    assert outdated(sim) == {} and len(sim.cloud.created) == 4
    assert {vm["machineType"].rpartition("/")[2] for vm in sim.cloud.instances()} == {
        "c2-standard-16"
    }
