"""From an HTTP request to its answer. An answer of None means: hang up instead."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from slurm_gcp.sandbox.emulator import batch, billing, credentials, errors, methods
from slurm_gcp.sandbox.emulator.billing import Billing
from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.discovery import document, tpu_document
from slurm_gcp.sandbox.emulator.errors import ApiError
from slurm_gcp.sandbox.emulator.faults import Fault, FaultName, Faults
from slurm_gcp.sandbox.emulator.masks import apply_mask, parse_mask
from slurm_gcp.sandbox.emulator.messages import Answer, HttpRequest
from slurm_gcp.sandbox.emulator.tpus import Tpus
from slurm_gcp.sandbox.emulator.wire import LINK_ROOT, Json, Request, merge_patch

TOKEN_PATH = "/token"
LOGIN_PATH = "/login"
METHOD_PATH = re.compile(r"/compute/(v1|beta)/(.+)")
TPU_PATH = re.compile(r"/v2/(projects/[^/]+/locations/.+)")
BATCH_PATH = re.compile(r"/batch/compute/(v1|beta)")
# A string that is a link, as opposed to one that quotes a link.
V1_LINK = re.compile(rb'"(?<!\\")' + re.escape(LINK_ROOT).encode())
BETA_LINK = b'"' + LINK_ROOT.replace("/v1/", "/beta/").encode()
PROXY_ANSWERS = {
    "html": Answer(502, b"<!DOCTYPE html><title>Error 502</title><p>Bad gateway.", "text/html"),
    "login_page": Answer(200, "<!DOCTYPE html><p>Accès réservé".encode("latin-1"), "text/html"),
    "redirect": Answer(302, b"", "text/html", location=LOGIN_PATH),
    "no_content": Answer(204, b""),
}


@dataclass(frozen=True)
class Call:
    """A call as the client sent it, whatever came of it."""

    method: str  # the discovery id without "compute."
    version: str
    params: dict[str, str]  # from the path and the query
    body: Any
    batched: bool


@dataclass
class Api:
    cloud: Cloud
    faults: Faults = field(default_factory=Faults)
    billing: Billing = field(default_factory=Billing)
    calls: list[Call] = field(default_factory=list)
    revoked: bool = False
    # The Authorization headers that have been sent, and those that no longer work.
    tokens: set[str] = field(default_factory=set)
    expired: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.tpus = Tpus(self.cloud)

    def answer(self, http: HttpRequest) -> Answer | None:
        time.sleep(self.cloud.switches.latency)
        path = http.target.partition("?")[0]
        if path == TOKEN_PATH:
            fault = self.faults.take("token")
            return self._despite(
                fault, "token", lambda: credentials.grant_token(http, self.revoked)
            )
        if path.endswith(":generateAccessToken"):
            return credentials.impersonate(http, self.cloud.allows(credentials.IMPERSONATION))
        if path == billing.PATH:
            return self._skus(http)
        if tpu := TPU_PATH.fullmatch(unquote(path)):
            return self._tpu(http, re.sub(r":(\w+)$", r"/\1", tpu[1]))
        if BATCH_PATH.fullmatch(path):
            return self._despite(self.faults.take("batch"), "batch", lambda: self._batch(http))
        return self._call(http, batched=False)

    def _skus(self, http: HttpRequest) -> Answer | None:
        query = dict(parse_qsl(urlsplit(http.target).query))
        self.calls.append(Call("skus.list", "v1", query, None, batched=False))

        def serve() -> Answer:
            self._authenticate(http)
            return Answer.of(self.billing.page(query))

        return self._despite(self.faults.take("skus.list"), "skus.list", serve)

    def _tpu(self, http: HttpRequest, path: str) -> Answer | None:
        known, query = tpu_document(), dict(parse_qsl(urlsplit(http.target).query))
        try:
            spec, params = known.route(http.verb, path)
            sent = _decoded(http.body)
        except ApiError as error:
            return Answer.refusing(error)
        method = spec["id"].replace("projects.locations.", "")
        self.calls.append(Call(method, "v2", query | params, sent, batched=False))
        fault = self.faults.take(method, http.verb != "GET")

        def serve() -> Answer:
            self._authenticate(http)
            known.check_parameters(spec, query, dated=True)
            body = known.parse(sent, spec["request"], "node") if "request" in spec else None
            with self.cloud.clock.transaction():
                fails = fault == "operation_error"
                content = self.tpus.serve(method, path, query, merge_patch({}, body or {}), fails)
            return Answer.of(content)

        return self._despite(fault, method, serve)

    def _batch(self, http: HttpRequest) -> Answer | None:
        answers = [(key, self._call(part, batched=True)) for key, part in batch.split(http)]
        given = [(key, answer) for key, answer in answers if answer]
        if self.cloud.switches.reverses_batch_answers:
            given.reverse()
        return batch.join(given) if len(given) == len(answers) else None

    def _call(self, http: HttpRequest, batched: bool) -> Answer | None:
        try:
            spec, path, call = _read(http, batched)
        except ApiError as error:
            return Answer.refusing(error)
        self.calls.append(call)
        fault = self.faults.take(call.method, "requestId" in spec["parameters"])

        def serve() -> Answer:
            self._authenticate(http)
            return self._serve(http, spec, path, call, fault == "operation_error")

        return self._despite(fault, call.method, serve)

    def _despite(
        self, fault: Fault | FaultName | None, method: str, serve: Callable[[], Answer | None]
    ) -> Answer | None:
        match fault:
            case Fault(status, reason, message):
                return Answer.refusing(ApiError(status, reason, message))
            case "rate_limit":
                return Answer.refusing(errors.rate_limited())
            case "503":
                return Answer.refusing(errors.backend_error())
            case "forbidden":
                project = f"projects/{self.cloud.project}"
                return Answer.refusing(errors.forbidden(methods.permission_for(method), project))
            case str() if fault in PROXY_ANSWERS:
                return PROXY_ANSWERS[fault]
            case "trickle":
                return Answer(200, b"", trickles=True)
            case "hang":
                self.faults.hang()
                return None
        try:
            answer = serve()
        except ApiError as error:
            answer = Answer.refusing(error)
        return None if fault == "lost_answer" else answer

    def _authenticate(self, http: HttpRequest) -> None:
        token = http.headers.get("authorization", "")
        self.tokens.add(token)
        missing = not token.startswith("Bearer ") and self.cloud.switches.token_required
        if self.revoked or missing or token in self.expired:
            raise ApiError(401, "authError", "Request had invalid authentication credentials.")

    def _serve(self, http: HttpRequest, spec: Json, path: str, call: Call, fails: bool) -> Answer:
        known, params = document(call.version), call.params
        dated = "x-goog-api-version" in http.headers or "$apiVersion" in params
        known.check_parameters(spec, params, dated)
        response = spec.get("response", {})
        mask = parse_mask(params.get("fields", ""), known, response)
        asked = params.get("returnPartialSuccess", "").lower() == "true"
        partial = dated or asked or self.cloud.switches.partial_by_default
        request = Request(call.method, path, params, self._body(spec, call), partial)
        with self.cloud.clock.transaction():
            content = methods.serve(self.cloud, request, fails)

        content = apply_mask(content, mask)
        if call.version == "beta":
            return Answer(200, V1_LINK.sub(BETA_LINK, msgspec.json.encode(content)))
        return Answer.of(known.known_part(content, response))

    def _body(self, spec: Json, call: Call) -> Json:
        if "request" not in spec:
            return {}
        known, body = document(call.version), call.body
        named = call.method.endswith("ResizeRequests.insert") and "instances" in (body or {})
        if (
            named
            and call.version == "v1"
            and not self.cloud.switches.v1_takes_named_resize_requests
        ):
            raise errors.invalid("resource.instances", "", "Named instances need the beta API.")
        if self.cloud.switches.v1_drops_beta_fields:
            body = known.known_part(body, spec["request"])
        parsed: Json = known.parse(body, spec["request"], "resource") or {}
        # A null removes something in a patch; anywhere else it is the same as no field.
        is_patch = call.method.endswith((".bulkInsert", ".patch"))
        return parsed if is_patch else dict(merge_patch({}, parsed))


def _read(http: HttpRequest, batched: bool) -> tuple[Json, str, Call]:
    """Return the method's description, the path that it was called on, and the call."""
    url = urlsplit(http.target)
    match = METHOD_PATH.fullmatch(unquote(url.path))
    if not match:
        raise ApiError(404, "notFound", f"Nothing is served at {url.path}")
    verb = http.headers.get("x-http-method-override", http.verb)
    query, content = dict(parse_qsl(url.query)), http.body
    if verb == "GET" and content:
        query, content = dict(parse_qsl(content.decode(errors="replace"))) | query, b""
    spec, params = document(match[1]).route(verb, match[2])
    method = spec["id"].removeprefix("compute.")
    return spec, match[2], Call(method, match[1], query | params, _decoded(content), batched)


def _decoded(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content) if content else None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ApiError(400, "parseError", f"Invalid JSON payload received. {error}") from None
