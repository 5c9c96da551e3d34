import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gcp.model.errors import UsageError
from slurm_gcp.slurm.hostlist import compress
from slurm_gcp.slurm.resume_file import MAX_BYTES, parse

CASES = Path(__file__).parents[1] / "cases/slurm"


def sample(name):
    return (CASES / f"resume-{name}.json").read_bytes()


def summary(data):
    return [(job.id, compress(job.nodes)) for job in parse(data)]


@pytest.mark.parametrize("version", ["22.05", "24.11"])
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("array", [(3, "demo-cpu-2"), (4, "demo-cpu-2"), (2, "demo-cpu-3")]),
        ("exclusive-job", [(1, "demo-cpu-[0-1]")]),
        ("hetjob", [(5, "demo-cpu-4"), (6, "demo-cpu-[5-6]")]),
        ("no-job", []),
    ],
)
def test_jobs_come_in_slurms_order(case, expected, version):
    assert summary(sample(f"{case}-{version}")) == expected


def test_a_job_has_its_whole_allocation_and_partition_where_slurm_gives_them():
    (new,) = parse(sample("partly-booting-24.11"))
    (old,) = parse(sample("partly-booting-22.05"))
    assert (new.handle, new.partition, new.nodes) == ("7", "main", ("demo-cpu-3", "demo-cpu-10"))
    assert (old.handle, old.partition, old.nodes) == ("7", "", ("demo-cpu-10",))


def test_new_fields_and_a_users_odd_bytes_do_no_harm():
    data = b'{"jobs":[{"job_id":1,"nodes_resume":"n1","extra":"\xff","priority":{"set":true}}]}'
    assert summary(data) == [(1, "n1")]


def test_a_file_written_by_hand_is_read():
    assert summary(b'\xef\xbb\xbf{"jobs": [{"job_id": "1", "nodes": "n1"}]}\r\n') == [(1, "n1")]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"[]",
        b"{}",
        b'{"jobs":[{"job_id":1,"nodes":"n1"}',
        b'{"jobs":[{"nodes":"n1"}]}',
        b'{"jobs":[{"job_id":-1,"nodes":"n1"}]}',
        b'{"jobs":[{"job_id":1,"nodes":"n[1"}]}',
        b'{"x":' + b"[" * 200_000,
    ],
    ids=range(8),
)
def test_a_broken_file_is_a_usage_error(data):
    with pytest.raises(UsageError, match="resume file cannot be read"):
        parse(data)


def test_a_file_past_a_limit_is_refused():
    with pytest.raises(UsageError, match="larger than 64 MiB"):
        parse(bytes(MAX_BYTES + 1))
    with pytest.raises(UsageError, match="length <= 1000000"):
        parse(b'{"jobs":[' + b'{"job_id":1},' * 1_000_000 + b'{"job_id":1}]}')
    with pytest.raises(UsageError, match="more than 1,000,000 nodes"):
        parse(json.dumps({"jobs": [{"job_id": 1, "nodes": "n[1-60000]"}] * 5000}).encode())


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.integers(0, 366),
    st.integers(0, 8),
    st.binary(max_size=3) | st.sampled_from([b"null", b'"', b"[", b"1e9", b"\\ud800"]),
)
def test_a_damaged_file_gives_jobs_or_a_one_line_message(start, length, damage):
    data = sample("hetjob-24.11")
    try:
        jobs = parse(data[:start] + damage + data[start + length :])
    except UsageError as error:
        assert str(error).isprintable()
    else:
        assert all(job.id > 0 and job.handle == str(job.id) for job in jobs)
