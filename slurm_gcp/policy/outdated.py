"""Whether a VM differs from one that the configuration would make now.

Two labels hold digests of what the VM was made from. They outlive an upgrade, so a digest must not
depend on the release: it covers only what the site wrote, and leaves out every default.
"""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from slurm_gcp.config.schema import Config, Nodeset, Settings
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Instance, Template
from slurm_gcp.model.text import vm_kind

UNKNOWN = "unknown: its VM has no record of what it was made from"

ANY_KIND = ((None, "STANDARD"), (None, "SPOT"))

_IN_THE_REQUEST = (
    "instance_properties",
    "maintenance_interval",
    "enable_placement",
    "placement_max_distance",
    "accelerator_topology",
    "reservation_name",
    "future_reservation",
    "dws_flex",
)
_IN_A_TPUS_REQUEST = (
    "accelerator_config",
    "tf_version",
    "runtime_version",
    "reserved",
    "subnetwork",
    "enable_public_ip",
    "service_account",
    "data_disks",
    "docker_image",
)
# These reach a VM only through our startup script.
_READ_AT_BOOT = (
    "network_storage",
    "disable_default_mounts",
    "munge_mount",
    "enable_slurm_auth",
    "slurm_key_mount",
    "auth_key_secret",
    "controller_timeout",
    "slurm_control_addr",
    "slurm_control_host_port",
    "slurm_backup_controller_ip",
)


class Origin(NamedTuple):
    """The values of the two labels."""

    template: str
    settings: str


class Current(NamedTuple):
    """What a new VM of a nodeset could be."""

    origins: Collection[Origin]
    # Machine types and provisioning models. None stands for any.
    kinds: Collection[tuple[str | None, str]]


def origin(
    config: Config,
    nodeset: Nodeset,
    template: Template,
    site_scripts: Mapping[str, str],
    *,
    reads_settings: bool,
) -> Origin:
    """`reads_settings` is whether the VM's startup script is given our settings."""
    settings = _changed(nodeset, _IN_THE_REQUEST) | _changed(config, ["enable_shutdown_script"])
    if nodeset.is_tpu:
        settings |= _changed(config.nodeset_tpu[nodeset.nodeset_name], _IN_A_TPUS_REQUEST)
    if reads_settings:
        settings |= _changed(config, _READ_AT_BOOT)
        settings |= {f"nodeset.{k}": v for k, v in _changed(nodeset, _READ_AT_BOOT).items()}
    return Origin(_digest([template.link, template.properties]), _digest([settings, site_scripts]))


def current(nodeset: Nodeset, made_from: Mapping[str, tuple[Template, Origin]]) -> Current:
    """`made_from` has the nodeset's template, and those of its fallback entries, by link."""
    kinds: set[tuple[str | None, str]] = set()
    for entry in (None, *nodeset.fallback):
        template, _ = made_from[(entry and entry.instance_template) or nodeset.instance_template]
        configured = template.patched(nodeset.instance_properties)
        machine_type = (entry and entry.machine_type) or configured.machine_type
        model = (entry and entry.provisioning_model) or configured.model
        kinds.add((None if entry and entry.match is not None else machine_type, _coarse(model)))
    return Current({made for _, made in made_from.values()}, kinds)


def difference(vm: Instance, now: Current, *, zone_is_allowed: bool) -> str | None:
    """Say how the VM differs, or UNKNOWN if that cannot be told."""
    made = Origin(vm.labels.get(labels.TEMPLATE, ""), vm.labels.get(labels.SETTINGS, ""))
    model = _coarse(vm.model)
    if all(made) and made not in now.origins:
        same_template = any(made.template == possible.template for possible in now.origins)
        return f"its {'settings have' if same_template else 'instance template has'} changed"
    if (vm.machine_type, model) not in now.kinds and (None, model) not in now.kinds:
        return f"its VM is a {vm_kind(vm.machine_type, vm.model)}, which the nodeset no longer uses"
    if not zone_is_allowed:
        return f"its VM is in {vm.zone}, which the nodeset no longer uses"
    return None if all(made) else UNKNOWN


def _coarse(model: str) -> str:
    """A reservation or flex-start changes the model of a VM that is configured as standard."""
    return "SPOT" if model == "SPOT" else "STANDARD"


def _changed(section: Settings, keys: Collection[str]) -> dict[str, object]:
    def plain(value: object) -> object:
        if isinstance(value, Settings):
            return _changed(value, value.__struct_fields__)
        return list(map(plain, value)) if isinstance(value, tuple) else value

    given = (field for field in msgspec.structs.fields(section) if field.name in keys)
    return {
        field.name: plain(value)
        for field in given
        if (value := getattr(section, field.name)) != field.default and value != {}
    }


def _digest(value: object) -> str:
    # The API's version shows in the links of its answers.
    text = msgspec.json.encode(value, order="sorted").replace(b"/compute/beta/", b"/compute/v1/")
    return hashlib.sha256(text).hexdigest()[:12]
