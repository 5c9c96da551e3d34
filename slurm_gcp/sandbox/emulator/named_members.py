"""Members that createInstances names. Each stays in its group until deleted, even with no VM."""

from slurm_gcp.sandbox.emulator import errors, groups, lifecycle
from slurm_gcp.sandbox.emulator.blueprint import Blueprint, Site, sites
from slurm_gcp.sandbox.emulator.capacity import refusal, room, take
from slurm_gcp.sandbox.emulator.checks import check_metadata, check_name
from slurm_gcp.sandbox.emulator.cloud import Cloud, Member
from slurm_gcp.sandbox.emulator.errors import ApiError
from slurm_gcp.sandbox.emulator.operations import operate
from slurm_gcp.sandbox.emulator.wire import Json, Request, name_of


def create_instances(cloud: Cloud, request: Request) -> Json:
    path, configs = request.parent, request.body.get("instances", [])
    group, known = cloud.store.get(path), cloud.named_members[path]
    names = [config.get("name", "") for config in configs]
    for name in names:
        check_name(name, "resource.instances.name")
        if name in known or names.count(name) > 1:
            raise errors.already_exists(f"{path}/instances/{name}")
    blueprint = groups.member_blueprint(cloud, request, group, {})
    spread = group.get("distributionPolicy", {}).get("zones", [group])
    zones = [name_of(entry["zone"]) for entry in spread]
    sites(cloud, blueprint, zones)
    at_once = group.get("targetSizePolicy", {}).get("mode") == "BULK"
    if blueprint.machine.tpu_chips and blueprint.policy:
        hosts = cloud.policies[blueprint.policy].members.limit
        if not at_once or len(known) + len(names) != hosts:
            raise errors.bad_request(f"A TPU slice is made in BULK mode, with all {hosts} VMs.")

    new = []
    for config in configs:
        items = {item["key"]: item["value"] for item in blueprint.properties["metadata"]["items"]}
        items |= config.get("preservedState", {}).get("metadata", {})
        metadata = [{"key": key, "value": value} for key, value in items.items()]
        check_metadata(metadata)
        new.append(Member(config["name"], zones[0], {"items": metadata}))
    known |= {member.name: member for member in new}
    groups.resize(cloud, path, len(new))
    for batch in [new] if at_once else [[member] for member in new]:
        _Keeper(cloud, path, blueprint, zones, batch).begin()
    return operate(cloud, request, path, lambda: None)


class _Keeper:
    """Makes the VMs of some members together, and tries for as long as they are in the group."""

    def __init__(
        self, cloud: Cloud, path: str, blueprint: Blueprint, zones: list[str], members: list[Member]
    ) -> None:
        self._cloud, self._path, self._blueprint = cloud, path, blueprint
        self._zones, self._members = zones, members
        group = cloud.store.get(path)
        self._at_once = group.get("targetSizePolicy", {}).get("mode") == "BULK"
        action = group.get("instanceLifecyclePolicy", {}).get("defaultActionOnFailure")
        self._repairs = action != "DO_NOTHING"

    def begin(self) -> None:
        self._cloud.clock.retries.append(self._keep)

    def _keep(self) -> bool:
        """Return whether there is nothing more to do."""
        cloud, members = self._cloud, self._members
        known = cloud.named_members.get(self._path, {})
        if any(known.get(member.name) is not member or member.deleting for member in members):
            return True
        if any(member.vm and cloud.exists(member.vm) for member in members):
            return not self._repairs
        try:
            self._make(self._site())
        except ApiError as error:
            self._report(error)
        return not self._repairs and members[0].vm is not None

    def _site(self) -> Site:
        cloud, count = self._cloud, len(self._members)
        possible = sites(cloud, self._blueprint, self._zones)
        site = max(possible, key=lambda site: min(room(site.claims), count))
        if room(site.claims) < count:
            raise refusal(site.claims)
        for path in (f"{site.scope}/instances/{member.name}" for member in self._members):
            if path in cloud.vms:
                raise errors.already_exists(path)
        return site

    def _make(self, site: Site) -> None:
        cloud, factory = self._cloud, lifecycle.Factory(self._cloud, site)
        take(site.claims, len(self._members))
        vms = []
        for member in self._members:
            member.vm, member.zone = factory.make(member.name, metadata=member.metadata), site.zone
            vms.append(member.vm)
        cloud.created += [cloud.store.get(vm.path) for vm in vms]
        cloud.group_members[self._path] += vms
        self._report(None)

        def boot() -> None:
            for vm in vms:
                lifecycle.boot(cloud, vm)
                lifecycle.end_creation(vm)

        cloud.clock.after(cloud.switches.seconds_to_insert, boot)

    def _report(self, error: ApiError | None) -> None:
        listed = {"errors": [error.as_entry()]} if error else {}
        if self._at_once:
            check = {"lastProgressCheck": {"error": listed}} if error else {}
            status = {"bulkInstanceOperation": {"inProgress": bool(error), **check}}
            self._cloud.store.update(self._path, status=status)
        else:
            self._members[0].errors = listed
