"""One tree from the files of a configuration, with nodesets and partitions under their names."""

import os
from collections.abc import Iterator
from pathlib import Path

from slurm_gcp.config.problem import quoted
from slurm_gcp.config.yaml_file import Value, YamlReader, unreadable
from slurm_gcp.model.errors import ConfigError

FILE_NAME = "config.yaml"
# Each section, its folder in Google's split layout, and the key that names an entry.
_SECTIONS = (
    ("nodeset", "nodeset_configs", "nodeset_name"),
    ("nodeset_dyn", "nodeset_dyn_configs", "nodeset_name"),
    ("nodeset_tpu", "nodeset_tpu_configs", "nodeset_name"),
    ("partitions", "partition_configs", "partition_name"),
)


def folder_of(file: Path) -> Path:
    """Return where the file really is, so that a link to it gives the same configuration."""
    return Path(os.path.realpath(file)).parent


def file_of(path: Path) -> Path:
    """The configuration may be named by its folder."""
    return path / FILE_NAME if os.path.isdir(path) else path  # noqa: PTH112 (Path's can raise)


def read_tree(path: Path) -> Value:
    reader = YamlReader()
    file = file_of(path)
    root = reader.read(file)
    if root.unset:
        raise ConfigError(f"{file}: the file is empty. `slurm-gcp init` writes a first one.")
    top = root.entries(())
    folder = folder_of(file)
    may_be_split = FILE_NAME in (file.name, Path(os.path.realpath(file)).name)

    for section, subfolder, name_key in _SECTIONS:
        entries = list(_entries(top.get(section), section))
        if may_be_split:
            entries += [(path.stem, reader.read(path)) for path in _yaml_files(folder / subfolder)]
        line = top[section].line if section in top else 1
        top[section] = Value(_by_name(entries, section, name_key), file, line)

    address = folder / "controller_addr.yaml"
    if may_be_split and os.access(address, os.F_OK):
        top |= reader.read(address).entries(())
    return root._replace(content=top)


def _yaml_files(folder: Path) -> list[Path]:
    try:
        files = sorted(folder.iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise unreadable(folder, error) from None
    return [path for path in files if path.suffix in (".yaml", ".yml") and path.name[0] != "."]


def _entries(value: Value | None, section: str) -> Iterator[tuple[str, Value]]:
    if value is not None and isinstance(value.content, list):
        yield from (("", child) for child in value.content)
    elif value is not None:
        yield from value.entries((section,)).items()


def _by_name(entries: list[tuple[str, Value]], section: str, name_key: str) -> dict[str, Value]:
    named: dict[str, Value] = {}
    for label, entry in entries:
        path = (section, label) if label else (section,)
        keys = entry.entries(path)
        if name_key not in keys or keys[name_key].unset:
            keys[name_key] = Value(label, entry.file, entry.line)
        written = keys[name_key]
        name = written.content.strip() if isinstance(written.content, str) else ""
        if not name:
            raise entry.error(path, f"this entry has no name. Set {name_key} to one word.")
        if first := named.get(name):
            problem = (
                f"{quoted(name)} is also the name at {first.file}:{first.line}. "
                f"Give each its own {name_key}."
            )
            raise entry.error(path, problem)
        named[name] = entry._replace(content=keys)
    return named
