"""From the names and layouts of PyTorch's weights to ours."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors

from funcnet.util.errors import FuncnetError

_BASE = re.compile(r"^(bert|distilbert|roberta|transformer|model|vit|dinov2|resnet)\.")  # under a head
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class Weights:
    """Reads each array when it is asked for. `ours` gathers them, by paths such as `params/head/bias`."""

    def __init__(self, name: str, paths: Sequence[Path], stack: contextlib.ExitStack) -> None:
        self.name, self.ours = name, dict[str, np.ndarray]()
        files = [stack.enter_context(safetensors.safe_open(path, "numpy")) for path in paths]
        self._homes = {_plain(key): (file, key) for file in files for key in file.keys()}  # noqa: SIM118
        self.unused = set(self._homes)

    def __contains__(self, name: str) -> bool:
        return name in self._homes

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._homes:
            raise FuncnetError(
                f"{self.name} has no {name}, so it is not the model that config.json describes."
            )
        self.unused.discard(name)
        file, key = self._homes[name]
        if (dtype := file.get_slice(key).get_dtype()) not in ("F64", "F32", "F16", "BF16"):
            raise FuncnetError(f"{name} of {self.name} is {dtype}. Quantised weights cannot be loaded.")
        return file.get_tensor(key).astype(np.float32, copy=False)

    def put(self, path: str, **arrays: np.ndarray) -> None:
        self.ours |= {f"params/{path}/{name}": np.ascontiguousarray(own) for name, own in arrays.items()}

    def _bias(self, name: str) -> dict[str, np.ndarray]:
        return {"bias": self[f"{name}.bias"]} if f"{name}.bias" in self else {}

    def dense(self, path: str, name: str) -> None:
        self.put(path, weights=self[f"{name}.weight"].T, **self._bias(name))

    def convolution(self, path: str, name: str) -> None:
        self.put(path, kernel=self[f"{name}.weight"].transpose(2, 3, 1, 0), **self._bias(name))

    def norm(self, path: str, name: str) -> None:
        self.put(path, scale=self[f"{name}.weight"], **self._bias(name))

    def batch_norm(self, path: str, name: str) -> None:
        self.norm(path, name)
        stats = {"mean": self[f"{name}.running_mean"], "variance": self[f"{name}.running_var"]}
        self.ours |= {f"stats/{path}/{key}": own for key, own in stats.items()}
        self.ours[f"stats/{path}/batches"] = np.zeros((), np.int32)

    def blocks(self, count: int, prefix: str, names: dict[str, str]) -> None:
        """A `transformer`'s. `names` are theirs by ours, within a block."""
        for n in range(count):
            for ours, theirs in names.items():
                put = self.norm if ours.endswith("norm") else self.dense
                put(f"transformer/{n}/{ours}", f"{prefix}.{n}.{theirs}")


def attention(*theirs: str) -> dict[str, str]:
    ours = (f"self/attention/{name}" for name in ("query", "key", "value", "output"))
    return dict(zip(ours, theirs, strict=True))


def _plain(name: str) -> str:
    for old, new in _OLD_NAMES.items():
        name = name.replace(old, new)
    return _BASE.sub("", name)
