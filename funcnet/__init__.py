"""Small and medium neural networks in JAX: pure jitted functions, and a trainer built from them."""

import importlib
from typing import TYPE_CHECKING, Any

from funcnet.errors import FuncnetError

if TYPE_CHECKING:
    from funcnet import decoding, devices, layers, ops, optim, training
    from funcnet.run import Run, load
    from funcnet.trainer import train

__version__ = "0.1.0"
__all__ = [
    "FuncnetError", "Run", "decoding", "devices", "layers", "load", "ops", "optim", "train", "training",
]  # fmt: skip

_HOMES = {"Run": "run", "load": "run", "train": "trainer"}


def __getattr__(name: str) -> Any:
    # Imported on use, so that `funcnet --help` starts no JAX and `funcnet.ops` no trainer.
    if name in _HOMES:
        return getattr(importlib.import_module(f"funcnet.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"funcnet.{name}")
    raise AttributeError(f"module 'funcnet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
