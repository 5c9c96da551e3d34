"""Slurm: its configuration, its version, and what the running controller holds."""

from collections.abc import Iterator

from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.model.errors import SlurmError, UsageError
from slurm_gcp.report.doctor import jobs, nodes, power, site_files
from slurm_gcp.report.doctor.finding import Check, Finding, any_failed
from slurm_gcp.site import Site
from slurm_gcp.slurm import conf_file, hazards, site_conf, suspension
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.version import OLDEST, Version, parse

_NEED_NODES = ("nodes", "node-size", "jobs")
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
        fix = "Run `slurm-gcp conf` if the file is one of ours. Otherwise fix the Include line."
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
        in_files = power.power_settings(config, conf, version, timeouts)
        if version and power.saves_power(conf):
            in_files += site_files.site_files(config, conf, version)
        faulted = {finding.check for finding in in_files if finding.status != "ok"}
        yield from (f for f in in_files if f.status != "ok" or f.check not in faulted)
        if not version:
            return
        try:
            running = site.slurm.settings()
            held = nodes.Held(*site.slurm.nodes_with_resources())
        except SlurmError as error:
            fix = "See that slurmctld and munge run. `slurm-gcp conf --check` tries its files."
            yield check.failed(str(error), fix, _NEED_NODES)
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
        yield from power.fast_start(config, conf, running, version)
        if not power.hides_cloud_nodes(conf, version):
            self.held = held
            yield from jobs.saved_places(conf, held.states)
            of_nodes = list(nodes.nodes(config, conf, held, version))
            yield from (f for f in of_nodes if f.status != "ok" or f.check not in faulted)
            # Otherwise these would only repeat a fault that has been named with its line.
            if not any_failed([*in_files, *of_nodes]):
                yield from self._as_running(running, held, version)

    def _as_running(
        self, settings: dict[str, str], held: nodes.Held, version: Version
    ) -> Iterator[Finding]:
        """Ask the controller, which may hold older files or what was set with scontrol."""
        config, slurm = self._site.config, self._site.slurm
        try:
            running = suspension.as_running(slurm.conf, settings, slurm.partitions())
            in_files, in_force = (
                [
                    *hazards.idle_vms(config, conf, version),
                    *hazards.own_nodes_powered_down(config, conf, version),
                ]
                for conf in (slurm.conf, running)
            )
            named = {(hazard.subject, hazard.fix) for hazard in in_files}
            yield from site_files.as_findings(
                hazard._replace(
                    problem=f"In the running slurmctld, though not in its files: {hazard.problem}",
                    fix="Undo that with scontrol, or have slurmctld load its files again.",
                )
                for hazard in in_force
                if (hazard.subject, hazard.fix) not in named
            )
            yield from jobs.registered_nodes(config, slurm, held.states, version)
            yield from jobs.trial_jobs_accepted(config, slurm, held)
        except SlurmError as error:
            yield Check("jobs", "partitions").unknown(str(error), "Run doctor again.")
