"""Write the configs' JSON Schema, and their reference from it: `python docs/make_config_reference.py`."""

import json
import statistics
from pathlib import Path

from funcnet.optim.from_optax import FromOptax
from funcnet.optim.named import OPTIMIZERS
from funcnet.run.json_schema import json_schema
from funcnet.run.reading import read_config
from funcnet.serialization.settings import to_values
from funcnet.tasks.core.task import TASKS

PAGE = Path(__file__).parent / "reference/config.md"
SCHEMA = Path(__file__).parents[1] / "configs/schema.json"
WORDS = {"string": "text", "boolean": "true, false", "object": "mapping", "array": "list"}


def kinds(entry: dict) -> list[str]:
    if "anyOf" in entry:
        return list(dict.fromkeys(kind for option in entry["anyOf"] for kind in kinds(option)))
    if "$ref" in entry:
        return [entry["$ref"].rpartition("/")[2]]
    return [f"`{choice}`" for choice in entry.get("enum", ())] or [
        WORDS.get(entry.get("type"), entry.get("type", ""))
    ]


def table(properties: dict) -> str:
    rows = [
        f"| `{key}` | {', '.join(kinds(entry))} | {default_of(entry)} | {entry.get('description', '')} |"
        for key, entry in properties.items()
    ]
    return "\n".join(["| Key | Takes | Default | Meaning |", "|---|---|---|---|", *rows]) if rows else ""


def default_of(entry: dict) -> str:
    text = json.dumps(entry.get("default")).replace('"', "")
    return f"`{text}`" if "default" in entry and len(text) < 40 else ""


def with_default(key: str, entry: dict) -> str:
    return f"`{key}={default_of(entry)[1:]}" if default_of(entry) else f"`{key}`"


def registry(noun: str, members: dict[str, dict]) -> list[str]:
    """The options that all entries have, as most have them, and then each entry's own."""
    common = {
        key: json.loads(statistics.mode(json.dumps(own[key]) for own in members.values()))
        for key in next(iter(members.values()), ())
        if all(key in own and "const" not in own[key] for own in members.values())
    }
    members = {
        name: {key: entry for key, entry in own.items() if key != "name" and entry != common.get(key)}
        for name, own in members.items()
    }
    blocks = ["All take these:", table(common)] if common else []
    if noun != "optimizer":
        return blocks + [block for name, own in members.items() for block in (f"### `{name}`", table(own))]
    rows = [
        f"| `{name}` | {', '.join(with_default(key, entry) for key, entry in own.items())} |"
        for name, own in members.items()
    ]
    blocks.append("[optax's optimizers](../library/optimizers.md#optaxs-optimizers) have their names too.")
    return [*blocks, "\n".join(["| Name | Its own options, and defaults that differ |", "|---|---|", *rows])]


def shipped_schema() -> dict:
    """optax's optimizers vary with its version, so they pass unchecked. `funcnet schema` has them."""
    definitions = (schema := json_schema())["definitions"]
    ours = [name for name, cls in OPTIMIZERS.items() if not issubclass(cls, FromOptax)]
    for name in OPTIMIZERS.keys() - ours:
        del definitions[f"optimizer.{name}"]
    other = {"type": "object", "properties": {"name": {"not": {"enum": ours}}}, "required": ["name"]}
    sections = ({"$ref": f"#/definitions/optimizer.{name}"} for name in ours)
    definitions["optimizer"] = {"anyOf": [{"enum": ours}, {"type": "string"}, *sections, other]}
    return schema


def render() -> dict[Path, str]:
    schema = shipped_schema()
    sections = {name: entry.get("properties") for name, entry in schema["definitions"].items()}
    shared = {
        key: entry
        for key, entry in sections["table.training"].items()
        if all(sections[f"{task}.training"].get(key) == entry for task in TASKS)
    }
    blocks = [
        "# Config reference",
        "Every key. `python docs/make_config_reference.py` writes this page.",
        "## Top level",
        table(schema["properties"]),
        "## `training`, in every task",
        table(shared),
    ]
    for task in TASKS:
        optimizer = to_values(read_config({"task": task}).optimizer)
        blocks += [
            f"## Task `{task}`",
            "Its optimizer is `{name}`, at a learning rate of {learning_rate}.".format(**optimizer),
        ]
        own = {
            f"{part}.{key}": entry
            for part in ("data", "training", "decoding")
            for key, entry in (sections.get(f"{task}.{part}") or {}).items()
            if part != "training" or key not in shared
        }
        blocks.append(table(own))
    for noun in (name for name in sections if "." not in name):  # layers, and each registry
        members = {
            name.partition(".")[2]: own for name, own in sections.items() if name.startswith(f"{noun}.")
        }
        if members:  # funcnet has no metric that needs a name
            blocks += [f"## {noun.title()}{'es' if noun.endswith('s') else 's'}", *registry(noun, members)]
    return {
        PAGE: "\n\n".join(filter(None, blocks)) + "\n",
        SCHEMA: json.dumps(schema, separators=(",", ":")) + "\n",
    }


if __name__ == "__main__":
    for path, text in render().items():
        path.write_text(text)
