"""Compute Engine, as the workflows see it."""

from slurm_gcp.config.schema import Config
from slurm_gcp.gce.billing import Billing
from slurm_gcp.gce.catalog import Catalog
from slurm_gcp.gce.client import Client
from slurm_gcp.gce.credentials import Token
from slurm_gcp.gce.groups import Groups
from slurm_gcp.gce.host_reports import HostReports
from slurm_gcp.gce.instances import Instances
from slurm_gcp.gce.managed_groups import ManagedGroups
from slurm_gcp.gce.operations import Operations
from slurm_gcp.gce.policies import Policies
from slurm_gcp.gce.tpus import Tpus


class Cloud:
    def __init__(
        self,
        config: Config,
        token: Token | None = None,
        *,
        retry_seconds: float = 45,
        read_only: bool = False,
    ) -> None:
        client = Client(config, token, retry_seconds=retry_seconds, read_only=read_only)
        self.counts = client.counts
        self.billing = Billing(client, config)
        self.catalog = Catalog(client)
        self.groups = Groups(client)
        self.host_reports = HostReports(client)
        self.instances = Instances(client)
        self.fail_fast_instances = Instances(client.with_retry_seconds(min(retry_seconds, 4)))
        self.managed_groups = ManagedGroups(client)
        self.operations = Operations(client)
        self.policies = Policies(client)
        self.tpus = Tpus(client, config)
