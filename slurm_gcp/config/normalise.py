"""One form for each project, path, link and address, so that no other code meets the rest."""

import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from slurm_gcp.config import links, scalars
from slurm_gcp.config.problem import KeyPath, Problem, quoted
from slurm_gcp.config.schema import Config, Fallback, Nodeset, Partition
from slurm_gcp.model.cloud import region_of

_PATHS = (
    "ca_bundle",
    "google_app_cred_path",
    "install_dir",
    "metrics_file",
    "output_dir",
    "site_prolog_slurmctld",
    "site_resume_fail_program",
    "site_resume_program",
    "site_suspend_program",
    "slurm_bin_dir",
    "slurm_log_dir",
    "slurm_scripts_dir",
    "slurm_state_dir",
    "summary_dir",
)
_MAINTENANCE_INTERVALS = ("PERIODIC", "RECURRENT", "AS_NEEDED")
_KEY_FILE_BYTES = 2**20
_HOST = r"(?:[\w.-]+|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{1,5}))?"


class _KeyFile(msgspec.Struct):
    project_id: str | None = None


def normalise(config: Config, folder: Path) -> Config:
    """`folder` is what relative paths start from."""
    paths = {key: _absolute(getattr(config, key), folder, key) for key in _PATHS}
    config = replace(config, **paths)
    project = config.project or _implied_project(config)
    if not re.fullmatch(links.PROJECT, project):
        problem = f"{quoted(project)} is not a project id. Give the id, not the display name."
        raise Problem(("project",), problem)
    return replace(
        config,
        project=project,
        compute_endpoint=config.compute_endpoint and _api_root(config.compute_endpoint),
        billing_endpoint=_other_api_root(config, "billing_endpoint"),
        tpu_endpoint=_other_api_root(config, "tpu_endpoint"),
        https_proxy=config.https_proxy and _proxy(config.https_proxy),
        nodeset={name: _nodeset(nodeset, project) for name, nodeset in config.nodeset.items()},
        partitions={name: _partition(partition) for name, partition in config.partitions.items()},
        prices=_prices(config),
        currency=config.currency.upper(),
    )


def _absolute(path: str | None, folder: Path, key: str) -> str | None:
    if path and path.startswith(("~", "$")):
        problem = f"{quoted(path)} would differ between you and Slurm's hooks. Write the full path."
        raise Problem((key,), problem)
    return path and str(folder / path)


def _implied_project(config: Config) -> str:
    found = {links.project_of(nodeset.instance_template) for nodeset in config.nodeset.values()}
    if config.google_app_cred_path:
        found.add(_key_file_project(Path(config.google_app_cred_path)))
    projects = sorted(filter(None, found))
    if len(projects) == 1:
        return projects[0]
    doubt = f", and could be {' or '.join(map(quoted, projects[:3]))}" if projects else ""
    raise Problem(("project",), f"is not set{doubt}. Set it to the project that the VMs run in.")


def _key_file_project(file: Path) -> str | None:
    try:
        with file.open("rb") as stream:
            text = stream.read(_KEY_FILE_BYTES).decode("utf-8-sig")
        return msgspec.json.decode(text, type=_KeyFile).project_id
    except (OSError, UnicodeError, msgspec.DecodeError, RecursionError):
        # To go by the templates alone would give users who cannot read the key another answer.
        problem = f"is not set, and the key file {quoted(str(file))} cannot be read. Set project."
        raise Problem(("project",), problem) from None


def _other_api_root(config: Config, key: str) -> str | None:
    url: str | None = getattr(config, key)
    plain = [(root or "").lower().startswith("http:") for root in (url, config.compute_endpoint)]
    if plain == [True, False]:
        raise Problem((key,), "would get the token for Compute Engine in the clear. Use https.")
    return url and _api_root(url, key)


def _api_root(url: str, key: str = "compute_endpoint") -> str:
    found = re.fullmatch(rf"https?://{_HOST}(?:/[\w./~-]*)?", url, re.ASCII | re.IGNORECASE)
    if not found or not 0 < int(found["port"] or 443) < 2**16:
        shown = quoted(f"...@{url.rpartition('@')[2]}" if "@" in url else url)
        problem = f"{shown} is not an API root. Write https://HOST or http://HOST:PORT."
        raise Problem((key,), problem)
    return re.sub(r"/compute/(?:v1|beta)$", "", url.rstrip("/"))


def _proxy(url: str) -> str:
    login = r"(?:[\w.~%!$&'()*+,;=:-]+@)?"
    found = re.fullmatch(rf"http://{login}{_HOST}/?", url, re.ASCII | re.IGNORECASE)
    if not found or not 0 < int(found["port"] or 0) < 2**16:
        # The value is not shown, since any part of it may be a password.
        raise Problem(
            ("https_proxy",),
            "is not a proxy's address. Write http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, "
            "with signs in the password percent-encoded, as %40 for @.",
        )
    return url


def _prices(config: Config) -> dict[str, Any]:
    prices = {}
    for written, by_model in config.prices.items():
        machine_type = links.machine_type(written, ("prices", written))
        if machine_type in prices:
            raise Problem(("prices", written), f"prices {machine_type} a second time. Keep one.")
        if by_model:
            prices[machine_type] = by_model
    return prices


def _partition(partition: Partition) -> Partition:
    keys = ("partition_nodeset", "partition_nodeset_dyn", "partition_nodeset_tpu")
    return replace(
        partition, **{key: tuple(dict.fromkeys(getattr(partition, key))) for key in keys}
    )


def _nodeset(nodeset: Nodeset, project: str) -> Nodeset:
    path = ("nodeset", nodeset.nodeset_name)
    allowed = _zones(nodeset.zone_policy_allow, (*path, "zone_policy_allow"))
    changes: dict[str, Any] = {"reservation_name": None}
    if _names_a_reservation(nodeset.reservation_name):
        here = (*path, "reservation_name")
        name, zone = links.reservation(str(nodeset.reservation_name), project, here)
        changes["reservation_name"] = name
        allowed = _narrowed(allowed, zone, here)
    if nodeset.future_reservation:
        here = (*path, "future_reservation")
        only_zone = allowed[0] if len(allowed) == 1 else None
        link, zone = links.future_reservation(nodeset.future_reservation, project, only_zone, here)
        changes["future_reservation"] = link
        allowed = _narrowed(allowed, zone, here)
    if interval := nodeset.maintenance_interval:
        here = (*path, "maintenance_interval")
        changes["maintenance_interval"] = scalars.choice(interval, _MAINTENANCE_INTERVALS, here)
    region = region_of(allowed[0]) if allowed else None
    return replace(
        nodeset,
        instance_template=links.template(
            nodeset.instance_template, project, (*path, "instance_template")
        ),
        subnetwork=links.subnetwork(nodeset.subnetwork, project, region, (*path, "subnetwork")),
        zone_policy_allow=allowed,
        zone_policy_deny=_zones(nodeset.zone_policy_deny, (*path, "zone_policy_deny")),
        accelerator_topology=nodeset.accelerator_topology and nodeset.accelerator_topology.lower(),
        fallback=tuple(
            _fallback(entry, project, (*path, "fallback", index))
            for index, entry in enumerate(nodeset.fallback)
        ),
        **changes,
    )


def _fallback(entry: Fallback, project: str, path: KeyPath) -> Fallback:
    zones = _zones(entry.zones, (*path, "zones"))
    reservation = None if entry.reservation_name is None else ""
    if _names_a_reservation(entry.reservation_name):
        here = (*path, "reservation_name")
        reservation, zone = links.reservation(str(entry.reservation_name), project, here)
        zones = _narrowed(zones, zone, here)
    template, machine_type = entry.instance_template, entry.machine_type
    return replace(
        entry,
        zones=zones,
        reservation_name=reservation,
        instance_template=template
        and links.template(template, project, (*path, "instance_template")),
        machine_type=machine_type and links.machine_type(machine_type, (*path, "machine_type")),
    )


def _names_a_reservation(written: str | None) -> bool:
    return (written or "none").lower() != "none"


def _zones(written: tuple[str, ...], path: KeyPath) -> tuple[str, ...]:
    zones = (links.zone(zone, (*path, index)) for index, zone in enumerate(written))
    return tuple(dict.fromkeys(zones))


def _narrowed(zones: tuple[str, ...], zone: str | None, path: KeyPath) -> tuple[str, ...]:
    """Keep to the zone that a reservation's link gives, if it gives one."""
    if zone is None:
        return zones
    if zones and zone not in zones:
        problem = f"is in {quoted(zone)}, which is not among the zones listed. List that zone."
        raise Problem(path, problem)
    return (zone,)
