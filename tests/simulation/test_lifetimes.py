"""VMs that end at a known time."""

import pytest

from tests.harness import A

ONE_NODE = {"node_count_static": 1, "node_count_dynamic_max": 0}
TWO_HOURS = {"maxRunDuration": {"seconds": "7200"}, "instanceTerminationAction": "DELETE"}


def reservations(sim):
    return [name for name in sim.cluster.reservations if "vm-ends" in name]


def from_template(sim):
    return {"template": {"scheduling": TWO_HOURS}}


def from_properties(sim):
    return {"instance_properties": {"scheduling": TWO_HOURS}}


def from_future_reservation(sim):
    link = sim.cloud.add_future_reservation("f", A, start=sim.now - 9, end=sim.now + 7200, count=1)
    return {"future_reservation": link}


def from_calendar_reservation(sim):
    times = {"start": sim.now - 9, "end": sim.now + 7200}
    sim.cloud.add_future_reservation("f", A, count=1, reservationMode="CALENDAR", **times)
    return {"reservation_name": "projects/demo/reservations/f-auto", "zone_policy_allow": [A]}


@pytest.mark.parametrize(
    "source", [from_template, from_properties, from_future_reservation, from_calendar_reservation]
)
def test_a_job_starts_only_if_its_time_limit_fits(sim, source):
    sim.setup(**ONE_NODE, **source(sim))
    sim.start()
    sim.advance(150)
    long, short = sim.submit("-t", "180"), sim.submit("-t", "60", script="sleep 60")
    sim.until_job(short, "COMPLETED", timeout=200)
    sim.advance(60)
    assert sim.cluster.job_state(long) == "PENDING" and "warning" not in sim.field(
        short, "admin_comment"
    )
    assert sim.cli("why", long, "--json").json["cause"] == "lifetime"


@pytest.mark.parametrize("options", [[], ["--array=1-3"]])
def test_a_job_with_no_time_limit_still_starts_and_a_long_one_does_not_slip_in(sim, options):
    sim.setup(**ONE_NODE, **from_template(sim))
    sim.start()
    sim.advance(150)
    long, unlimited = sim.submit("-t", "180"), sim.submit(*options, script="sleep 300")
    job = f"{unlimited}_1" if options else unlimited
    sim.until(lambda: sim.field(job, "State") == "RUNNING", "it starts", timeout=100)
    sim.lose_database()
    sim.advance(60)
    assert sim.field(job, "TimeLimit") == "UNLIMITED"
    assert "a VM of this job ends at" in sim.field(job, "admin_comment")
    assert "lent_limit" not in sim.field(job, "admin_comment")
    sim.advance(1200)
    assert {run.state for run in sim.cluster.runs} == {"COMPLETED"}
    assert len(sim.cluster.runs) == (3 if options else 1)
    assert sim.cluster.job_state(long) == "PENDING"


def test_the_job_that_a_vm_was_made_for_starts_and_is_warned(sim):
    sim.setup(**from_template(sim))
    sim.start()
    job = sim.submit("-t", "180", script="sleep 200")
    sim.until(lambda: "it is requeued" in sim.field(job, "admin_comment"), "the warning")
    assert sim.cluster.job_state(job) == "RUNNING" and reservations(sim)
    sim.until(lambda: not sim.cloud.names(), "the VM goes")
    sim.advance(31)
    assert not reservations(sim)


def test_a_vm_with_no_end_gets_no_reservation(sim):
    sim.start()
    job = sim.submit()
    sim.until_job(job, "RUNNING")
    sim.advance(60)
    assert not reservations(sim) and "warning" not in sim.field(job, "admin_comment")


def test_a_job_with_no_time_limit_starts_from_a_partition_of_the_sites_own(sim):
    keys, ours = ONE_NODE | from_template(sim), {"cloud": {"partition_nodeset": ["n"]}}
    sim.setup(**keys, top={"partitions": ours | {"batch": ours["cloud"]}})
    sim.start()
    sim.setup(**keys, top={"partitions": ours})
    sim.advance(150)
    sim.until_job(sim.submit("-p", "batch", script="sleep 5"), "COMPLETED", timeout=200)


@pytest.mark.parametrize("minutes", ["90", "180"])
def test_spares_whose_vms_end_too_soon_give_way_to_a_longer_job(sim, minutes):
    sim.setup(warm=[{"spare": 2}], node_count_dynamic_max=2, **from_template(sim))
    sim.start()
    sim.advance(4000)
    sim.until_job(sim.submit("-t", minutes, script="sleep 5"), "COMPLETED", timeout=900)
