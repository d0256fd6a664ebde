"""Write the API reference from the docstrings: `python docs/make_reference.py`."""

import inspect
import textwrap
from pathlib import Path

import funcnet

PAGE = Path(__file__).parent / "reference/api.md"
MODULES = [
    "ops",
    "layers",
    "optim",
    "shapes",
    "decoding",
    "training",
    "devices",
    "interop",
    "reports",
    "register",
    "tasks",
    "sklearn",
]
METHODS = {
    "Layer": ["init", "apply", "with_carry", "build", "build_carry", "forward"],
    "Recurrent": ["cell_params", "cell_carry", "step"],
    "Container": ["parts", "connect"],
    "Wiring": ["run", "call", "combine"],
    "Classes": ["fit", "bind"],
    "Labels": ["fit", "bind"],
    "Numbers": ["fit", "bind"],
    "Setup": ["with_data", "with_body"],
    "Context": ["child", "shared", "first_row", "batch_sum"],
    "Masked": ["from_lengths", "sum", "mean"],
    "Run": [
        "evaluate",
        "predict",
        "warm_up",
        "write_predictions",
        "explain",
        "generate",
        "inspect",
        "stream",
        "export",
    ],
    "CTCSearch": ["feed", "best"],
    "Stream": ["feed", "finish"],
    "Inspection": ["dot", "draw"],
}
# funcnet makes these, and users only read them.
GIVEN_TO_USERS = {
    "Run",
    "Stream",
    "Result",
    "Inspection",
    "FuncnetError",
    "Wiring",
    "Setup",
    "Classes",
    "Labels",
    "Numbers",
    "LabelData",
}
ALIASES = {"Params", "State", "Record", "LossFunction"}


class _Named:
    """A default that prints as its name, the same under every version of JAX."""

    def __init__(self, value):
        self.name = value.__name__ if isinstance(value, type) else "..."

    def __repr__(self):
        return self.name


def signature(value) -> str:
    parameters = [
        p.replace(
            annotation=p.empty,
            default=_Named(p.default) if p.default is not p.empty and callable(p.default) else p.default,
        )
        for p in inspect.signature(value).parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def entry(name: str, value, level: str = "###") -> list[str]:
    built_by_users = name not in GIVEN_TO_USERS
    doc = inspect.cleandoc(value.__doc__ or "")
    summary, _, more = doc.partition("\n\n")
    lines = [
        f"{level} {name}",
        f"`{name}{signature(value)}`" if built_by_users else "",
        summary,
        textwrap.dedent(more),
    ]
    for method in METHODS.get(name, []):
        lines += entry(f"{name}.{method}", getattr(value, method), "####")
    return [line for line in lines if line]


def render() -> str:
    blocks = ["# API reference", "Every public name. `python docs/make_reference.py` writes this page."]
    for module in (funcnet, *(getattr(funcnet, name) for name in MODULES)):
        blocks += [f"## {module.__name__}", module.__doc__]
        for name in sorted(
            set(module.__all__) - ALIASES - set(MODULES), key=lambda name: (name.lower(), name)
        ):
            if (module, name) != (funcnet.layers, "Masked"):  # it is under ops
                blocks += entry(name, getattr(module, name))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
