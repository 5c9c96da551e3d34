"""The most VMs that a nodeset's quotas allow one job, learnt from a launch that exceeded them."""

import hashlib
from collections.abc import Collection
from contextlib import suppress

import msgspec

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.launch import Failure
from slurm_gcp.site import Site

_NOTE = "quota_ceilings"
# The region does not list every quota, so only another try can show that some have been raised.
_TRY_AGAIN_AFTER = 3600


class Ceiling(msgspec.Struct):
    most_vms: int
    message: str
    # The limits of the quotas, and a digest of the nodeset's settings, at the time.
    quotas: dict[str, float]
    settings: str
    since: float

    @property
    def failure(self) -> Failure:
        return Failure(Cause.QUOTA, self.message, "job", never_fits=True)


def current(site: Site) -> dict[str, Ceiling]:
    """Return the ceilings by nodeset, less those that a change of its settings may have lifted."""
    known = site.state.notes.read(_NOTE, dict[str, Ceiling]) or {}
    return {
        name: ceiling
        for name, ceiling in known.items()
        if name in site.config.nodeset and ceiling.settings == _digest(site.config.nodeset[name])
        if 0 <= clock.now() - ceiling.since < _TRY_AGAIN_AFTER
    }


def learn(site: Site, nodeset: Nodeset, failure: Failure) -> None:
    quotas, settings = dict(failure.quotas), _digest(nodeset)
    ceiling = Ceiling(failure.size - 1, failure.message, quotas, settings, clock.now())
    _put(site, current(site) | {nodeset.nodeset_name: ceiling})


def forget(site: Site, nodesets: Collection[str]) -> None:
    if not (known := current(site)).keys().isdisjoint(nodesets):
        _put(site, {name: ceiling for name, ceiling in known.items() if name not in nodesets})


def forget_changed(site: Site) -> None:
    """Forget the ceilings whose quota has another limit now."""
    for name, ceiling in current(site).items():
        with suppress(CloudError):
            now = site.cloud.catalog.region(site.config.nodeset[name].region).quotas
            if any(
                metric in now and now[metric].limit > old for metric, old in ceiling.quotas.items()
            ):
                forget(site, [name])


def _put(site: Site, ceilings: dict[str, Ceiling]) -> None:
    site.state.notes.put(_NOTE, msgspec.to_builtins(ceilings))


def _digest(nodeset: Nodeset) -> str:
    return hashlib.sha256(repr(nodeset).encode()).hexdigest()[:16]
