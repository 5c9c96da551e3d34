"""Failures that a test plants in the way of calls."""

import threading
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, get_args

FaultName = Literal[
    "rate_limit",
    "503",
    "forbidden",
    "operation_error",
    "lost_answer",
    "hang",
    "trickle",
    # What a proxy may send in the API's place.
    "html",
    "login_page",
    "redirect",
    "no_content",
]
# Requests that are not API methods. No pattern matches them, only the very word.
ENVELOPES = ("batch", "token")


@dataclass(frozen=True)
class Fault:
    """An error answer of the test's own choosing."""

    status: int
    reason: str
    message: str = "Injected fault"


class Faults:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._planted: list[tuple[str, Fault | FaultName]] = []
        self._cleared = threading.Event()

    def plant(self, pattern: str, faults: tuple[Fault | FaultName, ...]) -> None:
        for fault in faults:
            if not isinstance(fault, Fault) and fault not in get_args(FaultName):
                raise ValueError(f"{fault!r} is neither a Fault nor one of {get_args(FaultName)}")
        with self._lock:
            self._planted += [(pattern, fault) for fault in faults]

    def take(self, method: str, starts_operation: bool = False) -> Fault | FaultName | None:
        with self._lock:
            for index, (pattern, fault) in enumerate(self._planted):
                meant = pattern == method if method in ENVELOPES else fnmatchcase(method, pattern)
                if meant and (starts_operation or fault != "operation_error"):
                    del self._planted[index]
                    return fault
        return None

    def hang(self) -> None:
        self._cleared.wait()

    def clear(self, for_good: bool = False) -> None:
        """Forget the planted faults, and let go of the calls that hang."""
        with self._lock:
            self._planted.clear()
            self._cleared.set()
            if not for_good:
                self._cleared = threading.Event()
