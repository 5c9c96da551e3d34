"""The serial consoles of VMs that failed to boot, kept as plain files."""

from pathlib import Path

from slurm_gcp.model.cloud import Instance
from slurm_gcp.state.files import Files

MAX_BYTES = 128 * 1024
MAX_COUNT = 200


class Consoles:
    def __init__(self, folder: Path, files: Files) -> None:
        self._folder = folder
        self._files = files

    def save(self, instance: Instance, text: str) -> Path:
        path = self._files.folder(self._folder) / f"{instance.name}.{instance.id}.log"
        self._files.replace(path, text, mode=0o640)
        by_age = sorted(self._folder.glob("*.log"), key=lambda path: path.stat().st_mtime)
        for old in by_age[:-MAX_COUNT]:
            old.unlink(missing_ok=True)
        return path
