"""The programs that slurm.conf names. Slurm runs them as SlurmUser, with no environment."""

import os
import re
import shlex
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from more_itertools import map_reduce

from slurm_gcp.config.layout import FILE_NAME
from slurm_gcp.config.load import places_for
from slurm_gcp.config.schema import Config
from slurm_gcp.report.doctor.files import denied
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.slurm_user import SlurmUser
from slurm_gcp.slurm import site_conf
from slurm_gcp.slurm.commands import USUAL_FOLDERS
from slurm_gcp.slurm.conf_file import SlurmConf

_COMMANDS = {"ResumeProgram": "resume", "SuspendProgram": "suspend", "ResumeFailProgram": "suspend"}
_OUR_SCRIPT = re.compile(r'slurm_gcp\.cli\.hook\b.*\brun\("(\w+)"\)', re.DOTALL)
_GOOGLES_WRAPPERS = ("resume_wrapper.sh", "suspend_wrapper.sh")
_HOOKS_PATH = os.pathsep.join(USUAL_FOLDERS)
_POWER_SAVING_OFF = "so Slurm turns power saving off"


def hooks(conf: SlurmConf, user: SlurmUser, config_file: Path) -> Iterator[Finding]:
    # Each of our scripts that is in order, with the command that its first line names.
    ours: dict[Path, list[str]] = {}
    judged: set[tuple[str, str]] = set()
    for key, command in _COMMANDS.items():
        check, value = Check("hooks", key), site_conf.program(conf, key)
        fix = f"Set {key} to the full path of our {command}.py, as `slurm-gcp conf` does."
        if not value and key == "ResumeFailProgram":
            yield check.warning("It is not set, so VMs that never join run on until a sync.", fix)
        elif not value:
            yield check.failed(f"It is not set, {_POWER_SAVING_OFF}.", fix)
        elif (value, command) not in judged:
            judged.add((value, command))
            path = Path(value)
            finding = _unusable(check, user, path, fix) or _identify(check, path, command, fix)
            yield finding
            if finding.status == "ok":
                ours[path] = _head(path).partition("\n")[0].removeprefix("#!").split(maxsplit=1)
    for interpreter in dict.fromkeys(map(tuple, ours.values())):
        yield _python(user, list(interpreter))
    for found, its_hooks in map_reduce(ours, _config_found_by).items():
        yield _same_config(found, config_file, its_hooks[0])


def commands_on_a_bare_path(config: Config) -> Iterator[Finding]:
    found = shutil.which("scontrol")
    if found and not config.slurm_bin_dir and not shutil.which("scontrol", path=_HOOKS_PATH):
        yield Check("hook-environment", "PATH").failed(
            "scontrol is found only through your PATH, and hooks have none.",
            f"Set slurm_bin_dir: {Path(found).parent}",
        )


def _unusable(check: Check, user: SlurmUser, path: Path, fix: str) -> Finding | None:
    if not path.is_absolute():
        return check.failed(f"{path} is a relative path, {_POWER_SAVING_OFF}.", fix)
    try:
        mode = path.stat().st_mode
    except PermissionError:
        return denied(check, user, "run", path, user.obstacle("rx", path) or path)
    except OSError as error:
        return check.failed(f"{path}: {error.strerror}, {_POWER_SAVING_OFF}.", fix)
    if not stat.S_ISREG(mode):
        return check.failed(f"{path} is not a file.", fix)
    if mode & (stat.S_IWGRP | stat.S_IWOTH):
        problem = f"Its group or others can write {path}, {_POWER_SAVING_OFF}."
        return check.failed(problem, f"Run `chmod go-w {shlex.quote(str(path))}`.")
    obstacle = user.obstacle("rx", path)
    return denied(check, user, "run", path, obstacle) if obstacle else None


def _identify(check: Check, path: Path, command: str, fix: str) -> Finding:
    head = _head(path)
    if ours := _OUR_SCRIPT.search(head):
        if ours[1] == command:
            return check.ok(f"it is our {command}.py")
        return check.failed(f"{path} is the script for {ours[1]}, not for {command}.", fix)
    is_shell = re.match(r"#!.*\b(ba|da|k|z)?sh\b", head)
    calls_ours = f"{command}.py" in head or "slurm-gcp" in head
    if is_shell and calls_ours and path.name not in _GOOGLES_WRAPPERS:
        return check.unknown(
            f"{path} looks like a wrapper, and what it runs cannot be told.",
            f"See that it runs our {command}.py, and waits for it to return.",
            ("hook-python", "hook-config"),
        )
    return check.failed(f"{path} is another program, not our {command}.py.", fix)


def _head(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(2**16)


def _python(user: SlurmUser, interpreter: list[str]) -> Finding:
    check = Check("hook-python", user.name)
    fix = f"Install with umask 022, and with a Python that {user.name} can run: none under /root."
    program = Path(interpreter[0] if interpreter else "")
    if "python" not in " ".join(interpreter):
        return check.unknown(f"The hooks start through {program}.", "Run one with --help.")
    if obstacle := user.obstacle("x", program):
        return check.failed(f"{user.name} cannot run {program}: {obstacle} is closed or gone.", fix)
    done = user.run([*interpreter, "-B", "-c", "import slurm_gcp.cli.hook"])
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        return check.failed(f"With no environment, {program} says: {last_line}", fix)
    return check.ok("it can load the package with no environment")


def _config_found_by(hook: Path) -> Path | None:
    there = filter(os.path.lexists, places_for(hook))
    return next((Path(os.path.realpath(path)) for path in there), None)


def _same_config(found: Path | None, config_file: Path, hook: Path) -> Finding:
    check = Check("hook-config", config_file.name)
    if found == Path(os.path.realpath(config_file)):
        return check.ok("the hooks find the same file")
    link = shlex.join(["ln", "-sb", str(config_file), str(hook.parent / FILE_NAME)])
    return check.failed(
        f"Slurm passes neither --config nor SLURM_CONFIG_YAML, so the hooks read "
        f"{found or 'no configuration'} instead of {config_file}.",
        f"If this is the one that they should use, run `{link}`.",
    )
