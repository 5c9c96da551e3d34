import pytest

from tests.cluster.backup_controller import BackupController

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def test_a_backup_controller_launches_with_its_own_state_folder_and_hands_back(world):
    world.start(MessageTimeout=3, SuspendTime=600)
    backup = BackupController(world)
    backup.take_over()
    first = world.submit()
    world.until_job(first, "RUNNING")
    assert any(backup.state_dir.iterdir()) and not any(world.state_dir.iterdir())
    assert backup.cli("sync").status == 0

    backup.hand_back()
    world.until_job(world.submit(), "RUNNING")
    assert any(world.state_dir.iterdir())
    assert (world.cluster.job_state(first), world.field(first, "RestartCnt")) == ("RUNNING", "0")
    assert len(world.cloud.created) == 2
