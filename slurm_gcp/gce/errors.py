"""The one table from Compute Engine's statuses and codes to our error types."""

import json
import re
from collections.abc import Iterable

from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import (
    AlreadyExists,
    CloudError,
    Forbidden,
    InUse,
    Invalid,
    NotFound,
    QuotaExceeded,
    Stockout,
    Throttled,
    Transient,
    Unexplained,
)
from slurm_gcp.model.text import one_line

# An HTTP answer spells a code in camelCase and an operation in UPPER_SNAKE. Both fold to these.
_BY_CODE: dict[str, type[CloudError]] = {
    "insufficientcapacity": Stockout,
    "zoneresourcepoolexhausted": Stockout,
    "zoneresourcepoolexhaustedwithdetails": Stockout,
    "resourcepoolexhausted": Stockout,
    "vmmincountnotreached": Unexplained,
    "quotaexceeded": QuotaExceeded,
    "ratelimitexceeded": Throttled,
    "userratelimitexceeded": Throttled,
    "resourceoperationrateexceeded": Throttled,
    "concurrentoperationsquotaexceeded": Throttled,
    "backenderror": Transient,
    "internalerror": Transient,
    "resourcenotready": Transient,
    "alreadyexists": AlreadyExists,
    "resourcealreadyexists": AlreadyExists,
    "notfound": NotFound,
    "resourcenotfound": NotFound,
    "resourceinusebyanotherresource": InUse,
    "forbidden": Forbidden,
    "serviceaccountaccessdenied": Forbidden,
    # Like a quota: it holds for the whole region, and a smaller request may fit.
    "ipspaceexhausted": QuotaExceeded,
    "ipspaceexhaustedwithdetails": QuotaExceeded,
    "unsupportedoperation": Invalid,
    "conditionnotmet": Invalid,
}
_BY_STATUS: dict[int, type[CloudError]] = {
    401: Forbidden,
    403: Forbidden,
    404: NotFound,
    408: Transient,
    409: AlreadyExists,
    429: Throttled,
}
# A full reservation has no code of its own.
_RESERVATION_FULL = re.compile(
    r"reservation.{0,200} (does|do) not have (available resources|sufficient capacity)"
    r"|requires reservation to be in READY state",
    re.IGNORECASE,
)
_QUOTA = re.compile(r"Quota '?(\w+)'? exceeded\.?(?:\s+Limit: (\d+(?:\.\d+)?))?", re.IGNORECASE)
_ZONE = re.compile(r"zone(?:s/| '?)([a-z]+-[a-z]+\d+-[a-z0-9]+)")
# Of several errors, the one to act on is the one that no other attempt would get round.
_URGENCY = (AlreadyExists, Invalid, QuotaExceeded, Stockout, Transient, CloudError)
_LONGEST_MESSAGE = 1000


def from_answer(status: int, content: bytes) -> CloudError:
    """Classify an HTTP error."""
    try:
        error = json.loads(content)["error"]
        entries = [{"message": error.get("message"), **each} for each in error.get("errors", ())]
        details = [_fold(each.get("reason", "")) for each in error.get("details", ())]
        entries = entries or [{"message": error.get("message")}]
    except (ValueError, LookupError, TypeError, AttributeError):
        return foreign(status)
    if any(_BY_CODE.get(reason) is Throttled for reason in details):
        entries[0]["reason"] = "rateLimitExceeded"
    return most_urgent(_classify(each.get("reason", ""), each, status) for each in entries)


def foreign(status: int = 200) -> CloudError:
    """Classify a proxy's page. Its 404 or 409 says nothing about the resource."""
    kind = Invalid if is_refusal(status) else Transient
    message = f"HTTP {status}, with an answer that is not Compute Engine's; is a proxy in the way?"
    return kind(message, code=str(status))


def is_refusal(status: int) -> bool:
    """Whether asking again would get the same answer."""
    return 400 <= status < 500 and status not in (408, 429)


def from_operation(operation: Json) -> CloudError | None:
    """Classify a finished operation's error, if it has one."""
    entries = operation.get("error", {}).get("errors")
    status = int(operation.get("httpErrorStatusCode", 400 if entries else 200))
    if not entries and status < 400:
        return None
    entries = entries or [{"message": operation.get("httpErrorMessage")}]
    return most_urgent(_classify(each.get("code", ""), each, status) for each in entries)


def most_urgent(errors: Iterable[CloudError]) -> CloudError:
    def urgency(error: CloudError) -> tuple[bool, int]:
        rank = next(rank for rank, kind in enumerate(_URGENCY) if isinstance(error, kind))
        return isinstance(error, Unexplained), rank

    return min(errors, key=urgency)


def _fold(code: str) -> str:
    return code.replace("_", "").lower()


def _classify(code: str, entry: Json, status: int) -> CloudError:
    details: Json = {key: v for each in entry.get("errorDetails", ()) for key, v in each.items()}
    words = entry.get("message") or details.get("localizedMessage", {}).get("message")
    message = one_line(str(words or code or f"HTTP {status}"), _LONGEST_MESSAGE)
    default = Transient if status >= 500 else _BY_STATUS.get(status, Invalid)
    kind = _BY_CODE.get(_fold(code), default)
    if _RESERVATION_FULL.search(message):
        kind = Stockout
    if kind is QuotaExceeded:
        return _quota(message, code, details.get("quotaInfo", {}))
    named = _ZONE.search(message)
    zone = details.get("errorInfo", {}).get("metadatas", {}).get("zone") or (named and named[1])
    return kind(message, code=code, zone=zone or None)


def _quota(message: str, code: str, info: Json) -> QuotaExceeded:
    words = _QUOTA.search(message)
    metric = words[1] if words else info.get("metricName", "").rpartition("/")[2].upper()
    limit = info.get("limit", words[2] if words else None)
    return QuotaExceeded(
        message, code=code, metric=metric, limit=None if limit is None else float(limit)
    )
