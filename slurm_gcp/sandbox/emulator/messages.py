"""HTTP requests and answers, whether they travel alone or inside a batch."""

import gzip
from collections.abc import Mapping
from dataclasses import dataclass
from http.client import responses

import msgspec
from more_itertools import sliced

from slurm_gcp.sandbox.emulator.errors import ApiError
from slurm_gcp.sandbox.emulator.wire import Json

CHUNK_BYTES = 100


@dataclass(frozen=True)
class HttpRequest:
    verb: str
    target: str
    headers: Mapping[str, str]  # with lower-case names
    body: bytes


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes
    content_type: str = "application/json; charset=UTF-8"
    location: str = ""
    # It comes a byte at a time, and never ends.
    trickles: bool = False

    @classmethod
    def of(cls, content: Json, status: int = 200) -> "Answer":
        return cls(status, msgspec.json.encode(content))

    @classmethod
    def refusing(cls, error: ApiError) -> "Answer":
        return cls.of(error.as_answer(), error.status)

    def encode(self, *, packed: bool = False) -> bytes:
        """`packed` gzips the body and sends it in chunks."""
        location = f"Location: {self.location}\r\n" if self.location else ""
        body, framing = self.body, f"Content-Length: {len(self.body)}"
        if packed and body:
            chunks = [*sliced(gzip.compress(body), CHUNK_BYTES), b""]
            body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
            framing = "Content-Encoding: gzip\r\nTransfer-Encoding: chunked"
        head = (
            f"HTTP/1.1 {self.status} {responses.get(self.status, 'Unknown')}\r\n{location}"
            f"Content-Type: {self.content_type}\r\n{framing}\r\n\r\n"
        )
        return head.encode() + body
