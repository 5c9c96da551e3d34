"""Whether new Slurm files are fit for the real controller, judged by throwaway ones."""

from functools import cache
from typing import Literal, NamedTuple

from slurm_gcp.model.errors import SlurmError, UsageError
from slurm_gcp.model.text import counted
from slurm_gcp.sandbox.trial import Result, Trial
from slurm_gcp.slurm.conf_file import Texts
from slurm_gcp.slurm.trial_jobs import TrialJob


class Verdict(NamedTuple):
    status: Literal["passed", "skipped"]
    message: str


def judge(trial: Trial, new: Texts, without_ours: Texts) -> Verdict:
    """Raise UsageError, with Slurm's own words, if `new` breaks anything.

    A fault that shows without our files too is the site's own, or comes of what the trial leaves
    out. It refuses nothing.
    """

    @cache
    def before() -> Result:
        on_disk = trial.run({})
        return trial.run(without_ours) if on_disk.crash or not new else on_disk

    result = trial.run(new)
    if result.crash:
        if result.last_words == trial.run(without_ours).last_words:
            raise SlurmError(f"slurmctld does not start without ours either: {result.crash}")
        raise UsageError(f"A trial slurmctld did not start on these files: {result.crash}.")
    if broken := [job for job in result.rejected if job.nodeset or job in before().accepted]:
        raise UsageError(" ".join(_rejected(job, result.rejected[job]) for job in broken[:3]))
    jobs = counted(len(result.accepted), "test-only job")
    return Verdict("passed", f"A trial slurmctld started on these files, and accepted {jobs}.")


def _rejected(job: TrialJob, words: str) -> str:
    today = "" if job.nodeset else ", which it takes without them"
    return f"On these files a trial slurmctld rejected {job}{today}: {words}."
