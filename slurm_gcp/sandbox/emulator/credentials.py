"""A service account that exists only here, and its token endpoint."""

import secrets
from functools import cache
from urllib.parse import parse_qs

from slurm_gcp.sandbox.emulator.messages import Answer, HttpRequest
from slurm_gcp.sandbox.emulator.wire import Json

JWT_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
EXCHANGE_GRANT = "urn:ietf:params:oauth:grant-type:token-exchange"
# What each kind of grant must present.
PROOFS = {JWT_GRANT: "assertion", EXCHANGE_GRANT: "subject_token"}
IMPERSONATION = "iam.serviceAccounts.getAccessToken"


def key_file(project: str, account: str, token_uri: str) -> Json:
    return {
        "type": "service_account",
        "project_id": project,
        "private_key_id": "emulator",
        "private_key": _private_key(),
        "client_email": account,
        "token_uri": token_uri,
    }


def grant_token(request: HttpRequest, revoked: bool) -> Answer:
    form = parse_qs(request.body.decode(errors="replace"))
    if PROOFS.get(form.get("grant_type", [""])[0], "") not in form:
        return Answer.of({"error": "unsupported_grant_type"}, 400)
    if revoked:
        why = "Invalid JWT Signature."
        return Answer.of({"error": "invalid_grant", "error_description": why}, 400)
    token = f"emulated-{secrets.token_hex(16)}"
    return Answer.of({"access_token": token, "expires_in": 3599, "token_type": "Bearer"})


def impersonate(request: HttpRequest, allowed: bool) -> Answer:
    """Give the holder of one token a service account's."""
    if not (allowed and request.headers.get("authorization", "").startswith("Bearer emulated-")):
        message = f"Permission '{IMPERSONATION}' denied on resource (or it may not exist)."
        return Answer.of({"error": {"code": 403, "message": message}}, 403)
    token = f"impersonated-{secrets.token_hex(16)}"
    return Answer.of({"accessToken": token, "expireTime": "2120-01-01T00:00:00Z"})


@cache
def _private_key() -> str:
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return pem.decode()
