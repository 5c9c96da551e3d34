"""The keys of Google's slurm-gcp that play no part here."""

from typing import NamedTuple

from slurm_gcp.config.schema import Config, Mount, Nodeset, Partition


class Lacking(NamedTuple):
    """A key that earns a warning when it is set to anything but false or its `harmless` value."""

    advice: str
    harmless: str = ""


# They set up the controller, login nodes or Google's images.
UNUSED: dict[type, frozenset[str]] = {
    Config: frozenset(
        {
            "accounting_storage_backup_host",
            "backup_controller_key_timeout",
            "cgroup_conf_tpl",
            "cloudsql_secret",
            "cluster_id",
            "controller_network_attachment",
            "controller_secondary_disk",
            "controller_startup_scripts_timeout",
            "controller_state_disk",
            "hybrid",
            "jobsubmit_lua_tpl",
            "login_groups",
            "login_network_storage",
            "login_startup_scripts_timeout",
            "ompi_version",
            "slurm_conf_tpl",
            "slurmdbd_conf_tpl",
        }
    ),
    Nodeset: frozenset({"instance_properties_json"}),
    Partition: frozenset({"partition_feature"}),
    Mount: frozenset({"client_install_runner", "mount_runner"}),
}

LACKING: dict[type, dict[str, Lacking]] = {
    Config: {
        "enable_bigquery_load": Lacking("Nothing is exported to BigQuery; see `slurm-gcp cost`."),
        "enable_slurm_gcp_plugins": Lacking(
            "No plugins are run; see instance_properties and placement_max_distance."
        ),
    },
    Nodeset: {
        "enable_public_ip": Lacking("Set the external address in the instance template."),
        "network_tier": Lacking("Set the tier in the instance template.", harmless="standard"),
    },
    Partition: {"network_storage": Lacking("Move the mounts to the nodeset or the top level.")},
}
