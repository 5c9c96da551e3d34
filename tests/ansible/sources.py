"""What the role installs from: today's package, later ones in git, and the release."""

import shutil
import subprocess
import warnings

from tests.ansible.controller import ROOT

RELEASE = "b930c2f"


def copy_of_the_package(folder):
    for name in ("slurm_gcp", "scripts", "templates"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


class Repository:
    def __init__(self, folder):
        self.folder = copy_of_the_package(folder)
        self._git("init", "--quiet", "--initial-branch=main")

    def commit_with_migration(self, statement):
        """Add a step to the database's schema, and return the commit's URL."""
        with (self.folder / "slurm_gcp/state/migrations.py").open("a") as migrations:
            migrations.write(f"STEPS = (*STEPS, [{statement!r}])\n")
        self._git("add", ".")
        self._git("commit", "--no-gpg-sign", "-m", statement)
        return f"git+file://{self.folder}@{self._git('rev-parse', 'HEAD')}"

    def _git(self, *argv):
        git = ["git", "-C", self.folder, "-c", "user.name=test", "-c", "user.email=t@example.org"]
        return subprocess.check_output([*git, *argv], text=True).strip()


def install_the_release(site):
    """Install it with its own role. Without git's history, lay today's package out as that did."""
    source = site.world.folder / "release"
    site.variables["slurm_gcp_package"] = str(source)
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode == 0:
        source.mkdir()
        subprocess.run(["tar", "-xC", source], input=archive.stdout, check=True)
        assert site.play(roles=source / "ansible/roles").changes
        return
    warnings.warn(
        f"This clone lacks {RELEASE}, so the upgrade starts from today's code in its layout.",
        stacklevel=2,
    )
    venv = site.prefix / "venv"
    subprocess.run([site.variables["slurm_gcp_python"], "-m", "venv", venv], check=True)
    pip = [venv / "bin/pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, copy_of_the_package(source)], check=True)
    (venv / "slurm-gcp.source").write_text(str(source))
    assert site.play().changes
