"""Credentials without a key, and TLS as Google's front end or a site's proxy speaks it."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.harness import A

ACCOUNT = "v1/projects/-/serviceAccounts/slurm-gcp@demo.iam.gserviceaccount.com"
POOL = "projects/1/locations/global/workloadIdentityPools/site/providers/idp"


def numbers(text):
    return tuple(map(int, text.split(".")[:2]))


@pytest.fixture
def world(world):
    world.cloud.use_tls(world.folder / "roots.pem")
    world.cloud.write_key_file(world.folder / "key.json")
    world.configure(world.config | {"ca_bundle": "../roots.pem"})
    world.cloud.switches.gzips_and_chunks = world.cloud.switches.token_required = True
    return world


def use(world, credentials, prefix=""):
    (world.folder / "key.json").write_text(prefix + json.dumps(credentials))
    # Whatever google-auth might send elsewhere ends at the emulator, which is no proxy.
    proxy = world.cloud.url.replace("https:", "http:")
    world.configure(world.config | {"https_proxy": proxy, "ca_bundle": "../roots.pem"})


def federated(world, **more):
    token = world.folder / "site-token"
    token.write_text("from-the-sites-provider")
    return {
        "type": "external_account",
        "audience": f"//iam.googleapis.com/{POOL}",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{world.cloud.url}/token",
        "credential_source": {"file": str(token)},
        **more,
    }


def impersonation(world):
    url = f"{world.cloud.url}/{ACCOUNT}:generateAccessToken"
    return {"service_account_impersonation_url": url}


def token_kinds_of_a_resume(world):
    result = world.resume("c-n-0")
    assert (result.status, world.cloud.names()) == (0, ["c-n-0"]), result
    return {token.partition("-")[0] for token in world.cloud.tokens_seen()}


@pytest.mark.parametrize("prefix", ["", "\ufeff"])
def test_workload_identity_federation(world, prefix):
    use(world, federated(world), prefix)
    assert token_kinds_of_a_resume(world) == {"emulated"}


def test_federation_that_acts_as_a_service_account(world):
    use(world, federated(world, **impersonation(world)))
    assert token_kinds_of_a_resume(world) == {"impersonated"}


@pytest.mark.skipif(
    numbers(version("google-auth")) < (2, 63), reason="it may ignore the file's address"
)
def test_impersonation(world):
    key = json.loads((world.folder / "key.json").read_text())
    kind = {"type": "impersonated_service_account", "source_credentials": key}
    use(world, kind | impersonation(world))
    assert token_kinds_of_a_resume(world) == {"impersonated"}


def test_an_impersonation_that_is_refused_names_the_permission(world):
    use(world, federated(world, **impersonation(world)))
    world.cloud.deny("iam.serviceAccounts.getAccessToken")
    result = world.resume("c-n-0")
    assert result.status == 1 and "iam.serviceAccounts.getAccessToken" in result.out


def test_a_site_token_that_is_missing_is_named(world):
    use(world, federated(world))
    (world.folder / "site-token").unlink()
    result = world.resume("c-n-0")
    assert result.status == 1 and "site-token" in result.out


@pytest.mark.parametrize("text", ["", "s3cret", "[]", '{"type": "s3"}', '{"type": 3}'])
def test_a_file_that_holds_no_credentials_is_refused_and_not_quoted(world, text):
    (world.folder / "key.json").write_text(text)
    result = world.resume("c-n-0")
    assert result.status == 1 and "google_app_cred_path" in result.out
    assert "s3cret" not in result.out + result.err


def test_no_google_auth_that_fails_on_a_vm_with_metadata_certificates_can_be_installed():
    requirements = (Path(__file__).parents[2] / "setup.cfg").read_text()
    assert numbers(re.search(r"google-auth>=(\S+)", requirements)[1]) >= (2, 50)


def test_resume_and_suspend_over_tls_with_gzip_and_chunks(world):
    world.setup(top={"ca_bundle": "../roots.pem"}, zone_policy_allow=[A])
    world.cloud.switches.page_size = 2
    assert world.program("resume.py", "c-n-[0-4]").status == 0
    assert world.cloud.vms_by_zone() == {A: 5}
    assert world.program("suspend.py", "c-n-[0-4]").status == 0
    assert world.cloud.names() == []


@pytest.mark.parametrize(
    ("bundle", "words"),
    [(None, "set ca_bundle"), ("gone.pem", "No such file"), ("../key.json", "no certificate")],
)
def test_roots_that_will_not_do_are_named(world, bundle, words):
    world.setup(top={"ca_bundle": bundle})
    findings = world.cli("doctor", "--json").json["findings"]
    (finding,) = (finding for finding in findings if finding["check"] == "cloud")
    assert finding["status"] == "failed" and words in finding["message"] + finding["fix"]
    assert not world.cloud.calls
