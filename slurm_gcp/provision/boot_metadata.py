"""The metadata that turns a VM into a node: boot scripts and, apart from them, their settings.

Settings are never pasted into a script. Each is an item of its own, which the script reads as data.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from slurm_gcp.config.schema import Config, Mount, Nodeset
from slurm_gcp.model.cloud import Template
from slurm_gcp.model.errors import ConfigError
from slurm_gcp.policy import gpu_check, outdated, watchdog
from slurm_gcp.site import Site
from slurm_gcp.slurm.controller_address import addresses

# Compute Engine's limit for one item.
MAX_SCRIPT_BYTES = 256 * 1024

_OUR_SCRIPTS = Path(str(files("slurm_gcp.templates")))
NOTICE_SCRIPT = "slurm_gcp_notice_script"
_SITE_SCRIPT = re.compile(r"slurm_gcp_script_\d+")
_GOOGLES_SCRIPTS = Path("/slurm/scripts")
_SLURMS_DEFAULT_PORT = "6817"
_DEFAULT_MOUNTS = (
    Mount(remote_mount="/home", local_mount="/home"),
    # Few controllers but Google's export it.
    Mount(remote_mount="/opt/apps", local_mount="/opt/apps", mount_options="nofail"),
)
_DEFAULT_KEY_FOLDERS = {"munge": "/etc/munge", "slurm": "/slurm/key_distribution"}
_WITHOUT_SERVER = frozenset({"gcsfuse", "daos", "tmpfs", "none"})


def boot_metadata(site: Site, nodeset: Nodeset, template: Template) -> dict[str, str]:
    """Return the items to lay over the template's."""
    config = site.config
    items = template.properties.get("metadata", {}).get("items", ())
    theirs = {item["key"] for item in items if item.get("value")}
    folder = Path(config.slurm_scripts_dir) if config.slurm_scripts_dir else None
    metadata = {}
    tpus = config.nodeset_tpu.get(nodeset.nodeset_name)
    if tpus and tpus.docker_image:
        folder = folder or _GOOGLES_SCRIPTS
        if not os.path.exists(folder / "startup.sh"):  # noqa: PTH110 (Path's can raise)
            raise ConfigError(
                f"nodeset_tpu.{tpus.nodeset_name}.docker_image needs Google's startup.sh, which is "
                f"not in {folder}. Put it there, or remove docker_image and see docs/tpus.md."
            )
    try:
        if folder and (folder / "startup.sh").exists():
            metadata["startup-script"] = _script(folder / "startup.sh")
            if "startup-script-url" in theirs:
                metadata["startup-script-url"] = ""  # Or the VM would run both.
        elif theirs.isdisjoint(("startup-script", "startup-script-url")):
            metadata["startup-script"] = _script(_OUR_SCRIPTS / "startup.sh")
        if "slurm_gcp_" in metadata.get("startup-script", ""):
            metadata |= _settings(site, nodeset) | _site_scripts(folder, nodeset)
        if watchdog.SCRIPT in metadata.get("startup-script", ""):
            metadata[watchdog.SCRIPT] = _script(_OUR_SCRIPTS / "watchdog.sh")
        if nodeset.gpu_health_check and gpu_check.SCRIPT in metadata.get("startup-script", ""):
            metadata[gpu_check.SCRIPT] = _script(_OUR_SCRIPTS / "gpu_check.sh")
    except OSError as error:
        raise ConfigError(
            f"slurm_scripts_dir: cannot read {error.filename}: {error.strerror}. "
            "Make it readable by the slurm user."
        ) from None
    has_shutdown_script = not theirs.isdisjoint(("shutdown-script", "shutdown-script-url"))
    if config.enable_shutdown_script and not has_shutdown_script:
        metadata["shutdown-script"] = _script(_OUR_SCRIPTS / "shutdown.sh")
    notice = template.patched(nodeset.instance_properties).preemption_notice
    if notice and NOTICE_SCRIPT in metadata.get("startup-script", ""):
        metadata[NOTICE_SCRIPT] = _script(_OUR_SCRIPTS / "shutdown.sh")
        metadata["slurm_gcp_notice_seconds"] = str(notice)
    return metadata


def origin(
    site: Site, nodeset: Nodeset, template: Template, metadata: Mapping[str, str]
) -> outdated.Origin:
    """Return what VMs with this boot metadata are made from. Our own scripts play no part."""
    scripts = {key: text for key, text in metadata.items() if _SITE_SCRIPT.fullmatch(key)}
    folder = site.config.slurm_scripts_dir
    if folder and Path(folder, "startup.sh").exists():
        scripts["startup-script"] = metadata["startup-script"]
    reads_settings = "slurm_gcp_auth" in metadata
    return outdated.origin(site.config, nodeset, template, scripts, reads_settings=reads_settings)


def _settings(site: Site, nodeset: Nodeset) -> dict[str, str]:
    config, conf = site.config, site.slurm.conf
    controllers = addresses(config, conf, site.controller)
    primary = controllers[0].given
    ports = config.slurm_control_host_port or conf.get("SlurmctldPort") or _SLURMS_DEFAULT_PORT
    port = ports.partition("-")[0]
    auth = "slurm" if config.enable_slurm_auth or conf.plugin("AuthType") == "slurm" else "munge"
    key_mount = config.slurm_key_mount if auth == "slurm" else config.munge_mount
    key_mount = key_mount or Mount(remote_mount=_DEFAULT_KEY_FOLDERS[auth])
    secret = config.auth_key_secret
    return {
        "slurm_gcp_controllers": _table(
            (address.given, address.in_conf, port) for address in controllers
        ),
        "slurm_gcp_auth": auth,
        "slurm_gcp_key_url": _secret_url(config, secret) if secret else "",
        "slurm_gcp_key_mount": "" if secret else _table([_mount_fields(key_mount, primary)]),
        "slurm_gcp_mounts": _table(
            (*_mount_fields(mount, primary), target)
            for target, mount in _mounts(config, nodeset).items()
        ),
        "slurm_gcp_script_timeout": str(config.compute_startup_scripts_timeout),
        "slurm_gcp_controller_timeout": str(config.controller_timeout),
        # One call may make static and dynamic nodes, and they share its metadata.
        "slurm_gcp_static_nodes": str(nodeset.node_count_static),
        # The GPUs to check. Each request fills it in, since a fallback may have another number.
        gpu_check.GPUS: "0",
    }


def _secret_url(config: Config, secret: str) -> str:
    name = secret if "/" in secret else f"projects/{config.project}/secrets/{secret}"
    version = name if "/versions/" in name else f"{name}/versions/latest"
    regional = re.match(r"projects/[^/]+/locations/([\w-]+)/", name)
    service = f"secretmanager.{regional[1]}.rep" if regional else "secretmanager"
    return f"https://{service}.{config.universe_domain}/v1/{version}:access"


def _mounts(config: Config, nodeset: Nodeset) -> dict[str, Mount]:
    """Return the mounts by target, parents first. The last one named for a target wins."""
    defaults = () if config.disable_default_mounts else _DEFAULT_MOUNTS
    by_target = {
        Path("/", mount.local_mount or mount.remote_mount): mount
        for mount in (*defaults, *config.network_storage, *nodeset.network_storage)
    }
    return {str(target): by_target[target] for target in sorted(by_target)}


def _mount_fields(mount: Mount, controller: str) -> tuple[str, str, str]:
    server = controller if mount.server_ip in (None, "$controller") else str(mount.server_ip)
    path = mount.remote_mount.lstrip("/")
    if mount.fs_type in _WITHOUT_SERVER:
        source = mount.remote_mount
    elif mount.fs_type in ("cifs", "smb3"):
        source = f"//{server}/{path}"
    elif mount.fs_type.startswith("nfs") and ":" in server and not server.startswith("["):
        source = f"[{server}]:/{path}"
    else:
        source = f"{server}:/{path}"
    return source, mount.fs_type, mount.mount_options or "defaults"


def _site_scripts(folder: Path | None, nodeset: Nodeset) -> dict[str, str]:
    """Return startup.d/* and then startup.d/NODESET/*, each in order of name."""
    places = [folder / "startup.d", folder / "startup.d" / nodeset.nodeset_name] if folder else []
    paths = [
        path
        for place in places
        if place.is_dir()
        for path in sorted(place.iterdir())
        if not (path.is_dir() or path.name.startswith(".") or path.name.endswith("~"))
    ]
    scripts = {f"slurm_gcp_script_{number}": _script(path) for number, path in enumerate(paths)}
    return {"slurm_gcp_scripts": _table([path.name] for path in paths), **scripts}


def _table(rows: Iterable[Sequence[str]]) -> str:
    r"""Return lines of fields that the shell's `read` splits and its `printf %b` restores.

    >>> print(_table([("nas:/my data", "nfs")]))
    nas:/my\x20data nfs
    """

    def escaped(field: str) -> str:
        return re.sub(r"[\x00-\x20\\]", lambda found: f"\\x{ord(found[0]):02x}", field)

    return "\n".join(" ".join(map(escaped, row)) for row in rows)


def _script(path: Path) -> str:
    if path.stat().st_size > MAX_SCRIPT_BYTES:
        raise ConfigError(
            f"slurm_scripts_dir: {path} is over the {MAX_SCRIPT_BYTES // 1024} KiB that a "
            "metadata item can hold. Move its bulk into the image."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"slurm_scripts_dir: {path} is not UTF-8 text. Save it so.") from None
