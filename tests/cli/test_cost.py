import csv
import io
import time
from datetime import datetime, timezone

import pytest

from slurm_gcp.config.load import load
from slurm_gcp.model.history import Usage
from slurm_gcp.state.files import Files
from slurm_gcp.state.store import State
from tests.harness import A

START = datetime(2025, 3, 1, tzinfo=timezone.utc).timestamp()
HOUR = 3600
MARCH = ("--since", "2025-02-27", "--until", "2025-04-01")


def life(number, hours=4, machine_type="c2-standard-8", model="STANDARD", start=START, **fields):
    """Unless told otherwise, a VM boots for an hour and works for two."""
    usual = {"registered": start + HOUR, "busy_seconds": 2 * HOUR, "partition": "main"}
    usual["ended"] = hours and start + hours * HOUR
    return Usage(str(number), f"c-n-{number}", "n", A, machine_type, model, start, **usual | fields)


def record(world, *lives):
    world.setup(top={"prices": {"c2-standard-8": {"STANDARD": 2, "SPOT": 0.5}, "e2-small": 0}})
    state = State(load(world.config_path)[0], Files(None))
    state.usage.add(lives)
    state.database.close()


def test_hours_and_cost_are_split_by_account_dearest_first(world):
    spot = life(2, model="SPOT", account="bio", exclusive=True)
    record(world, life(0, account="physics"), life(1, 6, account="physics"), spot)
    report = world.cli("cost", *MARCH, "--json").json
    assert report["rows"][0] == {
        "account": "physics",
        "vms": 2,
        "vm_hours": 10,
        "booting_hours": 2,
        "busy_hours": 4,
        "idle_hours": 4,
        "shared_hours": 10,
        "unpriced_hours": 0,
        "estimated_cost": 20,
    }
    assert (report["rows"][1]["estimated_cost"], report["total"]["estimated_cost"]) == (2, 22)
    text = world.cli("cost", *MARCH).out
    assert all(words in text for words in ("22.00", "estimate", "charged whole"))
    assert not world.cloud.calls


@pytest.mark.parametrize(
    ("by", "names"),
    [
        ("user", ["A.User", None]),
        ("job", ["7_1", None]),
        ("partition", ["main"]),
        ("nodeset", ["n"]),
    ],
)
def test_other_groupings(world, by, names):
    record(world, life(0, 5, user="A.User", job="7_1"), life(1))
    assert [
        row[by] for row in world.cli("cost", *MARCH, "--by", by, "--json").json["rows"]
    ] == names


def test_adjoining_periods_add_up_to_the_whole(world):
    record(world, life(0, 5))
    middle = "2025-03-01T02:00Z"
    first = world.cli("cost", *MARCH, "--until", middle, "--json").json["total"]
    second = world.cli("cost", *MARCH, "--since", middle, "--json").json["total"]
    keys = ("booting_hours", "busy_hours", "idle_hours", "estimated_cost")
    assert [(first[key], second[key]) for key in keys] == [(1, 0), (0.5, 1.5), (0.5, 1.5), (4, 6)]


def test_a_month_is_the_calendars(world):
    record(world, life(0, 48, start=datetime(2024, 12, 31).timestamp()))
    months = ("2024-11", "2024-12", "2025-01", "2999-01")
    totals = (world.cli("cost", "--month", month, "--json").json["total"] for month in months)
    assert [total["vm_hours"] for total in totals] == [0, 24, 24, 0]


def test_a_running_vm_counts_up_to_now_and_no_further(world):
    record(world, life(0, None, start=time.time() - 48 * HOUR))
    assert (
        world.cli("cost", "--since", "1d", "--until", "12h", "--json").json["total"]["vm_hours"]
        == 12
    )
    report = world.cli("cost", "--since", "1d", "--until", "2999-01-01", "--json").json
    assert report["total"]["vm_hours"] == 24
    assert "Sync has not run yet" in report["notes"][-1]


def test_a_vm_that_never_registered_spent_its_life_booting(world):
    record(world, life(0, registered=None, busy_seconds=0))
    assert world.cli("cost", *MARCH, "--json").json["total"]["booting_hours"] == 4


def test_a_vm_with_no_price_is_never_shown_as_free(world):
    unpriced = life(1, machine_type="n2-standard-8", account="b")
    record(world, life(0, account="a"), unpriced, life(2, machine_type="e2-small", account="c"))
    report = world.cli("cost", *MARCH, "--json").json
    rows = [(row["estimated_cost"], row["unpriced_hours"]) for row in report["rows"]]
    assert rows == [(8, 0), (None, 4), (0, 0)]
    assert report["missing_prices"] == ["prices.n2-standard-8.STANDARD"]
    last_words = {e.split()[0]: e.split()[-1] for e in world.cli("cost", *MARCH).out.splitlines()}
    assert (last_words["b"], last_words["Total"]) == ("unpriced", "8.00+")


def test_names_stay_text_in_a_spreadsheet_and_on_a_terminal(world):
    record(world, life(0, account='\t=SUM(1,"2")'), life(1, 3, account="[red]x\x1b[2J"))
    result = world.cli("cost", *MARCH, "--csv")
    rows = list(csv.DictReader(io.StringIO(result.out)))
    assert [row["account"] for row in rows] == ['\'=SUM(1,"2")', "[red]x [2J"]
    assert float(rows[0]["estimated_cost"]) == 8 and "estimate" in result.err
    assert "[red]x [2J" in world.cli("cost", *MARCH).out


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["--since", "yesterday"], "--since: 'yesterday' is neither"),
        (["--since", "2025"], "is neither"),
        (["--until", "2025-02-30"], "--until: '2025-02-30' is neither"),
        (["--since", "1d", "--until", "2d"], "The period is empty"),
        (["--by", "colour"], "not one of account"),
        (["--month", "2025-13"], "not a month"),
        (["--month", "--since", "1d"], "not both"),
        (["--job", "7%"], "not a job id"),
        (["--account", ","], "empty"),
        (["--csv", "--json"], "not both"),
    ],
)
def test_a_mistake_is_named(world, argv, words):
    result = world.cli("cost", *argv)
    assert result.status == 2 and words in result.err


def test_no_database_is_an_empty_report_but_a_damaged_one_is_an_error(world):
    assert "No VM is on record" in world.cli("cost").out
    assert not world.state_dir.exists()
    world.state_dir.mkdir()
    (world.state_dir / "state.db").write_bytes(b"damaged " * 1000)
    result = world.cli("cost")
    assert (result.status, result.out) == (1, "")


@pytest.mark.parametrize("written", ["90m", "1h30m", "1.5h", "1:30:00", "0-01:30:00"])
def test_a_length_of_time_may_be_written_as_in_the_configuration(world, written):
    report = world.cli("cost", "--since", written, "--json").json
    assert report["until"] - report["since"] == 5400
