"""Credentials, and the HTTP connection that carries them."""

import ipaddress
import logging
import os
import re
import threading
import time
from typing import Any
from urllib.parse import unquote

import google.auth
import google.auth.credentials
import google.auth.exceptions
import google_auth_httplib2
import httplib2
from google.oauth2 import service_account

from slurm_gcp.model.errors import Forbidden, Transient

trace = logging.getLogger("slurm_gcp.trace")

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_LONGEST_TRACE = 20_000
# A site's template may hold secrets in its metadata, and keys for its disks.
_PRIVATE = re.compile(r'("(?:value|contents|rawKey|rsaEncryptedKey)":\s*)"[^"\\]*(?:\\.[^"\\]*)*"')
_LOCAL_NAMES = ("localhost", "metadata", "metadata.google.internal", "fd20:ce::254")


class Proxy(httplib2.ProxyInfo):  # type: ignore[misc]
    """The configured proxy. Whatever is on this machine, or is its metadata server, goes direct."""

    def __init__(self, url: str) -> None:
        given = httplib2.proxy_info_from_url(url, noproxy="")
        super().__init__(
            given.proxy_type,
            given.proxy_host,
            given.proxy_port,
            proxy_user=given.proxy_user and unquote(given.proxy_user),
            proxy_pass=given.proxy_pass and unquote(given.proxy_pass),
        )

    def bypass_host(self, hostname: str) -> bool:
        host = hostname.lower().strip("[].")
        if host in (*_LOCAL_NAMES, os.environ.get("GCE_METADATA_HOST", "").partition(":")[0]):
            return True
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return False
        return address.is_loopback or address.is_link_local


class Token:
    """An access token that threads share. Nothing is looked up until the first call needs it."""

    def __init__(self, key_file: str | None, root: str, timeout: float, proxy: str | None) -> None:
        self.proxy_info = Proxy(proxy) if proxy else httplib2.proxy_info_from_environment
        self._timeout = timeout
        self._key_file = key_file
        self._root = root
        self._credentials: Any = None
        self._lock = threading.Lock()

    def headers(self, *, rejected: dict[str, str] | None = None) -> dict[str, str]:
        """Return the headers that authorise a call, with a new token if these were rejected."""
        with self._lock:
            if self._credentials is None:
                self._credentials = self._find()
            if not self._credentials.valid or (rejected and rejected == self._applied()):
                self._refresh()
            return self._applied()

    def _applied(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        return headers

    def _find(self) -> Any:
        auth: Any = google.auth
        chosen = {"GOOGLE_APPLICATION_CREDENTIALS", "GCE_METADATA_HOST"} & os.environ.keys()
        try:
            if self._key_file:
                from_file: Any = service_account.Credentials.from_service_account_file
                return from_file(self._key_file, scopes=_SCOPES)
            if self._root.startswith("http://") and not chosen:
                # An emulator. The machine's real token must not go there in the clear.
                return auth.credentials.AnonymousCredentials()
            return auth.default(scopes=_SCOPES)[0]
        except (google.auth.exceptions.GoogleAuthError, OSError, ValueError) as error:
            raise Forbidden(
                f"no usable credentials: {error}. Set google_app_cred_path to a service "
                "account key that the slurm user can read.",
                code="credentials",
            ) from error

    def _refresh(self) -> None:
        http = httplib2.Http(timeout=self._timeout, proxy_info=self.proxy_info)
        try:
            self._credentials.refresh(google_auth_httplib2.Request(http))
        except google.auth.exceptions.RefreshError as error:
            kind = Transient if error.retryable else Forbidden
            raise kind(
                f"the credentials were refused: {error.args[0]}", code="credentials"
            ) from None
        finally:
            http.close()


class Connection(httplib2.Http):  # type: ignore[misc]
    """One thread's connection, since httplib2 is not thread-safe.

    AuthorizedHttp would do, but its credentials ask further Google hosts about themselves,
    which a controller behind a firewall or in front of an emulator cannot reach.
    """

    def __init__(self, token: Token) -> None:
        super().__init__(proxy_info=token.proxy_info)
        self._token = token

    def wait_at_most(self, seconds: float) -> None:
        self.timeout = seconds
        for connection in self.connections.values():
            connection.timeout = seconds
            if connection.sock:
                connection.sock.settimeout(seconds)

    def request(
        self, uri: str, method: str = "GET", body: Any = None, headers: Any = None, **options: Any
    ) -> Any:
        started = time.monotonic()
        if trace.isEnabledFor(logging.DEBUG):
            # Headers hold the token, so they are never traced.
            trace.debug("> %s %s %s", method, uri, _for_trace(body or ""))
        signed = self._token.headers()
        answer, content = super().request(uri, method, body, (headers or {}) | signed, **options)
        if answer.status == 401:
            signed = self._token.headers(rejected=signed)
            answer, content = super().request(
                uri, method, body, (headers or {}) | signed, **options
            )
        if trace.isEnabledFor(logging.DEBUG):
            words = _for_trace(content.decode(errors="replace"))
            trace.debug("< %s in %.2fs %s", answer.status, time.monotonic() - started, words)
        return answer, content


def _for_trace(body: str) -> str:
    return _PRIVATE.sub(r'\1"(hidden)"', body)[:_LONGEST_TRACE]
