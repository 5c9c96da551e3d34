import pytest

from slurm_gcp.model.cluster import Node
from slurm_gcp.model.drains import Author

CASES = {
    None: [("idle", "bad disk")],
    Author.US: [
        ("down", "slurm-gcp: held for debugging"),
        ("down", "GCP Error: stockout: none : ResumeTimeout reached"),
        ("down", "Preempted instance"),
        ("down", "Instance terminated: the VM was stopped"),
    ],
    Author.SLURM: [
        ("down", "Not responding"),
        ("down", "Not responding : ResumeTimeout reached"),
        ("idle+drain", "Epilog error"),
        ("down+drain", "Prolog error : Not responding"),
        ("mixed+drain", "Kill task failed (JobId=7 StepId=batch)"),
        ("idle+drain+powered_down", "Low RealMemory (reported:7 < 100.00% of configured:9)"),
        ("idle+drain", "gres/gpu count reported lower than configured (0 < 4), Low CPUs"),
        ("idle+drain+invalid_reg", "Bad core count"),
    ],
    Author.HEALTH_CHECK: [("idle+drain", "NHC: check_fs_mount: /home not mounted")],
    Author.PERSON: [
        ("down", "Not responding to ssh, keep off"),
        ("down", "ResumeTimeout reached twice, investigating"),
        ("down", "bad disk : ResumeTimeout reached"),
        ("down", "Instance terminated by ops, keep off"),
        ("down+drain", "Not responding"),
        ("idle+drain", "Epilog error, see ticket 7"),
        ("idle+drain", "Low priority spare"),
        ("idle+drain", "Reboot ASAP"),
        ("idle+drain", ""),
        ("idle+drain+invalid_reg", "bad disk"),
    ],
}


@pytest.mark.parametrize(
    ("author", "state", "reason"), [(author, *case) for author in CASES for case in CASES[author]]
)
def test_the_reason_tells_who_took_a_node_out_of_service(author, state, reason):
    node = Node("n", frozenset(state.split("+")), reason, of_health_check=reason.startswith("NHC"))
    assert node.marked_by is author
