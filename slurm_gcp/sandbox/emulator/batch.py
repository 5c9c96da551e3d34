"""The multipart format of a batch."""

import re
import uuid

from slurm_gcp.sandbox.emulator.errors import bad_request
from slurm_gcp.sandbox.emulator.messages import Answer, HttpRequest

MAX_PARTS = 1000
BOUNDARY = re.compile(r'multipart/mixed;\s*boundary="?([^";]+)')
BLANK_LINE = re.compile(r"\r?\n\r?\n")
FOLD = re.compile(r"\r?\n(?=[ \t])")
REQUEST_LINE = re.compile(r"([A-Z]+) (\S+)(?: HTTP/1\.[01])?")


def split(batch: HttpRequest) -> list[tuple[str, HttpRequest]]:
    """Return each part's Content-ID and request. Parts inherit the batch's headers."""
    boundary = BOUNDARY.match(batch.headers.get("content-type", ""))
    if not boundary:
        raise bad_request("A batch must be multipart/mixed, with a boundary.")
    parts = batch.body.decode(errors="replace").split(f"--{boundary[1]}")[1:-1]
    if not 1 <= len(parts) <= MAX_PARTS:
        raise bad_request(f"A batch must have from 1 to {MAX_PARTS} calls, not {len(parts)}.")
    requests = []
    for part in parts:
        envelope, head, body, *_ = (*BLANK_LINE.split(part, maxsplit=2), "", "")
        first, _, rest = head.partition("\n")
        line = REQUEST_LINE.fullmatch(first.strip())
        if not line:
            raise bad_request("A part of the batch is not an HTTP request.")
        headers = {**batch.headers, **_headers(rest)}
        request = HttpRequest(line[1], line[2], headers, body.strip().encode())
        requests.append((_headers(envelope).get("content-id", "").strip("<>"), request))
    return requests


def join(answers: list[tuple[str, Answer]]) -> Answer:
    boundary = f"batch_{uuid.uuid4().hex}"
    parts = [
        f"--{boundary}\r\nContent-Type: application/http\r\n"
        f"Content-ID: <response-{content_id}>\r\n\r\n".encode()
        + answer.encode()
        for content_id, answer in answers
    ]
    body = b"\r\n".join([*parts, f"--{boundary}--\r\n".encode()])
    trickles = any(answer.trickles for _, answer in answers)
    return Answer(200, body, f"multipart/mixed; boundary={boundary}", trickles=trickles)


def _headers(text: str) -> dict[str, str]:
    lines = (line.partition(":") for line in FOLD.sub("", text).splitlines())
    return {name.lower(): value.strip() for name, _, value in lines}
