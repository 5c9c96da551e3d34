import json

import pytest

from slurm_gcp.gce.errors import from_answer, from_operation
from slurm_gcp.model import errors

QUOTA = "Quota 'C2_CPUS' exceeded.  Limit: 12.0 in region us-central1."


def answer(status, reason, message="words", **more):
    body = {"error": {"message": message, "errors": [{"reason": reason}], **more}}
    return from_answer(status, json.dumps(body).encode())


def operation(status, *entries):
    return from_operation({"httpErrorStatusCode": status, "error": {"errors": list(entries)}})


@pytest.mark.parametrize(
    ("status", "reason", "message", "kind"),
    [
        (503, "insufficientCapacity", "words", errors.Stockout),
        (503, "backendError", "no capacity", errors.Transient),
        (403, "rateLimitExceeded", "Quota exceeded for quota metric 'Reads'", errors.Throttled),
        (403, "RATE_LIMIT_EXCEEDED", "words", errors.Throttled),
        (403, "quotaExceeded", QUOTA, errors.QuotaExceeded),
        (429, "quotaExceeded", QUOTA, errors.QuotaExceeded),
        (429, "somethingNew", "words", errors.Throttled),
        (403, "forbidden", "words", errors.Forbidden),
        (400, "resourceNotReady", "words", errors.Transient),
        (400, "somethingNew", "words", errors.Invalid),
        (
            412,
            "conditionNotMet",
            "Reservation r does not have sufficient capacity",
            errors.Stockout,
        ),
        (400, "invalid", "No available resources in specified reservations", errors.Invalid),
    ],
)
def test_an_answer_is_classified_by_status_and_code_and_keeps_its_words(
    status, reason, message, kind
):
    error = answer(status, reason, message)
    assert (type(error), str(error)) == (kind, " ".join(message.split()))


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b'{"error": "x"}', b"\xff"])
def test_a_proxys_404_does_not_say_that_a_vm_is_gone(body):
    assert type(from_answer(404, body)) is errors.Invalid
    assert type(from_answer(502, body)) is errors.Transient


def test_the_cause_outranks_the_summary_and_names_its_zone():
    details = [{"errorInfo": {"metadatas": {"zone": "us-central1-a"}}}]
    error = operation(
        503,
        {"code": "VM_MIN_COUNT_NOT_REACHED"},
        {"code": "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", "errorDetails": details},
    )
    assert (type(error), error.zone) == (errors.Stockout, "us-central1-a")


def test_a_quota_error_gives_its_metric_and_limit():
    error = operation(403, {"code": "QUOTA_EXCEEDED", "message": QUOTA})
    assert (error.metric, error.limit) == ("C2_CPUS", 12)


def test_an_operation_fails_by_its_errors_or_its_status_and_not_by_an_empty_field():
    assert from_operation({"error": {}}) is None
    assert type(from_operation({"httpErrorStatusCode": 503})) is errors.Transient
