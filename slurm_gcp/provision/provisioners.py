"""The ways of getting VMs. To add one, write a Provisioner and list it in `provisioners`."""

from collections.abc import Collection

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.offering import Offering
from slurm_gcp.provision.bulk_insert import BulkInsert
from slurm_gcp.provision.flex_start import FlexStart
from slurm_gcp.provision.provisioner import Provisioner
from slurm_gcp.provision.single_insert import SingleInsert
from slurm_gcp.provision.slice_groups import SliceGroups
from slurm_gcp.provision.static_groups import StaticGroups
from slurm_gcp.provision.tpu_api import TpuApi
from slurm_gcp.site import Site


def provisioners(site: Site) -> list[Provisioner]:
    """The first that takes an offering or a VM gets it. A bulk insert takes any."""
    return [TpuApi(site), SliceGroups(site), StaticGroups(site), FlexStart(site), BulkInsert(site)]


def provisioner_for(
    site: Site, nodeset: Nodeset, offering: Offering, *, singly: bool = False
) -> Provisioner:
    """With `singly`, single inserts stand in for a bulk insert."""
    way = next(way for way in provisioners(site) if way.serves(nodeset, offering))
    return SingleInsert(site) if singly and type(way) is BulkInsert else way


def capacity_requests(site: Site, nodesets: Collection[Nodeset]) -> list[CapacityRequest]:
    return [request for way in provisioners(site) for request in way.list_requests(nodesets)]
