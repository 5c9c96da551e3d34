import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gcp.model.errors import UsageError
from slurm_gcp.slurm.hostlist import compress, expand, fold

CASES = json.loads((Path(__file__).parents[1] / "cases/hostlists.json").read_text())
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@pytest.mark.parametrize("case", CASES["expand"], ids=lambda case: case["expression"])
def test_expands_as_scontrol_does(case):
    answer = case["differs"]["24.11"] if "differs" in case else case
    if answer.get("error"):
        with pytest.raises(UsageError, match="not a valid host list"):
            expand(case["expression"])
    elif "names" in answer:
        assert expand(case["expression"]) == answer["names"]
    else:
        names = expand(case["expression"])
        assert [len(names), names[0], names[-1]] == [answer[k] for k in ("count", "first", "last")]


@pytest.mark.parametrize("case", CASES["compress"], ids=lambda case: case["hostlist"])
def test_compresses_and_sorts_as_scontrol_does(case):
    assert compress(iter(case["names"])) == case["hostlist"]
    if len(set(case["names"])) == len(case["names"]):
        assert fold(iter(case["names"])) == case["sorted"]


def test_folding_drops_duplicates():
    assert fold(["n2", "n1", "n1", "a", "a"]) == "a,n[1-2]"


def test_no_names_make_an_empty_list():
    assert compress([]) == fold([]) == ""


def test_a_long_run_is_split_into_ranges_that_slurm_accepts():
    assert compress(f"n{number}" for number in range(70_000)) == "n[0-65535,65536-69999]"


@pytest.mark.parametrize(
    ("hostlist", "why"),
    [
        ("a[0-9999]b[0-9999]c[0-9999]", "more than 1,000,000 names"),
        (",".join(["n[1-65536]"] * 16), "more than 1,000,000 names"),
        (f"n[{'1,' * 1_000_000}1]", "more than 1,000,000 names"),
        ("n" * 300 + "[1-65536]", "at most 255 characters"),
        ("n" + "[1]" * 20_000, "at most 255 characters"),
        (f"n[1-{'9' * 5000}]", "at most 19 digits"),
        ("n[٣]", "not a number"),
        ("[" * 100_000, "never closed"),
    ],
    ids=range(8),
)
def test_what_is_past_a_limit_is_refused_briefly(hostlist, why):
    with pytest.raises(UsageError, match=why) as refusal:
        expand(hostlist)
    assert len(str(refusal.value)) < 250


def test_a_million_brackets_are_refused_in_little_memory():
    text = "n" + "[1]" * 1_000_000
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="at most 255 characters"):
            expand(text)
        assert tracemalloc.get_traced_memory()[1] < len(text)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["", "a,b", "a b", "n[1-2]"])
def test_a_name_that_slurm_would_read_as_other_names_is_refused(name):
    with pytest.raises(UsageError, match="not one host name"):
        compress(["n1", name])


@seeded
@given(
    st.lists(
        st.builds(
            str.__add__,
            st.sampled_from(["n", "r1n", "r01n", "a-", "7"]),
            st.text("0129", max_size=3),
        )
    )
)
def test_what_is_written_reads_back(names):
    assert expand(compress(names)) == names
    assert sorted(expand(fold(names))) == sorted(set(names))
    assert fold(reversed(names)) == fold(names)


@seeded
@given(
    st.lists(st.sampled_from([*"n[],- \n\0é²", "0", "12", "[1-3]", "[08,9]"]), max_size=10).map(
        "".join
    )
)
def test_any_text_gives_names_or_a_one_line_message(text):
    try:
        names = expand(text)
    except UsageError as error:
        assert str(error).isprintable()
    else:
        assert all(names)
        assert expand(f"a,{text}") == ["a", *names]
