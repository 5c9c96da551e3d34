"""A site that keeps JSON in AdminComment."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.slurm_texts import Saved

THEIRS = '{"ticket": [7], "note": "}"}'


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.sampled_from([THEIRS, "{}", ' {"a":1 } ']), st.text('a"\\[]{}, é', max_size=9))
def test_json_stays_valid_and_comes_back_as_it_was(theirs, text):
    saved = Saved("1f", "n[0-1]", 7)
    both = slurm_texts.with_saved(slurm_texts.with_our_text(theirs, f"x{text}"), saved)
    assert json.loads(both).items() >= json.loads(theirs).items()
    assert slurm_texts.with_saved(slurm_texts.with_our_text(both, ""), Saved()) == theirs

    by_their_tool = json.dumps(json.loads(both), sort_keys=True, separators=(",", ":"))
    assert slurm_texts.saved(by_their_tool) == saved
    cleared = slurm_texts.with_our_text(slurm_texts.with_saved(by_their_tool, Saved()), "")
    assert json.loads(cleared) == json.loads(theirs)


@pytest.mark.parametrize(
    ("style", "theirs"), [("text", THEIRS), ("json", ""), ("off", THEIRS), ("off", "")]
)
def test_a_job_that_waits_for_a_limit_keeps_valid_json_and_its_own_exclusions(sim, style, theirs):
    sim.setup(top={"admin_comment": style, "limits": {"max_nodes": 1}})
    sim.start()
    first = sim.submit(script="sleep 900")
    sim.until_job(first, "RUNNING")
    job = sim.submit("--exclude=c-n-9", script="sleep 60")
    sim.scontrol("update", f"jobid={job}", f"AdminComment={theirs}")
    updates = []
    sim.always_before("AdminComment=", lambda: updates.append(sim.now))

    sim.advance(200)

    comment = json.loads(sim.field(job, "admin_comment"))
    assert ("slurm-gcp" in comment) == (style != "off")
    assert "exclude=c-n-9" in comment["slurm-gcp-saved"]
    settled = sim.now
    sim.advance(120)
    assert max(updates) <= settled
    sim.lose_database()
    sim.until_job(job, "RUNNING")
    sim.advance(40)
    comment = json.loads(sim.field(job, "admin_comment"))
    # A job that starts under a limit keeps its saved values, in case it is requeued.
    comment.pop("slurm-gcp-saved", None)
    assert comment == json.loads(theirs or "{}")


def test_with_notices_off_a_stockout_leaves_the_comment_alone(sim):
    sim.setup(top={"admin_comment": "off"})
    sim.start()
    for zone in "abcf":
        sim.cloud.exhaust(f"us-central1-{zone}")
    job = sim.submit()
    sim.until(lambda: sim.field(job, "RestartCnt") != "0", "it is requeued")
    sim.advance(60)
    assert sim.field(job, "admin_comment") in ("", "(null)")
