"""The state database, and what it says of sync and of pauses."""

from collections.abc import Iterator

from slurm_gcp.fleet.site import Site
from slurm_gcp.model.history import EVERYWHERE, Stop
from slurm_gcp.model.text import clock_time, duration
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.sync.run import LAST_GOOD_PASS, LAST_PASS

# Ten passes of the timer.
_STALE_AFTER = 300


def memory(site: Site, now: float) -> Iterator[Finding]:
    state = site.state
    check = Check("state", state.database.path.name)
    verdict = state.database.read("PRAGMA quick_check(1)")
    if state.database.trouble or verdict != [("ok",)]:
        trouble = state.database.trouble or f"{state.database.path} is damaged: {verdict[0][0]}"
        effect = (
            "Limits are set, so nothing is launched."
            if site.config.has_limits
            else "Launches go on, with no memory of shortages or pauses."
        )
        fix = "If it is damaged, move it away. Sync makes a new one; pauses and history are lost."
        words = str(trouble)
        yield check.failed(f"{words[0].upper()}{words[1:]}. {effect}", fix, ("sync", "pauses"))
        return
    yield check.ok("it is sound" if state.database.path.exists() else "the first run will make it")
    yield _sync(state.notes.get(LAST_PASS), state.notes.get(LAST_GOOD_PASS), now)
    stops = [_stop(each) for each in state.stops.all()]
    yield from stops or [Check("pauses", site.config.slurm_cluster_name).ok("none is in force")]


def _sync(last: float | None, last_good: float | None, now: float) -> Finding:
    check = Check("sync", "slurmsync.py")
    timer = "Have a timer run slurmsync.py every 30 s as the slurm user; see docs/install.md."
    if last_good is not None and now - last_good <= _STALE_AFTER:
        return check.ok(f"the last good pass was {duration(now - last_good)} ago")
    if last is None:
        return check.warning("It has never run, so nothing cleans up after a failure.", timer)
    if now - last > _STALE_AFTER:
        return check.failed(
            f"It last finished a pass {duration(now - last)} ago. Lost and leaked VMs go unseen.",
            f"Read slurmsync.log. If that has stopped too: {timer}",
        )
    since = "" if last_good is None else f" for {duration(now - last_good)}"
    return check.failed(f"It runs, but every pass{since} has had a problem.", "Read slurmsync.log.")


def _stop(stop: Stop) -> Finding:
    everywhere = stop.nodeset == EVERYWHERE
    check = Check("pauses", "every nodeset" if everywhere else stop.nodeset)
    reopen = "`slurm-gcp reopen`" if everywhere else f"`slurm-gcp reopen {stop.nodeset}`"
    message = f"Nothing has been launched since {clock_time(stop.since)}: {stop.reason}."
    if stop.kind == "pause":
        return check.warning(message, f"Run {reopen} when launches may go on.")
    return check.failed(message, f"Find the cause with `slurm-gcp why NODE`, then run {reopen}.")
