"""Placement policies."""

from collections.abc import Iterable
from datetime import datetime

import addict
import msgspec

from slurm_gcp.gce import operations
from slurm_gcp.gce.client import Client
from slurm_gcp.model.cloud import Json, Placement, Policy
from slurm_gcp.model.errors import AlreadyExists, CloudError, NotFound

_WORKLOAD_DISTANCES = {1: "SUBBLOCK", 2: "BLOCK", 3: "CLUSTER"}


def policy_body(placement: Placement, signature: str) -> Json:
    """Policies take no labels, so the description says whose it is."""
    body = addict.Dict(name=placement.name, description=signature)
    if placement.for_group:
        body.workloadPolicy.type = "HIGH_THROUGHPUT"
        if placement.gpu_topology:
            body.workloadPolicy.acceleratorTopology = placement.gpu_topology
        elif placement.max_distance:
            body.workloadPolicy.maxTopologyDistance = _WORKLOAD_DISTANCES[placement.max_distance]
    else:
        body.groupPlacementPolicy.collocation = "COLLOCATED"
        if placement.gpu_topology:
            body.groupPlacementPolicy.gpuTopology = placement.gpu_topology
        elif placement.max_distance:
            body.groupPlacementPolicy.maxDistance = placement.max_distance
    return dict(body.to_dict())


class Policies:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._operations = operations.Operations(client)

    def ensure(self, placement: Placement, signature: str) -> bool:
        """Create the policy, and return False if it was there already."""
        body = policy_body(placement, signature)
        beta = "maxDistance" in body.get("groupPlacementPolicy", {})
        try:
            self._operations.finish(
                self._client.call(
                    "resourcePolicies.insert", beta=beta, region=placement.region, body=body
                )
            )
        except AlreadyExists:
            return False
        return True

    def in_region(self, region: str) -> list[Policy]:
        fields = "name,description,creationTimestamp,groupPlacementPolicy,workloadPolicy"
        return [
            Policy(
                name=item["name"],
                region=region,
                signature=item.get("description", ""),
                created=msgspec.convert(item["creationTimestamp"], datetime).timestamp(),
            )
            for item in self._client.items("resourcePolicies.list", fields, region=region)
            if "groupPlacementPolicy" in item or "workloadPolicy" in item
        ]

    def delete(self, policies: Iterable[Policy], *, wait: bool = False) -> dict[Policy, CloudError]:
        """Start deleting policies, and return the refusals. One in use is always refused."""
        calls = {
            policy: {"region": policy.region, "resourcePolicy": policy.name} for policy in policies
        }
        refusals: dict[Policy, CloudError] = {}
        for policy, answer in self._client.batch("resourcePolicies.delete", calls).items():
            try:
                if isinstance(answer, CloudError):
                    raise answer
                (self._operations.finish if wait else operations.accepted)(answer)
            except CloudError as error:
                refusals[policy] = error
        return {key: error for key, error in refusals.items() if not isinstance(error, NotFound)}
