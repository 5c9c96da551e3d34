"""Inserting one instance. Unlike a bulk insert, it wants links where a template has names."""

import re

from slurm_gcp.sandbox.emulator import errors, lifecycle
from slurm_gcp.sandbox.emulator.blueprint import Site, draw, sites
from slurm_gcp.sandbox.emulator.capacity import refusal, room, take
from slurm_gcp.sandbox.emulator.checks import check_name
from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.errors import ApiError
from slurm_gcp.sandbox.emulator.operations import Operation
from slurm_gcp.sandbox.emulator.wire import Json, Request


def insert(cloud: Cloud, request: Request) -> Json:
    switches, name = cloud.switches, request.body.get("name", "")
    if "sourceInstanceTemplate" in request.params:
        raise errors.not_emulated("inserting one instance from a template")
    check_name(name)
    limits = (
        (cloud.single_operations, switches.max_single_operations),
        (cloud.being_created, switches.max_vms_being_created),
    )
    if any(limit is not None and running >= limit for running, limit in limits):
        raise errors.rate_limited()
    path = f"{request.path}/{name}"
    if path in cloud.vms:
        raise errors.already_exists(path)
    blueprint = draw(cloud, request.project, request.region, _as_properties(request))
    possible = sites(cloud, blueprint, [request.params["zone"]])
    if site := next((site for site in possible if room(site.claims)), None):
        return _create(cloud, request, site, name)
    shortage = refusal(possible[-1].claims)
    if not switches.errors_in_operation:
        raise shortage
    operation = Operation.accept(cloud, request, path)
    cloud.clock.after(switches.seconds_to_insert, lambda: operation.finish(shortage))
    return operation.first_answer()


def _create(cloud: Cloud, request: Request, site: Site, name: str) -> Json:
    take(site.claims)
    vm = lifecycle.Factory(cloud, site).make(name)
    cloud.created.append(cloud.store.get(vm.path))
    operation = Operation.accept(cloud, request, vm.path)
    cloud.single_operations += 1
    cloud.being_created += 1
    preempted = site.blueprint.properties["scheduling"]["preemptible"] and (
        site.zone in cloud.preempting
    )

    def finish() -> None:
        cloud.single_operations -= 1
        cloud.being_created -= 1
        if preempted:
            lifecycle.terminate(cloud, vm, "compute.instances.preempted")
        else:
            lifecycle.boot(cloud, vm)
        lifecycle.end_creation(vm)
        operation.finish(*([errors.preempted_at_start()] if preempted else []))

    cloud.clock.after(cloud.switches.seconds_to_insert, finish)
    return operation.first_answer()


def _as_properties(request: Request) -> Json:
    def named(holder: Json, field: str, collection: str) -> Json:
        if field not in holder:
            return holder
        pattern = rf"(?:.*/)?zones/{request.zone}/{collection}/([^/]+)"
        if not (found := re.fullmatch(pattern, holder[field])):
            raise _malformed(field, holder[field])
        return holder | {field: found[1]}

    def disk(given: Json) -> Json:
        if "initializeParams" not in given:
            return named(given, "source", "disks")
        return given | {
            "initializeParams": named(given["initializeParams"], "diskType", "diskTypes")
        }

    body = {key: value for key, value in request.body.items() if key not in ("name", "params")}
    for policy in body.get("resourcePolicies", ()):
        if "/resourcePolicies/" not in policy:
            raise _malformed("resourcePolicies", policy)
    gpus = body.get("guestAccelerators", ())
    return named(body, "machineType", "machineTypes") | {
        "disks": [disk(given) for given in body.get("disks", ())],
        "guestAccelerators": [named(gpu, "acceleratorType", "acceleratorTypes") for gpu in gpus],
    }


def _malformed(field: str, value: str) -> ApiError:
    return errors.invalid(f"resource.{field}", value, "The URL is malformed.")
