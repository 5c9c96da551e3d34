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
    MissingScope,
    NotFound,
    Preempted,
    QuotaExceeded,
    Stockout,
    Throttled,
    Transient,
    Unexplained,
    Unrecognised,
)
from slurm_gcp.model.text import one_line

# An HTTP answer spells a code in camelCase and an operation in UPPER_SNAKE. Both fold to these.
_BY_CODE: dict[str, type[CloudError]] = {
    "insufficientcapacity": Stockout,
    "zoneresourcepoolexhausted": Stockout,
    "zoneresourcepoolexhaustedwithdetails": Stockout,
    "resourcepoolexhausted": Stockout,
    "preempted": Preempted,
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
    "permissionserror": Forbidden,
    "serviceaccountaccessdenied": Forbidden,
    "insufficientpermissions": MissingScope,
    "accesstokenscopeinsufficient": MissingScope,
    # Like a quota: it holds for the whole region, and a smaller request may fit.
    "ipspaceexhausted": QuotaExceeded,
    "ipspaceexhaustedwithdetails": QuotaExceeded,
    "unsupportedoperation": Invalid,
    "conditionnotmet": Invalid,
    "badrequest": Invalid,
    "invalid": Invalid,
    "invalidfieldvalue": Invalid,
    "invalidresourceusage": Invalid,
    "invalidusage": Invalid,
    "parseerror": Invalid,
    "required": Invalid,
}
_BY_STATUS: dict[int, type[CloudError]] = {
    401: Forbidden,
    403: Forbidden,
    404: NotFound,
    408: Transient,
    409: AlreadyExists,
    429: Throttled,
}
# These come under codes that also carry real mistakes, so only their words tell them.
_BY_WORDS: dict[str, type[CloudError]] = {
    r"failed to start due to preemption": Preempted,
    r"do(es)? not (currently )?have (available|enough|sufficient) (resources|capacity)": Stockout,
    r"requires reservation to be in READY state": Stockout,
    r"no more capacity in the zone|Insufficient reserved capacity": Stockout,
    r"while in state PREEMPTED": Preempted,
    r"Quota limit '\w*TPU\w*' has been exceeded": QuotaExceeded,
}
# The TPU API's operations give a gRPC code. These are the HTTP statuses that they stand for.
_STATUS_OF_GRPC = {3: 400, 5: 404, 6: 409, 7: 403, 9: 400, 11: 400, 16: 401}
_RESOURCE_EXHAUSTED = 8
_QUOTA = re.compile(r"Quota '?(\w+)'? exceeded\.?(?:\s+Limit: (\d+(?:\.\d+)?))?", re.IGNORECASE)
_QUOTA_ZONE = re.compile(r"Limit: [\d.]+ in zone '?([a-z0-9-]+)")
_ZONE = re.compile(r"zone(?:s/| '?)([a-z]+-[a-z]+\d+-[a-z0-9]+)")
# Of several errors, the one to act on is the one that no other attempt would get round.
# A preemption comes before a plain stockout, because it leaves a VM to be deleted.
_URGENCY = (AlreadyExists, Invalid, QuotaExceeded, Preempted, Stockout, Transient, CloudError)
_LONGEST_MESSAGE = 1000


def from_answer(status: int, content: bytes) -> CloudError:
    """Classify an HTTP error."""
    try:
        error = json.loads(content)["error"]
        entries = [{"message": error.get("message"), **entry} for entry in error.get("errors", ())]
        details = [_fold(detail.get("reason", "")) for detail in error.get("details", ())]
        entries = entries or [{"message": error.get("message")}]
        kinds = {_BY_CODE.get(reason) for reason in details}
        if Throttled in kinds:
            entries[0]["reason"] = "rateLimitExceeded"
        if MissingScope in kinds or entries[0].get("reason") == "insufficientPermissions":
            # The entry says only "Insufficient Permission", which points at the role.
            entries = [{"reason": "insufficientPermissions", "message": error.get("message")}]
        return most_urgent(_classify(entry.get("reason", ""), entry, status) for entry in entries)
    except (ValueError, LookupError, TypeError, AttributeError):
        return foreign(status)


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
    if any(_BY_CODE.get(_fold(entry.get("code", ""))) is Unexplained for entry in entries):
        status = 400  # The status may be the summary's, which says nothing about the cause.
    return most_urgent(_classify(entry.get("code", ""), entry, status) for entry in entries)


def from_status(error: Json) -> CloudError:
    """Classify the error of one of the TPU API's operations."""
    number, words = error.get("code", 0), str(error.get("message", ""))
    if number == _RESOURCE_EXHAUSTED:
        code = "QUOTA_EXCEEDED" if "quota" in words.lower() else "RESOURCE_POOL_EXHAUSTED"
        return _classify(code, error, 400)
    status = _STATUS_OF_GRPC.get(number, 500)
    return _classify("invalid" if status == 400 else "", error, status)


def most_urgent(errors: Iterable[CloudError]) -> CloudError:
    def urgency(error: CloudError) -> tuple[bool, int]:
        rank = next(rank for rank, kind in enumerate(_URGENCY) if isinstance(error, kind))
        return isinstance(error, Unexplained), rank

    return min(errors, key=urgency)


def _fold(code: str) -> str:
    return code.replace("_", "").lower()


def _classify(code: str, entry: Json, status: int) -> CloudError:
    details: Json = {
        key: v for detail in entry.get("errorDetails", ()) for key, v in detail.items()
    }
    words = entry.get("message") or details.get("localizedMessage", {}).get("message")
    message = one_line(str(words or code or f"HTTP {status}"), _LONGEST_MESSAGE)
    default = Transient if status >= 500 else _BY_STATUS.get(status, Unrecognised)
    kind = _BY_CODE.get(_fold(code), default)
    told = (named for words, named in _BY_WORDS.items() if re.search(words, message, re.IGNORECASE))
    kind = next(told, kind)
    if kind is Unrecognised and code and code not in message:
        message = f"{code}: {message}"
    if kind is QuotaExceeded:
        return _quota(message, code, details.get("quotaInfo", {}))
    named = _ZONE.search(message)
    zone = details.get("errorInfo", {}).get("metadatas", {}).get("zone") or (named and named[1])
    return kind(message, code=code, zone=zone or None)


def _quota(message: str, code: str, info: Json) -> QuotaExceeded:
    words = _QUOTA.search(message)
    metric = words[1] if words else info.get("metricName", "").rpartition("/")[2].upper()
    limit = info.get("limit", words[2] if words else None)
    in_zone = _QUOTA_ZONE.search(message)
    return QuotaExceeded(
        message,
        code=code,
        zone=info.get("dimensions", {}).get("zone") or (in_zone[1] if in_zone else None),
        metric=metric,
        limit=None if limit is None else float(limit),
    )
