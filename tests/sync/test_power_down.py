"""A sync pass in the middle of an ordinary power-down."""


def orphans_deleted(sim):
    sim.sync()
    lines = (sim.state_dir / "metrics.prom").read_text().splitlines()
    return sum(
        float(line.split()[-1]) for line in lines if line.startswith("slurm_gcp_orphans_del")
    )


def test_a_vm_that_suspend_is_about_to_delete_is_no_orphan(sim):
    sim.start()

    def look():
        assert sim.cli("status").status == 0
        assert sim.sync("--json").json["decisions"] == []

    sim.before("delete", look, by="suspend")
    sim.submit(script="sleep 10")
    sim.until(lambda: sim.cloud.created and not sim.cloud.names(), "the VM comes and goes")
    assert orphans_deleted(sim) == 0


def test_if_suspend_dies_sync_deletes_the_vm_a_pass_later(sim):
    sim.start()
    sim.before("delete", sim.kill_caller, by="suspend")
    sim.submit(script="sleep 10")
    sim.until_node("c-n-0", "POWERING_DOWN")
    sim.advance(65)
    assert orphans_deleted(sim) == 1
