"""Calls to the API: request ids, retries, paging and batches."""

import copy
import itertools
import logging
import random
import threading
import uuid
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import httplib2
import msgspec
from googleapiclient import discovery
from googleapiclient.errors import BatchError, HttpError
from googleapiclient.model import JsonModel
from more_itertools import chunked

from slurm_gcp import clock
from slurm_gcp.config.schema import Config
from slurm_gcp.gce import errors, methods
from slurm_gcp.gce.credentials import Token
from slurm_gcp.gce.transport import ANSWER_TIMEOUT, SignedConnection, answer_timeout, api_root
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import CloudError, ReadOnly, Throttled, Transient

log = logging.getLogger(__name__)

Key = TypeVar("Key", bound=Hashable)

# The server holds an operation's `wait` for up to two minutes.
_WAIT_TIMEOUT = 130
_LONGEST_PAUSE = 16
# Google allows 1,000, but the client holds several copies of a batch in memory.
_BATCH_SIZE = 250
_BATCHES_AT_ONCE = 2


class _Model(JsonModel):  # type: ignore[misc]
    # The client reads a 204 as {}, which is how the API says that a zone has no VMs.
    no_content_response = None

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self._shape = shape

    def deserialize(self, content: bytes) -> object:
        # Quicker than json, and it shares the keys.
        return msgspec.json.decode(content, type=self._shape)


def back_off(attempt: int) -> float:
    """Return the pause before a retry, jittered so that many hooks do not retry in step."""
    return random.uniform(0.5, 1) * min(_LONGEST_PAUSE, 0.25 * 2.0 ** min(attempt, 16))


class Client:
    """The Google client, safe to share among threads.

    `retry_seconds` is how long a call is retried. A rate limit gets three times that, since its
    allowance only refills on the minute.
    """

    def __init__(
        self,
        config: Config,
        token: Token | None = None,
        *,
        retry_seconds: float = 45,
        read_only: bool = False,
    ) -> None:
        self.project = config.project
        self.retry_seconds = retry_seconds
        self._throttle_retry_seconds = 3 * retry_seconds
        self._read_only = read_only
        self.counts: Counter[str] = Counter()
        self._root = api_root(config)
        self._version = config.endpoint_versions.compute or "v1"
        self._config = config
        self._token = token or Token(config, retry_seconds)
        self._threads = threading.local()
        self._lock = threading.Lock()
        self._built: dict[tuple[str, str, Any], tuple[Any, Any]] = {}

    @property
    def _answer_timeout(self) -> float:
        return answer_timeout(self.retry_seconds)

    def with_retry_seconds(self, retry_seconds: float) -> "Client":
        """Return a client that shares this one's token and connections, and gives up sooner."""
        other = copy.copy(self)
        other.retry_seconds = retry_seconds
        return other

    def call(
        self,
        method: str,
        *,
        beta: bool = False,
        within: float | None = None,
        shape: Any = Any,
        **parameters: Any,
    ) -> Json:
        """Make one call. A resend carries the same requestId, so it can have no second effect.

        `shape` is a TypedDict into which to read a large answer directly.
        """
        parameters = self._completed(method, parameters)
        _, request = self._method(method, beta, shape)
        return self.send(method, request, parameters, within)

    def require_writable(self, method: str) -> None:
        if self._read_only:
            raise ReadOnly(method)

    def service(self, document: Json, shape: Any = Any) -> Any:
        """Return the client of an API. Its requests go through `send`."""
        # Given a connection, the client does not go looking for credentials.
        return discovery.build_from_document(document, http=httplib2.Http(), model=_Model(shape))

    def send(
        self, method: str, request: Any, parameters: Json, within: float | None = None
    ) -> Json:
        timeout = _WAIT_TIMEOUT if method.endswith(".wait") else self._answer_timeout
        if within is not None:
            timeout = min(timeout, max(within, 5))
        started, attempt = clock.monotonic(), 0
        while True:
            self._count("calls")
            connection = self._connection(timeout)
            try:
                with self._translated():
                    return _as_object(request(**parameters).execute(http=connection))
            except Transient as error:
                if not self.pause(method, error, attempt, started, within):
                    raise
            attempt += 1

    def pages(self, method: str, **parameters: Any) -> Iterator[Json]:
        """Yield every page. A short or empty page may still have another after it."""
        parameters["fields"] += ",nextPageToken"
        while True:
            page = self.call(method, **parameters)
            yield page
            parameters["pageToken"] = page.get("nextPageToken")
            if not parameters["pageToken"]:
                return

    def items(self, method: str, fields: str, **parameters: Any) -> Iterator[Json]:
        for page in self.pages(method, fields=f"items({fields})", **parameters):
            yield from page.get("items", ())

    def batch_once(self, method: str, calls: Mapping[Key, Json]) -> dict[Key, Json | CloudError]:
        """Make many calls of one method, each succeeding or failing by itself, with no retry."""
        answers: dict[Key, Json | CloudError] = {}
        batches = [{key: calls[key] for key in keys} for keys in chunked(calls, _BATCH_SIZE)]
        silent: dict[frozenset[str | None], CloudError] = {}

        def send(batch: Mapping[Key, Json]) -> dict[Key, Json | CloudError]:
            # Hundreds of batches must not each wait out the silence of the same zones.
            zones = frozenset(call.get("zone") for call in batch.values())
            if zones in silent:
                return dict.fromkeys(batch, silent[zones])
            try:
                return self._send_batch(method, batch)
            except Transient as error:
                if isinstance(error.__cause__, TimeoutError):
                    silent[zones] = error
                return dict.fromkeys(batch, error)
            except CloudError as error:
                # What befell the envelope, a 404 above all, says nothing about the resources.
                return dict.fromkeys(batch, CloudError(str(error)))

        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
            for some in (pool.map if len(batches) > 1 else map)(send, batches):
                answers |= some
        return answers

    def batch(
        self, method: str, calls: Mapping[Key, Json], within: float | None = None
    ) -> dict[Key, Json | CloudError]:
        """As `batch_once`, but resend the calls that failed for a transient reason."""
        pending = {key: self._completed(method, call) for key, call in calls.items()}
        answers: dict[Key, Json | CloudError] = {}
        started = clock.monotonic()
        for attempt in itertools.count():
            answers |= self.batch_once(method, pending)
            failures = {key: got for key in pending if isinstance(got := answers[key], Transient)}
            pending = {key: pending[key] for key in failures}
            if not pending or not self.pause(
                method, next(iter(failures.values())), attempt, started, within
            ):
                break
        return answers

    def pause(
        self, what: str, error: Transient, attempt: int, started: float, within: float | None = None
    ) -> bool:
        """Sleep before another try, or return False when the time for retries is up."""
        allowed = (
            self._throttle_retry_seconds if isinstance(error, Throttled) else self.retry_seconds
        )
        if within is not None:
            allowed = within if isinstance(error, Throttled) else min(allowed, within)
        seconds = back_off(attempt)
        # On a controller that is swamped, one slow try can use up all the time for retries.
        owed = attempt < 2 and within is None and self.retry_seconds >= ANSWER_TIMEOUT
        if clock.monotonic() + seconds > started + allowed and not owed:
            return False
        log.info("%s: %s Trying again in %.1fs.", what, error, seconds)
        clock.sleep(seconds)
        return True

    def _send_batch(self, method: str, calls: Mapping[Key, Json]) -> dict[Key, Json | CloudError]:
        first = next(iter(calls.values()))
        service, request = self._method(method, beta=methods.needs_beta(first.get("body")))
        keys = list(calls)
        answers: dict[Key, Json | CloudError] = {}

        def collect(number: str, answer: object, failure: Exception | None) -> None:
            try:
                with self._translated():
                    if failure:
                        raise failure
                    answers[keys[int(number)]] = _as_object(answer)
            except CloudError as error:
                # Its traceback would keep the whole batch in memory.
                error.__cause__ = error.__context__ = None
                answers[keys[int(number)]] = error.with_traceback(None)

        batch = service.new_batch_http_request(callback=collect)
        for number, key in enumerate(keys):
            batch.add(request(**self._completed(method, calls[key])), request_id=str(number))
        self._count("calls", len(keys))
        try:
            with self._translated():
                batch.execute(http=self._connection(self._answer_timeout))
        except (LookupError, ValueError, TypeError) as error:
            raise Transient("the answer to a batch was cut short.") from error
        return answers

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except msgspec.ValidationError as error:
            raise Transient(f"the answer cannot be read: {error}.") from error
        except (BatchError, UnicodeDecodeError, msgspec.DecodeError) as error:
            raise errors.foreign() from error
        except HttpError as error:
            failure = errors.from_answer(error.resp.status, error.content)
            self._count("throttles", isinstance(failure, Throttled))
            raise failure from error

    def _completed(self, method: str, parameters: Json) -> Json:
        completed = {"project": self.project, **parameters}
        if methods.is_mutation(method):
            self.require_writable(method)
            completed.setdefault("requestId", str(uuid.uuid4()))
        return completed

    def _method(self, method: str, beta: bool, shape: Any = Any) -> tuple[Any, Any]:
        version = "beta" if beta or methods.is_beta(method) else self._version
        key = (method, version, shape)
        with self._lock:
            if key not in self._built:
                service = self.service(methods.document(method, version, self._root), shape)
                resource, _, name = method.partition(".")
                self._built[key] = service, getattr(getattr(service, resource)(), name)
            return self._built[key]

    def _connection(self, timeout: float) -> SignedConnection:
        if not hasattr(self._threads, "connection"):
            self._threads.connection = SignedConnection(timeout, self._config, self._token.headers)
        connection: SignedConnection = self._threads.connection
        connection.timeout = timeout
        return connection

    def _count(self, what: str, amount: int = 1) -> None:
        with self._lock:
            self.counts[what] += amount


def _as_object(answer: object) -> Json:
    if not isinstance(answer, dict):
        raise errors.foreign()
    return answer
