"""One nodeset in the cloud. Each step needs the one before, so a fault is named only once."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import Listing, MachineType, Template, last_segment
from slurm_gcp.model.errors import Closed, CloudError, ConfigError, Forbidden, NotFound
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.text import some_of
from slurm_gcp.policy import slices
from slurm_gcp.provision.boot_metadata import boot_metadata
from slurm_gcp.report.doctor import offerings, permissions
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.gpus import gpu_check_runs
from slurm_gcp.report.doctor.groups import static_groups
from slurm_gcp.report.doctor.notice import notice_reaches_jobs
from slurm_gcp.report.doctor.permissions import refusal
from slurm_gcp.report.doctor.watchdog import watchdog_installed
from slurm_gcp.resume.offerings import Offerings
from slurm_gcp.site import Site

_NEED_OFFERING = ("fallback", "quota", "prices")
_NEED_MACHINE = ("node-size", *_NEED_OFFERING)
_NEED_ZONES = ("machine-type", *_NEED_MACHINE)


class NodesetExam:
    """`findings` leaves in the attributes what it learnt, for the checks that span nodesets."""

    def __init__(self, site: Site, nodeset: Nodeset, ours: Listing) -> None:
        self._site = site
        self._catalog = site.cloud.catalog
        self._ours = ours
        self.nodeset = nodeset
        self.template: Template | None = None
        self.machine: MachineType | None = None
        self.offerings: list[Offering] = []

    def running(self, offering: Offering) -> int:
        """Count the nodeset's VMs of this kind, which use room that is its own."""
        return sum(
            self._site.nodeset_name(vm.name) == self.nodeset.nodeset_name
            and vm.machine_type == offering.machine_type
            and (vm.model == "SPOT") == (offering.model == "SPOT")
            and vm.zone in offering.zones
            and not vm.stopped
            for vm in self._ours.instances
        )

    def findings(self) -> Iterator[Finding]:
        nodeset = self.nodeset
        check = Check("template", last_segment(nodeset.instance_template))
        try:
            source = self._catalog.template(nodeset.instance_template)
        except CloudError as error:
            fix = "Correct instance_template; `gcloud compute instance-templates list` has names."
            yield refusal(check, error, fix, ("subnetwork", *_NEED_ZONES))
            return
        template = self.template = source.patched(nodeset.instance_properties)
        yield offerings.template(check, template)
        yield from self._boot_scripts(source)
        if nodeset.dws_flex.enabled:
            yield offerings.flex_start(nodeset, template, self._site.resume_timeout(nodeset))
        if not (yield from self._subnetwork(template)):
            return
        yield from permissions.on_resources(self._site, nodeset, template)
        zones = yield from self._zones()
        if zones:
            yield from self._machine_type(template.machine_type, zones)
        if why := self.machine and slices.misfit(nodeset, self.machine.name):
            problem, _, fix = why.rpartition(". ")
            yield Check("tpu", nodeset.nodeset_name).failed(f"{problem}.", fix, _NEED_OFFERING)
        elif self.machine and (menu := (yield from self._menu())):
            self.offerings.append(menu.first)
            if refused := offerings.unsold(check, nodeset, menu.first):
                yield refused
            yield from self._reservation(menu.first)
            if nodeset.has_static_groups:
                yield from static_groups(self._site, nodeset)
            if nodeset.enable_placement and not menu.first.in_groups:
                yield offerings.compact_placement(nodeset, menu.first)
            for number in range(1, len(nodeset.fallback) + 1):
                yield from self._fallback(menu, number)
            with suppress(ConfigError):  # The check of the boot scripts has named it.
                yield from watchdog_installed(self._site, nodeset, self.offerings)
                yield from notice_reaches_jobs(self._site, nodeset, self.offerings)
                yield from gpu_check_runs(self._site, nodeset, self.offerings)

    def _boot_scripts(self, source: Template) -> Iterator[Finding]:
        try:
            metadata = boot_metadata(self._site, self.nodeset, source)
        except ConfigError as error:
            problem, _, fix = str(error).removeprefix("slurm_scripts_dir: ").rpartition(". ")
            yield Check("boot-scripts", "slurm_scripts_dir").failed(f"{problem}.", fix)
            return
        if exposed := offerings.exposed_passwords(metadata):
            yield exposed

    def _subnetwork(self, template: Template) -> Generator[Finding, None, bool]:
        link = self.nodeset.subnetwork
        check = Check("subnetwork", last_segment(link))
        try:
            found = self._catalog.subnetwork(link)
        except Forbidden as error:
            yield check.unknown(f"{error}. Launches do not need that.", "Grant it, for doctor.")
            return True
        except CloudError as error:
            fix = "Correct subnetwork; `gcloud compute networks subnets list --uri` has links."
            yield refusal(check, error, fix, _NEED_ZONES)
            return False
        yield offerings.subnetwork(check, self.nodeset, found, template)
        return True

    def _zones(self) -> Generator[Finding, None, Sequence[str]]:
        nodeset, check = self.nodeset, Check("zones", self.nodeset.nodeset_name)
        try:
            zones = self._site.allowed_zones(nodeset)
        except CloudError as error:
            yield refusal(check, error, "Correct the region in subnetwork.", _NEED_ZONES)
            return ()
        if not zones:
            problem = f"zone_policy_deny leaves no zone of {nodeset.region}."
            yield check.failed(problem, "Take a zone off that list.", _NEED_ZONES)
        with suppress(CloudError):  # Then the quota check says that the region cannot be read.
            real = self._catalog.region(nodeset.region).zones
            named = {
                *zones,
                *nodeset.zone_policy_deny,
                *(z for fallback in nodeset.fallback for z in fallback.zones),
            }
            if unreal := sorted(named - set(real)):
                problem = f"There is no zone {some_of(unreal)}."
                yield check.failed(problem, f"Choose from {', '.join(real)}.", _NEED_ZONES)
                return ()
        # A zone that does not answer has its own finding.
        return [zone for zone in zones if zone not in self._ours.unreachable]

    def _machine_type(self, name: str, zones: Sequence[str]) -> Iterator[Finding]:
        check = Check("machine-type", self.nodeset.nodeset_name)
        try:
            lacking = self._zones_without(name, zones)
            self.machine = self._catalog.machine_type_in_any(zones, name)
        except CloudError as error:
            yield refusal(check, error, "Use another machine type, or other zones.", _NEED_MACHINE)
            return
        if lacking:
            problem = f"{name} is not offered in {', '.join(lacking)}."
            yield check.warning(problem, "Keep to the other zones with zone_policy_allow.")
        else:
            yield check.ok(f"{name} is offered in {', '.join(zones)}")

    def _zones_without(self, machine_type: str, zones: Sequence[str]) -> list[str]:
        lacking = []
        for zone in zones:
            try:
                self._catalog.machine_type(zone, machine_type)
            except NotFound:
                lacking.append(zone)
        return lacking

    def _menu(self) -> Generator[Finding, None, Offerings | None]:
        nodeset = self.nodeset
        key = "future_reservation" if nodeset.future_reservation else "reservation_name"
        check = Check(
            "future-reservation" if nodeset.future_reservation else "reservation",
            last_segment(getattr(nodeset, key) or nodeset.nodeset_name),
        )
        try:
            if nodeset.future_reservation:
                future = self._catalog.future_reservation(nodeset.future_reservation)
                yield offerings.window(future, clock.now(), ("reservation", *_NEED_OFFERING))
            return Offerings(self._site, nodeset)
        except Closed:
            return None
        except CloudError as error:
            yield refusal(check, error, f"Correct {key}, or the nodeset's zone.", _NEED_OFFERING)
            return None

    def _reservation(self, offering: Offering) -> Iterator[Finding]:
        if held := offering.reservation:
            yield offerings.reservation(self.nodeset, offering, held, self.running(offering))

    def _fallback(self, menu: Offerings, number: int) -> Iterator[Finding]:
        check = Check("fallback", f"{self.nodeset.nodeset_name} entry {number}")
        fix = "Correct the entry, or remove it. Launches pass over it."
        try:
            found = menu.entry(number)
            zones = [zone for zone in found[0].zones if zone not in self._ours.unreachable]
            if zones:
                self._catalog.machine_type_in_any(zones, found[0].machine_type)
        except CloudError as error:
            yield refusal(check, error, fix)
            return
        if refused := offerings.unsold(check, self.nodeset, found[0]):
            yield refused
            return
        self.offerings += found
        if found[0].reservation != menu.first.reservation:
            yield from self._reservation(found[0])
        yield check.ok(
            str(found[0]) if len(found) == 1 else some_of([offering.kind for offering in found])
        )
