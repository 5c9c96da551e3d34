"""The Slurm files that a configuration calls for: plan them all, and only then write."""

import difflib
import os
import pwd
import re
import stat
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.errors import CloudError, SlurmError, UsageError
from slurm_gcp.policy.sizing import node_size
from slurm_gcp.site import Site
from slurm_gcp.slurm import cloud_conf, conf_file, generated, site_conf, switches, version
from slurm_gcp.slurm.cloud_nodes import Hardware
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.state.files import Files

_BACKUP = ".before-slurm-gcp"
_GOOGLE_MARK = re.compile(
    r"^#.*file is managed by a script|^ResumeProgram=\S*/resume(\.py|_wrapper\.sh)\s",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class File:
    path: Path
    # None if there is no such file yet.
    old: str | None
    new: str
    # Where the text is to be kept, if `path` must become a link to there.
    move_to: Path | None = None

    @property
    def changed(self) -> bool:
        return self.old != self.new or self.move_to is not None

    @property
    def diff(self) -> str:
        old, new = (self.old or "").splitlines(), self.new.splitlines()
        source = os.devnull if self.old is None else str(self.path)
        lines = difflib.unified_diff(old, new, source, str(self.path), lineterm="")
        return "".join(f"{line}\n" for line in lines)


@dataclass
class Plan:
    # The line of slurm.conf that brings in cloud.conf, and whether it is in force.
    include_line: str
    included: bool
    files: list[File] = field(default_factory=list)
    # Whether nodes come or go, which takes a restart before Slurm 23.11.
    nodes_changed: bool = False
    advice: list[str] = field(default_factory=list)

    @property
    def changed(self) -> bool:
        return any(each.changed for each in self.files)


def plan(site: Site, hooks: Path) -> Plan:
    """Raise UsageError for a refusal, and CloudError if a node's size cannot be learnt."""
    config = site.config
    whole = _slurm_conf()
    folder = generated.folder(config, whole.path)
    path = folder / generated.CLOUD_CONF
    result = Plan(_include(whole, path), site_conf.includes(whole, path))
    around = cloud_conf.Surroundings(
        site_conf.without(whole, path), _left_by_google(path), _version(site, whole, result), hooks
    )
    site_conf.check_hostlists(around.site)
    cloud_conf.refuse_clashes(config, around)
    draft = cloud_conf.draft(config, _hardware(site), around)
    nodes = [n for each in cloud_conf.nodesets_with_nodes(config) for n in node_names(config, each)]
    before = site_conf.nodes(conf_file.read(path)) if path.exists() else {}
    result.nodes_changed = before.keys() != set(nodes)

    _add(result, path, draft.cloud_conf)
    _add(result, folder / generated.GRES_CONF, draft.gres_conf)
    if not result.included:
        result.advice.append(f"Add this line at the end of {whole.path}: {result.include_line}")
    if draft.has_gpus:
        _connect(result, whole, "gres.conf", folder / generated.GRES_CONF)
    if config.enable_topology:
        everything = [*nodes, *site_conf.nodes(around.site)]
        _add_topology(result, site, whole, folder / generated.TOPOLOGY_CONF, everything)
    result.advice += [*draft.advice, *_placement_advice(around, folder)]
    return result


def write(planned: Plan, files: Files) -> None:
    """`files` makes what is SlurmUser's, which is only the file that sync rewrites."""
    administrators = Files(None)
    # cloud.conf goes last, so that it never relies on a file that is not there yet.
    for file in reversed([each for each in planned.files if each.changed]):
        file.path.parent.mkdir(parents=True, exist_ok=True)
        backup = _backup(file.path)
        if file.old and not file.old.startswith(generated.MARK) and not backup.exists():
            administrators.replace(backup, file.old, like=file.path)
        if file.move_to:
            files.replace(files.folder(file.move_to.parent) / file.move_to.name, file.new)
            link = file.path.with_name(f".{file.path.name}.{os.urandom(4).hex()}")
            link.symlink_to(file.move_to)
            link.replace(file.path)
        elif file.path.name == generated.TOPOLOGY_CONF:
            files.replace(file.path, file.new)
        else:
            administrators.replace(file.path, file.new, like=file.path)


def _slurm_conf() -> SlurmConf:
    path = conf_file.find_slurm_conf()
    if path is None:
        raise UsageError("Found no slurm.conf. Set SLURM_CONF to the cluster's slurm.conf.")
    try:
        return conf_file.read(path.absolute())
    except SlurmError as error:
        raise UsageError(str(error)) from None


def _version(site: Site, conf: SlurmConf, result: Plan) -> version.Version:
    # Even for this, scontrol reads slurm.conf, and waits a minute for an Include not yet written.
    least = {
        "ClusterName": "none",
        "SlurmctldHost": "localhost",
        "PluginDir": conf.get("PluginDir"),
    }
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as stand_in:
        stand_in.writelines(f'{key}="{value}"\n' for key, value in least.items() if value)
        stand_in.flush()
        try:
            answer = site.slurm.commands.run("scontrol", "--version", conf=Path(stand_in.name))
        except SlurmError as error:
            answer = str(error)
    if found := version.parse(answer):
        return found
    result.advice.append(f"Slurm's version is unknown, so the files suit 22.05. {answer.strip()}")
    return version.OLDEST


def _left_by_google(path: Path) -> SlurmConf | None:
    """Return the cloud.conf of Google's scripts, now or as it was. Refuse anybody else's."""
    text = _text(path)
    if text and not text.startswith(generated.MARK):
        found = conf_file.read(path)
        if _GOOGLE_MARK.search(text):
            return found
        if found.settings:
            raise UsageError(
                f"{path} was written neither by slurm-gcp nor by Google's scripts. "
                "Rename it, or set output_dir to another folder."
            )
    return conf_file.read(_backup(path)) if _backup(path).exists() else None


def _hardware(site: Site) -> dict[str, Hardware]:
    def of(nodeset: Nodeset) -> Hardware:
        try:
            source = site.cloud.catalog.template(nodeset.instance_template)
            template = source.patched(nodeset.instance_properties)
            machine = site.machine_type(site.allowed_zones(nodeset), template.machine_type)
        except CloudError as error:
            raise CloudError(
                f"Nothing was written: cannot size nodeset {nodeset.nodeset_name}: {error}"
            ) from None
        size = node_size(machine, template)
        return Hardware(
            size.sockets, size.cores_per_socket, size.threads_per_core, size.memory_mb, size.gpus
        )

    nodesets = {name: each for name, each in site.config.nodeset.items() if each.size}
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(nodesets, pool.map(of, nodesets.values()), strict=True))


def _add(result: Plan, path: Path, text: str) -> None:
    result.files.append(File(path, _text(path), text))


def _add_topology(result: Plan, site: Site, conf: SlurmConf, path: Path, nodes: list[str]) -> None:
    ours = switches.left_to_us(nodes, conf.path, path)
    text = switches.text(switches.build(site.config.slurm_cluster_name, ours, switches.read(path)))
    kept = site.state.folder.absolute() / path.name
    linked = path.is_symlink() and site_conf.same_file(path, kept)
    if linked or not _can_write_in(path.parent, conf.get("SlurmUser") or "root"):
        old = _text(path)
        result.files.append(File(path, old, text, None if linked and old == text else kept))
    else:
        _add(result, path, text)
    _connect(result, conf, "topology.conf", path)


def _can_write_in(folder: Path, user: str) -> bool:
    """Whether sync, which runs as `user`, can replace a file in the folder."""
    try:
        entry = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except KeyError:
        return False
    if entry.pw_uid == 0 or not folder.exists():
        return entry.pw_uid in (0, os.geteuid())
    status = folder.stat()
    if status.st_uid == entry.pw_uid:
        return bool(status.st_mode & stat.S_IWUSR)
    in_group = status.st_gid in os.getgrouplist(entry.pw_name, entry.pw_gid)
    return in_group and bool(status.st_mode & stat.S_IWGRP)


def _connect(result: Plan, conf: SlurmConf, name: str, ours: Path) -> None:
    """See that Slurm's own file of this name leads to ours. One that exists is never edited."""
    theirs, line = conf.path.with_name(name), _include(conf, ours)
    if site_conf.same_file(theirs, ours):
        return
    if not os.path.lexists(theirs) and site_conf.same_file(theirs.parent, ours.parent):
        _add(result, theirs, f"{line}\n")
    elif not (theirs.exists() and site_conf.includes(conf_file.read(theirs), ours)):
        result.advice.append(f"Add this line to {theirs}: {line}")


def _include(conf: SlurmConf, ours: Path) -> str:
    beside = site_conf.same_file(conf.path.parent, ours.parent)
    return f"Include {ours.name if beside else ours}"


def _placement_advice(around: cloud_conf.Surroundings, folder: Path) -> Iterator[str]:
    for skipped in around.site.skipped:
        yield f"{skipped} Its settings were not taken into account."
    if not site_conf.same_file(around.site.path.parent, folder):
        yield (
            f"Slurm sends configless nodes only the included files that lie beside slurm.conf. "
            f"Link those of {folder} there and include them by name, or remove output_dir."
        )
    for program in ("resume.py", "suspend.py"):
        if not os.access(around.hooks / program, os.X_OK):
            yield (
                f"{around.hooks / program} is not a program, so Slurm will turn power saving "
                "off. Set install_dir to the folder that holds it."
            )


def _backup(path: Path) -> Path:
    return path.with_name(path.name + _BACKUP)


def _text(path: Path) -> str | None:
    return path.read_text("utf-8-sig", errors="replace") if path.exists() else None
