"""The yardstick: the fewest calls that do a hook's job safely, with no error handling or records.

Run as `bare_client.py SETTINGS.json resume|suspend|sync HOSTS`. It imports nothing of slurm-gcp.
"""

import json
import re
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import google_auth_httplib2
import httplib2
from google.oauth2 import service_account
from googleapiclient import discovery

SETTINGS = json.loads(Path(sys.argv[1]).read_text())
HERE = {"project": "demo"}
OURS = {"slurm_cluster_name": "c", "slurm_instance_role": "compute"}
FIELDS = "name,id,status,labels,creationTimestamp"
REGION, ZONES = "us-central1", SETTINGS["zones"]

credentials = service_account.Credentials.from_service_account_file(
    SETTINGS["key"], scopes=["https://www.googleapis.com/auth/cloud-platform"]
)
credentials.refresh(google_auth_httplib2.Request(httplib2.Http()))
compute = discovery.build_from_document(SETTINGS["document"], http=httplib2.Http())
instances, operations = compute.instances(), compute.regionOperations()
local = threading.local()
pool = ThreadPoolExecutor(128)


class Http(httplib2.Http):
    def request(self, uri, method="GET", body=None, headers=None, **options):
        credentials.apply(headers := dict(headers or {}))
        return super().request(uri, method, body, headers, **options)


def call(request):
    if not hasattr(local, "http"):
        local.http = Http()
    return request.execute(http=local.http)


def batch(requests):
    answers = []
    for start in range(0, len(requests), 1000):
        one = compute.new_batch_http_request(lambda _, answer, __: answers.append(answer))
        for request in requests[start : start + 1000]:
            one.add(request)
        call(one)
    return answers


def listing(zone):
    found, token = [], None
    while True:
        query = {
            "filter": "labels.slurm_cluster_name=c",
            "fields": f"items({FIELDS}),nextPageToken",
        }
        page = call(instances.list(zone=zone, pageToken=token, **query, **HERE))
        found += [(zone, each) for each in page.get("items", ())]
        if not (token := page.get("nextPageToken")):
            return found


def find(names, zones):
    """Look up a few names, or list for many."""
    if len(names) * len(zones) > 200:
        wanted = set(names)
        return [e for found in pool.map(listing, zones) for e in found if e[1]["name"] in wanted]
    places = [(zone, name) for zone in zones for name in names]
    answers = batch([instances.get(zone=z, instance=n, fields=FIELDS, **HERE) for z, n in places])
    return [(zone, vm) for (zone, _), vm in zip(places, answers, strict=True) if vm]


def slurm(*argv):
    return subprocess.run(
        [f"{SETTINGS['slurm']}/{argv[0]}", *argv[1:]], capture_output=True, text=True, check=True
    ).stdout


def states(*hosts):
    return dict(
        re.findall(
            r"^NodeName=(\S+) .*? State=(\S+)",
            slurm("scontrol", "-ao", "show", "node", *hosts),
            re.M,
        )
    )


def finish(operation):
    while operation["status"] != "DONE":
        operation = call(operations.wait(region=REGION, operation=operation["name"], **HERE))
    return operation


def launch(template, job, names):
    properties = {
        "labels": template.get("labels", {}) | OURS,
        "metadata": {
            "items": [
                *template["metadata"]["items"],
                *({"key": k, "value": v} for k, v in OURS.items()),
            ]
        },
        "disks": template["disks"],
    }
    if job:
        policy = {"name": f"c-n-{job}-0", "groupPlacementPolicy": {"collocation": "COLLOCATED"}}
        finish(
            call(policies.insert(region=REGION, body=policy, requestId=str(uuid.uuid4()), **HERE))
        )
        properties["resourcePolicies"] = [policy["name"]]
        properties["scheduling"] = {"onHostMaintenance": "TERMINATE", "automaticRestart": False}
    body = {
        "count": len(names),
        "perInstanceProperties": {name: {} for name in names},
        "sourceInstanceTemplate": "projects/demo/global/instanceTemplates/n",
        "instanceProperties": properties,
    }
    done = finish(
        call(bulk.bulkInsert(region=REGION, body=body, requestId=str(uuid.uuid4()), **HERE))
    )
    used = done["instancesBulkInsertOperationMetadata"]["perLocationStatus"]
    assert len(find(names, [zone.split("/")[1] for zone in used])) == len(names)


if sys.argv[2] == "sync":
    nodes, jobs = pool.submit(states), pool.submit(slurm, "squeue", "-ha", "-o", "%i %T %N")
    placed = pool.submit(call, compute.resourcePolicies().list(region=REGION, **HERE))
    have = {vm["name"] for found in pool.map(listing, ZONES) for _, vm in found}
    assert have == {name for name, state in nodes.result().items() if "POWERED_DOWN" not in state}
    jobs.result(), placed.result()
    sys.exit()

first, last = map(int, re.fullmatch(r"c-n-\[(\d+)-(\d+)\]", sys.argv[3]).groups())
names = [f"c-n-{number}" for number in range(first, last + 1)]
if sys.argv[2] == "suspend":
    found = find(names, ZONES)
    assert "ALLOCATED" not in str(states(sys.argv[3]).values())
    batch(
        [
            instances.delete(zone=z, instance=vm["name"], requestId=str(uuid.uuid4()), **HERE)
            for z, vm in found
            if OURS.items() <= vm["labels"].items()
        ]
    )
else:
    bulk, policies = compute.regionInstances(), compute.resourcePolicies()
    template = pool.submit(call, compute.instanceTemplates().get(instanceTemplate="n", **HERE))
    assert not find(names, ZONES)
    size, template = SETTINGS["job_size"] or 5000, template.result()["properties"]
    groups = {
        n + 1: names[start : start + size] for n, start in enumerate(range(0, len(names), size))
    }
    with ThreadPoolExecutor(128) as launches:
        list(
            launches.map(
                lambda job: launch(template, SETTINGS["job_size"] and job, groups[job]), groups
            )
        )
