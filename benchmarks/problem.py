"""The model, weights and tokens that every side is given."""

import dataclasses

import numpy as np

LEARNING_RATE, DECAY, MOMENTUM, EPS = 5e-4, 0.95, 0.9, 1e-8


@dataclasses.dataclass(frozen=True)
class Problem:
    batch: int = 64
    steps: int = 128
    symbols: int = 65
    embedding: int = 64
    width: int = 256
    sample_length: int = 1000
    device: str = "cpu"

    def weights(self) -> dict[str, np.ndarray]:
        gates = 3 * self.width
        shapes = {
            "table": (self.symbols, self.embedding),
            "input_weights": (self.embedding, gates),
            "hidden_weights": (self.width, gates),
            "input_bias": (gates,),
            "hidden_bias": (gates,),
            "head_weights": (self.width, self.symbols),
            "head_bias": (self.symbols,),
        }
        # Wide enough that the loss depends on the recurrence, so a wrong model cannot pass the check.
        scales = {"table": 1.0, "head_weights": 0.5}
        rng = np.random.default_rng(0)
        return {k: rng.normal(0, scales.get(k, 0.06), shape).astype("f") for k, shape in shapes.items()}

    def tokens(self) -> np.ndarray:
        return np.random.default_rng(1).integers(
            1, self.symbols, size=(self.batch, self.steps + 1), dtype="i"
        )

    @property
    def matrix_size(self) -> int:
        """Large enough for a product to keep the whole device busy."""
        return 2048 if self.device == "cpu" else 8192

    def matrix(self) -> np.ndarray:
        """Random, as a GPU multiplies constants faster than real data."""
        return np.random.default_rng(2).standard_normal((self.matrix_size,) * 2, "f")

    def training_flops(self) -> int:
        """Of the products that no method avoids: the recurrent and the output one, forward and twice back."""
        return 3 * 2 * self.batch * self.steps * self.width * (3 * self.width + self.symbols)
