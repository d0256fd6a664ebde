"""The config's classes as a JSON Schema, for editors and for the manual."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

from funcnet.config.structure import NAMED, SEQUENCES, hints_of, keys_of, options_of
from funcnet.config.writing import to_values
from funcnet.data.sources import Given
from funcnet.layers.base import KINDS, Layer
from funcnet.layers.sequential import Sequential
from funcnet.run.config import Config
from funcnet.tasks import TASKS

Schema = dict[str, Any]

_TYPES = {int: "integer", float: "number", str: "string", bool: "boolean", type(None): "null"}
_NULL = {"type": "null"}


def json_schema() -> Schema:
    """It knows the layers that are registered when it is called."""
    layers = {"type": "array", "items": _reference("layer")}
    definitions: Schema = {f"layer.{kind}": _section(cls) for kind, cls in sorted(KINDS.items())}
    settings = {
        kind: {"anyOf": [_reference(f"layer.{kind}"), *[layers] * issubclass(cls, Sequential)]}
        for kind, cls in sorted(KINDS.items())
    }
    one = {
        "type": "object",
        "properties": settings,
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
    definitions["layer"] = {"anyOf": [{"enum": sorted(KINDS)}, one, layers]}
    for base, choices in NAMED.items():
        definitions |= _named(base.__name__.lower(), choices)
    by_task = []
    for name, task in TASKS.items():
        sections = {"data": task.Data, "training": task.Training, "decoding": task.Decoding}
        definitions |= {f"{name}.{key}": _section(cls) for key, cls in sections.items() if cls}
        own: Schema = {key: _reference(f"{name}.{key}") if cls else False for key, cls in sections.items()}
        own["model"] = {"anyOf": [_of(task.Model), _NULL]}
        chosen: Schema = {"properties": {"task": {"const": name}}}
        # Without a task of its own, a config that starts from a run takes that run's.
        chosen |= (
            {"anyOf": [{"required": ["task"]}, {"not": {"required": ["init_from"]}}]}
            if name == Config.task
            else {"required": ["task"]}
        )
        by_task.append({"if": chosen, "then": {"properties": own}})
    top = _section(Config)
    top["properties"] |= {
        "task": {"enum": list(TASKS), "default": Config.task},
        "training": {"description": "how long, and in what batches"},
    }
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "funcnet config"}
    return (
        head
        | {key: top[key] for key in ("type", "properties", "additionalProperties")}
        | {"allOf": by_task, "definitions": definitions}
    )


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _named(noun: str, choices: Mapping[str, Any]) -> Schema:
    sections = {f"{noun}.{name}": _section(cls) for name, cls in choices.items()}
    for name in choices:
        sections[f"{noun}.{name}"]["properties"]["name"] = {"const": name}
    return sections | {noun: {"anyOf": [{"enum": list(choices)}, *map(_reference, sections)]}}


def _section(cls: Any) -> Schema:
    properties, required = {}, []
    for name, field in keys_of(cls).items():
        properties[name] = _of(hints_of(cls)[name])
        if "doc" in field.metadata:
            properties[name]["description"] = field.metadata["doc"]
        if field.default is not dataclasses.MISSING:
            properties[name]["default"] = to_values(field.default)
        elif field.default_factory is dataclasses.MISSING:
            required.append(name)
    about = " ".join(inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].split())
    section: Schema = {"type": ["object", "null"], "properties": properties, "additionalProperties": False}
    section |= {} if about.startswith(f"{cls.__name__}(") else {"description": about}  # a dataclass's own
    return section | ({"required": required} if required else {})


def _of(hint: Any) -> Schema:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _of(arguments[0])
    if len(options := [option for option in options_of(hint) if option is not Given]) > 1:
        return {"anyOf": list(map(_of, options))}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple and arguments[-1] is not Ellipsis:
        return {
            "type": "array",
            "items": list(map(_of, arguments)),
            "minItems": len(arguments),
            "maxItems": len(arguments),
        }
    if origin in SEQUENCES:
        return {"type": "array", "items": _of(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _of(arguments[1])}
    if hint in NAMED or (isinstance(hint, type) and issubclass(hint, Layer)):
        return {"anyOf": [_reference(hint.__name__.lower() if hint in NAMED else "layer")]}
    if dataclasses.is_dataclass(hint):
        return _section(hint) | {"type": "object"}
    return {"type": _TYPES[hint]} if hint in _TYPES else {}
