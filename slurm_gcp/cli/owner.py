"""Answering a job's owner, who has Slurm's commands and the published summary, and no more."""

import os
import pwd
from contextlib import suppress
from pathlib import Path

from slurm_gcp.cli.context import Context
from slurm_gcp.config.names import summary_folder as folder_of
from slurm_gcp.model.errors import ConfigError, SlurmError, StateError
from slurm_gcp.report.owner_money import Owner
from slurm_gcp.slurm import accounting, generated
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.controller import Slurm
from slurm_gcp.state import summary_folder

_VARIABLE = "SLURM_GCP_SUMMARY_DIR"


def is_private(path: Path) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def slurm_of(context: Context) -> Slurm | None:
    """Return Slurm if this user must make do with it, or None if they can read everything."""
    alone = Slurm(context.start.commands or Commands(None), read_only=True)
    try:
        config, _ = context.loaded
    except ConfigError:
        try:
            has_none = is_private(context.config_path)
        except ConfigError:
            # A login node need have no configuration, but one that was asked for must exist.
            has_none = context.arguments.config is None and _has_slurm(alone)
        if has_none:
            return alone
        raise
    return context.slurm if is_private(Path(config.slurm_state_dir, "state.db")) else None


def user_name() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())


def read(context: Context, slurm: Slurm) -> Owner:
    folder, name = _folder(context, slurm), user_name()
    try:
        summary, figures = summary_folder.read_summary(folder), summary_folder.read_own(folder)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise StateError(
            f"Costs and budgets are unavailable here: you cannot read config.yaml or the database, "
            f"nor the summary in {folder} ({why}). Run this on the controller, or ask an "
            f"administrator to set summary_dir to a shared folder, and name that in {_VARIABLE}."
        ) from None
    accounts = {row.account for row in figures.own}
    with suppress(SlurmError):
        accounts.update(job.account for job in slurm.jobs() if job.user == name)
        accounts.update(*accounting.accounts_by_user(slurm, name).values())
    return Owner(name, frozenset(account.lower() for account in accounts), summary, figures)


def _has_slurm(slurm: Slurm) -> bool:
    return slurm.commands.find("squeue") is not None


def _folder(context: Context, slurm: Slurm) -> Path:
    if named := os.environ.get(_VARIABLE):
        return Path(named)
    with suppress(ConfigError):
        return Path(folder_of(context.loaded[0]))
    for include in slurm.conf.included:
        with suppress(OSError), include.path.open(encoding="utf-8", errors="replace") as file:
            _, said, folder = file.read(8192).partition(generated.SUMMARY)
            if said:
                return Path(folder.partition("\n")[0])
    return Path(generated.USUAL_SUMMARY)
