"""Reading the command lines of Slurm's programs."""

import getopt
import re

from slurm_gcp.slurm import hostlist
from tests.simulation.slurm.records import NotModelled


def options(arguments, *long_only, **long_by_letter):
    """Return the options by long name, and the other words. A name ending in = takes a value."""
    letters = "".join(c + ":" * name.endswith("=") for c, name in long_by_letter.items())
    try:
        pairs, rest = getopt.gnu_getopt(arguments, letters, [*long_only, *long_by_letter.values()])
    except getopt.GetoptError as error:
        raise NotModelled(str(error)) from None
    names = {f"-{letter}": name.rstrip("=") for letter, name in long_by_letter.items()}
    return {names.get(flag, flag[2:]): value for flag, value in pairs}, rest


def job_names(text):
    return re.findall(r"[^,\[]+(?:\[[^\]]*\])?", text)


def task_numbers(text):
    return [int(name[1:]) for name in hostlist.expand(f"t[{text.strip('[]')}]")]


def jobs_named(slurm, name, *, any_component=False):
    """Return the jobs that 7, 7_3, 7_[1-3] or 7+1 stands for."""
    number, mark, part = re.fullmatch(r"(\d+)([_+]?)(.*)", name).groups()
    number = int(number)
    if mark == "_":
        tasks = set(task_numbers(part))
        return [job for job in slurm.jobs if job.array_id == number and job.task in tasks]
    whole = [job for job in slurm.jobs if job.components and job.components[0].id == number]
    if mark == "+" and not any_component:
        return [job for job in whole if job.handle == name]
    return whole or [job for job in slurm.jobs if number in (job.id, job.array_id)]


def moment(slurm, text):
    if text.startswith("uts"):
        return int(text[3:])
    if ahead := re.fullmatch(r"now(?:\+(\d+))?", text):
        return slurm.now + int(ahead[1] or 0)
    raise NotModelled(f"the time {text!r}")
