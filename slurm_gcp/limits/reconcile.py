"""Making the ledger agree with the VMs that exist."""

from collections.abc import Collection
from contextlib import nullcontext

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.limits import charging
from slurm_gcp.policy import charges
from slurm_gcp.provision import tpu_workers, vms
from slurm_gcp.provision.provisioners import capacity_requests
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.state.handover import LEDGER_REPLAYED
from slurm_gcp.state.ledger import Entry, Ledger

_LAST_LOOK = "last_look_for_deleted"


def replay(
    site: Site, ledger: Ledger, live: list[Entry], keep: Collection[str], *, complete: bool = True
) -> None:
    """Record the live VMs. Names in `keep` may have a launch under way, whose entry stands."""
    admitted = ledger.known_keys(keep)
    ledger.replay([entry for entry in live if entry.key not in admitted], keep)
    if complete and not site.state.notes.get(LEDGER_REPLAYED):
        site.state.notes.put(LEDGER_REPLAYED, True)


def rebuild_if_new(site: Site) -> None:
    """Count the VMs that already exist, if the database is new or was lost."""
    if site.state.notes.get(LEDGER_REPLAYED):
        return
    nodesets = managed_nodesets(site.config)
    requests = capacity_requests(site, nodesets)
    regions = {nodeset.region for nodeset in nodesets}
    listing = vms.in_zones(site, [zone for region in regions for zone in site.region_zones(region)])
    for error in listing.unreachable.values():
        raise error
    # If the TPU API does not answer, the next sync counts its workers.
    workers = tpu_workers.in_zones(site, tpu_workers.zones(site)).instances
    ours = [vm for vm in (*listing.instances, *workers) if vms.is_ours(site, vm)]
    running = charging.entries(site, ours, site.state.usage.live())
    live = charging.with_queued(running, charging.queued_entries(site, requests, ()))
    with site.state.ledger(charges.maxima(site.config)) as ledger:
        if not site.state.notes.get(LEDGER_REPLAYED):
            replay(site, ledger, live, keep={entry.key for entry in ledger.entries()})


def forget_deleted(site: Site) -> None:
    """Free the room of VMs whose deletion has ended, rather than wait for the next sync."""
    state, asked = site.state, clock.now()
    if not state.usage.dying():
        return
    # Many resumes are refused at once, and one look serves all that were waiting for it.
    with nullcontext() if site.dry_run else state.locks.exclusive("deleted", wait=True):
        began = clock.now()
        if asked < (state.notes.get(_LAST_LOOK) or 0) <= began:
            return
        dying = state.usage.dying()
        listing = vms.named(
            site, {life.node for life in dying}, sorted({life.zone for life in dying})
        )
        there = {vm.name for vm in listing.instances}
        with state.ledger({}) as ledger:
            gone = [
                life
                for life in set(dying).intersection(state.usage.dying())
                if life.node not in there and life.zone not in listing.unreachable
            ]
            state.usage.gone((life.instance_id for life in gone), began)
            # Where a name has been taken again, the entry is the newer VM's.
            launches = [claim.nodes for claim in state.locks.claims()]
            launches += [attempt.nodes for attempt in state.attempts.unfinished()]
            taken = state.usage.nodes_besides(()).union(*map(hostlist.expand, launches))
            ledger.remove_keys({life.node for life in gone} - taken)
            state.notes.put(_LAST_LOOK, began)
