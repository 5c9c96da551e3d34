"""Finding credentials, and keeping their access token fresh."""

import json
import os
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import google.auth
import google.auth.credentials
import google_auth_httplib2
from google.auth.exceptions import GoogleAuthError

from slurm_gcp.config.schema import Config
from slurm_gcp.gce import errors
from slurm_gcp.gce.transport import Connection, Headers, answer_timeout, api_root
from slurm_gcp.model.errors import CloudError, Forbidden, Transient
from slurm_gcp.model.text import one_line

REMEDY = "Set google_app_cred_path to a credentials file that the slurm user can read."
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_LONGEST_REFUSAL = 300
# What google-auth raises when a key or an answer has the wrong shape.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError)


class Token:
    """An access token that threads share. Nothing is looked up until the first call needs it."""

    def __init__(self, config: Config, retry_seconds: float) -> None:
        self._key_file = config.google_app_cred_path
        self._root = api_root(config)
        self._timeout = answer_timeout(retry_seconds)
        self._config = config
        self._credentials: Any = None
        self._last_failure: CloudError | None = None
        self._lock = threading.Lock()

    def fetch_in_background(self) -> None:
        def fetch() -> None:
            with suppress(CloudError):  # The first call meets it again.
                self.headers()

        threading.Thread(target=fetch, daemon=True).start()

    def headers(self, rejected: Headers | None = None) -> Headers:
        """Return the headers that authorise a call, with a new token if these were rejected."""
        earlier = self._last_failure
        with self._lock:
            # Threads that waited for a try share its fate, or each would wait out its own.
            if self._last_failure and self._last_failure is not earlier:
                raise self._last_failure
            try:
                if self._credentials is None:
                    self._credentials = self._find()
                if not self._credentials.valid or (rejected and rejected == self._applied()):
                    self._refresh()
            except CloudError as error:
                self._last_failure = error
                raise
            return self._applied()

    def _applied(self) -> Headers:
        headers: Headers = {}
        self._credentials.apply(headers)
        return headers

    def _find(self) -> Any:
        auth: Any = google.auth
        chosen = {"GOOGLE_APPLICATION_CREDENTIALS", "GCE_METADATA_HOST"} & os.environ.keys()
        try:
            if self._key_file:
                return self._load(Path(self._key_file))
            if self._root.startswith("http://") and not chosen:
                # An emulator. The machine's real token must not go there in the clear.
                return auth.credentials.AnonymousCredentials()
            return auth.default(scopes=_SCOPES)[0]
        except (GoogleAuthError, OSError, *_MALFORMED) as error:
            words = one_line(_words(error), _LONGEST_REFUSAL).rstrip(".")
            raise Forbidden(
                f"no usable credentials: {words}. {REMEDY}", code="credentials"
            ) from None

    def _load(self, path: Path) -> Any:
        """Load a key, or a file for federation or impersonation."""
        auth: Any = google.auth
        request = google_auth_httplib2.Request(_TokenConnection(self._timeout, self._config))
        with warnings.catch_warnings():
            # It warns against files from strangers. This one is the administrator's.
            warnings.simplefilter("ignore", DeprecationWarning)
            # Given scopes, it would ask one more API for a project id that we do not need.
            found, _ = auth.load_credentials_from_dict(read_credentials(path), request=request)
        return auth.credentials.with_scopes_if_required(found, _SCOPES)

    def _refresh(self) -> None:
        connection = _TokenConnection(self._timeout, self._config)
        try:
            self._credentials.refresh(google_auth_httplib2.Request(connection))
        except (GoogleAuthError, OSError) as error:
            kind = Transient if getattr(error, "retryable", False) else Forbidden
            words = one_line(_words(error), _LONGEST_REFUSAL)
            raise kind(f"the credentials were refused: {words}", code="credentials") from None
        except _MALFORMED as error:
            raise Transient("the token server sent no token; is a proxy in the way?") from error
        finally:
            connection.close()


def read_credentials(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())  # From bytes, json copes with a byte-order mark.
    except ValueError:
        raise ValueError(f"{path} is not JSON") from None


def _words(error: Exception) -> str:
    if isinstance(error, GoogleAuthError):
        return ": ".join(str(part) for part in error.args if isinstance(part, str | Exception))
    return str(error)


class _TokenConnection(Connection):
    """Raises an outage past google-auth, which retries some itself and calls the rest refusals."""

    def request(self, uri: str, *args: Any, **options: Any) -> Any:
        answer, content = super().request(uri, *args, **options)
        if answer.status != 200 and not errors.is_refusal(answer.status):
            raise Transient(f"the token server answered HTTP {answer.status}.")
        return answer, content
