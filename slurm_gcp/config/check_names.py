"""Names and words that must suit Compute Engine and slurm.conf, and refer to what exists."""

import re

from msgspec.structs import asdict

from slurm_gcp.config.names import nodeset_of
from slurm_gcp.config.problem import KeyPath, Problem, quoted, suggestion
from slurm_gcp.config.schema import Config, Nodeset, TpuNodeset

MAX_NODES = 1_000_000
MAX_VM_NAME = 63

# Each form, and how to describe it.
_CLUSTER = (
    r"[a-z](?:[a-z0-9-]*[a-z0-9])?",
    "lower-case letters, digits and inner hyphens, starting with a letter, as in a VM's name",
)
_NODESET = (
    r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?",
    "lower-case letters, digits and inner hyphens, as in a VM's name",
)
_SLURM_NAME = (r"[\w.+-]+", "letters, digits, dots, hyphens and underscores")
_WORD = (r"""[^\s"#\\]+""", 'one word, without ", # or \\')
_HOST = (r"[\w.:-]+", "a host name or an address alone")
_TOP_LEVEL = {
    "slurm_cluster_name": _CLUSTER,
    "slurm_control_host": _HOST,
    "slurm_control_addr": _HOST,
    "slurm_control_host_port": (r"[0-9]{1,5}(?:-[0-9]{1,5})?", "a port, or a range: 6820-6830"),
    "slurm_backup_controller_name": _HOST,
    "slurm_backup_controller_ip": _HOST,
    "universe_domain": (r"[a-z0-9.-]+", "a domain, such as googleapis.com"),
    "auth_key_secret": (r"[\w.:/-]+", "the secret's name, or projects/PROJECT/secrets/NAME"),
}


def check_names(config: Config, warnings: list[Problem]) -> None:
    for key, form in _TOP_LEVEL.items():
        _require(getattr(config, key), form, (key,))
    for key, value in asdict(config.cloud_parameters).items():
        for word in value if isinstance(value, tuple) else [value]:
            if isinstance(word, str):
                _require(word, _WORD, ("cloud_parameters", key))
    _check_nodesets(config, warnings)
    _check_partitions(config, warnings)


def _require(value: str | None, form: tuple[str, str], path: KeyPath) -> None:
    pattern, description = form
    if value is not None and not re.fullmatch(pattern, value, re.ASCII):
        raise Problem(path, f"{quoted(value)} cannot be used. Write {description}.")


def _check_nodesets(config: Config, warnings: list[Problem]) -> None:
    sections: dict[str, str] = {}
    total = 0
    for section in ("nodeset", "nodeset_dyn", "nodeset_tpu"):
        for name, nodeset in getattr(config, section).items():
            path = (section, name)
            if sections.setdefault(name, section) != section:
                raise Problem(path, f"{quoted(name)} is also under {sections[name]}. Rename one.")
            if owner := nodeset_of(config, name):
                problem = f"{quoted(name)} is also a node of {owner.nodeset_name}. Rename one."
                raise Problem(path, problem)
            if name.upper() == "ALL":
                warnings.append(Problem(path, "means every node to Slurm. Choose another name."))
            if section == "nodeset_dyn":
                _require(name, _SLURM_NAME, path)
                _require(nodeset.nodeset_feature, _WORD, (*path, "nodeset_feature"))
                continue
            _check_node_names(config, nodeset, path)
            total += nodeset.size
            if total > MAX_NODES:
                problem = (
                    f"makes {total:,} nodes in all. Lower the counts to {MAX_NODES:,} or less."
                )
                raise Problem(path, problem)


def _check_node_names(config: Config, nodeset: Nodeset | TpuNodeset, path: KeyPath) -> None:
    _require(nodeset.nodeset_name, _NODESET, path)
    longest = f"{config.slurm_cluster_name}-{nodeset.nodeset_name}-{max(nodeset.size - 1, 0)}"
    if len(longest) > MAX_VM_NAME:
        raise Problem(
            path,
            f"the node name {quoted(longest)} has {len(longest)} characters, and a VM's may have "
            f"{MAX_VM_NAME}. Shorten the nodeset's name or slurm_cluster_name.",
        )


def _check_partitions(config: Config, warnings: list[Problem]) -> None:
    sections = ("nodeset", "nodeset_dyn", "nodeset_tpu")
    for name, partition in config.partitions.items():
        path = ("partitions", name)
        _require(name, _SLURM_NAME, path)
        if name.upper() == "DEFAULT":
            message = (
                "sets the defaults in slurm.conf, and makes no partition. Choose another name."
            )
            warnings.append(Problem(path, message))
        for section in sections:
            key, known = f"partition_{section}", getattr(config, section)
            for index, member in enumerate(getattr(partition, key)):
                if member in known:
                    continue
                remedy = suggestion(member, known, otherwise="Add it there, or remove it here.")
                for other in sections:
                    if member in getattr(config, other):
                        remedy = f"Move it to partition_{other}."
                problem = f"{quoted(member)} is not under {section}. {remedy}"
                raise Problem((*path, key, index), problem)
