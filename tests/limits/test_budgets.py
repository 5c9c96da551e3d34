"""Budgets. At 3,600 an hour, a cost is a number of seconds."""

import shutil
from datetime import date, timedelta

import pytest

from slurm_gcp.model.months import month_of

BIO = {"period": "month", "accounts": ["Bio"]}


def configure(sim, nodes=10, cpus=1, **budgets):
    top = {"prices": {"c2-standard-8": 3600}, "budgets": budgets}
    sim.setup(node_count_dynamic_max=nodes, node_conf={"CPUs": cpus}, top=top)


def standing(sim):
    return sim.cli("budget", "--json").json["budgets"][0]


def spend(sim, seconds, account="bio"):
    sim.until_job(sim.submit("-A", account, script=f"sleep {seconds}"), "COMPLETED", timeout=9000)


def waits(sim, job):
    return sim.cluster.job_state(job) == "PENDING" and "budget" in sim.field(job, "admin_comment")


def test_it_warns_and_then_holds_back_its_own_jobs_alone_until_it_is_raised(sim):
    configure(sim, bio=BIO | {"amount": 1000, "warn_at": "50%"})
    sim.start()
    running = sim.submit("-A", "bio", script="sleep 1500")
    sim.advance(300)
    assert standing(sim)["state"] == "ok"
    sim.advance(300)
    assert standing(sim)["state"] == "warning" and "(warning)" in sim.cli("status").out
    assert (
        'budget_warning{budget="bio",slurm_cluster="c"} 1'
        in (sim.state_dir / "metrics.prom").read_text()
    )
    sim.advance(450)
    assert standing(sim)["state"] == "spent" and sim.cli("status").status == 0

    late = [
        sim.submit("-A", "bio", "-x", "c-n-9", script="sleep 10"),
        sim.submit("-A", "bio", "--array=1-3", script="sleep 10"),
    ]
    sim.advance(40)
    assert len(sim.cloud.created) == 1 and waits(sim, late[0])
    assert "1,000.00 USD" in sim.field(late[0], "admin_comment")
    assert sim.cli("why", late[0], "--json").json["cause"] == "budget"
    spend(sim, 10, "chem")
    sim.until_job(running, "COMPLETED")
    sim.advance(100)
    assert "IDLE" in sim.cluster.node_state("c-n-0") and sim.cloud.instance("c-n-0")
    assert waits(sim, late[0]) and len(sim.cloud.created) == 2
    assert standing(sim)["spent"] == pytest.approx(
        sim.cli("cost", "--account", "bio", "--json").json["total"]["estimated_cost"]
    )

    configure(sim, bio=BIO | {"amount": 5000})
    sim.until_job(late[0], "COMPLETED", timeout=300)
    assert (sim.field(late[0], "ExcNodes"), sim.field(late[0], "admin_comment")) == (
        "c-n-9",
        "(null)",
    )


def test_waiting_jobs_start_with_the_new_month(sim):
    configure(sim, all={"amount": 100, "period": "month"})
    sim.advance(month_of(sim.now)[1] - sim.now - 1200)
    sim.start()
    spend(sim, 100, "chem")
    sim.until(lambda: not sim.cloud.names())
    job = sim.submit(script="sleep 10")
    sim.advance(200)
    assert waits(sim, job) and sim.resume("c-n-5").status == 1
    sim.until_job(job, "COMPLETED", timeout=700)
    assert standing(sim)["start"] == str(date.fromtimestamp(sim.now))


def test_a_grant_binds_from_its_first_day_to_its_last(sim):
    today, states = date.fromtimestamp(sim.now), []
    for number, (first, last) in enumerate([(-9, -1), (-9, 0), (0, 0), (1, 9)]):
        dates = {"start": str(today + timedelta(first)), "end": str(today + timedelta(last))}
        configure(sim, grant={"amount": 0, **dates})
        states.append((standing(sim)["active"], sim.resume(f"c-n-{number}").status))
    assert states == [(False, 0), (True, 1), (True, 1), (False, 0)]


@pytest.mark.slow
def test_a_spent_account_cannot_keep_a_node_by_slipping_jobs_onto_it(sim):
    configure(sim, bio=BIO | {"amount": 50})
    sim.start()
    spend(sim, 100)
    for _ in range(40):
        sim.submit("-A", "bio", script="sleep 5")
        sim.advance(20)
    assert not sim.cloud.names() and len(sim.cloud.created) == 1
    assert standing(sim)["spent"] < 220


def test_safe_admits_only_what_fits_when_fifty_resumes_come_at_once(sim):
    configure(sim, nodes=50, bio=BIO | {"amount": 4500, "safe": True})
    sim.start(hooks=False, sync_every=None)
    jobs = [sim.submit("-A", "bio", "-t10") for _ in range(50)]
    sim.until(lambda: all(sim.cluster.job_state(job) == "CONFIGURING" for job in jobs))
    for resume in [sim.launch("resume", f"c-n-{number}") for number in range(50)]:
        resume.wait()
    assert len(sim.cloud.created) == 7
    assert sum(waits(sim, job) for job in jobs) == 43


def test_safe_counts_a_jobs_part_and_frees_what_it_did_not_use(sim):
    configure(sim, cpus=4, bio=BIO | {"amount": 2000, "safe": True})
    sim.start()
    first = sim.submit("-A", "bio", "-c1", "-t100", script="sleep 200")
    sim.until_job(first, "RUNNING")
    sim.advance(35)
    second, endless, large = (
        sim.submit("-A", "bio", "-c4", *options, script="sleep 10")
        for options in (["-t20"], [], ["-t60"])
    )
    sim.advance(60)
    assert waits(sim, second) and "could cost 1,200.00" in sim.field(second, "admin_comment")
    assert "time limit" in sim.field(endless, "admin_comment")
    sim.until_job(second, "COMPLETED", timeout=400)
    sim.advance(100)
    assert waits(sim, endless) and waits(sim, large)
    sim.until_job(sim.submit("-A", "bio", "-c4", "-t5", script="sleep 10"), "COMPLETED")
    assert waits(sim, large)


def test_a_vm_with_no_price_is_not_launched_under_a_budget(world):
    world.setup(top={"budgets": {"all": {"amount": 5, "period": "month"}}})
    (failure,) = world.resume("c-n-0", "--json").json["failed"]
    assert "prices --update" in failure["reason"] and not world.inserts()
    world.cli("prices", "--update")
    assert world.resume("c-n-1").status == 0


@pytest.mark.parametrize("lost", ["database", "host", "everything"])
def test_after_a_loss_it_holds_to_what_it_knows_and_says_what_it_does_not(sim, lost):
    configure(sim, bio=BIO | {"amount": 300})
    sim.start()
    spend(sim, 300)
    sim.until(lambda: not sim.cloud.names())
    before, sim.sync_interval = standing(sim), None
    sim.advance(600)
    sim.lose_database()
    if lost != "database":
        # A backup controller has only what is in StateSaveLocation.
        shutil.rmtree(sim.state_dir)
        for copy in sim.folder.rglob("spend.json") if lost == "everything" else ():
            copy.unlink()
        sim.sync()
    for _ in range(2):
        after = standing(sim)
        assert not after["complete"] and after["notes"][-1] not in before["notes"]
        assert after["spent"] == (0 if lost == "everything" else before["spent"])
        assert "known" in sim.cli("status").out
        sim.sync()
        sim.advance(30)
    job = sim.submit("-A", "bio")
    sim.advance(20)
    assert waits(sim, job) == (lost != "everything")


def test_a_job_that_runs_through_a_loss_is_counted_once(sim):
    configure(sim, bio=BIO | {"amount": 99999})
    sim.start()
    job = sim.submit("-A", "bio", script="sleep 9000")
    sim.until_job(job, "RUNNING")
    boot = standing(sim)["spent"]
    for _ in range(2):
        sim.advance(300)
        sim.lose_database()
    sim.sync_interval = 250
    sim.until_job(job, "COMPLETED", timeout=9000)
    sim.sync()
    assert standing(sim)["spent"] == pytest.approx(boot + 9000, abs=5)


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        ({"amount": 5}, "needs `period: month`"),
        ({"amount": 5, "start": "2026-01-01"}, "both start and end"),
        ({"period": "month"}, "amount: is required"),
        ({"amount": "$2,000", "period": "month"}, "not a number"),
        ({"amount": 5, "period": "week"}, "one of: month"),
        ({"amount": 5, "period": "month", "end": "2026-01-01"}, "Keep one"),
        ({"amount": 5, "period": "month", "warn_at": "120%"}, "between 0% and 100%"),
        ({"amount": 5, "start": "2026-02-30", "end": "2026-03-01"}, "not a date"),
        ({"amount": 5, "start": "2026-03-02", "end": date(2026, 3, 1)}, "before start"),
    ],
)
def test_a_mistake_is_named(world, budget, words):
    world.setup(top={"budgets": {"x": budget}})
    result = world.cli("budget")
    assert result.status == 2 and words in result.err


@pytest.mark.slow
def test_safe_holds_an_array_within_the_amount_and_its_boots(sim):
    configure(sim, nodes=6, cpus=2, bio=BIO | {"amount": 1500, "safe": True})
    sim.start()
    sim.submit("-A", "bio", "--array=1-40", "-t5", script="sleep 280")
    sim.advance(1500)
    total = sim.cli("cost", "--account", "bio", "--json").json["total"]
    assert 1200 <= standing(sim)["spent"] <= 1500 + total["booting_hours"] * 3600
    assert sim.cli("status", "--json").json["waiting"][0]["cause"] == "budget"
