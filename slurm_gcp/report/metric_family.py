"""A metric, before it has its prefix and the cluster's label."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Sample(NamedTuple):
    labels: Mapping[str, str]
    value: float
    suffix: str = ""


class Family(NamedTuple):
    name: str
    help: str
    samples: Iterable[Sample]
    type: str = "gauge"
