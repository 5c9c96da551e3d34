"""Slurm has one ResumeProgram and one SuspendProgram. Nodes that are not ours go to the site's."""

import logging
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from slurm_gcp.config.names import short_name, split_name
from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.text import one_line
from slurm_gcp.slurm import generated, hostlist, resume_file, site_conf
from slurm_gcp.slurm.controller import Slurm

log = logging.getLogger(__name__)

# From 23.02 Slurm ends a hook that hangs, but it cannot see past ours.
_LONGEST_RUN = 3600
_LAST_WORDS = 2000


@contextmanager
def resuming(
    config: Config,
    slurm: Slurm,
    others: Sequence[str],
    features: str | None,
    data: bytes | OSError | None,
) -> Iterator[None]:
    """Run the site's program beside the block. `data` is the resume file."""
    with ThreadPoolExecutor(1) as pool:
        nodes = _the_sites(config, slurm, others)
        if nodes and config.site_resume_program:
            pool.submit(_resume, config.site_resume_program, nodes, features, data)
        elif nodes:
            log.warning(
                "Slurm wants %s powered up or rebooted, and site_resume_program is not set.",
                hostlist.fold(nodes),
            )
        yield


@contextmanager
def suspending(config: Config, slurm: Slurm, others: Sequence[str]) -> Iterator[None]:
    """Run the site's programs beside the block."""
    with ThreadPoolExecutor(1) as pool:
        if others and (config.site_suspend_program or config.site_resume_fail_program):
            pool.submit(_suspend, config, slurm, _the_sites(config, slurm, others))
        yield


def _the_sites(config: Config, slurm: Slurm, others: Sequence[str]) -> list[str]:
    """Leave out the nodes of a nodeset that has shrunk. The site's may be named like them."""
    like_ours = {n for n in others if split_name(config.slurm_cluster_name, short_name(n))}
    if like_ours:
        cloud_conf = generated.folder(config, slurm.conf.path) / generated.CLOUD_CONF
        like_ours -= site_conf.nodes(site_conf.without(slurm.conf, cloud_conf)).keys()
    return [name for name in others if name not in like_ours]


def _resume(
    program: str, nodes: list[str], features: str | None, data: bytes | OSError | None
) -> None:
    environment = {key: value for key, value in os.environ.items() if key != "SLURM_RESUME_FILE"}
    # Slurm's own copy went when our hook returned.
    with open(os.memfd_create("resume"), "wb", buffering=0) as file:  # noqa: PTH123
        if isinstance(data, bytes):
            file.write(resume_file.only_for(data, nodes))
            environment["SLURM_RESUME_FILE"] = f"/proc/{os.getpid()}/fd/{file.fileno()}"
        _run(program, nodes, [features] if features else [], environment)


def _suspend(config: Config, slurm: Slurm, nodes: list[str]) -> None:
    # Our suspend.py is the ResumeFailProgram too, and only the nodes' state tells which call it is.
    try:
        states = slurm.nodes(nodes)
    except SlurmError as error:
        log.warning("Taking %s to be powering down: %s", hostlist.fold(nodes), error)
        states = {}
    failed = {name for name, node in states.items() if node.timed_out and not node.going_down}
    for program, theirs in (
        (config.site_suspend_program, [name for name in nodes if name not in failed]),
        (config.site_resume_fail_program, [name for name in nodes if name in failed]),
    ):
        if program and theirs:
            _run(program, theirs, [], dict(os.environ))


def _run(program: str, nodes: list[str], more: list[str], environment: dict[str, str]) -> None:
    hosts = hostlist.compress(nodes)
    log.info("Passing %s to %s", hosts, program)
    try:
        # Through a file, or a child that the program leaves behind would hold us up.
        with tempfile.TemporaryFile() as output:
            status = subprocess.run(
                [program, hosts, *more],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                timeout=_LONGEST_RUN,
                check=False,
            ).returncode
            output.seek(max(0, output.seek(0, os.SEEK_END) - _LAST_WORDS))
            words = one_line(output.read().decode(errors="replace"))
    except (OSError, subprocess.TimeoutExpired) as error:
        log.error("Could not pass %s to %s: %s", hosts, program, error)
        return
    if status:
        log.error("%s exited with status %d for %s: %s", program, status, hosts, words)
