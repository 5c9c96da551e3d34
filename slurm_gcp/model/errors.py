"""Errors, typed by what the caller does next. Any other exception is a bug of ours."""

from typing import ClassVar


class SlurmGcpError(Exception):
    """A failure that earns a message and no traceback."""


class ReadOnly(Exception):
    """A dry run or a report tried to change Slurm or the cloud. That is a bug of ours."""


class UsageError(SlurmGcpError, ValueError):
    """The input is wrong, and the person who gave it can put it right."""


class ConfigError(UsageError):
    """The configuration is wrong. The message names the file, key, value and remedy."""


class SlurmError(SlurmGcpError):
    """A Slurm command is missing, failed, hung, or gave an answer that cannot be trusted."""


class SlurmMissing(SlurmError):
    """Slurm's commands are not on this machine."""


class StateError(SlurmGcpError):
    """The state folder or its database cannot be used."""


class Closed(SlurmGcpError):
    """A future reservation's window is not open, so nothing may be launched."""


class CloudError(SlurmGcpError):
    """Compute Engine refused or failed. The message holds its own words."""

    kind: ClassVar[str] = "invalid"

    def __init__(self, message: str, *, code: str = "", zone: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.zone = zone


class Transient(CloudError):
    """The same request may work in a moment, and may already have taken effect."""

    kind = "transient"


class Throttled(Transient):
    """A rate limit. The request had no effect, and says nothing about capacity."""


class OutOfTime(Throttled):
    """The request was not sent, because its VMs could no longer have booted in time."""

    kind = "out_of_time"

    def __init__(self) -> None:
        super().__init__("other launches took up max_concurrent_inserts for too long.")


class Stockout(CloudError):
    """Another zone, machine type or provisioning model may work."""

    kind = "stockout"


class Unexplained(Stockout):
    """The cloud gave no cause for missing VMs. Worth another offering, but proves nothing."""


class Preempted(Stockout):
    """A Spot VM was taken back while it started. It may be left stopped, holding its name."""


class Unrecognised(CloudError):
    """A refusal with a code that we do not know. It holds only for the request that met it."""

    kind = "transient"


class QuotaExceeded(CloudError):
    """Only an offering under a different quota may work. With `zone`, each zone has its own."""

    kind = "quota"

    def __init__(
        self,
        message: str,
        *,
        code: str = "",
        zone: str | None = None,
        metric: str = "",
        limit: float | None = None,
    ) -> None:
        super().__init__(message, code=code, zone=zone)
        self.metric = metric
        self.limit = limit


class Invalid(CloudError):
    """Nothing will work until somebody fixes the request or the project."""


class Forbidden(Invalid):
    """The credentials are missing, revoked or lack a permission."""


class MissingScope(Forbidden):
    """The token was issued for other APIs, as a VM's is with the default access scopes."""


class NotFound(Invalid):
    """The resource does not exist, which for a delete is success."""


class AlreadyExists(Invalid):
    """The name is taken."""


class InUse(Invalid):
    """Another resource still depends on this one."""
