"""Slurm: its configuration, its version, and what the running controller holds."""

from collections.abc import Iterator

from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.model.errors import SlurmError, UsageError
from slurm_gcp.report.doctor import nodes, power
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.site import Site
from slurm_gcp.slurm import conf_file, site_conf
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.version import OLDEST, parse

_NEED_NODES = ("nodes", "node-size")
_NEED_CONF = ("hooks", "power-settings", "slurm", *_NEED_NODES)


def slurm_conf(conf: SlurmConf) -> Finding:
    check = Check("slurm-conf", conf.path.name)
    if not conf.settings:
        fix = "Run this on the controller, and set SLURM_CONF if slurm.conf is somewhere unusual."
        try:
            conf_file.read(conf.path)
        except SlurmError as error:
            return check.failed(str(error), fix, (*_NEED_CONF, "folders"))
        return check.failed(f"{conf.path} holds no settings.", fix, (*_NEED_CONF, "folders"))
    if conf.skipped:
        fix = "Run `slurm-gcp conf` if the file is one of ours. Otherwise mend the Include line."
        return check.failed(" ".join(conf.skipped), fix, _NEED_CONF)
    try:
        site_conf.check_hostlists(conf)
    except UsageError as error:
        return check.failed(str(error), "Correct that list of nodes.", _NEED_CONF)
    if not conf.get("ResumeProgram") and not conf.get("SuspendProgram"):
        fix = "Run `slurm-gcp conf`, and include the cloud.conf that it writes in slurm.conf."
        return check.failed(f"{conf.path} does not set up power saving.", fix, _NEED_CONF)
    return check.ok(str(conf.path))


class Controller:
    def __init__(self, site: Site) -> None:
        self._site = site
        # Set by `findings`, if the controller's answer is worth comparing with.
        self.held: nodes.Held | None = None

    def findings(self) -> Iterator[Finding]:
        site, check = self._site, Check("slurm", self._site.controller)
        config, conf = site.config, site.slurm.conf
        version = None
        try:
            answer = site.slurm.commands.run("scontrol", "--version").strip()
            if not (version := parse(answer)):
                raise SlurmError(f"scontrol gives its version as {answer!r:.60}.")
        except SlurmError as error:
            fix = "Set slurm_bin_dir to the folder of Slurm's commands."
            yield check.failed(str(error), fix, ("power-settings", *_NEED_NODES))
        if version and version < OLDEST:
            fix = "Upgrade to Slurm 22.05 or later."
            yield check.failed(f"{answer} is too old.", fix, ("power-settings", *_NEED_NODES))
            return
        timeouts = {n.nodeset_name: site.resume_timeout(n) for n in managed_nodesets(config)}
        yield from power.power_settings(config, conf, version, timeouts)
        if not version:
            return
        try:
            running = site.slurm.settings()
            held = nodes.Held(*site.slurm.nodes_with_resources())
        except SlurmError as error:
            yield check.failed(str(error), "See that slurmctld and munge run.", _NEED_NODES)
            return
        for key in ("ResumeProgram", "SuspendProgram"):
            if conf.get(key) and running.get(key.lower()) != conf.get(key):
                yield check.failed(
                    f"slurmctld has not loaded slurm.conf since it changed: its {key} is "
                    f"{running.get(key.lower()) or 'not set'}.",
                    "Restart slurmctld.",
                    _NEED_NODES,
                )
                return
        yield check.ok(f"{answer} answers")
        if not power.hides_cloud_nodes(conf, version):
            self.held = held
            yield from nodes.nodes(config, conf, held)
