"""Choosing a zone for each VM of a request."""

import re
from dataclasses import dataclass

from more_itertools import map_reduce

from slurm_gcp.sandbox.emulator.blueprint import Site
from slurm_gcp.sandbox.emulator.capacity import PLENTY, give_back, room, take
from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.errors import invalid
from slurm_gcp.sandbox.emulator.wire import Json, Request, name_of

FIELD = "resource.locationPolicy"
AI_ZONE = re.compile(r"-ai\d+[a-z]$")


def permitted_zones(cloud: Cloud, request: Request) -> dict[str, int]:
    """The zones that a bulk insert may use, with the most VMs that each may get."""
    policy: Json = request.body.get("locationPolicy") or {}
    if request.zone:
        if policy:
            raise invalid(FIELD, "", "A zonal request cannot have a location policy.")
        return {request.zone: PLENTY}
    zones = cloud.zones(request.region)
    locations = policy.get("locations") or {}
    listed = [entry.get("zone") or "" for entry in policy.get("zones") or []]
    for location in (*locations, *listed):
        if not location.startswith("zones/") or name_of(location) not in zones:
            raise invalid(FIELD, location, f"Must be zones/ZONE, for a zone of {request.region}.")
        if location in locations and AI_ZONE.search(location):
            raise invalid(f"{FIELD}.locations", location, "AI zones are not supported here.")
    permitted = {}
    for zone in zones:
        location = locations.get(f"zones/{zone}") or {}
        # An AI zone is used only if `zones` names it.
        considered = f"zones/{zone}" in listed if listed else not AI_ZONE.search(zone)
        if considered and location.get("preference") != "DENY":
            permitted[zone] = (location.get("constraints") or {}).get("maxCount") or PLENTY
    if not permitted:
        raise invalid(FIELD, "", "At least one zone must be allowed.")
    return permitted


@dataclass
class Spread:
    """Deals VMs out to sites, one at a time, in the way that a target shape asks for."""

    sites: list[Site]
    allowance: dict[str, int]
    balanced: bool
    _turn: int = 0

    @classmethod
    def choose(
        cls, cloud: Cloud, sites: list[Site], allowance: dict[str, int], shape: str, count: int
    ) -> "Spread":
        switches = cloud.switches
        confined = sites[0].blueprint.policy and switches.policy_needs_one_zone
        if shape == "ANY_SINGLE_ZONE" or confined:
            zones = list(map_reduce(sites, lambda site: site.zone).values())
            tried = zones[:1] if switches.regional_tries_one_zone else zones
            sites = max(tried, key=lambda one: _yield(one, min(allowance[one[0].zone], count)))
        return cls(sites, allowance, balanced=shape != "ANY")

    def next_site(self) -> Site | None:
        """The site for one more VM, or None if all are full."""
        turns = [(self._turn + step) % len(self.sites) for step in range(len(self.sites))]
        for at in sorted(turns, key=lambda at: self.sites[at].blueprint.rank):
            site = self.sites[at]
            if self.allowance[site.zone] > 0 and room(site.claims):
                self._turn = at + (self.balanced and not site.reservation)
                self.allowance[site.zone] -= 1
                return site
        return None


def _yield(sites: list[Site], wanted: int) -> tuple[int, int]:
    """How many VMs one zone's sites would give, and how well ranked. They may share pools."""
    given: list[int] = []
    for site in sites:
        given.append(min(room(site.claims), wanted - sum(given)))
        take(site.claims, given[-1])
    ranks = 0
    for site, count in zip(sites, given, strict=True):
        give_back(site.claims, count)
        ranks += site.blueprint.rank * count
    return sum(given), -ranks
