"""Creating, losing and deleting VMs in the emulator."""

from datetime import datetime, timezone

import pytest

from tests.sandbox import test_emulator
from tests.sandbox.test_emulator import REGION, A, B, C, F, codes, eventually, names, refusal

cloud, api = test_emulator.cloud, test_emulator.api
STOCKOUT = "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"
TOO_FEW = "VM_MIN_COUNT_NOT_REACHED"
FOREVER = 3600


def per_vm_codes(api, operation, zone=A):
    expression = f"operationGroupId={operation['operationGroupId']} AND operationType=insert"
    children = api.listed("zoneOperations.list", zone=zone, filter=expression)
    return {child["targetLink"].rpartition("/")[2]: codes(child) for child in children}


def progress(operation):
    return operation["instancesBulkInsertOperationMetadata"]["perLocationStatus"][f"zones/{A}"]


def test_properties_are_a_merge_patch_that_leaves_the_template_alone(cloud, api):
    script = {"items": [{"key": "startup-script", "value": "true"}]}
    cloud.add_template("cpu", labels={"kept": "1", "dropped": "1"}, metadata=script)
    role = {"items": [{"key": "role", "value": "compute"}]}
    api.bulk(["patched"], properties={"labels": {"dropped": None, "new": "1"}, "metadata": role})
    api.bulk(["plain"])
    patched, plain = cloud.instances()
    assert (patched["labels"], patched["metadata"]) == ({"kept": "1", "new": "1"}, role)
    assert (plain["labels"], plain["metadata"]) == ({"kept": "1", "dropped": "1"}, script)
    assert patched["networkInterfaces"][0] != plain["networkInterfaces"][0]


@pytest.mark.parametrize(
    ("properties", "complaint"),
    [
        ({"labels": {"Team": "a"}}, "label key"),
        ({"labels": {"team": "a.b"}}, "label value"),
        ({"labels": dict.fromkeys(names(65), "")}, "At most 64"),
        ({"metadata": {"items": [{"key": "a"}, {"key": "a"}]}}, "duplicate"),
        ({"metadata": {"items": [{"key": "a", "value": "x" * 262145}]}}, "at most 262144"),
        ({"metadata": {"items": [{"key": k, "value": "x" * 262144} for k in "ab"]}}, "stay under"),
        ({"disks": []}, "boot disk"),
        ({"machineType": "c2-standard-7"}, "does not exist"),
        ({"machineType": "g2-standard-4"}, "live migration"),
        ({"scheduling": {"provisioningModel": "SPOT"}}, "contradicts"),
        ({"scheduling": {"instanceTerminationAction": "STOP"}}, "limited run time"),
        ({"machineType": "e2-small", "scheduling": {"onHostMaintenance": "TERMINATE"}}, "e2"),
        ({"networkInterfaces": [{"subnetwork": "regions/us-east1/subnetworks/default"}]}, "region"),
        ({"networkInterfaces": [{"subnetwork": f"regions/{REGION}/subnetworks/x"}]}, "be found"),
    ],
)
def test_properties_that_google_would_refuse_are_refused(api, properties, complaint):
    answer = refusal(api.bulk, ["vm"], properties=properties)
    assert answer.startswith("400") and complaint in answer


def test_names_and_counts_are_checked(api):
    assert "regex" in refusal(api.bulk, ["under_score"])
    assert "regex" in refusal(api.bulk, ["x" * 64])
    assert "Must equal" in refusal(api.bulk, names(2), count=3)
    assert "minCount" in refusal(api.bulk, names(2), minCount=3)
    assert "5000" in refusal(api.bulk, names(5001))
    assert refusal(api.bulk, ["vm"], template="missing").startswith("404")


def test_a_stockout_comes_at_once_or_in_the_operation_and_leaves_nothing(cloud, api):
    cloud.exhaust(A, remaining=2)
    assert refusal(api.bulk, names(3)).startswith("503 insufficientCapacity")
    cloud.switches.errors_in_operation = True
    assert codes(api.bulk(names(3))) == [TOO_FEW, STOCKOUT]
    cloud.switches.bare_min_count_error = True
    operation = api.bulk(names(3))
    assert codes(operation) == [TOO_FEW]
    assert per_vm_codes(api, operation) == {name: [STOCKOUT] for name in names(3)}
    assert cloud.created == []
    assert codes(api.bulk(names(2))) == []


def test_reaching_min_count_is_success_whichever_names_are_skipped(cloud, api):
    cloud.exhaust(remaining=1)
    operation = api.bulk(["a", "b"], minCount=1)
    assert (codes(operation), per_vm_codes(api, operation)) == ([], {"a": [], "b": [STOCKOUT]})
    counts = {"targetVmCount": 2, "createdVmCount": 1, "failedToCreateVmCount": 1}
    assert progress(operation) == {"status": "DONE", **counts}

    api("instances.delete", zone=A, instance="a")
    cloud.switches.skips_names_silently = cloud.switches.skips_first_names = True
    assert per_vm_codes(api, api.bulk(["a", "b"], minCount=1)) == {"b": []}
    assert cloud.names() == ["b"]


@pytest.mark.parametrize("boots", [False, True])
def test_a_taken_name_rolls_the_others_back_and_spares_the_leftover(cloud, api, boots):
    cloud.add_instance("vm-0", A)
    leftover, started = cloud.instances(), []
    cloud.on_start = lambda vm: started.append(vm["name"])
    cloud.switches.boots_before_rollback = boots
    operation = api.bulk(names(2))
    assert codes(operation) == [TOO_FEW, "RESOURCE_ALREADY_EXISTS"]
    assert progress(operation)["deletedVmCount"] == 1
    assert cloud.instances() == leftover
    assert [vm["name"] for vm in cloud.deleted] == ["vm-1"]
    assert started == ["vm-1"] * boots


@pytest.mark.parametrize(("checks", "zones"), [(False, {A: 1, B: 1}), (True, {B: 1})])
def test_a_regional_call_may_duplicate_a_name_from_a_sibling_zone(cloud, api, checks, zones):
    cloud.add_instance("vm", B)
    cloud.switches.regional_checks_sibling_zones = checks
    api.bulk(["vm"], zone=None)
    assert cloud.vms_by_zone() == zones


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (None, {B: 5}),
        ({"locations": {f"zones/{F}": {"preference": "ALLOW"}}}, {B: 5}),
        ({"locations": {f"zones/{B}": {"preference": "DENY"}}}, {C: 5}),
        ({"zones": [{"zone": f"zones/{F}"}]}, {F: 5}),
        ({"targetShape": "ANY"}, {A: 1, B: 4}),
        ({"targetShape": "BALANCED"}, {A: 1, B: 2, C: 1, F: 1}),
        (
            {"targetShape": "ANY", "locations": {f"zones/{B}": {"constraints": {"maxCount": 1}}}},
            {A: 1, B: 1, C: 3},
        ),
    ],
)
def test_a_regional_call_follows_its_location_policy(cloud, api, policy, expected):
    cloud.exhaust(A, remaining=1)
    api.bulk(names(5), zone=None, locationPolicy=policy)
    assert cloud.vms_by_zone() == expected


def test_a_regional_call_can_give_up_after_one_zone(cloud, api):
    cloud.exhaust(A)
    cloud.switches.regional_tries_one_zone = True
    assert f"zones/{A}" in refusal(api.bulk, ["vm"], zone=None)


def test_a_shortage_is_only_as_wide_as_it_was_described(cloud, api):
    cloud.add_template("spot", spot=True)
    cloud.exhaust(machine_type="c2-standard-8", model="SPOT")
    assert refusal(api.bulk, ["a"], template="spot").startswith("503")
    api.bulk(["b"])
    api.bulk(["c"], template="spot", properties={"machineType": "n2-standard-8"})
    cloud.restock()
    api.bulk(["d"], template="spot")
    assert cloud.names() == ["b", "c", "d"]


@pytest.mark.parametrize(
    ("metric", "limit", "machine_type", "spot"),
    [
        ("CPUS", 15, "n1-standard-8", False),
        ("CPUS", 15, "e2-standard-8", False),
        ("C2_CPUS", 8, "c2-standard-8", False),
        ("PREEMPTIBLE_CPUS", 8, "c2-standard-8", True),
        ("CPUS_PER_VM_FAMILY", 8, "c4-standard-8", False),
        ("NVIDIA_L4_GPUS", 3, "g2-standard-24", False),
    ],
)
def test_quota_is_used_by_running_vms(cloud, api, metric, limit, machine_type, spot):
    cloud.add_template("cpu", machine_type, spot=spot)
    cloud.set_quota(metric, limit)
    api.bulk(["first"])
    assert f"403 quotaExceeded: Quota '{metric}'" in refusal(api.bulk, ["second"], zone=B)
    cloud.switches.errors_in_operation = True
    cause = api.bulk(["second"])["error"]["errors"][1]
    assert cause["errorDetails"][0]["quotaInfo"]["limit"] == limit
    cloud.stop("first")
    assert codes(api.bulk(["second"])) == []


@pytest.mark.parametrize("machine_type", ["n2-standard-8", "c4-standard-8", "g2-standard-8"])
def test_only_e2_and_n1_count_against_cpus(cloud, api, machine_type):
    cloud.add_template("cpu", machine_type)
    cloud.set_quota("CPUS", 0)
    assert codes(api.bulk(["vm"])) == []


def test_spot_spends_ordinary_quota_where_there_is_no_preemptible_quota(cloud, api):
    cloud.add_template("cpu", "c2-standard-8", spot=True)
    cloud.set_quota("PREEMPTIBLE_CPUS", 0)
    cloud.set_quota("C2_CPUS", 8)
    api.bulk(["first"])
    assert "Quota 'C2_CPUS'" in refusal(api.bulk, ["second"])


def test_an_ai_zone_is_used_only_if_listed_under_zones(cloud, api):
    zone = f"{REGION}-ai1a"
    cloud.set_zones(REGION, [A, zone])
    named = {"locations": {f"zones/{zone}": {"preference": "DENY"}}}
    assert "AI zones" in refusal(api.bulk, ["vm"], zone=None, locationPolicy=named)
    policy = {"locations": {f"zones/{A}": {"preference": "DENY"}}}
    assert "must be allowed" in refusal(api.bulk, ["vm"], zone=None, locationPolicy=policy)
    api.bulk(["vm"], zone=None, locationPolicy=policy | {"zones": [{"zone": f"zones/{zone}"}]})
    assert cloud.vms_by_zone() == {zone: 1}


def test_an_unfinished_insert_shows_as_such(cloud, api):
    cloud.switches.operation_seconds, cloud.switches.wait_returns_early = FOREVER, True
    cloud.switches.first_status = "PENDING"
    operation = api.start_bulk(["vm"])
    assert operation["status"] == "PENDING" and "startTime" not in operation
    assert api.done(operation)["status"] == "RUNNING"
    assert cloud.instance("vm")["status"] == "PROVISIONING"
    cloud.switches.refuses_delete_during_creation = True
    assert "resourceNotReady" in refusal(api, "instances.delete", zone=A, instance="vm")


def test_a_delete_during_creation_waits_its_turn(cloud, api):
    cloud.switches.operation_seconds = 0.2
    creation = api.start_bulk(["vm"])
    deletion = api.done(api("instances.delete", zone=A, instance="vm"))
    assert (codes(api.done(creation)), codes(deletion), cloud.names()) == ([], [], [])


def test_documented_limits_on_bulk_inserts_can_be_enforced(cloud, api):
    cloud.enforce_limits()
    cloud.switches.operation_seconds = FOREVER
    for name in names(10):
        api.start_bulk([name])
    assert refusal(api.start_bulk, ["extra"]).startswith("403 rateLimitExceeded")
    assert cloud.peak_bulk_operations == 10
    cloud.enforce_limits(operations=None, per_second=0)
    assert refusal(api.start_bulk, ["extra"]).startswith("403 rateLimitExceeded")


def test_a_name_stays_taken_while_its_vm_is_being_deleted(cloud, api):
    cloud.add_instance("vm", A)
    cloud.switches.delete_seconds = FOREVER
    api("instances.delete", zone=A, instance="vm")
    assert cloud.instance("vm")["status"] == "STOPPING"
    assert "RESOURCE_ALREADY_EXISTS" in codes(api.bulk(["vm"]))
    assert api("instances.delete", zone=A, instance="vm")["status"] == "RUNNING"
    cloud.switches.refuses_second_delete = True
    assert "resourceNotReady" in refusal(api, "instances.delete", zone=A, instance="vm")


def test_deleting_by_id_never_hits_a_successor_of_the_same_name(cloud, api):
    api.bulk(["vm"])
    old = cloud.instance("vm")["id"]
    assert api("instances.delete", zone=A, instance=old)["targetId"] == old
    api.bulk(["vm"])
    assert refusal(api, "instances.delete", zone=A, instance=old).startswith("404")
    assert cloud.names() == ["vm"]


def test_a_protected_vm_cannot_be_deleted(cloud, api):
    cloud.add_instance("vm", A, deletionProtection=True)
    assert "invalidResourceUsage" in refusal(api, "instances.delete", zone=A, instance="vm")


@pytest.mark.parametrize(("action", "left"), [("STOP", ["TERMINATED"]), ("DELETE", [])])
def test_preemption_follows_the_termination_action_and_leaves_proof(cloud, api, action, left):
    cloud.add_template("cpu", spot=True, scheduling={"instanceTerminationAction": action})
    api.bulk(["vm"])
    expression = f'operationType="compute.instances.preempted" targetId={cloud.created[0]["id"]}'
    assert api.listed("zoneOperations.list", zone=A, filter=expression) == []
    cloud.preempt("vm")
    [event] = api.listed("zoneOperations.list", zone=A, filter=expression)
    assert event["user"] == "system" and event["name"].startswith("systemevent-")
    assert [vm["status"] for vm in cloud.instances()] == left


def test_labels_change_only_with_the_current_fingerprint(cloud, api):
    cloud.add_instance("vm", A, labels={"old": "1"})
    body = {"labels": {"new": "1"}, "labelFingerprint": cloud.instance("vm")["labelFingerprint"]}
    api("instances.setLabels", zone=A, instance="vm", body=body)
    assert cloud.instance("vm")["labels"] == {"new": "1"}
    assert refusal(api, "instances.setLabels", zone=A, instance="vm", body=body).startswith("412")


def test_the_console_can_be_read_from_its_end_while_the_vm_runs(cloud, api):
    cloud.add_instance("vm", A)
    cloud.write_console("vm", "booting\n")
    cloud.write_console("vm", "failed\n")
    tail = api("instances.getSerialPortOutput", zone=A, instance="vm", start=-7)
    assert (tail["contents"], tail["start"], tail["next"]) == ("failed\n", "8", "15")
    cloud.stop("vm")
    assert "NotReady" in refusal(api, "instances.getSerialPortOutput", zone=A, instance="vm")


def test_announced_maintenance_can_be_started_early_once(cloud, api):
    cloud.add_instance("vm", A)
    start = datetime(2030, 1, 2, tzinfo=timezone.utc)
    cloud.announce_maintenance("vm", start, start.timestamp() + 3600)
    api("instances.performMaintenance", zone=A, instance="vm")
    upcoming = api("instances.get", zone=A, instance="vm")["resourceStatus"]["upcomingMaintenance"]
    assert upcoming["maintenanceStatus"] == "ONGOING"
    assert upcoming["windowEndTime"] == "2030-01-02T01:00:00.000000Z"
    assert "no reschedulable" in refusal(api, "instances.performMaintenance", zone=A, instance="vm")
    cloud.end_maintenance("vm")
    assert cloud.instance("vm")["resourceStatus"] == {}


def test_a_listener_hears_of_a_vm_that_boots_later(cloud, api):
    started = []
    cloud.on_start, cloud.switches.operation_seconds = started.append, 0.05
    api.start_bulk(["vm"])
    eventually(lambda: started)
    assert started == cloud.instances()


def test_a_vm_is_running_before_it_has_booted(cloud, api):
    started = []
    cloud.on_start = lambda vm: started.append(vm["name"])
    cloud.set_durations(insert=0, boot=FOREVER, delete=0)
    api.bulk(["slow"])
    cloud.set_durations(insert=0, boot=0.05, delete=0)
    api.bulk(["quick"])
    eventually(lambda: started)
    assert (started, cloud.instance("slow")["status"]) == (["quick"], "RUNNING")


def test_a_vm_that_is_deleted_while_it_boots_never_starts(cloud, api):
    started = []
    cloud.on_start = lambda vm: started.append(vm["name"])
    cloud.set_durations(insert=0, boot=2, delete=FOREVER)
    api.bulk(["deleted"])
    api("instances.delete", zone=A, instance="deleted")
    api.bulk(["kept"])
    eventually(lambda: started)
    assert started == ["kept"]


def test_a_stockout_takes_as_long_as_an_insert(cloud, api):
    cloud.set_durations(insert=FOREVER, boot=0, delete=0)
    cloud.switches.wait_returns_early = True
    cloud.exhaust()
    assert api.done(api.start_bulk(["vm"]))["status"] == "RUNNING"


@pytest.mark.parametrize(("lowers", "created"), [(False, 1), (True, None)])
def test_a_rollback_may_still_count_its_vms_as_created(cloud, api, lowers, created):
    cloud.exhaust(remaining=1)
    cloud.switches.boots_before_rollback = True
    cloud.switches.rollback_lowers_created_count = lowers
    cloud.switches.first_status = "DONE"
    operation = api.start_bulk(names(2))
    assert codes(operation) == [TOO_FEW, STOCKOUT]
    assert progress(operation).get("createdVmCount") == created
    assert codes(api.bulk(["fits"])) == []


def test_flex_start_needs_a_run_time_and_may_be_refused_in_bulk(cloud, api):
    scheduling = {
        "provisioningModel": "FLEX_START",
        "onHostMaintenance": "TERMINATE",
        "instanceTerminationAction": "DELETE",
    }
    assert "maxRunDuration" in refusal(api.bulk, ["a"], properties={"scheduling": scheduling})
    scheduling["maxRunDuration"] = {"seconds": 600}
    assert codes(api.bulk(["a"], properties={"scheduling": scheduling})) == []
    cloud.switches.bulk_accepts_flex_start = False
    assert "Not for bulk" in refusal(api.bulk, ["b"], properties={"scheduling": scheduling})


def test_a_service_account_that_may_not_be_used_fails_the_operation(cloud, api):
    cloud.add_template("cpu", serviceAccounts=[{"email": "vm@demo.iam.gserviceaccount.com"}])
    cloud.deny("iam.serviceAccounts.actAs")
    assert codes(api.bulk(["vm"])) == [TOO_FEW, "SERVICE_ACCOUNT_ACCESS_DENIED"]
