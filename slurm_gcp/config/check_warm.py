"""The schedules of a nodeset's spares."""

from slurm_gcp.config.problem import Problem, quoted
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.schedule import minutes, time_zone, weekdays


def check_warm(nodeset: Nodeset, warnings: list[Problem]) -> None:
    for index, entry in enumerate(nodeset.warm):
        here = ("nodeset", nodeset.nodeset_name, "warm", index)
        zones = (entry.timezone,) if entry.timezone else ()
        for key, texts, read, form in (
            ("days", entry.days, weekdays, "a day or a range of days, such as mon-fri"),
            ("hours", entry.hours, minutes, "a range of hours, such as 08:00-18:00"),
            ("timezone", zones, time_zone, "a time zone that this host knows, such as Europe/Oslo"),
        ):
            for text in texts:
                try:
                    read(text)
                except (ValueError, LookupError, OSError):
                    raise Problem((*here, key), f"{quoted(text)} is not {form}.") from None
        if entry.spare > nodeset.size:
            message = f"{entry.spare} is more than the nodeset has, so all {nodeset.size} stay up."
            warnings.append(Problem((*here, "spare"), message))
