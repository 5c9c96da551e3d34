"""From the tree of text to the schema's types, taking each value as its writer meant it."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import inspect

from slurm_gcp.config import scalars
from slurm_gcp.config.google_keys import LACKING, UNUSED
from slurm_gcp.config.problem import KeyPath, Problem, quoted
from slurm_gcp.config.schema import Config, Fallback, Nodeset, Partition
from slurm_gcp.config.unknown_keys import is_limit, unknown_key
from slurm_gcp.config.yaml_file import Value

DEFAULT_NODE_COUNT = 10
MAX_WARNINGS = 50

# A tool that rewrites YAML turns YES into true, which Slurm does not take for all of these.
_YES_OR_NO = frozenset(
    {
        "default",
        "disablerootjobs",
        "exclusivetopo",
        "exclusiveuser",
        "hidden",
        "lln",
        "oversubscribe",
        "powerdownonidle",
        "reqresv",
        "rootonly",
        "shared",
    }
)


def convert(root: Value, warnings: list[Problem]) -> Config:
    """Return the settings as written, with an empty `project` if the file gives none."""
    config: Config = _Converter(warnings).convert(root, inspect.type_info(Config), ())
    return config


class _Converter:
    def __init__(self, warnings: list[Problem]) -> None:
        self._warnings = warnings
        self._default_shape: Value | None = None

    def convert(self, value: Value, wanted: inspect.Type, path: KeyPath) -> Any:
        match wanted:
            case inspect.UnionType(types=(inspect.StructType(), _)) if _all_unset(value):
                return None
            case inspect.UnionType(types=(unless_none, _)):
                return self.convert(value, unless_none, path)
            case inspect.StructType():
                return self._section(value, wanted, path)
            case inspect.DictType(value_type=inspect.AnyType()):
                return {key: entry.as_written() for key, entry in value.entries(path).items()}
            case inspect.DictType(value_type=inspect.StrType()):
                return _slurm_settings(value, path)
            case inspect.DictType():
                return self._map(value, wanted, path)
            case inspect.VarTupleType(item_type=inspect.StrType()):
                return _words(value, path)
            case inspect.VarTupleType(item_type=item_type):
                items = value.content if isinstance(value.content, list) else [value]
                return tuple(
                    self.convert(item, item_type, (*path, index))
                    for index, item in enumerate(items)
                )
            case inspect.AnyType():
                return value.as_written()
        return _scalar(scalars.text(value, path), wanted, path)

    def _section(self, value: Value, wanted: inspect.StructType, path: KeyPath) -> Any:
        keys = value.entries(path)
        fields = {field.name: field for field in wanted.fields}
        settings: dict[str, Any] = {}
        if wanted.cls is Config:
            settings["project"] = ""
            self._default_shape = keys.pop("zone_target_shape", None)
        elif wanted.cls is Nodeset:
            settings = self._nodeset_defaults(keys, fields["zone_target_shape"].type, path)
        elif wanted.cls is Fallback and "reservation_name" in keys:
            settings["reservation_name"] = ""

        for key, child in keys.items():
            if key not in fields:
                self._note_unused(key, child, wanted, path)
            elif not child.unset:
                settings[key] = self.convert(child, fields[key].type, (*path, key))

        if wanted.cls is Partition and "partition_conf" in settings:
            given = keys["partition_conf"].entries((*path, "partition_conf"))
            nulls = (key for key, value in given.items() if value.as_written() is None)
            settings["partition_conf_omit"] = (*settings.get("partition_conf_omit", ()), *nulls)

        for name, field in fields.items():
            if field.required and name not in settings:
                raise Problem((*path, name), "is required but not set. Add it.")
        return wanted.cls(**settings)

    def _nodeset_defaults(
        self, keys: Mapping[str, Value], shape: inspect.Type, path: KeyPath
    ) -> dict[str, Any]:
        defaults = {}
        given = {key for key, value in keys.items() if not value.unset}
        if self._default_shape and not self._default_shape.unset:
            key = "zone_target_shape"
            defaults[key] = self.convert(self._default_shape, shape, (key,))
        if given.isdisjoint(("node_count_static", "node_count_dynamic_max")):
            defaults["node_count_dynamic_max"] = DEFAULT_NODE_COUNT
            message = (
                f"has no node count, so it gets up to {DEFAULT_NODE_COUNT} nodes. "
                "Set node_count_dynamic_max."
            )
            self._warnings.append(Problem(path, message))
        if (
            "instance_properties_json" in given
            and "instance_properties" not in given
            and keys["instance_properties_json"].content not in ("null", "{}")
        ):
            message = "is not read. Write the same under instance_properties."
            self._warnings.append(Problem((*path, "instance_properties_json"), message))
        return defaults

    def _note_unused(
        self, key: str, value: Value, section: inspect.StructType, path: KeyPath
    ) -> None:
        unused, lacking = UNUSED.get(section.cls, frozenset()), LACKING.get(section.cls, {})
        is_wanted = len(self._warnings) <= MAX_WARNINGS * (2 if is_limit(path, key) else 1)
        if key in unused or not is_wanted:
            return
        if key in lacking:
            words = value.content.strip().lower() if isinstance(value.content, str) else "set"
            if (
                value.unset
                or words == lacking[key].harmless
                or not scalars.BOOLEANS.get(words, True)
            ):
                return
            warning = Problem((*path, key), f"{value.shown} has no effect. {lacking[key].advice}")
        else:
            known = [*(field.name for field in section.fields), *unused, *lacking]
            warning = unknown_key(path, key, known)
        self._warnings.append(warning)

    def _map(self, value: Value, wanted: inspect.DictType, path: KeyPath) -> dict[str, Any]:
        if isinstance(wanted.key_type, inspect.LiteralType) and isinstance(value.content, str):
            # A price given without its provisioning model.
            return {"STANDARD": self.convert(value, wanted.value_type, path)}
        entries = {}
        for key, entry in value.entries(path).items():
            here = (*path, key)
            name = _scalar(scalars.printable(key.strip(), here), wanted.key_type, here)
            if name in entries:
                raise Problem(here, f"sets {quoted(name)} a second time. Keep one.")
            if not entry.unset:
                entries[name] = self.convert(entry, wanted.value_type, here)
        return entries


def _scalar(words: str, wanted: inspect.Type, path: KeyPath) -> Any:
    number: float
    match wanted:
        case inspect.BoolType():
            return scalars.boolean(words, path)
        case inspect.LiteralType():
            return scalars.choice(words, [str(choice) for choice in wanted.values], path)
        case inspect.Metadata(type=inspect.IntType() as limits, extra={"duration": True}):
            number = scalars.seconds(words, path)
            least, most = limits.ge, limits.le
        case inspect.Metadata(extra={"percent": True}):
            return scalars.fraction(words, path)
        case inspect.DateType():
            return scalars.day(words, path)
        case inspect.IntType():
            number = scalars.whole_number(words, path)
            least, most = wanted.ge, wanted.le
        case inspect.FloatType():
            number = scalars.amount(words, path)
            least, most = 0, None
        case _:
            return words
    scalars.check_range(number, least or 0, most or scalars.MAX_NUMBER, words, path)
    return number


def _all_unset(value: Value) -> bool:
    return (
        all(child.unset for child in value.content.values())
        if isinstance(value.content, dict)
        else value.unset
    )


def _words(value: Value, path: KeyPath) -> tuple[str, ...]:
    """Read a list of words, or one scalar with commas between them."""
    if isinstance(value.content, dict):
        raise Problem(path, "a map is given where a list belongs. Write it as [a, b].")
    if isinstance(value.content, str):
        return tuple(filter(None, map(str.strip, scalars.text(value, path).split(","))))
    items = enumerate(value.content)
    return tuple(scalars.text(item, (*path, index)) for index, item in items if not item.unset)


def _slurm_settings(value: Value, path: KeyPath) -> dict[str, str]:
    settings = {}
    spellings: dict[str, str] = {}
    for key, entry in value.entries(path).items():
        here = (*path, key)
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", key):
            raise Problem(here, "is not the name of a Slurm setting. Write it as `Weight: 10`.")
        if entry.unset:
            continue
        if (first := spellings.setdefault(key.lower(), key)) != key:
            raise Problem(here, f"is the same to Slurm as {quoted(first)}. Keep one.")
        is_list = isinstance(entry.content, list)
        words = ",".join(_words(entry, here)) if is_list else scalars.text(entry, here)
        if len(words) > 2 and words[0] == words[-1] == '"':
            words = words[1:-1]
        if re.search(r'["#\\]', words):
            raise Problem(here, f'{quoted(words)} would break slurm.conf. Remove each ", # and \\.')
        if key.lower() in _YES_OR_NO and words.lower() in scalars.BOOLEANS:
            words = "YES" if scalars.BOOLEANS[words.lower()] else "NO"
        if words:
            settings[key] = words
    return settings
