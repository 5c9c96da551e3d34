import json
from pathlib import Path

import pytest

from slurm_gcp.gce.errors import from_answer, from_operation
from slurm_gcp.model import errors

CASES = json.loads((Path(__file__).parents[1] / "cases/google-errors.json").read_text())["cases"]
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
        (400, "badRequest", "words", errors.Invalid),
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


def reported(name):
    case = next(case for case in CASES if case["id"] == name)
    if case["where"] == "operation":
        return from_operation(case["body"])
    return from_answer(case["http_status"], json.dumps(case["body"]).encode())


@pytest.mark.parametrize(("name", "kind"), [(case["id"], case["right_class"]) for case in CASES])
def test_errors_from_public_reports_get_their_class(name, kind):
    error = reported(name)
    assert error.kind == kind
    assert not isinstance(error, errors.Unrecognised)


def test_only_a_quota_of_one_zone_names_a_zone():
    assert reported("quota-zonal").zone == "us-central1-a"
    assert reported("quota-up-front").zone is reported("quota-global").zone is None
    words = "Quota 'HDB_TOTAL_GB' exceeded.  Limit: 500.0 in zone us-east1-b."
    assert answer(403, "quotaExceeded", words).zone == "us-east1-b"


def test_a_missing_scope_is_not_taken_for_a_missing_permission():
    error = reported("scopes-insufficient")
    assert type(error) is errors.MissingScope and "authentication scopes" in str(error)


def test_an_unknown_code_keeps_its_code_and_words_whatever_the_summarys_status():
    entries = {"code": "VM_MIN_COUNT_NOT_REACHED"}, {"code": "HOST_ASLEEP", "message": "Zzz."}
    for error in (operation(503, *entries), answer(400, "HOST_ASLEEP", "Zzz.")):
        assert (type(error), str(error)) == (errors.Unrecognised, "HOST_ASLEEP: Zzz.")
