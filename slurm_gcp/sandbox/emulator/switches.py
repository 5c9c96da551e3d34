"""What a test may change about the emulator's behaviour."""

from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True)
class Switches:
    """Timing, limits, and both sides of what Google's documentation leaves open."""

    latency: float = 0  # seconds per HTTP request; a batch is one request
    operation_seconds: float = 0
    insert_seconds: float | None = None  # until a VM is RUNNING; None means operation_seconds
    boot_seconds: float = 0  # from RUNNING until `on_start` hears of it
    delete_seconds: float | None = None  # for deleting a VM; None means operation_seconds
    page_size: int = 500
    max_bulk_operations: int | None = None
    max_bulk_requests_per_second: int | None = None
    max_single_operations: int | None = None
    max_vms_being_created: int | None = None
    token_required: bool = False
    # What the caller's token was issued for. A VM's default access scopes give "none".
    compute_scope: Literal["full", "read-only", "none"] = "full"
    gzips_and_chunks: bool = False  # answers, as Google's front end does

    # Bulk inserts
    errors_in_operation: bool = False  # a stockout or quota error is not in the HTTP answer
    regional_tries_one_zone: bool = False  # the first permitted one, with capacity or without
    regional_checks_sibling_zones: bool = False  # for names that are taken
    skips_names_silently: bool = False  # a name beyond capacity gets no operation of its own
    skips_first_names: bool = False  # rather than the last ones
    bare_min_count_error: bool = False  # the cause is only in the per-VM operations
    boots_before_rollback: bool = False
    rollback_lowers_created_count: bool = False
    empty_list_clears_template: bool = True
    bulk_accepts_regional_template: bool = True
    bulk_accepts_flex_start: bool = True
    policy_needs_one_zone: bool = True
    null_clears_template: bool = True  # at any depth
    not_in_regional_scope: tuple[str, ...] = ()  # the starts of machine types' names
    instance_flexibility: Literal["every rank", "first rank only", "refused"] = "every rank"

    # Machine series and flex-start
    refuses_unsold_models: bool = False  # such as flex-start with no GPU, or a standard A4
    v1_takes_named_resize_requests: bool = True

    # Groups
    links_unmade_members: bool = True  # in a regional group, before it has chosen their zone

    # TPUs
    tpu_quota_in_operation: bool = False  # rather than an HTTP 429
    failed_tpu_stays: bool = False  # one that met a stockout keeps its name until it is deleted

    # Reports of faulty hosts
    report_seconds: float | None = None  # None means operation_seconds
    report_errors_in_operation: bool = False  # rather than in the HTTP answer
    throttles_reports: bool = False
    status_after_report: Literal["RUNNING", "REPAIRING", "TERMINATED"] = "RUNNING"

    # Operations
    repeated_request_runs_again: bool = False  # rather than returning the original operation
    first_status: Literal["PENDING", "RUNNING", "DONE"] = "RUNNING"  # DONE only once it is
    wait_returns_early: bool = False
    refuses_delete_during_creation: bool = False  # rather than queueing it
    refuses_second_delete: bool = False
    throttles_operation_scans: bool = False  # a listing filtered by operationGroupId

    # Answers
    empty_pages: bool = False  # an empty page with a token comes before each real one
    partial_by_default: bool = False  # an aggregated list leaves out a silent zone, unasked
    unreachables_listed: bool = True  # otherwise only the zone's warning tells
    reverses_batch_answers: bool = False
    v1_drops_beta_fields: bool = False  # rather than refusing them

    @property
    def seconds_to_insert(self) -> float:
        return self.operation_seconds if self.insert_seconds is None else self.insert_seconds
