"""What a user installs is whole, and works away from the checkout. Needs a package index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).resolve().parent.parent


def run(*argv, cwd):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "GIT_DIR"))}
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files(folder):
    paths = (each for each in folder.rglob("*") if "__pycache__" not in each.parts)
    return {each.relative_to(folder) for each in paths if each.is_file()}


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree as it stands, with none of its build products."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    copy = tmp_path / "source"
    listing = run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listing.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for argv in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-nm", "All")):
        run(*git, *argv, cwd=copy)
    return copy


def wheel(source):
    # With no options, build makes the wheel from an sdist, which is thereby tested too.
    run(sys.executable, "-m", "build", "--outdir", source.parent / "dist", cwd=source)
    return next(source.parent.glob("dist/*.whl"))


def git_url(source):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("form", [wheel, git_url])
def test_an_install_has_every_module_and_template_and_runs_the_demo(
    form, source, tmp_path, slurm_install
):
    expected = files(source / "slurm_gcp") | {"templates" / e for e in files(source / "templates")}
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv, cwd=tmp_path)
    run(venv / "bin/pip", "install", form(source), cwd=tmp_path)
    shutil.rmtree(source)

    assert files(next(venv.glob("lib/*/site-packages/slurm_gcp"))) == expected
    # A completion script loads every command, and so shows a dependency that is not declared.
    assert "sandbox" in run(venv / "bin/slurm-gcp", "--completion", "bash", cwd=tmp_path)
    assert "COMPLETED" in run(venv / "bin/slurm-gcp", "demo", cwd=tmp_path)
