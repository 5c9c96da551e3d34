"""Unpack Debian or Ubuntu packages into a folder, where they run without being installed.

Nothing here needs root, starts a service, or touches the system's own apt state.
"""

import fcntl
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from slurm_gcp.model.errors import SlurmGcpError

_STAMP = ".unpacked"
_APT_CONF = """\
Dir::Etc::SourceList "{0}/sources.list";
Dir::Etc::SourceParts "{0}/none";
Dir::State::Lists "{0}/lists";
Dir::Cache "{0}/cache";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Default-Release;
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


class PackageError(SlurmGcpError):
    """The packages cannot be had on this machine."""


def cached(name: str, packages: Sequence[str]) -> Path:
    """Return a folder of this user's cache that holds the packages, fetching them only once."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = cache / "slurm-gcp" / f"{name}-{_own_release()}-{platform.machine()}"
    unpack(packages, root)
    return root


def unpack(packages: Sequence[str], root: Path, *, release: str | None = None) -> None:
    """Fill `root` with the packages and the libraries they lack, unless that is already done.

    Packages of another `release` bring all their libraries, the C library included.
    """
    root = root.resolve()
    # Another release's programs name their loader by its full path, so a moved root is stale.
    wanted = f"{release or _own_release()} {' '.join(packages)} {root}\n"
    stamp = root / _STAMP

    def is_done() -> bool:
        return stamp.is_file() and stamp.read_text() == wanted

    try:
        if is_done():
            return
        root.parent.mkdir(parents=True, exist_ok=True)
        with root.with_name(f"{root.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if is_done():
                return
            if root.exists() and any(root.iterdir()) and not stamp.exists():
                raise PackageError(f"{root} holds other files. Name an empty or new folder.")
            with tempfile.TemporaryDirectory(prefix=f".{root.name}-", dir=root.parent) as work:
                tree = _build(packages, release, Path(work), root)
                (tree / _STAMP).write_text(wanted)
                if root.exists():
                    root.rename(Path(work, "stale"))
                tree.rename(root)
    except OSError as error:
        raise PackageError(f"cannot unpack packages into {root}: {error}") from error


def _own_release() -> str:
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise PackageError("packages can be fetched only on Debian, Ubuntu and their relatives")
    facts = platform.freedesktop_os_release()
    return facts.get("UBUNTU_CODENAME") or facts.get("VERSION_CODENAME") or "sid"


def _build(packages: Sequence[str], release: str | None, work: Path, root: Path) -> Path:
    tools, tree = work / "tools", work / "tree"
    own = _Apt(work / "own")
    own.extract(["patchelf"], tools)
    apt = _Apt(work / "other", release) if release else own
    apt.extract([*packages, *apt.missing_libraries(packages)], tree)
    _relink(tree, root, tools / "usr/bin/patchelf")
    return tree


class _Apt:
    """apt with lists of its own, drawn from the distribution's archive and no vendor's."""

    def __init__(self, folder: Path, release: str | None = None) -> None:
        self._folder = folder
        self._is_foreign = release is not None
        for name in ("none", "lists/partial", "cache/archives/partial"):
            (folder / name).mkdir(parents=True)
        (folder / "sources.list").write_text(_sources(release))
        conf = _APT_CONF.format(folder)
        if release:
            (folder / "status").touch()
            conf += f'Dir::State::status "{folder}/status";\n'
        (folder / "apt.conf").write_text(conf)
        # One dead source among several is no reason to stop: a missing package shows later.
        self._complaints = self._get("update", check=False).stderr

    def missing_libraries(self, packages: Sequence[str]) -> list[str]:
        plan = self._get("install", "--simulate", "--no-install-recommends", *packages).stdout
        return [
            name
            for name in re.findall(r"^Inst (\S*lib\S*|slurm\S*)", plan, re.MULTILINE)
            # The system's loader works only with the very C library that it came with.
            if self._is_foreign or not re.match(r"libc(6|-)", name)
        ]

    def extract(self, packages: Sequence[str], tree: Path) -> None:
        self._get("download", *sorted(set(packages)))
        for archive in self._folder.glob("*.deb"):
            _run("dpkg", "-x", archive, tree)
            archive.unlink()

    def _get(self, *args: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        conf = self._folder / "apt.conf"
        try:
            return _run("apt-get", "-q", "-c", conf, *args, cwd=self._folder, check=check)
        except PackageError as error:
            raise PackageError(f"{error}\n{self._complaints}".strip()) from None


def _sources(release: str | None) -> str:
    """Return this machine's sources for its own release, or their mirror's for another."""
    own = _own_release()
    suites = {own} if release else {own, f"{own}-updates", f"{own}-security"}
    fields = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    listing = _run(
        "apt-get", "indextargets", "--no-release-info", "--format", fields, "Identifier: Packages"
    )
    keyrings = Path("/usr/share/keyrings").glob("*-archive-keyring.gpg")
    trusted = ",".join(str(k) for k in keyrings if k.name.startswith(("debian-", "ubuntu-")))
    lines = {
        f"deb [signed-by={trusted}] {uri} {release or suite} {component}\n"
        for uri, suite, component in re.findall(r"^(\S+) (\S+) (\S+)$", listing.stdout, re.M)
        if suite in suites and component in ("main", "universe")
    }
    if not lines:
        raise PackageError(f"apt has no source for {own}; see /etc/apt/sources.list")
    return "".join(sorted(lines))


def _relink(tree: Path, root: Path, patchelf: Path) -> None:
    """Write the libraries' place into each program.

    LD_LIBRARY_PATH would leak into jobs, and is lost when Slurm runs itself with no environment.
    """
    libraries = [*tree.glob("usr/lib/*-linux-*"), *tree.glob("lib/*-linux-*")]
    plugins = [*tree.glob("usr/lib/*-linux-*/slurm-wlm")]
    search = ":".join(str(root / folder.relative_to(tree)) for folder in plugins + libraries)
    programs = _elf_files([tree / "usr/bin", tree / "usr/sbin"])
    for path in programs + _elf_files(plugins):
        # Unlike the newer RUNPATH, an RPATH also serves the libraries' own dependencies.
        _run(patchelf, "--force-rpath", "--set-rpath", search, path)
    for loader in tree.glob("usr/lib/*-linux-*/ld-linux*"):
        for path in programs:
            _run(patchelf, "--set-interpreter", root / loader.relative_to(tree), path)
    # Installing would have given Debian's daemons their plain names.
    for daemon in tree.glob("usr/sbin/*-wlm"):
        daemon.rename(daemon.with_name(daemon.name.removesuffix("-wlm")))


def _elf_files(folders: Sequence[Path]) -> list[Path]:
    def is_elf(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    paths = (path for folder in folders for path in folder.glob("*"))
    return [path for path in paths if path.is_file() and not path.is_symlink() and is_elf(path)]


def _run(
    *argv: str | Path, cwd: Path | None = None, check: bool = True
) -> subprocess.CompletedProcess[str]:
    env = {**os.environ, "LC_ALL": "C"}
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, errors="replace")
    if check and done.returncode:
        raise PackageError(f"{Path(argv[0]).name} failed: {done.stderr.strip()}")
    return done
