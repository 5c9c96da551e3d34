from slurm_gcp.model.cause import Cause
from slurm_gcp.report.why.verdict import WORDS


def test_why_has_words_for_every_cause():
    assert WORDS.keys() == set(Cause)
