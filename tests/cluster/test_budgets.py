"""Budgets and limits over a real tree of accounts."""

import pytest

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture
def start(world, slurm_install):
    """Lab is under bio, and chem stands alone."""

    def start():
        database = world.start_accounting(slurm_install)
        database.enrol(["chem", "bio", "lab"])
        database.sacctmgr("modify", "account", "lab", "set", "parent=bio")
        world.start(**database.settings, SuspendTime=300)

    return start


def told(world, job, words):
    return world.cluster.job_state(job) == "PENDING" and words in world.field(job, "admin_comment")


def test_a_spent_budget_keeps_a_sub_account_off_a_node_that_is_up(world, start):
    def configure(amount):
        budget = {"amount": amount, "period": "month", "accounts": ["bio", "boi"]}
        world.setup(top={"prices": {"c2-standard-8": 3600}, "budgets": {"bio": budget}})

    configure(3)
    start()
    running = world.submit("-A", "lab")
    world.until_job(running, "RUNNING")
    world.until(lambda: "jobs wait" in world.cli("status").out, syncing=True)
    refused = world.submit("-A", "bio", script="true")
    follower = world.submit("-A", "lab", f"--dependency=afterany:{running}", script="true")
    world.until(lambda: told(world, refused, "budget bio is spent"))
    world.sync()
    assert world.cluster.job_state(running) == "RUNNING"
    world.cluster.run("scancel", str(running))
    # Left to choose, it would take a new node while this one is still completing.
    other = world.submit("-A", "chem", "-w", "c-n-0", script="sleep 3")
    world.until_job(other, "COMPLETED", syncing=True)
    world.until(lambda: told(world, follower, "budget bio is spent"), syncing=True)
    assert len(world.cloud.created) == 1
    (finding,) = [
        row for row in world.cli("doctor", "--json").json["findings"] if row["check"] == "accounts"
    ]
    assert (finding["status"], finding["subject"]) == ("failed", "boi")

    configure(10_000)
    for job in (refused, follower):
        world.until_job(job, "COMPLETED", syncing=True)


def test_a_limit_covers_sub_accounts_only_if_it_says_so(world, start):
    def configure(**keys):
        world.setup(top={"limits": {"accounts": {"bio": {"max_nodes": 1, **keys}}}})

    configure(sub_accounts=True)
    start()
    world.until_job(world.submit("-A", "lab"), "RUNNING")
    for path in world.state_dir.glob("state.db*"):
        path.unlink()
    job = world.submit("-A", "bio")
    world.until(lambda: told(world, job, "limits.accounts.bio.max_nodes"))
    world.until_job(world.submit("-A", "chem"), "RUNNING")
    assert len(world.cloud.created) == 2
    configure()
    world.until_job(job, "RUNNING", syncing=True)
