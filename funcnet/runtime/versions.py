"""The versions of what funcnet runs on."""

import importlib.metadata
import platform

from funcnet.util.version import __version__


def versions() -> dict[str, str]:
    libraries = ("jax", "jaxlib", "optax", "flax", "chex", "numpy")
    found = {name: importlib.metadata.version(name) for name in libraries}
    return {"funcnet": __version__, "python": platform.python_version(), **found}
