"""The Slurm files that a configuration calls for: plan them all, and only then write."""

import difflib
import os
import pwd
import re
import stat
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model.errors import CloudError, SlurmError, UsageError
from slurm_gcp.model.tpu import tpu_gres
from slurm_gcp.policy.sizing import node_size
from slurm_gcp.site import Site
from slurm_gcp.slurm import (
    cloud_conf,
    conf_file,
    from_google,
    generated,
    hazards,
    includes,
    prolog,
    refusals,
    site_conf,
    switches,
    topology_yaml,
    version,
)
from slurm_gcp.slurm.cloud_nodes import Hardware
from slurm_gcp.slurm.conf_file import SlurmConf, Texts
from slurm_gcp.slurm.includes import IncludeLine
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
    slurm_conf: Path
    # The lines that bring in our files: cloud.conf's first.
    includes: list[IncludeLine]
    files: list[File] = field(default_factory=list)
    # Whether nodes come or go, which takes a restart before Slurm 23.11.
    nodes_changed: bool = False
    # The keys of slurmctld's own prolog and epilog that are new. They take a restart too.
    scripts_added: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    # What the site's own topology.yaml lacks.
    topology_to_add: str = ""

    @property
    def changed(self) -> bool:
        return any(file.changed for file in self.files)

    @property
    def written(self) -> Texts:
        return {file.path: file.new for file in self.files}

    @property
    def completed(self) -> Texts:
        """Return the files as they will be once the site has added the missing Include lines."""
        texts = dict(self.written)
        for include in self.includes:
            if not include.present:
                texts[include.file] = include.added_to(_text(include.file) or "")
        return texts


def plan(site: Site, hooks: Path) -> Plan:
    """Raise UsageError for a refusal, and CloudError if a node's size cannot be learnt."""
    config = site.config
    whole = slurm_conf()
    folder = generated.folder(config, whole.path)
    path = folder / generated.CLOUD_CONF
    result = Plan(whole.path, [includes.of_cloud_conf(whole, path)])
    theirs = hazards.Files.around(whole)
    around = cloud_conf.Surroundings(
        site_conf.without(whole, path),
        _left_by_google(path),
        _version(site, whole, result),
        hooks,
        hazards.autodetect(theirs.gres) is not None,
    )
    refusals.refuse_clashes(config, around)
    draft = cloud_conf.draft(config, _hardware(site), around)
    nodes = [
        n for nodeset in cloud_conf.nodesets_with_nodes(config) for n in node_names(config, nodeset)
    ]
    before = site_conf.nodes(conf_file.read(path)) if path.exists() else {}
    result.nodes_changed = before.keys() != set(nodes)

    _add(result, path, draft.cloud_conf)
    _add(result, folder / generated.GRES_CONF, draft.gres_conf)
    if config.fast_start:
        programs = (site.slurm.commands.find("sinfo") or Path("/usr/bin/sinfo")).parent
        script = prolog.text(config, around.site, python=sys.executable, slurm_bin=programs)
        _add(result, folder / generated.PROLOG, script)
    if draft.needs_gres_conf:
        _connect(result, theirs.gres, folder / generated.GRES_CONF)
    if draft.topology is None:
        _add_topology(result, site, around, theirs.topology, nodes)
    elif draft.topology.text:
        _add(result, draft.topology.path, draft.topology.text)
    else:
        result.topology_to_add = draft.topology.to_add

    texts = result.completed
    after = conf_file.read(whole.path, texts)
    includes.refuse_after_localhost(after, path)
    scripts = ("PrologSlurmctld", "EpilogSlurmctld")
    result.scripts_added = [key for key in scripts if after.get(key) and not whole.get(key)]
    result.advice += [include.advice for include in result.includes if not include.present]
    result.advice += [*draft.advice, *_placement_advice(around)]
    found = list(hazards.hazards(config, hazards.Files.around(after, texts), around.version))
    if harm := [hazard for hazard in found if hazard.subject == hazards.POWER_DOWN_ON_IDLE]:
        raise UsageError(str(harm[0]))
    result.advice += map(str, found)
    if around.google:
        writes_yaml = bool(draft.topology and draft.topology.text)
        result.advice += from_google.dropped(config, around.google, after, writes_yaml=writes_yaml)
    return result


def without_ours(config: Config, conf: Path) -> Texts:
    names = (generated.CLOUD_CONF, generated.GRES_CONF, generated.TOPOLOGY_CONF)
    paths = [generated.folder(config, conf) / name for name in names]
    if topology_yaml.author(conf) is topology_yaml.Author.US:
        paths.append(topology_yaml.beside(conf))
    return dict.fromkeys(paths, "")


def write(planned: Plan, files: Files) -> None:
    """`files` makes what is SlurmUser's, which is only the file that sync rewrites."""
    administrators = Files(None)
    # cloud.conf goes last, so that it never relies on a file that is not there yet.
    for file in reversed([file for file in planned.files if file.changed]):
        file.path.parent.mkdir(parents=True, exist_ok=True)
        if file.path.name == generated.PROLOG:
            administrators.replace(file.path, file.new, mode=0o755)
            continue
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


def slurm_conf() -> SlurmConf:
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
            size.sockets,
            size.cores_per_socket,
            size.threads_per_core,
            size.memory_mb,
            size.gpus,
            template.preemption_notice,
            tpu_gres(machine.name),
        )

    nodesets = {name: nodeset for name, nodeset in site.config.nodeset.items() if nodeset.size}
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(nodesets, pool.map(of, nodesets.values()), strict=True))


def _add(result: Plan, path: Path, text: str) -> None:
    result.files.append(File(path, _text(path), text))


def _add_topology(
    result: Plan, site: Site, around: cloud_conf.Surroundings, theirs: SlurmConf, nodes: list[str]
) -> None:
    config, conf = site.config, around.site
    path = generated.folder(config, conf.path) / generated.TOPOLOGY_CONF
    if not config.enable_topology:
        if switches.in_use(config, conf):
            ours = switches.left_to_us(nodes, conf.path, path)
            if ours or path.exists():
                _add(
                    result, path, switches.text(switches.build(config.slurm_cluster_name, ours, {}))
                )
            if ours:
                _connect(result, theirs, path)
        return
    before = switches.read(path)
    # These include nodes that registered themselves, of which only sync knows.
    registered = switches.not_in_nodesets(before) if around.version >= (23, 11) else []
    everything = dict.fromkeys([*nodes, *site_conf.nodes(conf), *registered])
    ours = switches.left_to_us(everything, conf.path, path)
    text = switches.text(switches.build(config.slurm_cluster_name, ours, before))
    kept = site.state.folder.absolute() / path.name
    linked = path.is_symlink() and site_conf.same_file(path, kept)
    if linked or not _can_write_in(path.parent, conf.get("SlurmUser") or "root"):
        old = _text(path)
        result.files.append(File(path, old, text, None if linked and old == text else kept))
    else:
        _add(result, path, text)
    _connect(result, theirs, path)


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


def _connect(result: Plan, theirs: SlurmConf, ours: Path) -> None:
    """See that Slurm's own gres.conf or topology.conf leads to ours."""
    include = includes.of_file(theirs, ours)
    if not os.path.lexists(theirs.path) and site_conf.same_file(theirs.path.parent, ours.parent):
        _add(result, theirs.path, f"{include.line}\n")
        include = include._replace(present=True)
    result.includes.append(include)


def _placement_advice(around: cloud_conf.Surroundings) -> Iterator[str]:
    for skipped in around.site.skipped:
        yield f"{skipped} Its settings were not taken into account."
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
