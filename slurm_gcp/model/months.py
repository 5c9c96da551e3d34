"""Calendar dates as moments, in the controller's time zone."""

from datetime import date, datetime, time, timedelta


def start_of(day: date) -> float:
    return datetime.combine(day, time()).timestamp()


def month_of(moment: float) -> tuple[float, float]:
    """Return the start of its month, and the start of the next."""
    first = date.fromtimestamp(moment).replace(day=1)
    return start_of(first), start_of((first + timedelta(days=31)).replace(day=1))
