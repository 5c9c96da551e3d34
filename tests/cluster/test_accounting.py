"""A private cluster with slurmdbd, and what enforced associations mean for reservations."""

import os

import pytest

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.sandbox.accounting import accounting
from slurm_gcp.sandbox.cluster import Nodes, Partition, PrivateCluster
from slurm_gcp.sandbox.install import find_slurm
from slurm_gcp.sandbox.slurm_conf import user_name

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture
def site(tmp_path):
    install = find_slurm()
    with (
        accounting(tmp_path / "accounting", install) as database,
        PrivateCluster(
            tmp_path / "cluster",
            install,
            nodes=[Nodes("local0", cloud=False), Nodes("n[0-1]")],
            partitions=[Partition("batch")],
            resume_program="/bin/true",
            suspend_program="/bin/true",
            settings=database.settings,
        ) as cluster,
    ):
        yield database, cluster


def test_a_job_runs_only_under_an_association_and_is_recorded(site):
    database, cluster = site
    job = ("-A", "physics", "-w", "local0", "--wrap", "true")
    database.add_account("physics")
    with pytest.raises(SlurmError, match="Invalid account"):
        cluster.sbatch(*job)

    database.add_user(user_name(), account="physics")
    cluster.wait_until(lambda: cluster.run("sbatch", *job, check=False), "the job is accepted")
    cluster.wait_until(
        lambda: cluster.run("sacct", "-nPXo", "Account,State") == "physics|COMPLETED\n",
        "the job is in the database",
    )


def test_a_reservation_for_root_needs_no_association_of_slurm_user(site):
    _, cluster = site

    def reserve(node, user):
        cluster.run(
            *("scontrol", "create", "reservation", f"ReservationName=for-{node}"),
            *(f"Nodes={node}", f"Users={user}", "StartTime=now", "EndTime=now+180"),
            "Flags=IGNORE_JOBS,OVERLAP",
        )

    reserve("n0", "root")
    cluster.wait_until(lambda: "RESERVED" in cluster.node_state("n0"), "n0 is reserved")
    if os.getuid() != 0:
        with pytest.raises(SlurmError, match="Invalid account"):
            reserve("n1", user_name())
