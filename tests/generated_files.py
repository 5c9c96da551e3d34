"""Arrangements shared by the tests of `conf` and of topology."""

import argparse
import time
from pathlib import Path

import yaml
from msgspec.structs import replace

from slurm_gcp.cli.context import Context
from slurm_gcp.cli.start import Start
from slurm_gcp.sync.observe import observe
from slurm_gcp.sync.run import run_task
from slurm_gcp.sync.tasks import topology

SAMPLES = Path(__file__).parent / "cases/config"
MACHINES = {
    "a100": "a2-highgpu-4g",
    "a3meganodeset": "a3-megagpu-8g",
    "a4xnodeset": "a4x-highgpu-4g",
    "flexnodeset": "a3-highgpu-1g",
    "h4dnodeset": "h4d-standard-192",
}


def keep_files_beside_slurm_conf(world):
    config = yaml.safe_load(world.config_path.read_text())
    config.pop("output_dir", None)
    world.config_path.write_text(yaml.safe_dump(config, sort_keys=False))


def adopt_sample(world, sample, **top):
    """Configure one of the samples, moved into the emulator's project, with its templates."""
    config = yaml.safe_load((SAMPLES / f"{sample}.yaml").read_text()) | top
    config |= {"project": "demo", "install_dir": None}
    for name, nodeset in config["nodeset"].items():
        machine = MACHINES.get(name, "c2-standard-60")
        nodeset["instance_template"] = world.cloud.add_template(name, machine)
    world.cloud.set_zones("europe-west4", [f"europe-west4-{letter}" for letter in "abc"])
    world.configure(config)
    keep_files_beside_slurm_conf(world)
    return config


def topology_pass(world, *, later=0, dry_run=False, meanwhile=lambda: None):
    """Run the topology step of a sync, `later` seconds from now. Return its news and problems."""
    arguments = argparse.Namespace(
        command="sync", config=None, debug=False, trace_api=False, dry_run=dry_run
    )
    context = Context(arguments, Start(None, world.bin / "slurm-gcp"), changes=True)
    try:
        snapshot = replace(observe(context.site), now=time.time() + later)
        meanwhile()
        steps = run_task(context.site, snapshot, topology.TASK)
        return [step.sentence for step in steps] + context.site.problems
    finally:
        context.close()
