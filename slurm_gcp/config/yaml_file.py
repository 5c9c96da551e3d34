"""YAML as a tree of text that knows its lines.

A scalar stays text, because only the schema can tell whether `no`, `010` or `1:00:00` is a name,
a number or a duration. The tree is built from the parser's events, so that a file past a limit is
refused before it has cost anything.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from slurm_gcp.config.problem import KeyPath, dotted, quoted
from slurm_gcp.model.errors import ConfigError

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 100
# An alias counts as all that it stands for. Text counts again for every 100 characters, and for
# every comma, since it may be a list.
MAX_VALUES = 250_000
# libyaml compares each of these directives with all the others before it yields anything.
_MAX_TAG_DIRECTIVES = 100

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CORE = "tag:yaml.org,2002:"
_TYPED_TAGS = frozenset(_CORE + name for name in ("null", "bool", "int", "float"))
_TAGS = _TYPED_TAGS | {_CORE + name for name in ("str", "seq", "map")} | {"!", None}
_NULLS = frozenset({"~", "null", "Null", "NULL"})
_TOO_DEEP = f"nesting is deeper than {MAX_DEPTH} levels. Flatten it."
_NO_BREAK_SPACE = "this line has a no-break space, as web pages do. Type a plain space."
# What typing and pasting leave in a line, for which the parser's own words are no help.
_SLIPS = (
    (rb"[ \0]*\t", "YAML allows no tab here. Indent with spaces."),
    (rb"[^#]*\xc2\xa0", _NO_BREAK_SPACE),
    (rb"```", "this is a Markdown fence. Remove the lines that start with ```."),
)


class Value(NamedTuple):
    content: "str | list[Value] | dict[str, Value]"
    file: Path
    line: int
    # Whether it is a scalar without quotes, to which YAML would give a type.
    plain: bool = False

    @property
    def unset(self) -> bool:
        if isinstance(self.content, str):
            return not self.content.strip() or (self.plain and self.content in _NULLS)
        return not self.content

    @property
    def shown(self) -> str:
        if isinstance(self.content, str):
            return quoted(self.content)
        return "a list" if isinstance(self.content, list) else "a map"

    def entries(self, path: KeyPath) -> "dict[str, Value]":
        """Return a map's keys and values. It is a copy, because an alias may share the map."""
        if isinstance(self.content, dict):
            return dict(self.content)
        if self.unset:
            return {}
        raise self.error(path, f"{self.shown} is not a map. Write lines of `key: value`.")

    def error(self, path: KeyPath, problem: str) -> ConfigError:
        return _error(self.file, self.line, path, problem)

    def place_of(self, path: KeyPath) -> str:
        """Return `file:line` of a key, or of the section from which it is missing."""
        value = self
        for step in path:
            if isinstance(value.content, dict) and step in value.content:
                value = value.content[str(step)]
            elif isinstance(step, str):
                break
            elif isinstance(value.content, list) and step < len(value.content):
                value = value.content[step]
        return str(self.file) if value is self else f"{value.file}:{value.line}"

    def as_written(self) -> Any:
        """Return the data with YAML's own types. Keys and dates stay text, as JSON needs."""
        if isinstance(self.content, dict):
            return {key: value.as_written() for key, value in self.content.items()}
        if isinstance(self.content, list):
            return [value.as_written() for value in self.content]
        return _typed(self.content) if self.plain else self.content


def _typed(text: str) -> Any:
    if len(text) > 100:
        return text
    loader: Any = _Loader("")
    tag = loader.resolve(yaml.ScalarNode, text, (True, False))
    try:
        return loader.construct_object(yaml.ScalarNode(tag, text)) if tag in _TYPED_TAGS else text
    except ValueError:  # PyYAML takes 0x_ for a number.
        return text


class _Anchor(NamedTuple):
    value: Value
    size: int
    height: int


class YamlReader:
    """Reads the files of one configuration, which share the limits."""

    def __init__(self) -> None:
        self._bytes = 0
        self._values = 0

    def read(self, file: Path) -> Value:
        return self.parse(self._read_bytes(file), file)

    def parse(self, data: bytes, file: Path) -> Value:
        if data.replace(b"\0", b"").count(b"%TAG") > _MAX_TAG_DIRECTIVES:
            raise ConfigError(f"{file}: it has over {_MAX_TAG_DIRECTIVES} %TAG lines. Remove them.")
        events = yaml.parse(data, Loader=_Loader)
        try:
            documents = _Documents(file, events, self._values)
            value = documents.only()
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(file, data, error) from None
        except yaml.reader.ReaderError as error:
            line = data.count(b"\n", 0, error.position) + 1
            raise ConfigError(
                f"{file}:{line}: this is not UTF-8 text ({error.reason}). Save the file as UTF-8."
            ) from None
        except UnicodeDecodeError:
            raise ConfigError(f"{file}: a !tag has a broken %-escape. Remove the tag.") from None
        self._values = documents.values
        return value

    def _read_bytes(self, file: Path) -> bytes:
        try:
            with file.open("rb") as stream:
                data = stream.read(MAX_BYTES - self._bytes + 1)
        except OSError as error:
            raise unreadable(file, error) from None
        self._bytes += len(data)
        if self._bytes > MAX_BYTES:
            raise ConfigError(
                f"{file}: the configuration is larger than {MAX_BYTES >> 20} MiB. "
                "Check that this is the right file."
            )
        return data


def unreadable(path: Path, error: OSError) -> ConfigError:
    denied = isinstance(error, PermissionError)
    remedy = "Let this user and SlurmUser read it" if denied else "Check the path"
    return ConfigError(f"{path}: cannot be read: {error.strerror}. {remedy}.")


class _Documents:
    def __init__(self, file: Path, events: Iterator[Any], values: int) -> None:
        self.values = values
        self._file = file
        self._events = events
        self._anchors: dict[str, _Anchor] = {}
        self._deepest = 0

    def only(self) -> Value:
        """Return the file's one document. Empty ones, as after a last `---`, do not count."""
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), (), _line(event))
                if value.unset:
                    continue
                if found:
                    raise self._error(value.line, (), "a second document starts. Remove the ---.")
                found = value
        return found or Value({}, self._file, 1)

    def _value(self, event: Any, path: KeyPath, line: int) -> Value:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), path, line)
        if event.tag not in _TAGS:
            raise self._error(line, path, f"the tag {quoted(event.tag)} is unknown. Remove it.")
        values_before, deepest_before = self.values, self._deepest
        self._deepest = 0
        if isinstance(event, yaml.ScalarEvent):
            self._count(1 + len(event.value) // 100 + event.value.count(","), len(path), line)
            plain = event.tag in _TYPED_TAGS if event.tag else not event.style
            value = Value(event.value, self._file, line, plain)
        else:
            self._count(1, len(path), line)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = Value(self._list(path) if is_list else self._map(path), self._file, line)
        if event.anchor:
            size, height = self.values - values_before, self._deepest - len(path)
            self._anchors[event.anchor] = _Anchor(value, size, height)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _alias(self, name: str, path: KeyPath, line: int) -> Value:
        if name not in self._anchors:
            problem = f"{quoted('*' + name)} follows no such anchor. Define it first, or quote it."
            raise self._error(line, path, problem)
        value, size, height = self._anchors[name]
        self._count(size, len(path) + height, line)
        return value._replace(line=line)

    def _list(self, path: KeyPath) -> list[Value]:
        items: list[Value] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, (*path, len(items)), _line(event)))
        return items

    def _map(self, path: KeyPath) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line = _line(event)
            key = self._value(event, (*path, "?"), line)
            name = key.content
            if not isinstance(name, str):
                problem = f"{key.shown} is used as a key. Fill in or quote any {{{{ }}}} template."
                raise self._error(line, path, problem)
            if key.plain and "\N{NO-BREAK SPACE}" in name:
                raise self._error(line, path, _NO_BREAK_SPACE)
            if name in own:
                problem = f"is set twice, on lines {own[name].line} and {line}. Keep one."
                raise self._error(line, (*path, name), problem)
            value = self._value(next(self._events), (*path, name), line)
            if name != "<<" or not key.plain:
                own[name] = value
                continue
            for source in value.content if isinstance(value.content, list) else [value]:
                if not isinstance(source.content, dict):
                    problem = f"{source.shown} cannot be merged. Give the *alias of a map."
                    raise self._error(line, (*path, name), problem)
                for inherited, content in source.content.items():
                    merged.setdefault(inherited, content)
        return merged | own if merged else own

    def _count(self, values: int, depth: int, line: int) -> None:
        self.values += values
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(line, (), _TOO_DEEP)
        if self.values > MAX_VALUES:
            problem = f"there are more than {MAX_VALUES:,} values, aliases included. Use fewer."
            raise self._error(line, (), problem)

    def _error(self, line: int, path: KeyPath, problem: str) -> ConfigError:
        return _error(self._file, line, path, problem)


def _error(file: Path, line: int, path: KeyPath, problem: str) -> ConfigError:
    key = f"{dotted(path)}: " if path else ""
    return ConfigError(f"{file}:{line}: {key}{problem}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _syntax_error(file: Path, data: bytes, error: yaml.MarkedYAMLError) -> ConfigError:
    marks = filter(None, (error.problem_mark, error.context_mark))
    line, *context_line = [mark.line + 1 for mark in marks] or [1]
    if "nesting" in str(error.problem):  # Looking ahead, libyaml can meet its own limit first.
        return ConfigError(f"{file}:{line}: {_TOO_DEEP}")
    lines = data.splitlines()
    # The parser may notice a line late.
    for suspect in (line, line - 1):
        text = b"".join(lines[suspect - 1 : suspect])
        for pattern, advice in _SLIPS:
            if re.match(pattern, text):
                return ConfigError(f"{file}:{suspect}: {advice}")
    context = f" {error.context} from line {context_line[0]}" if context_line else ""
    return ConfigError(
        f"{file}:{line}: this is not valid YAML: {error.problem}{context}. "
        "Check the indentation and the quotes, and that a space follows each colon."
    )
