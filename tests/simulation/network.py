"""Carries the Google client's requests to the emulator. A socket would wait in real time."""

import json
from urllib.parse import parse_qsl, unquote, urlsplit

import httplib2

from slurm_gcp.sandbox.emulator import batch
from slurm_gcp.sandbox.emulator.api import BATCH_PATH, METHOD_PATH
from slurm_gcp.sandbox.emulator.discovery import document
from slurm_gcp.sandbox.emulator.messages import HttpRequest
from slurm_gcp.sandbox.emulator.server import Server

ROUND_TRIP_SECONDS = 0.04
_LEFT_OUT = ("project", "fields", "alt", "requestId")


class Network:
    def __init__(self, clock, steps, patch):
        self._clock, self._steps = clock, steps
        self._servers = {}
        patch.setattr(Server, "serve_forever", lambda server, _: self._listen(server))
        patch.setattr(Server, "shutdown", lambda server: self._servers.pop(server.url))
        patch.setattr(httplib2.Http, "request", self._as_method())

    def _listen(self, server):
        self._servers[server.url] = server.api

    def _as_method(self):
        def request(http, uri, method="GET", body=None, headers=None, *_, **__):
            url = "/".join(uri.split("/")[:3])
            assert url in self._servers, f"{url} is not the emulator"
            content = body.encode() if isinstance(body, str) else body or b""
            lowered = {name.lower(): value for name, value in (headers or {}).items()}
            sent = HttpRequest(method, uri.removeprefix(url), lowered, content)
            answer = self._exchange(self._servers[url], sent, http.timeout)
            head = {"status": answer.status, "content-type": answer.content_type}
            return httplib2.Response(head), answer.body

        return request

    def _exchange(self, api, sent, timeout):
        clock, answers = self._clock, []
        steps = list(_steps(sent))
        for step in steps:
            self._steps.reach("before", step)
        # The cloud's work goes on if its caller is killed or gives up.
        clock.spawn(lambda: answers.append(api.answer(sent)))
        if not clock.wait(lambda: answers and not (answers[0] and answers[0].trickles), timeout):
            raise TimeoutError("timed out")
        clock.sleep(ROUND_TRIP_SECONDS)
        for step in steps:
            self._steps.reach("after", step)
        if answers[0] is None:
            raise ConnectionResetError("Remote end closed connection without response")
        return answers[0]


def _steps(sent):
    """Yield each call as its method, its parameters and the names in its body."""
    is_batch = BATCH_PATH.fullmatch(sent.target.partition("?")[0])
    for part in [part for _, part in batch.split(sent)] if is_batch else [sent]:
        url = urlsplit(part.target)
        if not (match := METHOD_PATH.fullmatch(unquote(url.path))):
            yield f"{part.verb} {url.path}"
            continue
        verb = part.headers.get("x-http-method-override", part.verb)
        method, in_path = document(match[1]).route(verb, match[2])
        # A long query comes as the body.
        query = dict(parse_qsl(part.body.decode() if verb == "GET" and part.body else url.query))
        body = json.loads(part.body) if verb != "GET" and part.body else {}
        words = [value for name, value in (in_path | query).items() if name not in _LEFT_OUT]
        names = [*body.get("perInstanceProperties", ()), *filter(None, [body.get("name")])]
        yield " ".join([method["id"].removeprefix("compute."), *words, *names])
