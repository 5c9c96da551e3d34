import pytest

from tests.simulation.world import simulation


@pytest.fixture
def simulate(tmp_path_factory, monkeypatch):
    """For a test that compares several runs, one after the other."""
    return lambda seed=0: simulation(tmp_path_factory.mktemp("run"), monkeypatch, seed)
