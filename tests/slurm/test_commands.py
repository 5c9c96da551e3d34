"""Answers that one machine's Slurm cannot be made to give, from stand-ins for its commands."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.slurm import needs
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.controller import Slurm

# Prints each field that is asked for: the job's value if it has one, and then the delimiter.
SQUEUE = r"""
for layout; do :; done
IFS=,
for field in $layout; do
    case ${field%%:*} in
        JobID | JobArrayID) printf 7 ;;
        OverSubscribe) printf NO ;;
        State) printf PENDING ;;
    esac
    printf %s "${field#*:}"
done
echo
"""
RECORD = (
    "JobId=7 JobName= UserId=ada(1) NumNodes=2-4 NumCPUs=2 MinMemoryCPU=1G"
    " OverSubscribe=NO Exclusive={} Contiguous=0 Command=(null)\n"
)


def slurm_with(folder, **scripts):
    for name, body in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    return Slurm(Commands(str(folder)))


def needs_from(folder, record):
    (folder / "record").write_text(record, encoding="utf-8")
    ((_, found),) = needs.pending(
        slurm_with(folder, squeue=SQUEUE, scontrol='cat "${0%/*}/record"')
    )
    return found


def test_a_warning_about_slurm_conf_does_not_make_an_unknown_node_an_error(tmp_path):
    script = """
        echo 'scontrol: error: Ignoring obsolete FastSchedule=1 option.' >&2
        printf 'Node gone not found\\nNodeName=n State=IDLE\\n'
        exit 1
    """
    assert list(slurm_with(tmp_path, scontrol=script).nodes(["gone", "n"])) == ["n"]


def test_a_broken_scontrol_is_not_taken_to_know_no_nodes(tmp_path):
    script = """echo "scontrol: libc.so.6: version 'GLIBC_2.38' not found" >&2; exit 1"""
    with pytest.raises(SlurmError, match="GLIBC"):
        slurm_with(tmp_path, scontrol=script).nodes(["n"])


def test_the_jobs_of_a_federations_other_clusters_are_left_out(tmp_path):
    assert slurm_with(tmp_path, squeue=f'[ "$SQUEUE_LOCAL" ] && exit\n{SQUEUE}').jobs() == []


@pytest.mark.parametrize(("word", "exclusive"), [("NO", False), ("NODE", True)])
def test_slurm_26_05_tells_an_exclusive_job_in_a_field_of_its_own(tmp_path, word, exclusive):
    assert needs_from(tmp_path, RECORD.format(word)).exclusive == exclusive


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.lists(st.sampled_from([*RECORD.split(" "), "\n", " ", "-", "²", "9" * 5000])))
def test_nothing_that_a_user_writes_after_slurms_fields_changes_them(tmp_path_factory, words):
    comment = " ".join(words).replace("JobId=7", "JobId=8")
    found = needs_from(tmp_path_factory.mktemp("fuzz"), f"{RECORD.format('NO')[:-1]} {comment}\n")
    assert (found.max_nodes, found.memory_is_per_cpu, found.exclusive) == (4, True, False)
