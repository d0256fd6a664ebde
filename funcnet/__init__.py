"""Small and medium neural networks in JAX: pure jitted functions, and a trainer built from them."""

import importlib
from typing import TYPE_CHECKING, Any

from funcnet.errors import FuncnetError

if TYPE_CHECKING:
    from funcnet import decoding, devices, interop, layers, ops, optim, reports, shapes, training
    from funcnet.reporting import report
    from funcnet.run import Run, load
    from funcnet.saving import load_model, save_model
    from funcnet.trainer import train

__version__ = "0.1.0"
__all__ = [
    "FuncnetError",
    "Run",
    "decoding",
    "devices",
    "interop",
    "layers",
    "load",
    "load_model",
    "ops",
    "optim",
    "report",
    "reports",
    "save_model",
    "shapes",
    "train",
    "training",
]

_HOMES = {
    "Run": "run",
    "load": "run",
    "train": "trainer",
    "load_model": "saving",
    "save_model": "saving",
    "report": "reporting",
}


def __getattr__(name: str) -> Any:
    # Imported on use, so that `funcnet --help` starts no JAX and `funcnet.ops` no trainer.
    if name in _HOMES:
        return getattr(importlib.import_module(f"funcnet.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"funcnet.{name}")
    raise AttributeError(f"module 'funcnet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
