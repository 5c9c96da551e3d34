import os
import socket

import pytest

# Reserved for documentation, so it is no address of this host. It is only ever bound to.
ELSEWHERE = "203.0.113.7"


@pytest.mark.parametrize(
    ("address", "pid", "syncs"),
    [("127.0.0.1", "", True), (ELSEWHERE, os.getpid(), True), (ELSEWHERE, 2**30, False)],
    ids=["the address is here", "behind a load balancer", "on the other host"],
)
def test_sync_runs_on_whichever_host_has_the_controller(world, address, pid, syncs):
    (world.folder / "pid").write_text(f"{pid}\n")
    (world.folder / "slurm.conf").write_text(
        f"SlurmctldHost=other,{socket.gethostname()}({address})\n"
        f"SlurmctldPidFile={world.folder}/pid\n"
    )
    assert (f"Skipped: {address} is the active" not in world.sync().out) == syncs
