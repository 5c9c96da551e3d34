"""The metadata that turns a VM into a node."""

from collections.abc import Sequence
from pathlib import Path

from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model.cloud import Template


def boot_metadata(
    config: Config, nodeset: Nodeset, template: Template, controllers: Sequence[str]
) -> dict[str, str]:
    """Return the items to lay over the template's. `controllers` are SlurmctldHost values."""
    script = Path(config.slurm_scripts_dir, "startup.sh") if config.slurm_scripts_dir else None
    if script and script.exists():
        return {"startup-script": script.read_text(encoding="utf-8-sig")}
    return {}
