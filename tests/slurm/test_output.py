from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.slurm import output

CASES = Path(__file__).parents[1] / "cases" / "slurm"
NODES = {v: (CASES / f"scontrol-show-node-{v}.txt").read_text() for v in ("22.05", "24.11")}
JOB = (
    "2|7_2|7|N/A|RUNNING|None|main|c-n-[1-2]|user|bio|normal|1|1|0|9|c-n-1|1|2|3|4|1-00:00:00"
    "|(null)|name|(null)|\n"
)


@pytest.mark.parametrize("version", NODES)
def test_real_output_is_read_whatever_a_reason_holds(version):
    nodes = output.nodes(NODES[version])
    assert (nodes["demo-cpu-7"].reason, nodes["demo-cpu-7"].down) == ("a|b State=IDLE", True)
    assert nodes["demo-cpu-0"].working and nodes["demo-cpu-1"].booting
    assert nodes["demo-big-0"].invalid and nodes["demo-cpu-8"].off
    assert nodes["demo-cpu-5"].marked_by_administrator
    assert output.node_resources(NODES[version])["demo-cpu-0"].cpus_in_use == 1


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("Reason=fan [ada@corp.example@1798197914] Comment=x", "fan"),
        ("Reason=see Comment=7 [root@1798197914] Comment=x", "see Comment=7"),
        ("Reason=from slurm.conf ReservationName=r", "from slurm.conf"),
        ("Extra=a Reason=b Partitions=c", ""),
        ("Comment=was\nNodeName=n State=DOWN\nNodeName=other CPUs=2", ""),
    ],
)
def test_free_text_is_taken_for_no_field_and_no_node(ending, reason):
    text = f"NodeName=n CPUAlloc=0 State=IDLE {ending}\nNodeName=m CPUAlloc=0 State=IDLE+NEW\n"
    found = output.nodes(text)
    assert {name: node.reason for name, node in found.items()} == {"n": reason, "m": ""}
    assert not found["n"].down
    assert output.node_resources(text)["n"].partitions == ()


def test_output_cut_inside_a_line_is_never_taken_for_a_state():
    text = NODES["22.05"]
    for end in range(1, len(text), 37):
        if text[end - 1] != "\n":
            with pytest.raises(SlurmError):
                output.nodes(text[:end])
    for end in range(1, len(JOB)):
        with pytest.raises(SlurmError):
            output.rows(JOB[:end], output.JOB_FIELDS, "|")


def test_a_task_of_an_array_keeps_both_its_ids():
    (job,) = map(output.job, output.rows(JOB, output.JOB_FIELDS, "|"))
    assert (job.id, job.handle, job.array_id, job.time_limit) == (2, "7_2", 7, 86400)
    assert (job.nodes, job.admin_comment) == (("c-n-1", "c-n-2"), "")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.data())
def test_damaged_output_gives_a_result_or_a_clear_error(data):
    text = data.draw(st.sampled_from([NODES["24.11"][:1500] + "\n", JOB]))
    start = data.draw(st.integers(0, len(text)))
    noise = data.draw(st.text("[]()=|,:-+@ \n9٣²NodeName", max_size=30))
    damaged = text[:start] + noise + text[start + data.draw(st.integers(0, 20)) :]
    for read in (output.nodes, output.node_resources, output.reservations, output.partitions):
        with suppress(SlurmError):
            assert len(read(damaged)) <= damaged.count("\n")
    assert len(output.settings(damaged)) <= len(damaged.splitlines())
    assert all(count >= 0 for count in output.node_gres(noise).values())
    with suppress(SlurmError):
        assert all(output.job(row).id >= 0 for row in output.rows(damaged, output.JOB_FIELDS, "|"))
