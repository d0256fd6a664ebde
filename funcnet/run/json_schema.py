"""The config's classes as a JSON Schema, for editors and for the manual."""

import inspect

from pydantic.json_schema import GenerateJsonSchema
from pydantic.json_schema import JsonSchemaValue as Schema
from pydantic_core import core_schema

from funcnet.layers.base import KINDS, Layer
from funcnet.layers.sequential import Sequential
from funcnet.run.config import Config
from funcnet.serialization.settings import adapter, fields_adapter, is_plain, is_section, to_values
from funcnet.tasks.core.task import TASKS
from funcnet.util.registry import Named
from funcnet.util.settings import is_required, keys_of


def json_schema() -> Schema:
    """It knows the layers, and the entries of the other registries, that are there when it is called."""
    generator = _Generator()
    definitions = generator.sections
    definitions |= {f"layer.{kind}": generator.section(cls) for kind, cls in sorted(KINDS.items())}
    layers = {"type": "array", "items": _reference("layer")}
    kinds = {kind: _reference(f"layer.{kind}") for kind in sorted(KINDS)}
    kinds |= {kind: {"anyOf": [kinds[kind], layers]} for kind in kinds if issubclass(KINDS[kind], Sequential)}
    one = {"type": "object", "properties": kinds, "additionalProperties": False}
    definitions["layer"] = {
        "anyOf": [{"enum": list(kinds)}, one | {"minProperties": 1, "maxProperties": 1}, layers]
    }
    top = generator.section(Config)
    top["properties"] |= {
        "task": {"enum": list(TASKS), "default": Config.task},
        "training": {"description": "how long, and in what batches"},
    }
    by_task = []
    for name, task in TASKS.items():
        sections = {"data": task.data, "training": task.training, "decoding": task.decoding}
        definitions |= {f"{name}.{key}": generator.section(cls) for key, cls in sections.items() if cls}
        own: Schema = {key: _reference(f"{name}.{key}") if cls else False for key, cls in sections.items()}
        own["model"] = generator.generate_inner(adapter(task.model | None).core_schema)
        chosen: Schema = {"properties": {"task": {"const": name}}}
        # Without a task of its own, a config that starts from a run takes that run's.
        chosen |= (
            {"anyOf": [{"required": ["task"]}, {"not": {"required": ["init_from"]}}]}
            if name == Config.task
            else {"required": ["task"]}
        )
        by_task.append({"if": chosen, "then": {"properties": own}})
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "funcnet config"}
    return (
        head
        | {key: top[key] for key in ("type", "properties", "additionalProperties")}
        | {"allOf": by_task, "definitions": definitions}
    )


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


class _Generator(GenerateJsonSchema):
    """pydantic's schemas, in draft 7, with references for layers and for what a registry holds."""

    def __init__(self) -> None:
        super().__init__()
        self.sections: Schema = {}

    def section(self, cls: type) -> Schema:
        fields = keys_of(cls)
        checked = self.typed_dict_schema(fields_adapter(cls, tuple(fields)).core_schema)  # type: ignore[arg-type]
        schema: Schema = {"type": ["object", "null"], "properties": checked["properties"]}
        for name, field in fields.items():
            if is_required(field):
                schema.setdefault("required", []).append(name)
            if "doc" in field.metadata:
                schema["properties"][name]["description"] = field.metadata["doc"]
            if is_plain(default := to_values(field.default)):
                schema["properties"][name]["default"] = default
        about = " ".join(inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].split())
        if not about.startswith(f"{cls.__name__}("):  # a dataclass's own
            schema["description"] = about
        return schema | {"additionalProperties": False}

    def function_plain_schema(self, schema: core_schema.PlainValidatorFunctionSchema) -> Schema:
        [cls] = schema["function"]["function"].args  # type: ignore[union-attr]
        if not is_section(cls):
            return {}
        if issubclass(cls, Named):
            return {"anyOf": [self._named(cls)]}  # draft 7 ignores what stands beside a reference
        if issubclass(cls, Layer):
            return {"anyOf": [_reference("layer")]}
        return self.section(cls) | {"type": "object"}

    def _named(self, base: type[Named]) -> Schema:
        noun = base.__name__.lower()
        if noun not in self.sections:
            options = [_reference(f"{noun}.{name}") for name in base.registry]
            self.sections[noun] = {"anyOf": [{"enum": list(base.registry)}, *options]}
            for name, cls in base.registry.items():
                self.sections[f"{noun}.{name}"] = section = self.section(cls)
                section["properties"]["name"] = {"const": name}
        return _reference(noun)

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Schema:
        """One entry of a registry stands for a list of it."""
        several = super().function_before_schema(schema)
        return {"anyOf": [several, several["items"]]} if "items" in several else several

    def tuple_schema(self, schema: core_schema.TupleSchema) -> Schema:
        found = super().tuple_schema(schema)
        return {key.replace("prefixItems", "items"): item for key, item in found.items()}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> Schema:
        return {"enum": schema["expected"]}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False
