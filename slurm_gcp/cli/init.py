"""Write a short, commented config.yaml with one nodeset and one partition.

It goes to --config, else $SLURM_CONFIG_YAML, else /etc/slurm-gcp/config.yaml.
A file that is there is never overwritten. The cloud is not asked: `slurm-gcp
doctor` checks that the template and the subnetwork exist.
"""

import argparse
import os
import re
import shlex
import tempfile
from pathlib import Path

from slurm_gcp.cli import output
from slurm_gcp.cli.context import Context
from slurm_gcp.config import links
from slurm_gcp.config.load import USUAL_PLACES, find_config, load
from slurm_gcp.config.problem import Problem
from slurm_gcp.model.errors import ConfigError, UsageError
from slurm_gcp.slurm import generated
from slurm_gcp.slurm.commands import Commands
from slurm_gcp.slurm.controller import Slurm
from slurm_gcp.state.files import Files

EXAMPLE = """\
slurm-gcp init --project my-project --template hpc-cpu \\
  --subnetwork default --region us-central1"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--project", required=True, help="the id of the project that the VMs go in")
    add("--template", required=True, help="an instance template: its name or link")
    add("--subnetwork", required=True, help="its link, or its name with --region")
    add("--region", type=_region, help="the region of a subnetwork given by name")
    add("--cluster", type=_name, help="starts each node's name; default: slurm.conf's ClusterName")
    add("--nodeset", type=_name, default="cpu", help="default: cpu")
    add("--partition", type=_name, default="cloud", help="default: cloud")
    add("--max-nodes", metavar="N", type=int, default=10, help="default: 10")


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name of letters, digits and hyphens")
    return text


def _region(text: str) -> str:
    found = re.fullmatch(r"([a-z]+(?:-[a-z]+)+[0-9]+)(-[a-z0-9]+)?", text)
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a region such as us-central1")
    if found[2]:
        raise argparse.ArgumentTypeError(f"{text!r} is a zone. Its region is {found[1]}")
    return text


def run(context: Context) -> int:
    arguments, path = context.arguments, _destination(context)
    conf = Slurm(Commands(None)).conf
    text = _text(arguments, arguments.cluster or _cluster_name(conf.get("ClusterName") or ""))
    _check(text)
    if not arguments.dry_run:
        _create(path, text, Files(conf.get("SlurmUser")))
    if arguments.json:
        output.print_json({"dry_run": arguments.dry_run, "path": str(path), "text": text})
    elif arguments.dry_run:
        print(text, end="")
    else:
        option = f" --config {shlex.quote(str(path))}" if arguments.config else ""
        output.say(f"Wrote {path}. Next:")
        output.say(f"slurm-gcp conf{option}", indent=2)
        output.say(f"slurm-gcp doctor{option}", indent=2)
    return 0


def _destination(context: Context) -> Path:
    named = context.arguments.config or os.environ.get("SLURM_CONFIG_YAML")
    try:
        # Another file that the commands would find counts as there: ours might hide it.
        path = Path(named).absolute() if named else find_config(None, context.start.script)
    except ConfigError:
        path = USUAL_PLACES[0]
    if os.path.lexists(path):
        raise UsageError(f"{path} is already there. Edit it, or name a new file with --config.")
    return path


def _cluster_name(in_slurm: str) -> str:
    """Make Slurm's name for the cluster fit to start a VM's name.

    >>> _cluster_name("Big_Iron"), _cluster_name("")
    ('big-iron', 'hpc')
    """
    return "-".join(re.findall(r"[a-z0-9]+", in_slurm.lower())).lstrip("0123456789-") or "hpc"


def _text(arguments: argparse.Namespace, cluster: str) -> str:
    project, region = arguments.project, arguments.region
    if "/" not in arguments.subnetwork and not region:
        raise UsageError("Add --region, or give --subnetwork as a link that names the region.")
    if arguments.max_nodes < 1:
        raise UsageError("--max-nodes must be 1 or more.")
    try:
        template = links.template(arguments.template, project, ("--template",))
        subnetwork = links.subnetwork(arguments.subnetwork, project, region, ("--subnetwork",))
    except Problem as problem:
        raise UsageError(f"{problem.path[0]}: {problem}") from None
    if region and f"/regions/{region}/" not in subnetwork:
        raise UsageError(f"{subnetwork} is not in {region}. Leave out --region.")
    for option, link in (("--subnetwork", subnetwork), ("--template", template)):
        try:
            for named in re.findall(r"/regions/([^/]+)/", link):
                _region(named)
        except argparse.ArgumentTypeError as error:
            raise UsageError(f"{option}: {error}.") from None
    return generated.render(
        "config.yaml",
        project=project,
        cluster=cluster,
        nodeset=arguments.nodeset,
        partition=arguments.partition,
        template=template,
        subnetwork=subnetwork,
        max_nodes=arguments.max_nodes,
    )


def _check(text: str) -> None:
    """Put the text through the loader, so that we never write a file that it would refuse."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "config.yaml")
        draft.write_text(text, encoding="utf-8")
        try:
            _, complaints = load(draft)
        except ConfigError as error:
            complaints = [str(error)]
    if complaints:
        raise UsageError(f"Nothing was written: {complaints[0].partition(': ')[2]}")


def _create(path: Path, text: str, files: Files) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = files.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    except OSError as error:
        raise UsageError(
            f"Cannot create {path}: {error.strerror}. Run as root, or name a file with --config."
        ) from None
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
