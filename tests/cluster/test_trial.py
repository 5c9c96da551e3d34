"""`conf` tries the new files on a throwaway slurmctld, and doctor asks the running one."""

import select
import socket
from pathlib import Path

import pytest
import yaml

from tests.generated_files import keep_files_beside_slurm_conf

pytestmark = pytest.mark.cluster

SITE = "NodeName=prem[1-2] CPUs=2 RealMemory=100\nPartitionName=local Nodes=prem[1-2]\n"


@pytest.fixture
def conf(world, slurm_install):
    def run(*options, site=SITE, include=True):
        plugins = f"PluginDir={slurm_install.plugin_dir}\n" if slurm_install.plugin_dir else ""
        (world.folder / "slurm.conf").write_text(
            f"ClusterName=c\nSlurmctldHost=ctl(127.0.0.1)\n{plugins}SelectType=select/cons_tres\n"
            f"{site}\n{'Include cloud.conf' if include else ''}\n"
        )
        config = yaml.safe_load(world.config_path.read_text())
        config["slurm_bin_dir"] = str(slurm_install.bin_dir)
        world.config_path.write_text(yaml.safe_dump(config))
        keep_files_beside_slurm_conf(world)
        return world.cli("conf", "--json", *options)

    return run


def main_with(**partition_conf):
    return {"partitions": {"main": {"partition_nodeset": ["n"], "partition_conf": partition_conf}}}


@pytest.mark.parametrize(
    ("keys", "site", "words"),
    [
        ({"top": main_with(Nodes="ghost")}, "", "Invalid node names in partition main"),
        ({"node_conf": {"Colour": "red"}}, "", "unrecognized key: colour"),
        ({"top": main_with(DefMemPerNode=999999)}, "SelectTypeParameters=CR_Core_Memory", "main"),
        ({"machine_type": "a2-highgpu-1g"}, "GresTypes=nic", "add gpu to GresTypes"),
    ],
    ids=["crash", "unknown key", "no job fits", "no GPU job"],
)
def test_files_that_slurm_faults_are_refused_in_its_words(world, conf, keys, site, words):
    world.setup(**keys)
    result = conf(site=SITE + site, include=False)
    assert (result.status, list(world.folder.glob("cloud*"))) == (2, [])
    assert words in " ".join(result.err.split())
    assert conf("--no-trial", site=SITE + site, include=False).status == 0


def test_a_partition_of_the_sites_counts_only_if_it_took_a_job_before(world, conf):
    world.setup(top={"enable_topology": True})
    (world.folder / "topology.conf").write_text(
        "SwitchName=a Nodes=prem1\nSwitchName=b Nodes=prem2\n"
    )
    empty = 'PartitionName=empty Nodes=""\n'
    assert conf("--dry-run", site=SITE + empty, include=False).json["trial"]["status"] == "passed"

    # Until now nothing read that topology.conf, whose switches are not joined.
    result = conf(site=f"{SITE}PartitionName=pairs Nodes=prem[1-2] MinNodes=2", include=False)

    assert result.status == 2
    assert "2 nodes in partition pairs, which it takes without" in " ".join(result.err.split())


def test_a_fault_that_is_there_without_our_files_refuses_nothing(conf):
    result = conf(site=f"{SITE}PartitionName=old Nodes=gone")
    assert (result.status, result.json["trial"]["status"]) == (0, "skipped")
    assert "partition old" in result.json["advice"][-1]


def test_check_tries_the_files_as_they_are(world, conf):
    (world.folder / "topology.conf").write_text("SwitchName=s Nodes=prem[1-2]\n")
    site = f"{SITE}TopologyPlugin=topology/tree"
    missing = [each for each in conf(site=site).json["includes"] if not each["present"]]
    assert conf("--check", site=site).status == 2

    with Path(missing[0]["file"]).open("a") as file:
        file.write(missing[0]["line"])

    assert conf("--check", site=site).json["trial"]["status"] == "passed"


def test_a_cloud_conf_in_use_is_not_replaced_by_one_that_needs_a_missing_include(
    world, conf, slurm_install
):
    if slurm_install.version >= (24, 11):
        pytest.skip("this slurmctld starts whatever AutoDetect says")
    conf()
    before = (world.folder / "cloud.conf").read_text()
    (world.folder / "gres.conf").write_text("AutoDetect=nvml\n")
    world.setup(machine_type="a2-highgpu-1g")

    said = " ".join(conf().err.split())

    assert 'not start: Cannot use AutoDetect on cloud node "c-n-0".' in said
    assert "gres.conf: Include cloud_gres.conf" in said
    assert (world.folder / "cloud.conf").read_text() == before


def test_the_trial_reaches_nothing_of_the_sites(world, conf):
    theirs = world.folder / "theirs"
    theirs.mkdir()
    script = world.folder / "script"
    script.write_text(f"#!/bin/sh\ntouch {theirs}/ran\n")
    script.chmod(0o755)
    (world.folder / "job_submit.lua").write_text(f'io.open("{theirs}/lua", "w")')
    with socket.create_server(("127.0.0.1", 0)) as daemons:
        port = daemons.getsockname()[1]
        programs = ("SlurmctldPrimaryOnProg", "PrologSlurmctld", "MailProg", "ResumeFailProgram")
        site = [
            *(f"{key}={script}" for key in programs),
            *(f"{key}={theirs}/{key}" for key in ("SlurmctldLogFile", "SlurmctldPidFile")),
            f"StateSaveLocation={theirs} JobSubmitPlugins=lua",
            f"JobCompType=jobcomp/filetxt JobCompLoc={theirs}/jobs",
            "AccountingStorageType=accounting_storage/slurmdbd AccountingStorageEnforce=limits,qos",
            f"AccountingStorageHost=127.0.0.1 AccountingStoragePort={port}",
            f"SlurmctldPort={port} SlurmdPort={port}",
            f"NodeName=prem NodeAddr=127.0.0.1 Port={port}",
            "PartitionName=local Nodes=prem QOS=gold AllowAccounts=bio TRESBillingWeights=gres/x=1",
        ]

        result = conf("--dry-run", site="\n".join(site))

        assert result.json["trial"]["message"].endswith("accepted 2 test-only jobs.")
        assert select.select([daemons], [], [], 0)[0] == []
    assert list(theirs.iterdir()) == []


def problems(world):
    findings = world.cli("doctor", "--json").json["findings"]
    return [each for each in findings if each["status"] == "failed" or each["check"] == "jobs"]


def test_doctor_asks_the_running_controller(world, slurm_install):
    world.setup(node_count_dynamic_max=3, node_conf={"CPUs": 8, "RealMemory": 1000})
    world.start(SelectTypeParameters="CR_Core_Memory")
    world.scontrol("update", "nodename=c-n-2", "state=drain", "reason=mine")
    reserve = ("create", "reservation", "nodes=c-n-1", "users=root", "starttime=now", "duration=9")
    world.scontrol(*reserve)
    assert [each["status"] for each in problems(world)] == ["ok"]

    if slurm_install.version >= (23, 2):
        world.scontrol("update", "SuspendExcStates=cloud")
        assert "In the running slurmctld" in problems(world)[0]["message"]
    world.scontrol("update", "partitionname=main", "DefMemPerNode=5000")

    rejected = problems(world)[-1]
    assert (rejected["status"], rejected["subject"]) == ("failed", "main")
    assert world.cluster.run("squeue", "-hat", "all") == ""
