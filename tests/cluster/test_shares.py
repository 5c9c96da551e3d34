"""What real Slurm says of who held which part of a node."""

import time
from dataclasses import replace
from datetime import datetime
from itertools import islice

import pytest

from slurm_gcp.sandbox.timers import SHORT
from tests.cluster import mixed_work

pytestmark = pytest.mark.cluster


@pytest.mark.slow
def test_each_accounts_job_time_agrees_with_sacct(world):
    mixed_work.start(world, timers=replace(SHORT, sync_seconds=10))
    for options, script in islice(mixed_work.submissions(longest=7), 10):
        world.submit(*options, script=script)
        time.sleep(1)
    expected, found = mixed_work.compare(world)
    assert expected.keys() == set(mixed_work.ACCOUNTS)
    assert found == pytest.approx(expected, rel=0.02)


def test_a_job_pays_for_what_it_holds_on_each_of_its_nodes(world):
    world.setup(node_count_dynamic_max=2, node_conf={"CPUs": 4, "RealMemory": 4000})
    world.start()
    wide = world.submit("-N2", "-n5", "--mem=10")
    world.until_job(wide, "RUNNING")
    # It fits only beside the smaller part of the other.
    small = world.submit("-c3", "--mem=10")
    world.until_job(small, "RUNNING")

    def hours(until):
        argv = ("cost", "--by", "job", "--since", since, "--until", until, "--json")
        return {row["job"]: row["vm_hours"] * 3600 for row in world.cli(*argv).json["rows"]}

    start = int(time.time()) + 1
    since, until = (datetime.fromtimestamp(start + late).isoformat() for late in (0, 1))
    world.until(lambda: time.time() > start + 1)
    world.sync()
    assert hours(until) == pytest.approx({str(wide): 1.25, str(small): 0.75}, abs=0.01)


def test_with_no_accounting_a_job_pays_for_the_resource_that_it_holds_most_of(world):
    conf = {"CPUs": 4, "RealMemory": 4000}
    world.setup(node_count_dynamic_max=1, node_conf=conf)
    world.start(SelectTypeParameters="CR_Core_Memory")
    jobs = {
        world.submit("-A", "bio", "-c1", "--mem=2000", script="sleep 3"): 0.5,
        world.submit("-A", "chem", "-c3", "--mem=100", script="sleep 3"): 0.75,
        world.submit("-A", "chem", "-c1", "--mem=100", script="sleep 3"): 0.25,
    }
    for job in jobs:
        world.until_job(job, "COMPLETED")
    world.sync()
    rows = world.cli("cost", "--by", "job", "--json").json["rows"]
    found = {row["job"]: row["busy_hours"] * 3600 for row in rows}

    def moment(job, name):
        return int(datetime.fromisoformat(world.field(job, name)).timestamp())

    spans = {job: range(moment(job, "StartTime"), moment(job, "EndTime")) for job in jobs}
    for job, held in jobs.items():
        totals = (sum(jobs[other] for other in jobs if at in spans[other]) for at in spans[job])
        assert found[str(job)] == pytest.approx(sum(held / max(1, t) for t in totals), abs=0.01)
