"""All that users' programs may rely on. `python -m tests.public_surface` adds what is new to the list."""

import argparse
import inspect
import json
import runpy

import funcnet
from funcnet import cli
from tests.support import ROOT

KEPT = ROOT / "tests/public_surface.txt"


def facts():
    """A line for each promise. Only an addition to the end of a signature, with a default, keeps them all."""
    found = {*_names(), *_commands(), *_config_keys()}
    return sorted(found)


def _names():
    reference = runpy.run_path(ROOT / "docs/make_reference.py")
    for module in (funcnet, *(getattr(funcnet, name) for name in reference["MODULES"])):
        for name in set(module.__all__) - reference["ALIASES"]:  # the manual does not show these
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path
            if callable(value) and name not in reference["GIVEN_TO_USERS"]:
                yield from _signature(path, value)
            for method in reference["METHODS"].get(name, []):
                yield from _signature(f"{path}.{method}", getattr(value, method))


def _signature(path, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    needed = [
        p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    yield f"{path}({', '.join(needed)})"
    for place, p in enumerate(parameters):
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL) and place >= len(needed):
            yield f"{path} takes {p.name} at {place}"
        if p.default is not p.empty:
            plain = isinstance(p.default, str | int | float | tuple | None)
            yield f"{path} takes {p.name}={repr(p.default) if plain else '...'}"


def _commands():
    for name, parser in cli._parsers()[1].items():
        yield f"funcnet {name}"
        for action in parser._actions:
            if not isinstance(action, argparse._HelpAction):
                yield from (f"funcnet {name} {flag}" for flag in action.option_strings)


def _config_keys():
    schema = runpy.run_path(ROOT / "docs/make_config_reference.py")["shipped_schema"]()
    for section, entry in {"config": schema, **schema["definitions"]}.items():
        if not section.startswith("layer.") or hasattr(
            funcnet.layers, funcnet.layers.base.KINDS[section[6:]].__name__
        ):
            yield f"config {section}"
            for key, value in entry.get("properties", {}).items():
                choices = [
                    choice for option in (value, *value.get("anyOf", ())) for choice in option.get("enum", ())
                ]
                yield from [f"config {section}.{key}={json.dumps(choice)}" for choice in choices] or [
                    f"config {section}.{key}"
                ]


if __name__ == "__main__":
    KEPT.write_text(
        "\n".join(sorted({*facts(), *(KEPT.read_text().splitlines() if KEPT.exists() else ())})) + "\n"
    )
