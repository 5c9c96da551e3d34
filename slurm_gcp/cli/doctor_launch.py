"""`doctor --launch`: say what will be made, ask, and make it."""

import logging
import sys
from collections.abc import Sequence
from contextlib import closing, redirect_stdout

from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.text import counted
from slurm_gcp.provision.probe import MOST_VMS, can_probe
from slurm_gcp.report.doctor import trials
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.sandbox.signals import interruptible
from slurm_gcp.site import Site
from slurm_gcp.trial.assumptions import Assumptions, settle
from slurm_gcp.trial.plan import Trial, plan
from slurm_gcp.trial.result import Step, TrialResult
from slurm_gcp.trial.run import run_trial

log = logging.getLogger(__name__)

_TYPICAL_MINUTES = 5


def launch(context: Context, checked: Sequence[Finding]) -> tuple[list[Finding], Json]:
    """Return the findings, and the details for JSON."""
    arguments, site = context.arguments, context.site
    if broken := {f.check for f in checked if f.status == "failed"} & trials.PREREQUISITES:
        problem = f"Nothing was launched, because this failed: {', '.join(sorted(broken))}."
        return [Check("launch", "all").unknown(problem, "Fix that, and try again.")], {}
    planned = [
        trial
        for nodeset in managed_nodesets(site.config)
        if arguments.launch in ("", nodeset.nodeset_name)
        for trial in plan(site, nodeset)
    ]
    with redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        _show(planned, site.config.currency)
    results, assumptions = [TrialResult(trial) for trial in planned], Assumptions()
    if any(trial.offering for trial in planned) and not arguments.dry_run:
        if not output.confirm("Go ahead?", yes=arguments.yes):
            declined = Check("launch", "all").failed("Nothing was launched.", "Answer y to launch.")
            return [declined], {}
        with closing(Context(arguments, context.start, changes=True)) as acting, interruptible():
            results = [_run(acting.site, trial) for trial in planned]
            log.info("Settling the emulator's assumptions")
            assumptions = settle(acting.site, results)
            details = _details(results, assumptions)
            acting.state.notes.put(trials.LAST_LAUNCH, trials.dated(details))
    findings = [finding for result in results for finding in trials.findings(result)]
    return [*findings, *trials.assumed(assumptions)], _details(results, assumptions)


def _details(results: Sequence[TrialResult], assumptions: Assumptions) -> Json:
    return {"launches": list(map(trials.as_json, results)), "assumptions": assumptions.seen}


def _show(planned: Sequence[Trial], currency: str) -> None:
    possible = [trial for trial in planned if trial.offering]
    if not possible:
        return
    output.say(f"This makes {counted(len(possible), 'VM')}, one at a time, and deletes each again:")
    for trial in possible:
        price = (
            "no price known" if trial.hourly is None else f"{trial.hourly:,.2f} {currency} an hour"
        )
        output.say(f"{trial.subject}: {trial.offering} ({price})", indent=2)
    probed = [trial for trial in possible if trial.offering and can_probe(trial.offering)]
    if probed:
        output.say(f"Then it makes {MOST_VMS} more of the smallest, to see how the API behaves.")
    prices = [trial.hourly for trial in possible if trial.hourly is not None]
    if len(prices) < len(possible):
        output.say(f"Each runs for about {_TYPICAL_MINUTES} minutes.")
        output.say("`slurm-gcp prices --update` fetches the prices.")
        return
    hourly = sum(prices) + MOST_VMS * min((trial.hourly or 0 for trial in probed), default=0)
    cost = max(0.01, hourly * _TYPICAL_MINUTES / 60)
    output.say(
        f"At about {_TYPICAL_MINUTES} minutes each, that costs roughly {cost:,.2f} {currency}."
    )


def _run(site: Site, trial: Trial) -> TrialResult:
    def tell(step: Step) -> None:
        log.info("%s: %s", trial.subject, trials.DOING[step])

    return run_trial(site, trial, tell) if trial.offering else TrialResult(trial)
