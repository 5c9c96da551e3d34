"""Names of cloud resources, from any form that Google's tools print to one form."""

import re

from slurm_gcp.config.problem import KeyPath, Problem, quoted

PROJECT = r"[a-z0-9][a-z0-9.:-]*"
MAX_LENGTH = 1000
_NAME = r"[a-z0-9][a-z0-9-]*"
_OWNER = rf"(?:projects/(?P<project>{PROJECT})/)?"
_API_ROOT = re.compile(r"^(?:https?:)?//[^/]+/(?:compute/[^/]+/)?")


def project_of(link: str) -> str | None:
    found = re.match(rf"projects/({PROJECT})/", _relative(link))
    return found[1] if found else None


def template(link: str, project: str, path: KeyPath) -> str:
    """
    >>> template("cpu", "p", ())
    'projects/p/global/instanceTemplates/cpu'
    """
    form = rf"(?:{_OWNER}(?P<scope>global|regions/{_NAME})/instanceTemplates/)?(?P<name>{_NAME})"
    parts = _parse(link, form, "projects/PROJECT/global/instanceTemplates/NAME", path)
    owner, scope = parts["project"] or project, parts["scope"] or "global"
    return f"projects/{owner}/{scope}/instanceTemplates/{parts['name']}"


def subnetwork(link: str, project: str, region: str | None, path: KeyPath) -> str:
    """`region` serves for a bare name."""
    scope = rf"(?:{_OWNER}regions/(?P<region>{_NAME})/subnetworks/){'?' if region else ''}"
    example = "projects/PROJECT/regions/REGION/subnetworks/NAME"
    parts = _parse(link, rf"{scope}(?P<name>{_NAME})", example, path)
    owner, region = parts["project"] or project, parts["region"] or region
    return f"projects/{owner}/regions/{region}/subnetworks/{parts['name']}"


def reservation(link: str, project: str, path: KeyPath) -> tuple[str, str | None]:
    """Return the name by which VMs ask for it, and its zone if the link gives one."""
    blocks = rf"(?:/reservationBlocks/{_NAME}(?:/reservationSubBlocks/{_NAME})?)?"
    form = rf"(?:{_OWNER}(?:zones/(?P<zone>{_NAME})/)?reservations/)?(?P<name>{_NAME}{blocks})"
    parts = _parse(link, form, "projects/OWNER/reservations/NAME", path)
    return f"projects/{parts['project'] or project}/reservations/{parts['name']}", parts["zone"]


def future_reservation(link: str, project: str, zone: str | None, path: KeyPath) -> tuple[str, str]:
    """Return the link and its zone. `zone` serves for a bare name."""
    scope = rf"(?:{_OWNER}zones/(?P<zone>{_NAME})/futureReservations/){'?' if zone else ''}"
    example = "projects/PROJECT/zones/ZONE/futureReservations/NAME"
    parts = _parse(link, rf"{scope}(?P<name>{_NAME})", example, path)
    owner, found = parts["project"] or project, str(parts["zone"] or zone)
    return f"projects/{owner}/zones/{found}/futureReservations/{parts['name']}", found


def zone(link: str, path: KeyPath) -> str:
    form = rf"(?:{_OWNER}zones/)?(?P<name>[a-z][a-z0-9]*(?:-[a-z0-9]+)+)"
    return _parse(link.lower(), form, "one zone, such as us-central1-a", path)["name"]


def machine_type(link: str, path: KeyPath) -> str:
    form = rf"(?:{_OWNER}zones/{_NAME}/machinetypes/)?(?P<name>{_NAME})"
    return _parse(link.lower(), form, "one machine type, such as c2d-standard-112", path)["name"]


def _relative(link: str) -> str:
    return _API_ROOT.sub("", link).strip("/")


def _parse(link: str, form: str, example: str, path: KeyPath) -> re.Match[str]:
    found = re.fullmatch(form, _relative(link)) if len(link) <= MAX_LENGTH else None
    if not found:
        raise Problem(path, f"{quoted(link)} does not have the right form. Write {example}.")
    return found
