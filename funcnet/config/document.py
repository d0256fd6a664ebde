"""YAML and overrides as plain values that remember where they were written."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.error import StreamMark, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from funcnet.data.encoding import NotTextError, read_text
from funcnet.data.sources import InputFile
from funcnet.layers.base import Layer
from funcnet.serialization.settings import Opened, Ready
from funcnet.util import limits
from funcnet.util.errors import FuncnetError, Key, dotted, suggest
from funcnet.util.settings import keys_of
from funcnet.util.types import Plain

_BY_USERS_NAMES = ("data.types.", "data.rename_labels.", "training.class_weights.")  # which may hold dots
_LAYERS = "model"  # the section whose lists hold layers
_TAG = "tag:yaml.org,2002:"
_FIXES = {
    "undefined alias": " Put text that begins with * in quotes.",
    "'\\t'": " Indent with spaces, not tabs.",
    "another document": " A config is one document: remove the '---'.",
}


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a value was written, and the folder that its paths are relative to."""

    place: str
    folder: Path


@dataclasses.dataclass
class Document:
    values: dict[str, Plain]
    origins: dict[Key, Origin]

    @classmethod
    def from_mapping(cls, values: Mapping[str, object]) -> "Document":
        return cls(_plain(values), {(): Origin("", Path.cwd())})

    @classmethod
    def from_file(cls, path: Path) -> "Document":
        if path.is_dir():
            raise FuncnetError(f"{path} is a folder. To resume a run, use --out {path} --resume.")
        hint = "" if path.suffix in (".yaml", ".yml") else f" To train on it, use data.train={path}"
        with InputFile(str(path)).open() as file:
            content = file.read(limits.CONFIG_BYTES + 1)
        if len(content) > limits.CONFIG_BYTES:
            raise FuncnetError(f"{path} is too large for a config, which may have 1 MB.{hint}")
        reader = _Reader(str(path), path.absolute().parent, with_lines=True)
        try:
            values = reader.read("".join(read_text(InputFile(str(path), content))), ())
        except NotTextError as error:
            raise FuncnetError(f"{error.cause} Save a config as UTF-8.{hint}") from error
        except FuncnetError as error:
            raise FuncnetError(f"{error}{hint}") from error
        if not isinstance(values, dict | None):
            raise FuncnetError(f"{path} is not a config, which has 'key: value' lines.{hint}")
        return cls(values or {}, {(): Origin(str(path), reader.folder), **reader.origins})

    def origin(self, key: Key) -> Origin:
        return next(self.origins[key[:n]] for n in range(len(key), -1, -1) if key[:n] in self.origins)

    def error(self, key: Key, problem: str) -> FuncnetError:
        return FuncnetError(": ".join(filter(None, [self.origin(key).place, dotted(key), problem])))

    def replace(self, section: str, value: object) -> None:
        """Put a value that was given in Python in a section's place."""
        self.values[section] = _plain(value)
        self._moved((section,), Origin("", Path.cwd()))

    def _moved(self, key: Key, origin: Origin) -> None:
        self.origins = {known: place for known, place in self.origins.items() if known[: len(key)] != key}
        self.origins[key] = origin

    def override(self, assignment: str) -> None:
        """Apply `key=value`. In a list, a part of the key is an index, a name or a layer's kind."""
        name, equals, text = assignment.partition("=")
        parts = name.split(".", 2 if name.startswith(_BY_USERS_NAMES) else -1)
        if not equals or not all(parts):
            raise FuncnetError(f"{assignment!r} is not an override, which looks like training.steps=500.")
        reader = _Reader(f"override {assignment!r}", Path.cwd(), with_lines=False)
        origin = Origin(reader.name, reader.folder)
        parent: Plain = None
        node: Plain = self.values
        key: Key = ()
        for part in parts:
            if isinstance(node, Ready):
                node = parent[key[-1]] = _plain(node.value)
            for step in _find_in_list(node, part, key, reader.name) if isinstance(node, list) else [part]:
                if not isinstance(node, dict | list):
                    node = parent[key[-1]] = self._opened(node, key, origin)
                parent, key = node, (*key, step)
                if isinstance(parent, dict) and step not in parent:
                    parent[step], self.origins[key] = None, origin
                node = parent[step]
        self._moved(key, origin)
        parent[key[-1]] = reader.read_value(text, key)

    def _opened(self, value: Plain, key: Key, origin: Origin) -> Plain:
        """The long form of a value that an override reaches into: `cosine` is `{name: cosine}`."""
        if value is None:
            return {}
        if isinstance(value, Layer):  # only the settings that change are checked again
            settings = {name: Ready(getattr(value, name)) for name in keys_of(value)}
            return {value.kind: Opened(value, settings | {"name": value.name})}
        if not isinstance(value, str):
            raise FuncnetError(f"{origin.place}: {dotted(key)} is {value!r}, which has no keys.")
        if key[0] == _LAYERS and isinstance(key[-1], int):
            return {value: {}}
        self.origins |= {(*key, "name"): self.origin(key), key: origin}
        return Opened(value, {"name": value})


def _find_in_list(items: list[Plain], part: str, key: Key, place: str) -> Key:
    if part.isdecimal():
        if int(part) >= len(items):
            raise FuncnetError(f"{place}: there is no item {part} in a list of {len(items)}, counted from 0.")
        return (int(part),)
    found: dict[str, list[Key]] = {}
    for index, item in enumerate(items):
        if key[0] != _LAYERS:
            found.setdefault(str(item.get("name") if isinstance(item, dict) else item), []).append((index,))
            continue
        item = {item.kind: {"name": item.name}} if isinstance(item, Layer) else item
        layer = {item: None} if isinstance(item, str) else item if isinstance(item, dict) else {}
        for kind, settings in layer.items():
            name = settings.get("name") if isinstance(settings, dict) else None
            found.setdefault(str(name or kind), []).append((index, kind))
    if part not in found:
        raise FuncnetError(f"{place}: the list has no '{part}'. {suggest(part, found)}")
    if len(found[part]) > 1:
        choices = " or ".join(map(dotted, found[part]))
        raise FuncnetError(f"{place}: the list has several '{part}'. Say which: {choices}.")
    return found[part][0]


def _plain(value: object) -> Plain:
    """A copy of a config given in Python, in the types that YAML would give."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class _Reader:
    """Builds values from YAML's node graph, which unlike its loader keeps each key's line."""

    def __init__(self, name: str, folder: Path, with_lines: bool) -> None:
        self.name, self.folder, self.with_lines = name, folder, with_lines
        self.origins: dict[Key, Origin] = {}
        self._yaml = YAML(typ="safe", pure=True)
        self._count = 0

    def read_value(self, text: str, key: Key) -> Plain:
        """An override's value: YAML, except that a bare `*.txt` or `notes #2.txt` is the text it seems."""
        if text.lstrip().startswith(("[", "{", "'", '"')):
            return self.read(text, key)
        try:
            value = self.read(text, key)
        except FuncnetError:
            return text
        return text if isinstance(value, str | dict | list) or text.startswith(("#", "&", "-" * 3)) else value

    def read(self, text: str, key: Key) -> Plain:
        try:
            node = self._yaml.compose(text)
        except YAMLError as error:
            mark, start = getattr(error, "problem_mark", None), getattr(error, "context_mark", None)
            problem = getattr(error, "problem", None) or str(error).splitlines()[0]
            if self.with_lines and mark and start and start.line != mark.line:
                problem += f", {getattr(error, 'context', '')} from line {start.line + 1}"
            fix = next((fix for sign, fix in _FIXES.items() if sign in problem), "")
            raise FuncnetError(f"{self._place(mark)}: not valid YAML: {problem}.{fix}") from error
        except RecursionError as error:
            raise FuncnetError(
                f"{self.name}: it is nested too deeply, past {limits.CONFIG_DEPTH} levels."
            ) from error
        except (AssertionError, ValueError, OverflowError) as error:
            raise FuncnetError(f"{self.name}: not valid YAML ({type(error).__name__}).") from error
        return None if node is None else self._value(node, key, 0)

    def _place(self, mark: StreamMark | None) -> str:
        return f"{self.name}, line {mark.line + 1}" if self.with_lines and mark else self.name

    def _fail(self, node: Node, problem: str) -> FuncnetError:
        return FuncnetError(f"{self._place(node.start_mark)}: {problem}")

    def _visit(self, node: Node, depth: int) -> None:
        self._count += 1
        if self._count > limits.CONFIG_VALUES or depth > limits.CONFIG_DEPTH:
            raise self._fail(
                node, f"a config may hold {limits.CONFIG_VALUES:,} values, nested {limits.CONFIG_DEPTH} deep."
            )

    def _value(self, node: Node, key: Key, depth: int) -> Plain:
        self._visit(node, depth)
        tag = str(node.tag).removeprefix(_TAG)
        if isinstance(node, MappingNode) and tag == "map":
            entries = self._entries(node, key, depth).items()
            return {name: self._child(at, item, (*key, name), depth) for name, (at, item) in entries}
        if isinstance(node, SequenceNode) and tag == "seq":
            return [self._child(item, item, (*key, index), depth) for index, item in enumerate(node.value)]
        if isinstance(node, ScalarNode) and tag in ("str", "timestamp", "value", "merge"):
            return node.value
        if isinstance(node, ScalarNode) and tag in ("int", "float", "bool", "null"):
            try:
                return self._yaml.constructor.construct_object(node)
            except (ValueError, LookupError) as error:
                raise self._fail(node, f"{node.value!r} is not a valid {tag}.") from error
        raise self._fail(node, f"the tag {tag} has no meaning in a config.")

    def _child(self, at: Node, node: Node, key: Key, depth: int) -> Plain:
        self.origins[key] = Origin(self._place(at.start_mark), self.folder)
        return self._value(node, key, depth + 1)

    def _entries(self, node: Node, key: Key, depth: int) -> dict[str, tuple[Node, Node]]:
        """A mapping's key and value nodes by name, with `<<` merges taken in."""
        self._visit(node, depth)
        if not isinstance(node, MappingNode):
            raise self._fail(node, "only mappings can be merged with '<<'.")
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for name, value in node.value:
            if not isinstance(name, ScalarNode):
                raise self._fail(name, "a key must be a plain name.")
            if name.tag == _TAG + "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self._entries(source, key, depth + 1) | merged
            elif name.value in own:
                first = own[name.value][0].start_mark.line + 1
                raise self._fail(name, f"{dotted((*key, name.value))}: given twice, first on line {first}.")
            else:
                own[name.value] = (name, value)
        return merged | own
