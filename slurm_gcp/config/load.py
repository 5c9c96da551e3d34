"""Finding the configuration, and loading it."""

import os
from pathlib import Path

from slurm_gcp.config.check_budgets import check_budgets
from slurm_gcp.config.check_limits import check_limits
from slurm_gcp.config.check_names import check_names
from slurm_gcp.config.check_nodesets import check_nodeset
from slurm_gcp.config.check_warm import check_warm
from slurm_gcp.config.convert import MAX_WARNINGS, convert
from slurm_gcp.config.layout import FILE_NAME, folder_of, read_tree
from slurm_gcp.config.normalise import normalise
from slurm_gcp.config.problem import IgnoredLimit, Problem, UnknownKey, UnknownLimit, dotted, quoted
from slurm_gcp.config.schema import Config
from slurm_gcp.config.tpu_nodesets import with_tpu_workers
from slurm_gcp.config.yaml_file import Value
from slurm_gcp.model.errors import ConfigError

USUAL_PLACES = (Path("/etc/slurm-gcp", FILE_NAME), Path("/slurm/scripts", FILE_NAME))


def find_config(explicit: str | None, script: Path | None) -> Path:
    """`explicit` is the value of --config, and `script` is argv[0]."""
    variable = os.environ.get("SLURM_CONFIG_YAML") or None
    for source, named in (("--config", explicit), ("SLURM_CONFIG_YAML", variable)):
        if named is None:
            continue
        # To fall back on another file could be to act on another cluster.
        if not named or not _is_there(Path(named)):
            raise ConfigError(
                f"{source} names {quoted(named)}, which does not exist. Check the path."
            )
        return Path(named).absolute()

    places = places_for(script)
    for place in places:
        if _is_there(place):
            return place
    raise ConfigError(
        f"There is no configuration at {' or '.join(map(str, places))}. "
        "Name one with --config or SLURM_CONFIG_YAML, or write one with `slurm-gcp init`."
    )


def candidates(explicit: str | None, script: Path | None) -> list[Path]:
    """Return the file that `find_config` gives or, if there is none, where it may have been."""
    named = explicit if explicit is not None else os.environ.get("SLURM_CONFIG_YAML")
    places = [Path(named).absolute()] if named else [] if explicit == "" else places_for(script)
    return [place for place in places if _is_there(place)][:1] or places


def places_for(script: Path | None) -> list[Path]:
    """Return where a program looks for the configuration when none is named, in order."""
    folders = (script.absolute().parent, folder_of(script)) if script else ()
    return list(dict.fromkeys([*(folder / FILE_NAME for folder in folders), *USUAL_PLACES]))


def load(path: Path) -> tuple[Config, list[str]]:
    """Return the configuration in a file or in Google's split layout, and the warnings."""
    root = read_tree(path)
    warnings: list[Problem] = []
    try:
        config = normalise(convert(root, warnings), folder_of(root.file))
        check_names(config, warnings)
        for nodeset in config.nodeset.values():
            check_nodeset(nodeset, warnings)
            check_warm(nodeset, warnings)
        check_limits(config, warnings)
        check_budgets(config)
        config = with_tpu_workers(config, warnings)
    except Problem as problem:
        raise ConfigError(_located(problem, root) + _likely_cause(problem, warnings)) from None

    for flag, wanted in config.extra_logging_flags.items():
        if wanted and flag != "trace_api":
            message = "has no effect. The only flag is trace_api."
            warnings.append(Problem(("extra_logging_flags", flag), message))
    warnings.sort(key=lambda warning: not isinstance(warning, UnknownLimit))
    messages = [
        (IgnoredLimit if isinstance(warning, UnknownLimit) else str)(_located(warning, root))
        for warning in warnings[:MAX_WARNINGS]
    ]
    if len(warnings) > MAX_WARNINGS:
        messages.append(f"{root.file}: there are more warnings. Fix these to see the rest.")
    return config, messages


def _is_there(path: Path) -> bool:
    """A broken link or a closed folder counts, so that loading it says what is wrong."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _likely_cause(error: Problem, warnings: list[Problem]) -> str:
    typos = [key for key in warnings if isinstance(key, UnknownKey) and key.may_explain(error)]
    closest = max(typos, key=lambda key: len(key.path), default=None)
    return f" Note that {dotted(closest.path)} {closest}" if closest else ""


def _located(problem: Problem, root: Value) -> str:
    return f"{root.place_of(problem.path)}: {dotted(problem.path)}: {problem}"
