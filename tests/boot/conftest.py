from contextlib import ExitStack

import pytest

from tests.boot.machine import NODE, Machine


@pytest.fixture
def created(world, slurm_install):
    """Return a function that gives the machine for a VM that the cloud has made."""
    with ExitStack() as stack:

        def create(node=NODE):
            machine = stack.enter_context(Machine(world.folder / node, slurm_install, node))
            machine.metadata.show(world.cloud.instance(node))
            return machine

        yield create
