"""The state database, and what it says of sync and of pauses."""

from collections.abc import Iterator

from slurm_gcp.model.history import EVERYWHERE, Stop
from slurm_gcp.model.text import clock_time, duration
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.sync_health import SyncHealth, left_to
from slurm_gcp.site import Site


def memory(site: Site, now: float) -> Iterator[Finding]:
    state = site.state
    check = Check("state", state.database.path.name)
    verdict = state.database.read("PRAGMA quick_check(1)")
    if state.database.trouble or verdict != [("ok",)]:
        trouble = state.database.trouble or f"{state.database.path} is damaged: {verdict[0][0]}"
        effect = (
            "Limits are set, so nothing is launched."
            if site.config.has_limits
            else "Launches go on, but ignore shortages and pauses."
        )
        fix = "If it is damaged, move it away. Sync makes a new one from state.db.backup."
        words = str(trouble)
        yield check.failed(f"{words[0].upper()}{words[1:]}. {effect}", fix, ("sync", "pauses"))
        return
    yield check.ok("it is sound" if state.database.path.exists() else "the first run will make it")
    yield _sync(site, SyncHealth.of(state, now))
    stops = [_stop(stop) for stop in state.stops.all()]
    yield from stops or [Check("pauses", site.config.slurm_cluster_name).ok("none is in force")]


def _sync(site: Site, health: SyncHealth) -> Finding:
    check = Check("sync", "slurmsync.py")
    timer = "Start the timer that runs slurmsync.py every 30 s; see docs/guides/install.md."
    if health.healthy:
        return check.ok(f"the last good pass was {duration(health.last_good or 0)} ago")
    if other := left_to(site.slurm):
        return check.ok(f"it is left to {other}, which is in charge")
    if health.last is None:
        return check.warning("It has never run, so nothing cleans up after a failure.", timer)
    if health.stopped:
        return check.failed(
            f"It last finished a pass {duration(health.last)} ago. Lost and leaked VMs go unseen.",
            f"Read slurmsync.log. If that has stopped too: {timer}",
        )
    since = f" for {duration(health.last_good)}" if health.last_good else ""
    return check.failed(f"It runs, but every pass{since} has had a problem.", "Read slurmsync.log.")


def _stop(stop: Stop) -> Finding:
    everywhere = stop.nodeset == EVERYWHERE
    check = Check("pauses", "every nodeset" if everywhere else stop.nodeset)
    reopen = "`slurm-gcp reopen`" if everywhere else f"`slurm-gcp reopen {stop.nodeset}`"
    message = f"Nothing has been launched since {clock_time(stop.since)}: {stop.reason}."
    if stop.kind == "pause":
        return check.warning(message, f"Run {reopen} when launches may go on.")
    return check.failed(message, f"Find the cause with `slurm-gcp why NODE`, then run {reopen}.")
