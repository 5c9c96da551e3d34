"""Stopping a nodeset whose new VMs mostly fail."""

import hashlib
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import msgspec

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.errors import CloudError, ConfigError
from slurm_gcp.model.history import EVERYWHERE, Stop
from slurm_gcp.nodes import pauses
from slurm_gcp.policy import boots, slices
from slurm_gcp.provision.boot_metadata import boot_metadata
from slurm_gcp.site import Site
from slurm_gcp.state.boots import Image

# VMs count as launched together for ResumeTimeout, which with flex-start can be days.
_LONGEST_TOGETHER = 600
# A stop this soon after the last trial is the same trouble, so its pauses go on growing.
_SAME_TROUBLE = 6 * 3600


def note_image(site: Site, nodeset: Nodeset) -> Image:
    """Look at what the nodeset's VMs boot from. If that has changed, its past no longer counts."""
    name, records = nodeset.nodeset_name, site.state.boots
    image = records.image(name)
    with suppress(CloudError, ConfigError):  # A launch says what is wrong.
        fingerprint = _fingerprint(site, nodeset)
        if not image.fingerprint:
            image = msgspec.structs.replace(image, fingerprint=fingerprint)
            records.set_image(name, image)
        elif fingerprint != image.fingerprint:
            image = Image(fingerprint, since=clock.now(), next_trial=clock.now())
            records.set_image(name, image)
    return image


def due(site: Site, names: Collection[str]) -> list[Stop]:
    """Return the stops that these nodesets have earned and do not have yet."""
    stopped = {stop.nodeset for stop in site.state.stops.all() if stop.kind == "boot_failures"}
    nodesets = [
        site.config.nodeset[name] for name in site.config.nodeset.keys() & {*names} - stopped
    ]
    return [
        Stop(nodeset.nodeset_name, "boot_failures", why, clock.now())
        for nodeset in nodesets
        # The template is read only when it matters.
        if _verdict(site, nodeset, site.state.boots.image(nodeset.nodeset_name))
        if (why := _verdict(site, nodeset, note_image(site, nodeset)))
    ]


def begin(site: Site, stop: Stop) -> None:
    image = site.state.boots.image(stop.nodeset)
    trials = image.trials if stop.since - image.trial_began < _SAME_TROUBLE else 0
    site.state.boots.set_image(stop.nodeset, Image(image.fingerprint, image.since, trials))
    with site.best_effort(f"stop nodeset {stop.nodeset}"):
        pauses.close(site, stop)


def against_launch(site: Site, nodeset: str, nodes: Collection[str]) -> Stop | None:
    """Return the pause or stop that forbids VMs for these nodes. A trial gets past a stop."""
    stops = [stop for stop in site.state.stops.all() if stop.nodeset in (nodeset, EVERYWHERE)]
    if stops and {*nodes} == {*slices.of(site.config, site.state.boots.image(nodeset).trial_node)}:
        stops = [stop for stop in stops if stop.kind == "pause"]
    return stops[0] if stops else None


def _verdict(site: Site, nodeset: Nodeset, image: Image) -> str | None:
    since = max(image.since, clock.now() - boots.MAX_AGE)
    vms = site.state.boots.made_since(nodeset.nodeset_name, since)
    tally = boots.mostly_failing(
        (boot for boot, _, _ in vms),
        fewest=nodeset.max_boot_failures,
        together=min(site.resume_timeout(nodeset), _LONGEST_TOGETHER),
    )
    if tally is None:
        return None
    newest = sorted(vms, key=lambda vm: vm[0])[-tally.vms :]
    ((cause, _),) = Counter(cause for _, _, cause in newest if cause).most_common(1)
    return slurm_texts.stop_reason(tally.failures, tally.vms, cause)


def _fingerprint(site: Site, nodeset: Nodeset) -> str:
    # A template cannot be edited, but one can be deleted and made again under its name.
    template = site.cloud.catalog.template(nodeset.instance_template)
    parts = (
        template,
        nodeset.instance_properties,
        nodeset.subnetwork,
        nodeset.fallback,
        boot_metadata(site, nodeset, template),
        *([site.config.nodeset_tpu[nodeset.nodeset_name]] if nodeset.is_tpu else []),
    )
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]
