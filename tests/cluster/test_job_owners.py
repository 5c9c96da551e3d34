"""What a user sees who can read neither config.yaml nor the database."""

import os
import pwd
import re
import subprocess
from functools import partial

import pytest

from slurm_gcp.model.summary import Figures
from slurm_gcp.sandbox.slurm_conf import user_name
from slurm_gcp.state import summary_folder
from slurm_gcp.state.files import Files

pytestmark = pytest.mark.cluster

PRICES = {"c2-standard-8": {"STANDARD": 3600}}
BUDGETS = {
    "bio": {"amount": 100000, "period": "month", "accounts": ["bio"]},
    "secret": {"amount": 777, "period": "month", "accounts": ["spies"]},
}


@pytest.fixture
def ask(world):
    """Run a command as on a login node that shares the summary's folder."""
    return partial(world.cli_on_login_node, SLURM_GCP_SUMMARY_DIR=world.state_dir / "summary")


def run_a_job(world, *options):
    job = world.submit(*options, script="sleep 2")
    world.until_job(job, "COMPLETED", syncing=True)
    world.sync()
    return job


def test_why_alone_explains_each_of_ones_waiting_jobs(world, ask):
    world.start()
    assert ask("why").out == f"No job of {user_name()} is waiting.\n"
    held = [world.submit("--hold") for _ in range(3)]
    world.cloud.exhaust()
    starved = world.submit("--array=0-3%1")
    world.until(
        lambda: "stockout" in [job["cause"] for job in ask("why", "--json").json["jobs"]],
        syncing=True,
    )
    jobs = ask("why", "--json").json["jobs"]
    assert [job["name"] for job in jobs[:3]] == list(map(str, held))
    assert all(job["name"].startswith(f"{starved}_") for job in jobs[3:])
    page = ask("why").out
    assert page.count("its owner holds it") == 1 and f"{held[1]}, {held[2]}" in page
    assert "no capacity" in " ".join(page.split())


def test_status_shows_what_slurm_does_and_never_says_ok(world, ask):
    world.start()
    world.sync()
    world.scontrol("update", "nodename=c-n-3", "state=drain", "reason=fan")
    result = ask("status", "--json", "--nodes")
    assert result.status == 0 and result.json["ok"] is None and result.json["unavailable"]
    assert result.json.keys() == world.cli("status", "--json", "--nodes").json.keys()
    assert [(row["name"], row["off"], row["drained"]) for row in result.json["nodesets"]] == [
        ("n", 9, 1)
    ]
    page = ask("status").out
    assert "c-n-3: fan" in page and "OK" not in page and "Not shown" in page


def test_cost_and_budget_come_from_the_summary(world, ask):
    world.setup(top={"prices": PRICES, "budgets": BUDGETS})
    world.start()
    missing = ask("cost")
    assert missing.status == 1 and "summary_dir" in missing.err
    job = run_a_job(world, "-A", "bio")

    (exact,) = world.cli("cost", "--job", job, "--json").json["rows"]
    assert exact["estimated_cost"] > 1
    assert ask("cost", "--job", job, "--json").json["rows"] == [pytest.approx(exact)]
    for period in ((), ("--month",), ("--since", "7d"), ("--since", "30d")):
        (row,) = ask("cost", "--by", "account,user", "--json", *period).json["rows"]
        assert (row["account"], row["user"]) == ("bio", user_name())
        assert row["estimated_cost"] == pytest.approx(exact["estimated_cost"])
    assert ask("cost", "--month", "last", "--json").json["rows"] == []
    refused = ask("cost", "--since", "3d")
    assert refused.status == 2 and "not published" in refused.err

    (budget,) = ask("budget", "--json").json["budgets"]
    assert (budget["name"], budget["spent"]) == ("bio", pytest.approx(exact["estimated_cost"]))
    assert "secret" not in ask("budget").out + ask("status", "--all").out


@pytest.mark.parametrize("private", ["cloud,jobs,usage,accounts", "cloud,all"])
def test_under_private_data_no_file_that_all_can_read_tells_of_an_account(world, ask, private):
    world.setup(top={"prices": PRICES, "budgets": BUDGETS})
    world.start(PrivateData=private)
    run_a_job(world, "-A", "bio")

    summary = (world.state_dir / "summary" / "summary.json").read_text()
    # A time may have the amount's digits among its own.
    assert not re.findall(r"bio|spies|secret|(?<![\d.])777(?!\d)", summary)
    result = ask("budget", "--json").json
    assert [(row["name"], row["spent"], row["state"]) for row in result["budgets"]] == [
        ("bio", None, "ok")
    ]
    assert "PrivateData=usage" in " ".join(result["unavailable"]) and ask("budget").status == 0
    assert ask("cost", "--json").json["total"]["estimated_cost"] > 1


@pytest.mark.slow
def test_why_tells_of_a_job_that_only_accounting_remembers(world, ask):
    world.setup(top={"budgets": BUDGETS, "prices": PRICES})
    world.start(accounts=["bio"], MinJobAge=2)
    world.cloud.exhaust()
    job = world.submit()
    world.until(lambda: "no capacity" in world.field(job, "admin_comment"))
    world.until_job(job, "PENDING")
    world.cluster.run("scancel", str(job))
    world.until(lambda: not world.cluster.run("squeue", "-h", "--states=all"), timeout=180)

    for report in (ask("why", job, "--json").json, world.cli("why", job, "--json").json):
        assert (report["state"], report["cause"]) == ("CANCELLED", "stockout")
    # The association alone makes it the user's account.
    world.sync()
    assert [row["name"] for row in ask("budget", "--json").json["budgets"]] == ["bio"]
    assert "or does not show it to you" in ask("why", 999).err


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_a_users_file_is_closed_to_other_users(world):
    nobody, daemon = (pwd.getpwnam(name).pw_uid for name in ("nobody", "daemon"))
    folder = world.folder / "summary"
    summary_folder.write_users(folder, Files(None), {nobody: Figures(), daemon: Figures()})

    def reads(uid, name):
        command = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "cat", name]
        return subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode == 0

    assert reads(nobody, f"users/{nobody}.json") and not reads(nobody, f"users/{daemon}.json")
    summary_folder.write_users(folder, Files(None), {daemon: Figures()})
    assert [path.name for path in (folder / "users").iterdir()] == [f"{daemon}.json"]
