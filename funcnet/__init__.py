"""Small and medium neural networks in JAX: pure jitted functions, and a trainer built from them."""

import importlib
from typing import TYPE_CHECKING

from funcnet.util.errors import FuncnetError
from funcnet.util.version import __version__ as __version__

if TYPE_CHECKING:
    from funcnet import (
        decoding,
        devices,
        interop,
        layers,
        ops,
        optim,
        register,
        reports,
        shapes,
        tasks,
        training,
    )
    from funcnet.run.report import report
    from funcnet.run.run import Run, Stream, load
    from funcnet.run.train import train
    from funcnet.serialization.models import load_model, save_model

__all__ = [
    "FuncnetError",
    "Run",
    "Stream",
    "decoding",
    "devices",
    "interop",
    "layers",
    "load",
    "load_model",
    "ops",
    "optim",
    "register",
    "report",
    "reports",
    "save_model",
    "shapes",
    "tasks",
    "train",
    "training",
]

_HOMES = {
    "Run": "run.run",
    "Stream": "run.run",
    "load": "run.run",
    "train": "run.train",
    "load_model": "serialization.models",
    "save_model": "serialization.models",
    "report": "run.report",
}


def __getattr__(name: str) -> object:
    # Imported on use, so that `funcnet --help` starts no JAX and `funcnet.ops` no trainer.
    if name in _HOMES:
        return getattr(importlib.import_module(f"funcnet.{_HOMES[name]}"), name)
    if name in (*__all__, "sklearn"):  # `import *` must not need an extra
        return importlib.import_module(f"funcnet.{name}")
    raise AttributeError(f"module 'funcnet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
