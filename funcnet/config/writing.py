"""A config as plain values, as commented YAML, and as its differences from another."""

import dataclasses
import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from funcnet.config.structure import NAMED, keys_of
from funcnet.data.sources import GIVEN, Given
from funcnet.layers import Layer
from funcnet.run.config import Config

_COMMENT_COLUMN = 32


def to_values(value: Any, comments: bool = False) -> Any:
    """What would be written in a config to get `value`, with every default filled in."""
    if isinstance(value, list | tuple):
        return [to_values(item, comments) for item in value]
    if isinstance(value, Given):
        return GIVEN
    if not dataclasses.is_dataclass(value):
        return value
    values = CommentedMap() if comments else {}
    if isinstance(value, tuple(NAMED)):
        values["name"] = vars(type(value))["name"]
    for name, field in keys_of(value).items():
        absent = "name" if isinstance(value, Layer) else "decoding" if isinstance(value, Config) else None
        if name == absent and getattr(value, name) is None:
            continue
        values[name] = to_values(getattr(value, name), comments)
        if isinstance(values, CommentedMap) and "doc" in field.metadata:
            values.yaml_add_eol_comment(field.metadata["doc"], name, column=_COMMENT_COLUMN)
    return {value.kind: values} if isinstance(value, Layer) else values


def to_yaml(config: Config, comments: bool = False) -> str:
    yaml, out = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 10_000
    yaml.representer.add_representer(
        type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(to_values(config, comments), out)
    return out.getvalue()


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each dotted key at which two configs differ."""
    return _differences(to_values(old), to_values(new), "")


def _differences(old: Any, new: Any, key: str) -> dict[str, tuple[Any, Any]]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {key: (old, new)}
    found: dict[str, tuple[Any, Any]] = {}
    for name in old | new:
        found |= _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    return found
