"""The topology step against the emulator, with a stand-in for scontrol that counts calls."""

import os
import pwd
import subprocess
import sys
from pathlib import Path

import pytest

from slurm_gcp.slurm import switches
from tests.generated_files import keep_files_beside_slurm_conf, topology_pass
from tests.harness import OURS, A

SCONTROL = """#!/bin/sh
cd "$(dirname "$0")"
case "$*" in
  --version) echo slurm 24.11.5 ;;
  reconfigure) echo >> reconfigures; ! [ -e refusing ] ;;
  *"show partition") cat partitions 2>/dev/null || true ;;
  *"show node") for n in prem c-n-0 c-n-1 c-n-2; do echo "NodeName=$n State=IDLE"; done ;;
esac
"""


@pytest.fixture
def site(world):
    programs = world.folder / "no-slurm"
    programs.mkdir()
    for name in ("scontrol", "squeue"):
        (programs / name).write_text(SCONTROL)
        (programs / name).chmod(0o755)
    (programs / "reconfigures").touch()
    arrange(world)
    for node, rack in (("c-n-0", "r1"), ("c-n-1", "r2")):
        world.cloud.add_instance(node, A, labels=OURS)
        world.cloud.move(node, "block", rack, node)
    return world


def arrange(world, user=None, nodes=3, enabled=True):
    user = user or pwd.getpwuid(os.geteuid()).pw_name
    text = f"SlurmctldHost=ctl\nSlurmUser={user}\nNodeName=prem\nInclude cloud.conf\n"
    (world.folder / "slurm.conf").write_text(text)
    world.setup(node_count_dynamic_max=nodes, top={"enable_topology": enabled})
    keep_files_beside_slurm_conf(world)
    assert world.cli("conf").status == 0


def tree(world):
    return switches.read(world.folder / "cloud_topology.conf")


def reconfigures(world):
    return (world.folder / "no-slurm/reconfigures").read_text().count("\n")


def test_vms_hang_below_their_block_and_rack_until_they_are_gone(site):
    topology_pass(site)
    first, second = tree(site)["c-n-0"], tree(site)["c-n-1"]
    assert (first[:3], len(first)) == (second[:3], 4)
    assert first[3] != second[3]
    assert tree(site)["prem"] == ("gcp", "gcp_other")

    site.cloud.vanish("c-n-1")
    topology_pass(site)
    assert tree(site)["c-n-1"] == tree(site)["c-n-2"] == ("gcp", "gcp_nodeset_n")
    assert reconfigures(site) == 1


def test_a_dry_run_and_a_site_that_did_not_ask_are_left_as_they_are(site):
    before = tree(site)
    assert [each[:10] for each in topology_pass(site, dry_run=True)] == ["Would move", "Would reco"]
    arrange(site, enabled=False)
    assert topology_pass(site) == []
    assert (tree(site), reconfigures(site)) == (before, 0)


def test_a_sync_whose_reconfigure_fails_says_so_and_the_next_try_waits_a_minute(site):
    (site.folder / "no-slurm/refusing").touch()
    assert "Could not update the topology" in site.sync().err
    (site.folder / "no-slurm/refusing").unlink()

    assert topology_pass(site) == []
    assert topology_pass(site, later=61) == ["Reconfigured Slurm, to load the topology."]
    assert reconfigures(site) == 2


def test_a_region_in_doubt_stays_as_it_was(site):
    topology_pass(site)
    before = tree(site)
    site.cloud.make_unreachable(A)
    assert topology_pass(site, later=999, dry_run=True) == []
    assert tree(site) == before


def test_conf_keeps_the_places_that_sync_found_and_sync_leaves_new_nodes_to_a_person(site):
    topology_pass(site)
    before = tree(site)

    arrange(site, nodes=4)

    assert tree(site) == before | {"c-n-3": ("gcp", "gcp_nodeset_n")}
    assert "disagree on c-n-3" in topology_pass(site, later=999)[0]
    assert reconfigures(site) == 1


def test_nodes_that_the_sites_own_topology_places_are_left_to_it(site):
    (site.folder / "topology.conf").write_text("SwitchName=s Nodes=prem\n")
    said = site.cli("conf", "--json").json["advice"]
    assert any(each.endswith("topology.conf: Include cloud_topology.conf") for each in said)
    topology_pass(site)
    assert sorted(tree(site)) == ["c-n-0", "c-n-1", "c-n-2"]


def test_where_the_slurm_user_cannot_write_the_file_is_a_link_into_the_state_folder(site):
    arrange(site, user="daemon")
    topology_pass(site)

    assert (
        site.folder / "cloud_topology.conf"
    ).readlink() == site.state_dir / "cloud_topology.conf"
    assert len(tree(site)["c-n-0"]) == 4
    assert not site.cli("conf", "--json").json["changed"]


def test_a_pass_with_nothing_to_write_does_not_load_jinja(site):
    topology_pass(site)
    probe = (
        "import sys, types, pathlib; from tests.generated_files import topology_pass;"
        "print(topology_pass(types.SimpleNamespace(bin=pathlib.Path(sys.argv[1]))),"
        "'jinja2' in sys.modules)"
    )
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", probe, site.bin], cwd=root, capture_output=True, text=True
    )
    assert done.stdout == "[] False\n", done.stderr


def test_a_partition_closed_by_hand_is_not_reopened_by_a_reconfigure(site):
    (site.folder / "no-slurm/partitions").write_text("PartitionName=main State=DOWN\n")
    path = site.folder / "cloud.conf"
    protected = path.read_text()
    path.write_text(protected.replace("ReconfigFlags=KeepPartState", ""))
    assert "partition main is DOWN" in topology_pass(site)[-1]
    assert reconfigures(site) == 0
    path.write_text(protected)
    topology_pass(site)
    assert reconfigures(site) == 1
