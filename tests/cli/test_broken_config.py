"""A configuration that stops loading must not stop VMs from being deleted."""

import os
import pwd

import pytest

BAD_PRICE = {"prices": {"c2-standard-8": "$3.0"}}


@pytest.fixture
def broken(world):
    world.resume("c-n-[0-1]")
    world.configure(world.config | BAD_PRICE)
    return world


def test_suspend_and_teardown_go_on_and_say_so(broken):
    result = broken.cli("suspend", "c-n-0")
    assert result.status == 0 and "does not load" in result.err and "$3.0" in result.err
    assert broken.cloud.names() == ["c-n-1"]
    assert "does not load" in broken.cli("teardown", "--force", "--yes").err
    assert not broken.cloud.names()


@pytest.mark.parametrize("argv", [["resume", "c-n-5"], ["conf"], ["doctor"], ["cost"]], ids=str)
def test_other_commands_still_refuse(broken, argv):
    assert broken.cli(*argv).status == 2
    assert len(broken.cloud.created) == 2


def test_a_mended_file_is_used_and_becomes_the_copy(broken):
    broken.setup(node_count_dynamic_max=3)
    assert "does not load" not in broken.cli("suspend", "c-n-0").err
    broken.config_path.write_text(f"{broken.config_path.read_text()}\nnodeset: [\n")
    report = broken.cli("status", "--json")
    assert (report.status, report.json["nodesets"][0]["size"]) == (1, 3)
    assert report.json["problems"][0]["kind"] == "config"


def test_another_broken_file_borrows_no_copy(broken):
    other = broken.folder / "other.yaml"
    other.write_text(broken.config_path.read_text())
    assert broken.cli("suspend", "c-n-0", "--config", other).status == 2
    assert len(broken.cloud.names()) == 2


def test_a_deleted_file_is_found_again_through_slurms_state_folder(world):
    with (world.folder / "slurm.conf").open("a") as conf:
        conf.write(f"StateSaveLocation={world.folder}\n")
    world.resume("c-n-0")
    world.config_path.unlink()
    assert world.cli("suspend", "c-n-0", "--config", world.config_path).status == 0
    assert not world.cloud.names()


def test_a_damaged_copy_is_no_copy(broken):
    (copy,) = broken.state_dir.glob("last-good-config.*")
    assert copy.stat().st_mode & 0o077 == 0
    copy.write_text("{")
    assert broken.cli("suspend", "c-n-0").status == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="It takes root to change user.")
def test_root_obeys_another_users_copy_only_as_that_user(broken):
    (copy,) = broken.state_dir.glob("last-good-config.*")
    os.chown(copy, pwd.getpwnam("nobody").pw_uid, -1)
    # The test's folder is closed to that user, and so is the key in it.
    assert broken.program("slurm-gcp", "suspend", "c-n-0").status != 0
    assert len(broken.cloud.names()) == 2
