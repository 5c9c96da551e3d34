"""The configuration as typed, frozen values. Times are seconds; None means "not set"."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Annotated, Any, Literal

import msgspec

from slurm_gcp.model import tpu
from slurm_gcp.model.months import month_of, start_of

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Seconds = Annotated[int, msgspec.Meta(ge=0, extra={"duration": True})]
Money = Annotated[float, msgspec.Meta(ge=0)]
Fraction = Annotated[float, msgspec.Meta(extra={"percent": True})]
ProvisioningModel = Literal["STANDARD", "SPOT"]
# Settings for a line of slurm.conf. The loader turns values to text and drops the null ones.
SlurmSettings = dict[str, str]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The base of every section."""


class Mount(Settings, frozen=True, kw_only=True):
    server_ip: str | None = None
    remote_mount: str
    local_mount: str | None = None
    fs_type: str = "nfs"
    mount_options: str | None = None


class Fallback(Settings, frozen=True, kw_only=True):
    """Changes to a nodeset, tried when it has no capacity as configured."""

    machine_type: str | None = None
    match: Any = None
    provisioning_model: ProvisioningModel | None = None
    zones: tuple[str, ...] = ()
    # None keeps the nodeset's reservation; "" leaves it.
    reservation_name: str | None = None
    instance_template: str | None = None
    only_for: Any = None


class FlexStart(Settings, frozen=True, kw_only=True):
    enabled: bool = False
    max_run_duration: Seconds = 604800
    use_job_duration: bool = False
    use_bulk_insert: bool = False


class Warm(Settings, frozen=True, kw_only=True):
    """Idle nodes to keep up. With no days or hours, always."""

    spare: Count
    days: tuple[str, ...] = ()
    hours: tuple[str, ...] = ()
    timezone: str | None = None


class Nodeset(Settings, frozen=True, kw_only=True):
    nodeset_name: str
    instance_template: str
    subnetwork: str
    node_count_static: Count = 0
    node_count_dynamic_max: Count = 0
    node_conf: SlurmSettings = {}
    zone_policy_allow: tuple[str, ...] = ()
    zone_policy_deny: tuple[str, ...] = ()
    zone_target_shape: Literal["ANY_SINGLE_ZONE", "ANY", "BALANCED"] = "ANY_SINGLE_ZONE"
    enable_placement: bool = False
    placement_max_distance: Annotated[int, msgspec.Meta(ge=1, le=3)] | None = None
    accelerator_topology: str | None = None
    reservation_name: str | None = None
    future_reservation: str | None = None
    maintenance_interval: str | None = None
    dws_flex: FlexStart = FlexStart()
    instance_properties: dict[str, Any] = {}
    enable_maintenance_reservation: bool = False
    enable_opportunistic_maintenance: bool = False
    gpu_health_check: bool = False
    network_storage: tuple[Mount, ...] = ()
    provisioning_engine: str | None = None
    mig_name: str | None = None
    slice_size: Count | None = None
    gke_nodepool: str | None = None
    launch_strategy: Literal["all_or_nothing", "best_effort"] = "all_or_nothing"
    fallback: tuple[Fallback, ...] = ()
    fallback_order: Literal["listed", "cheapest"] = "listed"
    capacity_cooldown: Seconds = 300
    max_boot_failures: Positive = 10
    boot_allowance: Seconds | None = None
    warm: tuple[Warm, ...] = ()
    # Shell patterns for the names of the site's Slurm reservations whose nodes are warmed.
    warm_reservations: tuple[str, ...] = ()
    replace_outdated: bool = False
    max_vm_age: Seconds | None = None
    max_unavailable: Positive | None = None

    @property
    def size(self) -> int:
        return self.node_count_static + self.node_count_dynamic_max

    @property
    def queues_for_capacity(self) -> bool:
        """Whether its VMs wait in Compute Engine's flex-start queue."""
        return self.dws_flex.enabled and not self.dws_flex.use_bulk_insert

    @property
    def is_tpu(self) -> bool:
        """Whether it stands for a `nodeset_tpu`, whose VMs are workers that the TPU API makes."""
        return tpu.is_type_link(self.instance_template)

    @property
    def hosts_per_slice(self) -> int:
        """Return how many of its nodes make one TPU slice, and so come and go together."""
        if topology := self.tpu_topology:
            return max(1, tpu.chips_in(topology) // tpu.CHIPS_PER_HOST)
        kind = tpu.tpu_type(self.instance_template.rpartition("/")[2]) if self.is_tpu else None
        return kind.workers if kind else 1

    @property
    def tpu_topology(self) -> str | None:
        """Return `accelerator_topology` if it is a TPU's. A flat one with placement is a GPU's."""
        shape = self.accelerator_topology
        is_gpus = self.enable_placement and str(shape).count("x") == 1
        return shape if shape and tpu.is_topology(shape) and not is_gpus else None

    @property
    def has_slice_groups(self) -> bool:
        """Whether its VMs are the hosts of TPU slices, each made by a managed group of ours."""
        return self.hosts_per_slice > 1 and not self.is_tpu

    @property
    def has_static_groups(self) -> bool:
        """Whether its static nodes belong in managed groups that the site has made."""
        wanted = (self.provisioning_engine or "").upper() == "MIG"
        return wanted and self.node_count_static > 0 and not self.dws_flex.enabled

    @property
    def is_all_or_nothing(self) -> bool:
        return self.launch_strategy == "all_or_nothing" or self.hosts_per_slice > 1

    def node_setting(self, key: str) -> str:
        """Return a value of `node_conf`, in whose keys Slurm ignores case."""
        return next((v for k, v in self.node_conf.items() if k.lower() == key.lower()), "")

    @property
    def region(self) -> str:
        return self.subnetwork.partition("regions/")[2].partition("/")[0]


class DynamicNodeset(Settings, frozen=True, kw_only=True):
    nodeset_name: str
    nodeset_feature: str


class AcceleratorConfig(Settings, frozen=True, kw_only=True):
    version: str | None = None
    topology: str | None = None

    @property
    def is_set(self) -> bool:
        return bool(self.version and self.topology)


class ServiceAccount(Settings, frozen=True, kw_only=True):
    email: str | None = None
    scopes: tuple[str, ...] = ()


class TpuNodeset(Settings, frozen=True, kw_only=True):
    """The loader also lists one that can make TPUs under `nodeset`, and among its partitions'."""

    nodeset_name: str
    node_count_static: Count = 0
    node_count_dynamic_max: Count = 0
    node_conf: SlurmSettings = {}
    zone: str | None = None
    node_type: str | None = None
    accelerator_config: AcceleratorConfig = AcceleratorConfig()
    tf_version: str = "2.14.0"
    runtime_version: str | None = None
    preemptible: bool = False
    reserved: bool = False
    preserve_tpu: bool = False
    subnetwork: str | None = None
    enable_public_ip: bool = False
    service_account: ServiceAccount = ServiceAccount()
    data_disks: tuple[str, ...] = ()
    docker_image: str | None = None
    network_storage: tuple[Mount, ...] = ()
    capacity_cooldown: Seconds = 300

    @property
    def runtime(self) -> str:
        return self.runtime_version or f"tpu-vm-tf-{self.tf_version}"

    @property
    def size(self) -> int:
        return self.node_count_static + self.node_count_dynamic_max


class Partition(Settings, frozen=True, kw_only=True):
    partition_name: str
    partition_nodeset: tuple[str, ...] = ()
    partition_nodeset_dyn: tuple[str, ...] = ()
    partition_nodeset_tpu: tuple[str, ...] = ()
    enable_job_exclusive: bool = False
    power_down_on_idle: bool | None = None
    # The site's own nodes and nodesets, as the parts of a host list.
    site_nodes: tuple[str, ...] = ()
    partition_conf: SlurmSettings = {}
    # The loader adds the keys that are null in partition_conf.
    partition_conf_omit: tuple[str, ...] = ()


class CloudParameters(Settings, frozen=True, kw_only=True):
    no_comma_params: bool = False
    resume_rate: Count | None = None
    suspend_rate: Count | None = None
    resume_timeout: Seconds | None = None
    suspend_timeout: Seconds | None = None
    topology_plugin: str | None = None
    topology_param: str | None = None
    tree_width: Positive | None = None
    slurmd_timeout: Seconds | None = None
    unkillable_step_timeout: Seconds | None = None
    scheduler_parameters: tuple[str, ...] = ()
    private_data: tuple[str, ...] = ()
    prolog_flags: str | None = None
    switch_type: str | None = None


class Maxima(Settings, frozen=True, kw_only=True):
    max_nodes: Count | None = None
    max_vcpus: Count | None = None
    max_gpus: Count | None = None
    max_hourly_cost: Money | None = None


class AccountLimits(Maxima, frozen=True, kw_only=True):
    sub_accounts: bool = False


class PartitionLimits(Maxima, frozen=True, kw_only=True):
    accounts: dict[str, AccountLimits] = {}


class Limits(Maxima, frozen=True, kw_only=True):
    partitions: dict[str, PartitionLimits] = {}
    accounts: dict[str, AccountLimits] = {}

    def levels(self) -> Iterator[tuple[str | None, str | None, Maxima]]:
        """Yield each level with its partition and account, where None means every one."""
        yield None, None, self
        yield from ((None, name, limits) for name, limits in self.accounts.items())
        for partition, inside in self.partitions.items():
            yield partition, None, inside
            yield from ((partition, name, limits) for name, limits in inside.accounts.items())

    def with_sub_accounts(self) -> list[tuple[str | None, str]]:
        """Return the partition and account of each level that covers sub-accounts."""
        return [
            (partition, account.lower())
            for partition, account, level in self.levels()
            if account and isinstance(level, AccountLimits) and level.sub_accounts
        ]


class Budget(Settings, frozen=True, kw_only=True):
    amount: Money
    period: Literal["month"] | None = None
    start: date | None = None
    # Its last day.
    end: date | None = None
    accounts: tuple[str, ...] = ()
    warn_at: Fraction = 0.8
    safe: bool = False

    def dates(self, now: float) -> tuple[float, float]:
        """Return when its period begins, and when that is over."""
        if self.start and self.end:
            return start_of(self.start), start_of(self.end + timedelta(days=1))
        return month_of(now)


class Reclaim(Settings, frozen=True, kw_only=True):
    """Whose jobs `reclaim --requeue` may end. With neither list, any requeueable batch job."""

    partitions: tuple[str, ...] = ()
    qos: tuple[str, ...] = ()


class EndpointVersions(Settings, frozen=True, kw_only=True):
    compute: Literal["v1", "beta"] | None = None


class Config(Settings, frozen=True, kw_only=True):
    project: str
    slurm_cluster_name: str
    nodeset: dict[str, Nodeset] = {}
    nodeset_dyn: dict[str, DynamicNodeset] = {}
    nodeset_tpu: dict[str, TpuNodeset] = {}
    partitions: dict[str, Partition] = {}
    cloud_parameters: CloudParameters = CloudParameters()
    enable_debug_logging: bool = False
    extra_logging_flags: dict[str, bool] = {}
    endpoint_versions: EndpointVersions = EndpointVersions()
    bucket_path: str | None = None
    google_app_cred_path: str | None = None
    slurm_bin_dir: str | None = None
    slurm_log_dir: str = "/var/log/slurm"
    slurm_scripts_dir: str | None = None
    output_dir: str | None = None
    install_dir: str | None = None
    slurm_control_host: str | None = None
    slurm_control_addr: str | None = None
    slurm_control_host_port: str | None = None
    slurm_backup_controller_name: str | None = None
    slurm_backup_controller_ip: str | None = None
    prolog_scripts: tuple[str, ...] = ()
    epilog_scripts: tuple[str, ...] = ()
    task_prolog_scripts: tuple[str, ...] = ()
    task_epilog_scripts: tuple[str, ...] = ()
    compute_startup_scripts_timeout: Seconds = 300
    network_storage: tuple[Mount, ...] = ()
    disable_default_mounts: bool = False
    munge_mount: Mount | None = None
    enable_slurm_auth: bool = False
    slurm_key_mount: Mount | None = None

    compute_endpoint: str | None = None
    billing_endpoint: str | None = None
    tpu_endpoint: str | None = None
    https_proxy: str | None = None
    ca_bundle: str | None = None
    universe_domain: str = "googleapis.com"
    slurm_state_dir: str = "/var/lib/slurm-gcp"
    max_concurrent_inserts: Positive = 10
    orphan_grace: Seconds = 90
    controller_timeout: Seconds = 3600
    # How the reasons start with which the site's health checks take a node out of service.
    health_check_reasons: tuple[str, ...] = ()
    max_deletions_per_sync: Count = 100
    limits: Limits = Limits()
    # Machine type, then provisioning model, to the price of one VM for an hour.
    prices: dict[str, dict[ProvisioningModel, Money]] = {}
    price_discount: Fraction | None = None
    currency: str = "USD"
    budgets: dict[str, Budget] = {}
    reclaim: Reclaim = Reclaim()
    metrics_file: str | None = None
    summary_dir: str | None = None
    enable_topology: bool = False
    admin_comment: Literal["text", "json", "off"] = "text"
    site_resume_program: str | None = None
    site_prolog_slurmctld: str | None = None
    fast_start: bool = False
    site_suspend_program: str | None = None
    site_resume_fail_program: str | None = None
    enable_shutdown_script: bool = False
    auth_key_secret: str | None = None

    @property
    def has_limits(self) -> bool:
        levels = (level for _, _, level in self.limits.levels())
        keys = Maxima.__struct_fields__
        return any(getattr(level, key) is not None for level in levels for key in keys)

    def partitions_of(self, nodeset: str) -> list[Partition]:
        return [
            partition
            for partition in self.partitions.values()
            if nodeset in partition.partition_nodeset
        ]

    def price(self, machine_type: str, model: str) -> float | None:
        """Return the hourly price of one VM."""
        return self.prices.get(machine_type, {}).get(_priced_as(model))


def price_key(machine_type: str, model: str) -> str:
    """Name the key that holds a VM's price."""
    return f"prices.{machine_type}.{_priced_as(model)}"


def _priced_as(model: str) -> ProvisioningModel:
    return "SPOT" if model == "SPOT" else "STANDARD"
