"""A config as commented YAML, and as its differences from another."""

import io

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from funcnet.serialization.settings import to_values
from funcnet.util.settings import keys_of
from funcnet.util.types import Plain

_COMMENT_COLUMN = 32


def to_yaml(config: object, comments: bool = False) -> str:
    yaml, out = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 10_000
    yaml.representer.add_representer(
        type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(to_values(config, _commented if comments else None), out)
    return out.getvalue()


def _commented(values: dict[str, Plain], cls: type) -> CommentedMap:
    section = CommentedMap(values)
    for name, field in keys_of(cls).items():
        if name in values and "doc" in field.metadata:
            section.yaml_add_eol_comment(field.metadata["doc"], name, column=_COMMENT_COLUMN)
    return section


def differences(old: object, new: object) -> dict[str, tuple[Plain, Plain]]:
    """The old and new value of each dotted key at which two configs differ."""
    return _differences(to_values(old), to_values(new), "")


def _differences(old: Plain, new: Plain, key: str) -> dict[str, tuple[Plain, Plain]]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {key: (old, new)}
    found: dict[str, tuple[Plain, Plain]] = {}
    for name in old | new:
        found |= _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    return found
