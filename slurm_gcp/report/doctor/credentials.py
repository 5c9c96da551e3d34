"""Whether the cloud answers us, and whether it would answer a hook, which has no environment."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from slurm_gcp.config.schema import Config
from slurm_gcp.gce.credentials import REMEDY, read_credentials
from slurm_gcp.gce.transport import UNTRUSTED
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import CloudError, Forbidden, MissingScope, NotFound, Transient
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.report.doctor.permissions import WIDEN_SCOPES, lacking
from slurm_gcp.report.doctor.slurm_user import SlurmUser
from slurm_gcp.site import Site

_NEED_CLOUD = (
    "permissions", "template", "subnetwork", "zones", "machine-type", "node-size", "placement",
    "reservation", "flex-start", "fallback", "quota", "prices", "other-vms",
)  # fmt: skip
_GCLOUD = Path(".config", "gcloud")
_LOGIN = "application_default_credentials.json"
_EXECUTABLES = "GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES"


def first_call(site: Site, region: str) -> Finding:
    """Make one call. If it fails for a reason that every call would share, no other is made."""
    config = site.config
    credentials, cloud = Check("credentials", config.project), Check("cloud", _endpoint(config))
    try:
        site.cloud.catalog.region(region)
    except CloudError as error:
        if error.code == "credentials":
            problem = str(error).removesuffix(REMEDY)
            return credentials.failed(f"{problem[0].upper()}{problem[1:]}", REMEDY, _NEED_CLOUD)
        if isinstance(error, MissingScope):
            return credentials.failed(str(error), WIDEN_SCOPES, _NEED_CLOUD)
        if error.code == UNTRUSTED:
            problem, _, fix = str(error).rpartition(". ")
            return cloud.failed(f"The API does not work: {problem}.", fix, _NEED_CLOUD)
        if isinstance(error, Transient) or error.code.isdecimal():
            fix = (
                "Check the route, firewall and DNS to that address, and to the key's token_uri. "
                f"{'Check' if config.https_proxy else 'Behind a proxy, set'} https_proxy in "
                "config.yaml."
            )
            return cloud.failed(f"The API does not work: {error}", fix, _NEED_CLOUD)
        about_the_region = lacking(error) or region in str(error)
        if isinstance(error, Forbidden | NotFound) and not about_the_region:
            fix = "Check `project`, and that its Compute Engine API and billing are enabled."
            return Check("cloud", config.project).failed(str(error), fix, _NEED_CLOUD)
    return credentials.ok("Compute Engine accepts them")


def borrowed_roots(config: Config) -> Iterator[Finding]:
    """Say if the first call succeeded on the strength of roots that a hook would not have."""
    over_tls = _endpoint(config).startswith("https:")
    if over_tls and os.environ.get("HTTPLIB2_CA_CERTS") and not config.ca_bundle:
        yield Check("hook-environment", "HTTPLIB2_CA_CERTS").warning(
            "These checks trusted the roots in this variable, of which the hooks will not know.",
            "Set ca_bundle in config.yaml to the same file.",
        )


def borrowed_environment(config: Config, user: SlurmUser | None) -> Iterator[Finding]:
    """Find what lets this process reach the cloud, and would not be there for a hook."""
    endpoint = urlsplit(_endpoint(config))
    proxied = endpoint.scheme in getproxies() and not proxy_bypass(endpoint.hostname or "")
    if proxied and not config.https_proxy:
        yield Check("hook-environment", f"{endpoint.scheme}_proxy").warning(
            "These checks went through your proxy, of which the hooks will not know.",
            "Run doctor again without it. If it is needed, set https_proxy in config.yaml.",
        )
    if config.google_app_cred_path:
        if token_source(Path(config.google_app_cred_path)).get("executable"):
            yield Check("hook-environment", _EXECUTABLES).failed(
                "The credentials run a program, which google-auth does only with this variable "
                "set, and Slurm does not pass it to the hooks.",
                "Have a timer write the token to a file, and use --credential-source-file.",
            )
        return
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG") or Path("~", _GCLOUD).expanduser())
    if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        yield Check("hook-environment", "GOOGLE_APPLICATION_CREDENTIALS").failed(
            "The credentials come from this variable, and Slurm does not pass it to the hooks.",
            REMEDY,
        )
    elif os.access(gcloud / _LOGIN, os.F_OK):
        check, source = (
            Check("hook-environment", "gcloud"),
            f"The credentials are the login in {gcloud}",
        )
        if user and gcloud == user.home / _GCLOUD:
            yield check.warning(f"{source}. Launches stop when it expires.", REMEDY)
        else:
            yield check.failed(f"{source}, which the hooks will not find.", REMEDY)


def token_source(credentials_file: Path) -> Json:
    """Return where federated credentials get the site's own token."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return dict(read_credentials(credentials_file)["credential_source"])
    return {}


def _endpoint(config: Config) -> str:
    return config.compute_endpoint or f"https://compute.{config.universe_domain}"
