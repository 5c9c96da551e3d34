"""The names and the text of the files that we write for Slurm."""

import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from slurm_gcp.config.names import summary_folder
from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import ConfigError

CLOUD_CONF = "cloud.conf"
GRES_CONF = "cloud_gres.conf"
TOPOLOGY_CONF = "cloud_topology.conf"
PROLOG = "cloud_prolog.sh"
# Slurm reads it only beside slurm.conf.
TOPOLOGY_YAML = "topology.yaml"
# Each file starts with this.
MARK = "# Written by slurm-gcp."
# A comment in cloud.conf, by which a user who cannot read config.yaml finds the summary.
SUMMARY = "# The summary for job owners is in "
USUAL_SUMMARY = summary_folder(Config(project="", slurm_cluster_name=""))

# The settings of one line, in order.
Line = dict[str, str]


def folder(config: Config, slurm_conf: Path) -> Path:
    return Path(config.output_dir or slurm_conf.parent).absolute()


def summary_comment(config: Config) -> str:
    path = summary_folder(config)
    return SUMMARY + path if path != USUAL_SUMMARY and path.isprintable() else ""


def render(name: str, **values: object) -> str:
    import jinja2  # Sync needs it only on the few passes that write a file.

    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["assignments"] = assignments
    source = resources.files("slurm_gcp.templates").joinpath(f"{name}.j2").read_text("utf-8")
    return environment.from_string(source).render(mark=MARK, **values)


def assignments(line: Mapping[str, str]) -> str:
    """
    >>> assignments({"NodeName": "n[0-3]", "Reason": "not yet", "Gres": ""})
    'NodeName=n[0-3] Reason="not yet" Gres=""'
    """
    return " ".join(f"{key}={quoted(value)}" for key, value in line.items())


def quoted(value: str) -> str:
    if re.search(r'["#\\]', value) or not value.isprintable():
        raise ConfigError(
            f'{value!r} cannot stand in a Slurm file. Write it without ", #, \\ or line breaks.'
        )
    return f'"{value}"' if " " in value or not value else value


def overlaid(*layers: Mapping[str, str]) -> Line:
    """Merge settings as Slurm compares keys, whatever their case. Later layers win.

    >>> overlaid({"CPUs": "4", "State": "CLOUD"}, {"cpus": "2"})
    {'cpus': '2', 'State': 'CLOUD'}
    """
    return dict({k.lower(): (k, v) for layer in layers for k, v in layer.items()}.values())


def lowered(line: Mapping[str, str]) -> Line:
    return {key.lower(): value for key, value in line.items()}
