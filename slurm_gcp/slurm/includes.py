"""The Include lines by which a site's files lead to ours. The site adds them itself."""

from pathlib import Path
from typing import NamedTuple

from slurm_gcp.model.errors import UsageError
from slurm_gcp.slurm import site_conf
from slurm_gcp.slurm.conf_file import Setting, SlurmConf

_LOCALHOST = (
    "Slurm takes any node that follows a lone NodeName=localhost for that same node, and "
    "slurmctld does not start."
)


class IncludeLine(NamedTuple):
    file: Path
    line: str
    present: bool
    # The number of the line above which it goes, or None for the end.
    before_line: int | None = None

    @property
    def advice(self) -> str:
        if self.before_line:
            return (
                f"{_LOCALHOST} So add this line above {self.file}:{self.before_line}: {self.line}"
            )
        return f"Add this line at the end of {self.file}: {self.line}"

    def added_to(self, text: str) -> str:
        lines = text.split("\n")
        lines.insert(self.before_line - 1 if self.before_line else len(lines), self.line)
        return "\n".join(lines) + "\n"


def of_file(theirs: SlurmConf, ours: Path) -> IncludeLine:
    beside = site_conf.same_file(theirs.path.parent, ours.parent)
    # A link lets configless nodes have a file from another folder.
    linked = site_conf.same_file(theirs.path.with_name(ours.name), ours)
    line = f"Include {ours.name if beside or linked else ours}"
    return IncludeLine(theirs.path, line, site_conf.includes(theirs, ours))


def of_cloud_conf(conf: SlurmConf, ours: Path) -> IncludeLine:
    include = of_file(conf, ours)
    first = _nodes_lines(site_conf.without(conf, ours))[:1]
    if include.present or not first or first[0].value != "localhost":
        return include
    return include._replace(file=first[0].file, before_line=first[0].line)


def refuse_after_localhost(conf: SlurmConf, ours: Path) -> None:
    """`conf` is the whole of slurm.conf, as it will be."""
    lines = _nodes_lines(conf)
    if (
        len(lines) > 1
        and lines[0].value == "localhost"
        and site_conf.same_file(lines[1].file, ours)
    ):
        raise UsageError(
            f"{site_conf.where(lines[0])}: {_LOCALHOST} Move the Include of cloud.conf above this "
            "line."
        )


def _nodes_lines(conf: SlurmConf) -> list[Setting]:
    return [setting for setting in conf.find("NodeName") if setting.value.upper() != "DEFAULT"]
