"""The emulator's wire behaviour, seen through Google's own client."""

import http.client
import json
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import httplib2
import pytest
from google.auth.exceptions import RefreshError
from google.oauth2 import service_account
from google_auth_httplib2 import AuthorizedHttp
from googleapiclient.discovery import build_from_document
from googleapiclient.discovery_cache import get_static_doc
from googleapiclient.errors import HttpError

from slurm_gcp.sandbox.emulator import Emulator, Fault

REGION = "us-central1"
A, B, C, F = (f"{REGION}-{letter}" for letter in "abcf")


@cache
def discovery(version):
    return json.loads(get_static_doc("compute", version))


def connection(timeout=60):
    return httplib2.Http(timeout=timeout, proxy_info=None)


class Client:
    """Google's client, pointed at an emulator."""

    def __init__(self, cloud, version="v1", http=None):
        document = discovery(version) | {"rootUrl": f"{cloud.url}/"}
        self.service = build_from_document(document, http=http or connection())
        self._resource = cache(lambda name: getattr(self.service, name)())

    def request(self, method, **params):
        resource, verb = method.split(".")
        return getattr(self._resource(resource), verb)(**{"project": "demo", **params})

    def __call__(self, method, **params):
        return self.request(method, **params).execute()

    def done(self, operation):
        scope = "zone" if "zone" in operation else "region"
        where = {scope: operation[scope].rpartition("/")[2]}
        return self(f"{scope}Operations.wait", operation=operation["name"], **where)

    def start_bulk(self, names, zone=A, template="cpu", request_id=None, properties=None, **body):
        body |= {
            "perInstanceProperties": {name: {} for name in names},
            "sourceInstanceTemplate": f"global/instanceTemplates/{template}",
            "instanceProperties": properties,
        }
        if zone:
            return self("instances.bulkInsert", zone=zone, body=body, requestId=request_id)
        return self("regionInstances.bulkInsert", region=REGION, body=body, requestId=request_id)

    def bulk(self, *args, **kwargs):
        return self.done(self.start_bulk(*args, **kwargs))

    def pages(self, method, **params):
        resource, verb = method.split(".")
        request = self.request(method, **params)
        while request:
            yield (page := request.execute())
            request = getattr(self._resource(resource), f"{verb}_next")(request, page)

    def listed(self, method="instances.list", **params):
        return [item for page in self.pages(method, **params) for item in page.get("items", [])]


def refusal(call, *args, **kwargs):
    """Return "STATUS REASON: MESSAGE" for a call that must fail."""
    with pytest.raises(HttpError) as caught:
        call(*args, **kwargs)
    error = json.loads(caught.value.content)["error"]
    return f"{caught.value.resp.status} {error['errors'][0]['reason']}: {error['message']}"


def codes(operation):
    return [entry["code"] for entry in operation.get("error", {}).get("errors", [])]


def names(count, prefix="vm"):
    return [f"{prefix}-{index}" for index in range(count)]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def cloud():
    with Emulator() as emulator:
        emulator.add_template("cpu")
        yield emulator


@pytest.fixture
def api(cloud):
    return Client(cloud)


@pytest.fixture
def beta(cloud):
    return Client(cloud, "beta")


def raw(cloud, verb, target, body=None, headers=None):
    link = http.client.HTTPConnection(cloud.url.removeprefix("http://"), timeout=60)
    link.request(verb, target, body, headers or {})
    answer = link.getresponse()
    return answer.status, answer.read().decode()


@pytest.mark.parametrize(
    ("properties", "complaint"),
    [
        ({"lables": {}}, 'Unknown name "lables"'),
        ({"labels": ["a"]}, "Expected object"),
        ({"labels": {"job": 7}}, "Expected string"),
        ({"canIpForward": "yes"}, "Expected boolean"),
        ({"scheduling": {"provisioningModel": "CHEAP"}}, "Expected one of"),
        ({"scheduling": {"minNodeCpus": 2**31}}, "Expected int32"),
        ({"scheduling": {"maintenanceInterval": "PERIODIC"}}, "maintenanceInterval"),
    ],
)
def test_a_body_outside_the_discovery_document_is_refused(cloud, api, properties, complaint):
    answer = refusal(api.bulk, ["vm"], properties=properties)
    assert answer.startswith("400 invalid") and complaint in answer
    assert cloud.created == []


def test_beta_fields_and_links_show_only_on_beta(api, beta):
    beta.bulk(["vm"], properties={"scheduling": {"maintenance_interval": "PERIODIC"}})
    new, old = (client("instances.get", zone=A, instance="vm") for client in (beta, api))
    assert new["scheduling"] == old["scheduling"] | {"maintenanceInterval": "PERIODIC"}
    assert "maintenanceInterval" not in old["scheduling"]
    assert new["zone"] == f"https://www.googleapis.com/compute/beta/projects/demo/zones/{A}"
    assert old["zone"] == f"https://www.googleapis.com/compute/v1/projects/demo/zones/{A}"


def test_v1_can_drop_beta_fields_silently(cloud, api):
    cloud.switches.v1_drops_beta_fields = True
    api.bulk(["vm"], properties={"scheduling": {"maintenanceInterval": "PERIODIC"}})
    assert "maintenanceInterval" not in cloud.instance("vm")["scheduling"]


@pytest.mark.parametrize(
    "query",
    [
        "colour=red",
        "maxResults=many",
        "maxResults=501",
        "pageToken=zzz",
        "fields=items(nmae)",
        "fields=items(name",
        "fields=items(name)status",
        "filter=nmae%3Dx",
        "filter=(name%3Dx",
        "filter=name%3Dx%20AND",
        "filter=(name%20eq%20x)%20AND%20(id%3E1)",
        "filter=name%20eq%20%5B",
        "filter=name%3Dx&orderBy=name",
        pytest.param("filter=" + "(" * 5000, id="deep"),
    ],
)
def test_a_bad_query_is_refused(cloud, query):
    status, _ = raw(cloud, "GET", f"/compute/v1/projects/demo/zones/{A}/instances?{query}")
    assert status == 400


def test_unknown_places_methods_and_broken_json_are_refused(cloud, api):
    assert "Unknown zone" in refusal(api, "instances.list", zone=f"{REGION}-z")
    assert "400 notEmulated" in refusal(api, "disks.list", zone=A)
    assert raw(cloud, "GET", "/compute/v1/projects/demo/nonsense")[0] == 404
    bulk = f"/compute/v1/projects/demo/zones/{A}/instances/bulkInsert"
    assert [raw(cloud, "POST", bulk, body)[0] for body in ("{", "[]", "", "[" * 99999)] == [400] * 4


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("labels.team=red", "ab"),
        ('labels.team = "red" AND status=RUNNING', "a"),
        ("(labels.team=red) (status!=RUNNING)", "b"),
        ("name=a OR name=c OR name=missing", "ac"),
        ("status=RUNNING AND name=a OR name=b", "a"),
        ("(name=c) OR (status=TERMINATED)", "bc"),
        ("labels.team:*", "ab"),
        ("labels.team:r*", "ab"),
        ("name>a", "bc"),
        ("name eq (a|c)", "ac"),
        ("name eq '[ab]'", "ab"),
        ("(name ne a) (status eq RUN.*)", "c"),
        ("status eq RUN", ""),
    ],
)
def test_filters_select_instances(cloud, api, expression, expected):
    cloud.add_instance("a", A, labels={"team": "red"})
    cloud.add_instance("b", A, labels={"team": "red"}, status="TERMINATED")
    cloud.add_instance("c", A)
    assert "".join(vm["name"] for vm in api.listed(zone=A, filter=expression)) == expected


@pytest.mark.parametrize("empty_pages", [False, True])
def test_paging_survives_changes_and_other_listings(cloud, api, empty_pages):
    api.bulk(names(7))
    cloud.switches.page_size, cloud.switches.empty_pages = 2, empty_pages
    seen, sizes = [], []
    for page in api.pages("instances.list", zone=A):
        seen += [vm["name"] for vm in page.get("items", [])]
        sizes.append(len(page.get("items", [])))
        if len(seen) == 2 and cloud.instance("vm-0"):
            cloud.vanish("vm-0")
            assert len(api.listed(zone=A)) == 6
    assert seen == names(7)
    assert sizes == ([0, 2, 0, 2, 0, 2, 0, 1] if empty_pages else [2, 2, 2, 1])


def test_a_filter_too_long_for_a_url_works_on_every_page(cloud, api):
    api.bulk(names(5))
    cloud.switches.page_size = 2
    expression = " OR ".join(f"(name={name})" for name in names(300)[1:])
    assert [vm["name"] for vm in api.listed(zone=A, filter=expression)] == names(5)[1:]


@pytest.mark.parametrize("mask", ["items/*/instances(name)", "items.zones.instances.name"])
def test_a_mask_hides_whatever_it_does_not_name(cloud, api, mask):
    api.bulk(names(2), zone=B)
    cloud.switches.page_size = 1
    page = api("instances.aggregatedList", fields=mask)
    scopes = {f"zones/{zone}": {} for zone in (A, C, F)}
    assert page == {"items": scopes | {f"zones/{B}": {"instances": [{"name": "vm-0"}]}}}


def test_an_unreachable_zone_is_reported_and_not_shown_as_empty(cloud, beta):
    cloud.add_instance("vm", B)
    cloud.make_unreachable(B)
    page = beta("instances.aggregatedList", returnPartialSuccess=True)
    assert page["unreachables"] == [f"zones/{B}"]
    assert page["items"][f"zones/{B}"]["warning"]["code"] == "UNREACHABLE"
    assert page["items"][f"zones/{A}"]["warning"]["code"] == "NO_RESULTS_ON_PAGE"
    assert refusal(beta, "instances.aggregatedList").startswith("503")
    assert refusal(beta, "instances.list", zone=B).startswith("503")
    cloud.switches.unreachables_listed = False
    assert "unreachables" not in beta("instances.aggregatedList", returnPartialSuccess=True)


def test_a_dated_api_version_gives_partial_results_unasked(cloud):
    cloud.make_unreachable(B)
    target = "/compute/v1/projects/demo/aggregated/instances"
    assert raw(cloud, "GET", target, headers={"X-Goog-Api-Version": "2026-11-01"})[0] == 200
    assert raw(cloud, "GET", f"{target}?returnPartialSuccess=true")[0] == 200
    assert raw(cloud, "GET", target)[0] == 503


def test_a_hidden_vm_is_missing_from_one_listing(cloud, api):
    cloud.add_instance("vm", B)
    cloud.hide_once("vm")
    assert [len(api.listed(zone=zone)) for zone in (A, B, B)] == [0, 0, 1]


@pytest.mark.parametrize("reverse", [False, True])
def test_parts_of_a_batch_fail_separately(cloud, api, reverse):
    api.bulk(names(3))
    cloud.switches.reverses_batch_answers = reverse
    cloud.inject("instances.delete", "rate_limit")
    statuses = {}
    batch = api.service.new_batch_http_request(
        lambda name, _, error: statuses.update({name: error.resp.status if error else 200})
    )
    for name in names(4):
        batch.add(api.request("instances.delete", zone=A, instance=name), request_id=name)
    batch.execute()
    assert statuses == {"vm-0": 403, "vm-1": 200, "vm-2": 200, "vm-3": 404}
    assert cloud.names() == ["vm-0"]
    assert [call.params["instance"] for call in cloud.calls if call.batched] == names(4)


def test_a_batch_carries_bodies_and_can_fail_as_a_whole(cloud, api):
    batch = api.service.new_batch_http_request()
    for name in ("p", "q"):
        body = {"name": name, "groupPlacementPolicy": {"collocation": "COLLOCATED"}}
        batch.add(api.request("resourcePolicies.insert", region=REGION, body=body))
    cloud.inject("batch", "503")
    assert refusal(batch.execute).startswith("503")
    batch.execute()
    assert [policy["name"] for policy in cloud.policies()] == ["p", "q"]


def test_faults_strike_once_each_in_order(cloud, api):
    cloud.inject("*.bulkInsert", "rate_limit", "503", "forbidden", Fault(429, "busy", "Later"))
    cloud.inject("instances.bulkInsert", "html", "operation_error")
    assert api.listed(zone=A) == []
    assert [refusal(api.bulk, ["vm"]).partition(":")[0] for _ in range(4)] == [
        "403 rateLimitExceeded",
        "503 backendError",
        "403 forbidden",
        "429 busy",
    ]
    with pytest.raises(HttpError, match="DOCTYPE html"):
        api.bulk(["vm"])
    assert codes(api.bulk(["vm"])) == ["INTERNAL_ERROR"]
    assert cloud.created == []
    assert codes(api.bulk(["vm"])) == []
    assert cloud.count("*.bulkInsert") == 7


@pytest.mark.parametrize(
    ("runs_again", "expected"),
    [(False, []), (True, ["VM_MIN_COUNT_NOT_REACHED", "RESOURCE_ALREADY_EXISTS"])],
)
def test_a_lost_answer_took_effect_and_is_resent(cloud, api, runs_again, expected):
    cloud.switches.repeated_request_runs_again = runs_again
    cloud.inject("instances.bulkInsert", "lost_answer")
    request_id = str(uuid.uuid4())
    operation = api.bulk(["vm"], request_id=request_id)
    assert (codes(operation), operation["clientOperationId"]) == (expected, request_id)
    assert (cloud.count("*.bulkInsert"), len(cloud.created)) == (2, 1)
    found = api.listed("zoneOperations.list", zone=A, filter=f'clientOperationId="{request_id}"')
    assert len(found) == 1 + runs_again


def test_a_request_id_must_be_a_uuid(api):
    for request_id in ("attempt-1", str(uuid.UUID(int=0))):
        assert "requestId" in refusal(api.bulk, ["vm"], request_id=request_id)


def test_a_hung_call_never_answers_and_has_no_effect(cloud):
    cloud.inject("instances.bulkInsert", "hang")
    with pytest.raises(TimeoutError):
        Client(cloud, http=connection(timeout=0.2)).bulk(["vm"])
    assert cloud.created == []


def test_a_key_file_works_until_it_is_revoked(cloud, api, tmp_path):
    cloud.switches.token_required = True
    key = service_account.Credentials.from_service_account_file(
        cloud.write_key_file(tmp_path / "key.json"),
        scopes=["https://www.googleapis.com/auth/compute"],
    )
    signed = Client(cloud, http=AuthorizedHttp(key, connection()))
    assert signed.listed(zone=A) == []
    assert refusal(api, "instances.list", zone=A).startswith("401")
    cloud.revoke_credentials()
    with pytest.raises(RefreshError, match="invalid_grant"):
        signed.listed(zone=A)


def test_a_denied_permission_is_named_and_not_listed_as_held(cloud, api):
    cloud.deny("compute.subnetworks.use")
    assert "403 forbidden: Required 'compute.subnetworks.use'" in refusal(api.bulk, ["vm"])
    asked = {"permissions": ["compute.subnetworks.use", "compute.subnetworks.get"]}
    held = api("subnetworks.testIamPermissions", region=REGION, resource="default", body=asked)
    assert held == {"permissions": ["compute.subnetworks.get"]}
    cloud.allow("compute.subnetworks.use")
    cloud.deny("compute.instances.create")
    assert "'compute.instances.create'" in refusal(api.bulk, ["vm"], zone=None)


def test_listeners_hear_of_each_vm_once_while_others_use_the_emulator(cloud, api):
    heard = []

    def listener(event):
        def listen(vm):
            other = threading.Thread(
                target=lambda: heard.append((event, vm["name"], cloud.names()))
            )
            other.start()
            other.join(60)

        return listen

    cloud.on_start, cloud.on_stop = listener("start"), listener("stop")
    api.bulk(["vm"])
    cloud.stop("vm")
    api("instances.delete", zone=A, instance="vm")
    assert heard == [("start", "vm", ["vm"]), ("stop", "vm", ["vm"])]


def test_a_crash_in_a_listener_is_not_swallowed():
    with pytest.raises(RuntimeError) as caught, Emulator(on_start=lambda vm: 1 / 0) as cloud:
        cloud.add_instance("vm", A)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_clients_racing_for_scarce_capacity_get_exactly_what_there_is(cloud):
    cloud.exhaust(remaining=10)
    cloud.switches.errors_in_operation, cloud.switches.operation_seconds = True, 0.05
    clients = {f"job{index}": Client(cloud) for index in range(8)}
    with ThreadPoolExecutor(8) as pool:
        operations = list(pool.map(lambda job: clients[job].bulk(names(2, job)), clients))
    assert sum(not codes(operation) for operation in operations) == 5
    assert [vm["status"] for vm in cloud.instances()] == ["RUNNING"] * 10
