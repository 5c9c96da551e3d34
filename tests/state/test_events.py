import time

import pytest

from slurm_gcp.config.schema import Config
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.history import Event
from slurm_gcp.state import consoles, events
from slurm_gcp.state.files import Files
from slurm_gcp.state.store import State


@pytest.fixture
def state(tmp_path):
    made = State(
        Config(project="p", slurm_cluster_name="c", slurm_state_dir=str(tmp_path)), Files(None)
    )
    yield made
    made.database.close()


def event(message, age=0):
    return Event(time.time() - age, "run", "created", "n", "c-n-0", message)


def test_an_event_is_found_under_every_id_of_its_job(state):
    state.events.add(event("it's; DROP TABLE events"), [Job(9, "7_2", array_id=7)])
    for name in ("9", "7", "7_2"):
        assert [each.message for each in state.events.of_job(name)] == ["it's; DROP TABLE events"]
    assert not state.events.of_job("7_1")


def test_the_history_is_bounded_in_age_and_size(state, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 3)
    state.events.add(event("ancient", age=events.MAX_AGE + 1), [Job(1, "1")])
    state.events.add(event("0"))
    assert not state.events.of_job("1")
    for number in range(1, 5):
        state.events.add(event(str(number)))
    assert [each.message for each in state.events.of_nodeset("n")] == ["2", "3", "4"]


def test_only_so_many_consoles_are_kept(state):
    for number in range(consoles.MAX_COUNT + 5):
        path = state.consoles.save(Instance("c-n-0", str(number), "z", "RUNNING", 0, {}), "text")
    assert len(list(path.parent.iterdir())) == consoles.MAX_COUNT
