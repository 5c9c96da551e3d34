"""The summary for job owners. It gives a user nothing that PrivateData hides from them."""

import errno
import pwd
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.config.names import summary_folder as folder_of
from slurm_gcp.limits import budgets
from slurm_gcp.limits.spending import IDLE, WARM, Tally, spending
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.months import month_of
from slurm_gcp.model.summary import (
    LAST_MONTH,
    THIRTY_DAYS,
    THIS_MONTH,
    WEEK,
    CostRow,
    Figures,
    Summary,
)
from slurm_gcp.report import budget
from slurm_gcp.site import Site
from slurm_gcp.slurm import accounting
from slurm_gcp.state import summary_folder
from slurm_gcp.state.spend import Period

_DAY = 86400
_LAST = "summary_published"
# With a long history it waits this many times as long as it computed, to leave sync its time.
_PAUSE_FACTOR, _QUICK_SECONDS = 300, 0.25
# Each call to a slurmdbd that is down holds a pass up.
_PAUSE_AFTER_FAILURE = 300
# `usage` hides what other users spend, and `account` the accounts that one is not in.
_USAGE, _ACCOUNTS = "usage", "account"


class _Published(NamedTuple):
    time: float
    pause: float
    private: list[str]


def publish(site: Site) -> None:
    last, started = site.state.notes.read(_LAST, _Published), clock.now()
    if site.state.database.trouble or (last and 0 <= started - last.time < last.pause):
        return
    private, pause = [_ACCOUNTS, _USAGE], 0.0
    try:
        private = sorted(accounting.private_data(site.slurm).intersection(private))
    except SlurmError:
        private, pause = last.private if last else private, _PAUSE_AFTER_FAILURE
    before = time.thread_time()
    try:
        _write(site, Path(folder_of(site.config)), started, private, ask_slurmdbd=not pause)
    finally:
        if (seconds := time.thread_time() - before) > _QUICK_SECONDS:
            pause = max(pause, _PAUSE_FACTOR * seconds)
        site.state.notes.put(_LAST, _Published(started, pause, private))


def hides_spend(site: Site) -> bool:
    """Whether Slurm keeps users from seeing what each account has used."""
    last = site.state.notes.read(_LAST, _Published)
    return bool(last and last.private)


def _write(site: Site, folder: Path, now: float, private: list[str], *, ask_slurmdbd: bool) -> None:
    this_month = month_of(now)
    periods = {
        WEEK: (now - 7 * _DAY, now),
        THIRTY_DAYS: (now - 30 * _DAY, now),
        THIS_MONTH: this_month,
        LAST_MONTH: month_of(this_month[0] - 1),
    }
    by_user: defaultdict[str, Figures] = defaultdict(Figures)
    for user, row in _costs(site, periods, now):
        by_user[user].own.append(row)
    shared = Figures(
        accounts=[] if _USAGE in private else _by_account(by_user.values()),
        budgets=[budget.describe(standing, now) for standing in budgets.standings(site)],
    )
    if _USAGE in private:
        shared.budgets = [_without_spend(row) for row in shared.budgets]
    if private:
        members: dict[str, list[str]] = {}
        with suppress(SlurmError):
            members = accounting.accounts_by_user(site.slurm) if ask_slurmdbd else {}
        _hand_to_members(shared, members, by_user)

    name, currency = site.config.slurm_cluster_name, site.config.currency
    summary = Summary(now, name, currency, periods, private, Figures() if private else shared)
    try:
        summary_folder.write_users(folder, site.state.files, dict(_by_uid(by_user)))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        summary.has_user_files = False
    summary_folder.write_summary(folder, site.state.files, summary)


def _costs(
    site: Site, periods: Mapping[str, tuple[float, float]], now: float
) -> Iterator[tuple[str, CostRow]]:
    for period, (since, until) in periods.items():
        by = ("user", "account", "partition", "nodeset", *["job"] * (period == WEEK))
        found = spending(
            site.config, site.state, Period(since, until, now), by, {}, with_idle=False
        )
        for (user, account, partition, nodeset, *job), tally in found.rows.items():
            if user not in (IDLE, WARM):
                yield (
                    user,
                    CostRow(period, account, partition, nodeset, "".join(job), astuple(tally)),
                )


def _by_account(users: Collection[Figures]) -> list[CostRow]:
    totals: defaultdict[tuple[str, str, str, str], Tally] = defaultdict(Tally)
    for row in (row for figures in users for row in figures.own):
        totals[row.period, row.account, row.partition, row.nodeset].add(Tally.of(row.figures))
    return [CostRow(*names, "", astuple(tally)) for names, tally in totals.items()]


def _without_spend(row: Json) -> Json:
    """Its state stays, since a job that a budget holds back is told so anyway."""
    return row | dict.fromkeys(("spent", "left", "projected")) | {"notes": []}


def _hand_to_members(
    shared: Figures, members: Mapping[str, list[str]], by_user: defaultdict[str, Figures]
) -> None:
    rows = map_reduce(shared.accounts, lambda row: row.account.lower())
    # slurmdbd keeps names in lower case, and jobs do not.
    for user in {*by_user, *(members.keys() - {name.lower() for name in by_user})}:
        figures = by_user[user]
        accounts = {*members.get(user.lower(), (row.account.lower() for row in figures.own))}
        figures.accounts = [row for account in sorted(accounts) for row in rows.get(account, ())]
        figures.budgets = [
            row | {"accounts": sorted(accounts.intersection(row["accounts"]))}
            for row in shared.budgets
            if budget.covers(row, accounts)
        ]


def _by_uid(by_user: Mapping[str, Figures]) -> Iterator[tuple[int, Figures]]:
    for user, figures in by_user.items():
        with suppress(KeyError, ValueError):
            yield int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid, figures
