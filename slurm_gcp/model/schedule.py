"""Days of the week and hours of the day, as people write them. Both go by the wall clock."""

import re
from collections.abc import Sequence
from datetime import datetime, tzinfo

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_GROUPS = {"weekdays": "mon-fri", "weekends": "sat-sun", "weekend": "sat-sun", "daily": "mon-sun"}
_DASH = re.compile("[-\N{EN DASH}]")
_MINUTES_A_DAY = 24 * 60


def time_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo  # Slow to import, and every hook loads this module.

    return ZoneInfo(name)


def weekdays(text: str) -> set[int]:
    """Read a day or a range of days, with Monday as 0. Raise ValueError for anything else.

    >>> sorted(weekdays("Fri-Mon")), weekdays("tuesday")
    ([0, 4, 5, 6], {1})
    """
    ends = [_weekday(word) for word in _DASH.split(_GROUPS.get(text.lower(), text), maxsplit=1)]
    return {(ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1)}


def minutes(text: str) -> range:
    """Read a range of hours as minutes after midnight. It may run into the next day.

    >>> minutes("8-18"), minutes("22:30 - 06:00")
    (range(480, 1080), range(1350, 1800))
    """
    start, end = map(_minute, _DASH.split(text))
    if start in (end, _MINUTES_A_DAY):
        raise ValueError(text)
    return range(start, end if end > start else end + _MINUTES_A_DAY)


def covers(days: Sequence[str], hours: Sequence[str], moment: datetime) -> bool:
    """Hours that run past midnight belong to the day on which they start."""
    chosen = {day for text in days or ["daily"] for day in weekdays(text)}
    today, minute = moment.weekday(), moment.hour * 60 + moment.minute
    return any(
        (today in chosen and minute in span)
        or ((today - 1) % 7 in chosen and minute + _MINUTES_A_DAY in span)
        for span in map(minutes, hours or ["0-24"])
    )


def _weekday(word: str) -> int:
    start = word.strip().lower()
    (number,) = (n for n, day in enumerate(_DAYS) if len(start) > 1 and day.startswith(start))
    return number


def _minute(word: str) -> int:
    found = re.fullmatch(r"(\d\d?)(?::([0-5]\d))?", word.strip(), re.ASCII)
    if not found or (minute := int(found[1]) * 60 + int(found[2] or 0)) > _MINUTES_A_DAY:
        raise ValueError(word)
    return minute
