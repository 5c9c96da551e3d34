"""The IAM permissions that a configuration needs, and which of them we hold."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.gce import role
from slurm_gcp.model.cloud import Template, last_segment
from slurm_gcp.model.errors import CloudError, Forbidden
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.site import Site

# These are granted on a template or subnetwork, which may be another project's.
_ON_TEMPLATE, _ON_SUBNETWORK = "compute.instanceTemplates.useReadOnly", "compute.subnetworks."
# The checks that read these name them if they are missing, and can do without some.
_SHOWN_BY_READS = {"compute.instanceTemplates.get", "compute.regions.get"}
# These may be granted on the image or the account alone, where Compute Engine cannot show them.
_USE_IMAGE, _ACT_AS = "compute.images.useReadOnly", "iam.serviceAccounts.actAs"
_REQUIRED = re.compile(r"Required '([\w.]+)' permission")
GRANT = "Grant the role that `slurm-gcp doctor --role` prints; see docs/permissions.md."
WIDEN_SCOPES = (
    "Give the controller's VM the cloud-platform scope: stop it, and run `gcloud compute instances "
    "set-service-account VM --service-account ACCOUNT --scopes cloud-platform`."
)
_TRY = "Compare the role with docs/permissions.md, and run `slurm-gcp doctor --launch`."


def lacking(error: CloudError) -> str | None:
    """Return the permission that a refusal names."""
    found = _REQUIRED.search(str(error)) if isinstance(error, Forbidden) else None
    return found[1] if found else None


def missing(permission: str, not_checked: tuple[str, ...] = ()) -> Finding:
    """Make a finding that `merged` will join to the others of its kind."""
    return Check("permissions", permission).failed("", GRANT, not_checked)


def merged(findings: Sequence[Finding], project: str) -> list[Finding]:
    """Make one finding of all the missing permissions: one role lacks them."""
    absent = [
        finding
        for finding in findings
        if (finding.check, finding.status) == ("permissions", "failed")
    ]
    if not absent:
        return list(findings)
    names = ", ".join(sorted({finding.subject for finding in absent}))
    not_checked = tuple(dict.fromkeys(name for finding in absent for name in finding.not_checked))
    whole = Check("permissions", project).failed(f"The account lacks {names}.", GRANT, not_checked)
    return [*(finding for finding in findings if finding.check != "permissions"), whole]


def in_project(nodeset: Nodeset, template: Template) -> set[str]:
    """Return what a nodeset needs in the VMs' project."""
    needed = role.needed(nodeset, template) - _SHOWN_BY_READS - {_ON_TEMPLATE}
    acts_as = {_ACT_AS} if template.properties.get("serviceAccounts") else set()
    return {name for name in needed if not name.startswith(_ON_SUBNETWORK)} | acts_as


def on_resources(site: Site, nodeset: Nodeset, template: Template) -> Iterator[Finding]:
    """Ask the template and the subnetwork, which may be another project's, if we may use them."""
    every = sorted(role.needed(nodeset, template))
    asked = {nodeset.subnetwork: [name for name in every if name.startswith(_ON_SUBNETWORK)]}
    if "/global/" in template.link:
        asked[template.link] = [_ON_TEMPLATE]
    for link, needed in asked.items():
        try:
            yield from map(missing, set(needed) - site.cloud.catalog.granted(link, needed))
        except CloudError as error:
            problem = f"The right to use it cannot be tested: {error}"
            yield Check("permissions", last_segment(link)).unknown(problem, _TRY)


def on_project(site: Site, needed: set[str], templates: Iterable[str]) -> Iterator[Finding]:
    """Ask a template of the project, since it inherits what is granted on the project."""
    check, home = (
        Check("permissions", site.config.project),
        f"projects/{site.config.project}/global/",
    )
    granted: set[str] = set()
    if link := next((template for template in templates if template.startswith(home)), None):
        with suppress(CloudError):
            granted = site.cloud.catalog.granted(link, sorted(needed))
    # A resource may refuse, or pass over, a question about other kinds of resource.
    if not any(".instanceTemplates." not in permission for permission in granted):
        yield check.unknown("The right to create and delete VMs shows only when it is used.", _TRY)
    elif absent := needed - granted - {_USE_IMAGE, _ACT_AS}:
        yield from map(missing, absent)
    elif absent := needed - granted:
        yield check.unknown(
            f"The project does not grant {' or '.join(sorted(absent))}. The image or the VMs' "
            "service account may, which cannot be seen from here.",
            _TRY,
        )
    else:
        yield check.ok(f"the account holds all {len(needed)} that were tested")


def refusal(
    check: Check, error: CloudError, fix: str, not_checked: tuple[str, ...] = ()
) -> Finding:
    """Turn a failed read into a finding. `fix` is for when the cloud says that it is wrong."""
    if permission := lacking(error):
        return missing(permission, (check.name, *not_checked))
    if error.kind == "transient":
        return check.unknown(f"It could not be read: {error}", "Run doctor again.", not_checked)
    return check.failed(str(error), fix, not_checked)
