"""The PrologSlurmctld that `conf` writes for fast_start."""

import subprocess
import time

import pytest

pytestmark = pytest.mark.cluster


def written_prolog(world, site="", **top):
    world.setup(top={"fast_start": True, **top})
    (world.folder / "slurm.conf").write_text(f"SlurmctldHost=ctl\n{site}\n")
    return world.cli("conf"), world.folder / "generated/cloud_prolog.sh"


def point_at_the_private_cluster(world, script):
    """`conf` read a stand-in for the slurm.conf that the private cluster then wrote."""
    stand_in = str(world.folder / "slurm.conf")
    script.write_text(script.read_text().replace(stand_in, str(world.cluster.conf)))


def program(world, text):
    path = world.folder / "site's prolog"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_the_prolog_waits_for_the_boot_and_no_longer(world, slurm_install):
    world.use_slurm_programs(slurm_install)
    seen = world.folder / "seen"
    own = program(world, f'echo "$SLURM_JOB_ID" >>{seen}')
    _, script = written_prolog(world, site_prolog_slurmctld=own)
    cluster = world.start(PrologSlurmctld=script, SuspendTime=600)
    point_at_the_private_cluster(world, script)
    pipes = world.state_dir / "prologs"
    world.cloud.on_start = None
    job, cancelled = (world.submit("-w", f"c-n-{n}", script="true") for n in (0, 1))
    world.until(lambda: len([*pipes.glob("*_*")]) == 2 and len(world.cloud.names()) == 2, "two")
    cluster.run("scancel", str(cancelled))
    world.until(lambda: len([*pipes.glob("*_*")]) == 1, "the cancelled job's prolog ends")
    assert cluster.job_state(job) == "CONFIGURING"

    cluster.boot("c-n-0")
    world.until_job(job, "COMPLETED")
    assert not [*pipes.glob("*_*")] and world.field(job, "RestartCnt") == "0"
    assert sorted(seen.read_text().split()) == [str(job), str(cancelled)]


def test_conf_says_that_a_new_prolog_takes_a_restart(world):
    (world.folder / "slurm.conf").write_text(
        f"SlurmctldHost=ctl\nInclude {world.folder}/generated/cloud.conf\n"
    )
    world.cli("conf")
    world.setup(top={"fast_start": True})
    assert world.cli("conf", "--dry-run", "--json").json["scripts_added"] == ["PrologSlurmctld"]
    assert "PrologSlurmctld is new, so before Slurm 23.11 restart" in world.cli("conf").out
    assert world.cli("conf", "--json").json["scripts_added"] == []


def test_doctor_warns_until_slurmctld_runs_the_prolog(world, slurm_install):
    def remedy():
        findings = world.cli("doctor", "--json").json["findings"]
        return "".join(each["fix"] for each in findings if each["subject"] == "fast_start")

    world.use_slurm_programs(slurm_install)
    _, script = written_prolog(world)
    cluster = world.start(PrologSlurmctld=None)
    assert "slurm-gcp conf" in remedy()

    time.sleep(2)
    script.touch()
    cluster.conf.write_text(f"{cluster.conf.read_text()}PrologSlurmctld={script}\n")
    world.scontrol("reconfigure")
    assert remedy() == ("Restart slurmctld." if slurm_install.version < (23, 11) else "")

    cluster.stop_controller()
    cluster.start_controller()
    assert not remedy()


@pytest.mark.parametrize(("own", "status"), [("true", 0), ("exit 3", 3)])
@pytest.mark.parametrize("nodes", ["prem1", "c-n-0"])
def test_only_the_sites_own_prolog_can_fail_a_job(world, nodes, own, status):
    """Here Slurm's commands are missing."""
    _, script = written_prolog(world, site_prolog_slurmctld=program(world, own))
    done = subprocess.run([script], env={"SLURM_JOB_NODELIST": nodes}, timeout=60)
    assert done.returncode == status


def test_a_prolog_that_the_site_has_is_never_displaced(world):
    result, script = written_prolog(world, "PrologSlurmctld=/bin/true")
    assert result.status == 2 and "site_prolog_slurmctld: /bin/true" in result.err
    assert not script.exists()
