import os

import pytest

from slurm_gcp.sandbox.install import SlurmUnavailable, find_slurm
from tests.harness import World

# google-auth reads these when it is imported. Nothing listens on the port.
os.environ.update(GCE_METADATA_IP="127.0.0.1:9", GCE_METADATA_ROOT="127.0.0.1:9")
os.environ["NO_GCE_CHECK"] = "true"


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path):
    """Keep the developer's own cluster, credentials and proxy out of every test."""
    for name in list(os.environ):
        personal = name.startswith(("GOOGLE_", "SLURM_")) and name != "SLURM_GCP_SLURM_ROOT"
        if personal or name in ("GCE_METADATA_HOST", "PYTHONDONTWRITEBYTECODE"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "no-gcloud"))
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "no-slurm.conf"))


@pytest.fixture(scope="session")
def slurm_install():
    try:
        return find_slurm()
    except SlurmUnavailable as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def world(tmp_path, monkeypatch, request):
    """Cluster `c` on the emulator. `world.start()` adds real Slurm."""
    with World(tmp_path, monkeypatch, lambda: request.getfixturevalue("slurm_install")) as made:
        yield made
        print(made.log("resume"), made.log("suspend"), made.log("slurmsync"), sep="")


@pytest.fixture
def sim(tmp_path, monkeypatch):
    """Cluster `c` in simulated time. `sim.start()` adds the in-memory Slurm."""
    from tests.simulation.world import simulation  # It imports the whole program.

    with simulation(tmp_path, monkeypatch) as made:
        yield made
        print(made.story(last=400))
