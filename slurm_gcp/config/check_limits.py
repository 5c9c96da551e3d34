"""Limits that could never take effect, or never be worked out."""

import os
from collections.abc import Iterator
from itertools import islice

from slurm_gcp.config.problem import KeyPath, Problem, dotted, quoted, suggestion
from slurm_gcp.config.schema import Config, Limits, Maxima, Nodeset
from slurm_gcp.model.cloud import last_segment

_FETCH = "run `slurm-gcp prices --update`"


def check_limits(config: Config, warnings: list[Problem]) -> None:
    for name in config.limits.partitions:
        if name not in config.partitions:
            remedy = suggestion(name, config.partitions, otherwise="Add it there, or remove it.")
            problem = f"{quoted(name)} is not under partitions. {remedy}"
            raise Problem(("limits", "partitions", name), problem)

    levels = dict(_levels(config.limits))
    for path, maxima in levels.items():
        # A level is held by each level that its path passes through.
        for parent in (path[:length] for length in range(1, len(path), 2)):
            _check_within(maxima, path, levels[parent], parent)
    cost_limits = [path for path, level in levels.items() if level.max_hourly_cost is not None]
    # Once prices have been fetched, only doctor can tell which are missing.
    if cost_limits and not os.path.exists(f"{config.slurm_state_dir}/prices.json"):  # noqa: PTH110
        warnings.extend(islice(_missing_prices(config, cost_limits), 1))


def _levels(limits: Limits) -> Iterator[tuple[KeyPath, Maxima]]:
    seen: dict[tuple[str | None, str], str] = {}
    for partition, account, maxima in limits.levels():
        path: KeyPath = ("limits",)
        if partition is not None:
            path += ("partitions", partition)
        if account is not None:
            path += ("accounts", account)
            if (first := seen.setdefault((partition, account.lower()), account)) != account:
                raise Problem(path, f"is the same account to Slurm as {quoted(first)}. Keep one.")
        yield path, maxima


def _check_within(child: Maxima, path: KeyPath, parent: Maxima, parent_path: KeyPath) -> None:
    for key in Maxima.__struct_fields__:
        own, above = getattr(child, key), getattr(parent, key)
        if own is not None and above is not None and own > above:
            raise Problem(
                (*path, key),
                f"{own} is above {dotted((*parent_path, key))}, which is {above}. "
                "Lower this one, or raise that one.",
            )


def _missing_prices(config: Config, cost_limits: list[KeyPath]) -> Iterator[Problem]:
    if not config.prices:
        problem = f"cannot be worked out with no prices. Set prices, or {_FETCH}."
        yield Problem((*cost_limits[0], "max_hourly_cost"), problem)
    limited: set[str] = set()
    for scope in {path[1:3] if "partitions" in path[1:2] else () for path in cost_limits}:
        limited.update(
            config.partitions[str(scope[1])].partition_nodeset if scope else config.nodeset
        )
    for name in sorted(limited):
        for machine_type, model, path in _named_machine_types(config.nodeset[name]):
            known = config.prices.get(machine_type, {})
            if not known or (model and model not in known):
                key = dotted(("prices", machine_type, *filter(None, [model])))
                problem = f"{quoted(machine_type)} has no price, which max_hourly_cost needs."
                yield Problem(path, f"{problem} Set {key}, or {_FETCH}.")


def _named_machine_types(nodeset: Nodeset) -> Iterator[tuple[str, str | None, KeyPath]]:
    """Yield those that the file names, with the provisioning model where it names that too."""
    path = ("nodeset", nodeset.nodeset_name)
    own = last_segment(str(nodeset.instance_properties.get("machineType") or ""))
    if own:
        yield own, None, (*path, "instance_properties", "machineType")
    for index, entry in enumerate(nodeset.fallback):
        if entry.machine_type:
            here = (*path, "fallback", index, "machine_type")
            yield entry.machine_type, entry.provisioning_model, here
        elif own and entry.match is None:
            yield own, entry.provisioning_model, (*path, "fallback", index)
