"""Lists and aggregated lists, page by page."""

import base64
from bisect import bisect_left

import msgspec

from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.errors import backend_error, invalid, rate_limited
from slurm_gcp.sandbox.emulator.filters import parse_filter
from slurm_gcp.sandbox.emulator.wire import Json, Request, link, name_of, without_empty

SCHEMAS = {
    "instanceTemplates": "InstanceTemplate",
    "instances": "Instance",
    "operations": "Operation",
    "machineTypes": "MachineType",
    "zones": "Zone",
    "resourcePolicies": "ResourcePolicy",
    "instanceGroupManagers": "InstanceGroupManager",
    "resizeRequests": "InstanceGroupManagerResizeRequest",
}
MAX_RESULTS = 500
LISTINGS_KEPT = 256
# A resource's place in a listing: its collection, its rank by age if asked for, and its name.
Key = tuple[str, int, str]


def list_resources(cloud: Cloud, request: Request) -> Json:
    if request.params.get("filter") and request.params.get("orderBy"):
        raise invalid("orderBy", request.params["orderBy"], "It cannot be used with a filter.")
    scans = "operationGroupId" in request.params.get("filter", "")
    if scans and cloud.switches.throttles_operation_scans:
        raise rate_limited()
    page, token = _page(cloud, request, [request.path])
    items = [resource for _, resource in page]
    return without_empty(selfLink=link(request.path), items=items, nextPageToken=token)


def list_aggregated(cloud: Cloud, request: Request) -> Json:
    kind = name_of(request.path)
    zones = [f"zones/{zone}" for zone in cloud.all_zones() if kind != "resourcePolicies"]
    regions = [f"regions/{region}" for region in cloud.regions if kind != "instances"]
    lost = [scope for scope in zones if name_of(scope) in cloud.unreachable]
    if lost and not request.partial_success:
        raise backend_error()
    scopes = {
        f"projects/{request.project}/{scope}/{kind}": scope
        for scope in regions + zones
        if scope not in lost
    }
    page, token = _page(cloud, request, list(scopes))
    items: Json = {}
    for collection, resource in page:
        if collection in scopes:
            items.setdefault(scopes[collection], {kind: []})[kind].append(resource)
    for scope in regions + zones:
        code = "UNREACHABLE" if scope in lost else "NO_RESULTS_ON_PAGE"
        warning = {"code": code, "data": [{"key": "scope", "value": scope}]}
        items.setdefault(scope, {"warning": warning})
    return without_empty(
        selfLink=link(request.path),
        items=items,
        nextPageToken=token,
        unreachables=cloud.switches.unreachables_listed and lost,
    )


def _page(
    cloud: Cloud, request: Request, collections: list[str]
) -> tuple[list[tuple[str, Json]], str | None]:
    params = request.params
    size = int(params.get("maxResults", 0)) or MAX_RESULTS
    if size > MAX_RESULTS:
        raise invalid("maxResults", size, f"Must be no greater than {MAX_RESULTS}.")
    size = min(size, cloud.switches.page_size)

    # A token names the next resource, so the remembered order only saves work.
    query = (request.path, params.get("filter", ""), params.get("orderBy", ""))
    token = params.get("pageToken")
    first, paused = _decode(token) if token else (("", 0, ""), False)
    keys = cloud.listings.pop(query, None)
    if keys is None or not token:
        keys = _ordered_keys(cloud, collections, *query)
    start = bisect_left(keys, first)
    pausing = cloud.switches.empty_pages and not paused
    end = start if pausing else start + size
    page = [
        (collection, resource)
        for collection, _, name in keys[start:end]
        if (resource := cloud.store.collections[collection].by_name.get(name))
    ]
    if end >= len(keys):
        return page, None
    cloud.listings[query] = keys
    if len(cloud.listings) > LISTINGS_KEPT:
        del cloud.listings[next(iter(cloud.listings))]
    return page, base64.urlsafe_b64encode(msgspec.json.encode((keys[end], pausing))).decode()


def _ordered_keys(
    cloud: Cloud, collections: list[str], path: str, expression: str, order: str
) -> list[Key]:
    if order not in ("", "name", "creationTimestamp desc"):
        raise invalid("orderBy", order, "Sort by name or by creationTimestamp desc.")
    wanted = parse_filter(expression, {"$ref": SCHEMAS[name_of(path)]})
    newest_first = order.endswith("desc")
    keys = sorted(
        (collection, -int(resource.get("id", 0)) if newest_first else 0, resource["name"])
        for collection in collections
        for resource in cloud.store.collections[collection].select(wanted)
    )
    if cloud.hidden and name_of(path) == "instances":
        hidden = cloud.hidden.intersection(name for _, _, name in keys)
        cloud.hidden -= hidden
        return [key for key in keys if key[2] not in hidden]
    return keys


def _decode(token: str) -> tuple[Key, bool]:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token), type=tuple[Key, bool])
    except (ValueError, msgspec.DecodeError):
        raise invalid("pageToken", token, "It did not come from a listing.") from None
