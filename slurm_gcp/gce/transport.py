"""HTTP connections that cannot hang, and raise no error but ours."""

import http.client
import io
import ipaddress
import logging
import os
import re
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

import httplib2

from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import CloudError, Invalid, Transient

trace = logging.getLogger("slurm_gcp.trace")

Headers = dict[str, str]

ANSWER_TIMEOUT = 30
# The code of an error that `ca_bundle` can mend.
UNTRUSTED = "untrusted"
_LONGEST_TRACE = 20_000
# A site's template may hold secrets in its metadata, and keys for its disks.
_PRIVATE = re.compile(r'("(?:value|contents|rawKey|rsaEncryptedKey)":\s*)"[^"\\]*(?:\\.[^"\\]*)*"')
# A TPU's metadata, and that of a group's member, is a map of plain text.
_TEXT = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_PRIVATE_MAP = re.compile(rf'("metadata":\s*)\{{(?:\s*{_TEXT}:\s*{_TEXT},?)+\s*\}}')
_LOCAL_NAMES = ("localhost", "metadata", "metadata.google.internal", "fd20:ce::254")
# JSON holds no bare line break, so this can only be the status line of a batch's part.
_REJECTED_PART = b"\nHTTP/1.1 401 "


def api_root(config: Config) -> str:
    root = config.compute_endpoint or f"https://compute.{config.universe_domain}"
    return f"{root.rstrip('/')}/"


def answer_timeout(retry_seconds: float) -> float:
    return min(ANSWER_TIMEOUT, max(retry_seconds, 5))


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


class _TimedReader(io.RawIOBase):
    """Holds a whole answer to the socket's timeout, which otherwise starts anew with each byte."""

    def __init__(self, sock: socket.socket, raw: io.RawIOBase) -> None:
        self._sock = sock
        self._raw = raw
        self._deadline = time.monotonic() + (sock.gettimeout() or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        # What has arrived is read however late it is: it may be we who were slow.
        self._sock.settimeout(max(self._deadline - time.monotonic(), 0.01))
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        self.fp = io.BufferedReader(_TimedReader(sock, self.fp.detach()))


_TIMED = {
    scheme: type(base.__name__, (base,), {"response_class": _TimedResponse})
    for scheme, base in httplib2.SCHEME_TO_CONNECTION.items()
}


class Connection(httplib2.Http):  # type: ignore[misc]
    """One thread's connection, since httplib2 is not thread-safe. `timeout` may be changed."""

    def __init__(self, timeout: float, config: Config) -> None:
        proxy = config.https_proxy
        proxy_info = Proxy(proxy) if proxy else httplib2.proxy_info_from_environment
        super().__init__(timeout=timeout, proxy_info=proxy_info, ca_certs=config.ca_bundle)
        self._ca_bundle = config.ca_bundle
        # Google sends none, and our secrets must not go wherever somebody else's points.
        self.follow_redirects = False

    def request(self, uri: str, *args: Any, **options: Any) -> Any:
        target = urlsplit(uri)
        try:
            for connection in self.connections.values():
                connection.timeout = self.timeout
                if connection.sock:
                    connection.sock.settimeout(self.timeout)
            return super().request(uri, *args, connection_type=_TIMED[target.scheme], **options)
        # The errors of httplib2, and those that it lets through, have no other base in common.
        except Exception as error:
            self.close()  # It may be in the middle of an answer.
            place = f"{target.scheme}://{target.netloc}/"
            raise self._failure(place, error) from error

    def _failure(self, place: str, error: Exception) -> CloudError:
        if isinstance(error, ssl.SSLCertVerificationError):
            # It may pass: a proxy that is being replaced, or a network's login page.
            return Transient(
                f"the certificate of {place} is not trusted: {error.verify_message}. If a proxy "
                "inspects TLS, set ca_bundle to a file that holds its root certificate.",
                code=UNTRUSTED,
            )
        if self._ca_bundle and (why := _unusable(self._ca_bundle)):
            return Invalid(
                f"ca_bundle: {self._ca_bundle} cannot be used: {why}. Name a file of PEM "
                "certificates that the slurm user can read.",
                code=UNTRUSTED,
            )
        return Transient(f"no answer from {place}: {error}.", code="noAnswer")


def _unusable(ca_bundle: str) -> str | None:
    try:
        ssl.create_default_context(cafile=ca_bundle)
    except OSError as error:
        return "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
    return None


class SignedConnection(Connection):
    """Carries the headers that `sign` returns. Given rejected ones, that must renew them.

    AuthorizedHttp would do, but its credentials ask further Google hosts about themselves,
    which a controller behind a firewall or in front of an emulator cannot reach.
    """

    def __init__(
        self, timeout: float, config: Config, sign: Callable[[Headers | None], Headers]
    ) -> None:
        super().__init__(timeout, config)
        self._sign = sign

    def request(self, uri: str, method: str, body: str | None, headers: Headers) -> Any:
        started = time.monotonic()
        if trace.isEnabledFor(logging.DEBUG):
            # Headers hold the token, so they are never traced.
            trace.debug("> %s %s %s", method, uri, _for_trace(body or ""))
        signed = self._sign(None)
        answer, content = super().request(uri, method, body, headers | signed)
        if answer.status == 401:
            answer, content = super().request(uri, method, body, headers | self._sign(signed))
        elif _REJECTED_PART in content:
            self._sign(signed)  # The Google client resends those parts, through here.
        if trace.isEnabledFor(logging.DEBUG):
            words = _for_trace(content.decode(errors="replace"))
            trace.debug("< %s in %.2fs %s", answer.status, time.monotonic() - started, words)
        return answer, content


def _for_trace(body: str) -> str:
    body = _PRIVATE_MAP.sub(r'\1"(hidden)"', body)
    return _PRIVATE.sub(r'\1"(hidden)"', body)[:_LONGEST_TRACE]
