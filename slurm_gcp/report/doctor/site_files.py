"""The site's gres.conf, topology.conf and the rest, as they bear on cloud nodes."""

from collections.abc import Iterable, Iterator

from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import SlurmError, UsageError
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.slurm import (
    cloud_nodes,
    cloud_topology,
    generated,
    hazards,
    hostlist,
    image_needs,
    includes,
    site_conf,
    switches,
    topology_yaml,
)
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.hazards import Files, Hazard
from slurm_gcp.slurm.topology_yaml import Author
from slurm_gcp.slurm.version import Version


def site_files(config: Config, conf: SlurmConf, version: Version) -> Iterator[Finding]:
    files = Files.around(conf)
    for file in (files.gres, files.topology):
        if file.skipped:
            fix = "Run `slurm-gcp conf` if the file is one of ours. Otherwise fix that line."
            yield Check("slurm-conf", file.path.name).failed(" ".join(file.skipped), fix)
            return
    try:
        yield from _gres(config, files)
        yield from _topology(config, files, version)
        yield from _topology_yaml(config, conf, version)
        yield from as_findings(hazards.hazards(config, files, version))
    except (SlurmError, UsageError) as error:
        yield Check("slurm-conf", conf.path.name).failed(str(error), "Correct that list of nodes.")
    yield _image(conf, version)


def as_findings(found: Iterable[Hazard]) -> Iterator[Finding]:
    for hazard in found:
        check = Check(hazard.check, hazard.subject)
        yield (check.failed if hazard.grave else check.warning)(hazard.problem, hazard.fix)


def _gres(config: Config, files: Files) -> Iterator[Finding]:
    check, cloud = Check("slurm-conf", "gres.conf"), hazards.split_nodes(config, files.conf)[0]
    with_devices, undetected = set(), set()
    for line in files.gres.lines:
        nodes = hostlist.expand(line.values.get("nodename", ""))
        if line.values.get("name") == "gpu":
            with_devices.update(nodes)
        if line.values.get("autodetect", "").lower() == "off":
            undetected.update(nodes)
    fix = _connect(config, files.gres, generated.GRES_CONF)
    gpus = {name for name, line in cloud.items() if "gpu" in cloud_nodes.gres_names(line)}
    if missing := gpus - with_devices:
        problem = f"{files.gres.path} gives no GPU devices for {hostlist.fold(missing)}"
        yield check.failed(f"{problem}, so they will register as invalid.", fix)
    elif (source := hazards.autodetect(files.gres)) and (missing := cloud.keys() - undetected):
        yield check.failed(
            f"{site_conf.where(source)}: AutoDetect covers {hostlist.fold(missing)}, and Slurm "
            "does not support it for cloud nodes.",
            fix,
        )


def _topology(config: Config, files: Files, version: Version) -> Iterator[Finding]:
    conf = files.conf
    if conf.plugin("TopologyPlugin") != "tree" or topology_yaml.in_force(conf.path, version):
        return
    if missing := hazards.split_nodes(config, conf)[0].keys() - switches.placed(files.topology):
        check = Check("slurm-conf", "topology.conf")
        problem = f"{files.topology.path} puts {hostlist.fold(missing)} on no switch, so Slurm"
        fix = _connect(config, files.topology, generated.TOPOLOGY_CONF)
        if switches.is_optional(conf):
            yield check.warning(f"{problem} cannot place their jobs by --switches.", fix)
        else:
            yield check.failed(f"{problem} rejects their jobs.", fix)


def _topology_yaml(config: Config, conf: SlurmConf, version: Version) -> Iterator[Finding]:
    if not (path := topology_yaml.in_force(conf.path, version)):
        return
    check, author = Check("slurm-conf", path.name), topology_yaml.author(conf.path)
    if author is Author.GOOGLE:
        yield check.warning(
            f"{path} was left by Google's scripts. It stays in force, and nothing updates it.",
            "Run `slurm-gcp conf`, which puts ours in its place.",
        )
        return
    try:
        defined = topology_yaml.read(path)
    except UsageError as error:
        yield check.failed(str(error), "Mend the file.")
        return
    if author is Author.US:
        if any(wanted not in defined for wanted in cloud_topology.carried_over(config, conf)):
            yield check.warning(
                f"The nodes or topology.conf have changed since {path} was written, and Slurm "
                "reads only that. It rejects jobs for a node that is on no switch.",
                "Run `slurm-gcp conf`.",
            )
    elif config.enable_topology and all(t.topology != topology_yaml.TREE for t in defined):
        yield check.warning(
            f"{path} has no topology {topology_yaml.TREE}, so enable_topology has no effect.",
            "Run `slurm-gcp conf`, which prints what to add.",
        )


def _connect(config: Config, theirs: SlurmConf, name: str) -> str:
    include = includes.of_file(theirs, generated.folder(config, theirs.path) / name)
    return "Run `slurm-gcp conf`." + ("" if include.present else f" {include.advice}")


def _image(conf: SlurmConf, version: Version) -> Finding:
    check = Check("image", conf.path.name)
    ordinary = list(image_needs.ordinary(conf))
    if not (special := list(image_needs.special(conf, version))):
        return check.ok(f"it needs only Slurm and {'; '.join(ordinary)}")
    return check.unknown(
        "These bind cloud nodes too, and a VM that lacks one fails to join or is drained: "
        f"{'; '.join([*special, *ordinary])}.",
        "See that the image, or a mount of network_storage, holds each of them.",
    )
