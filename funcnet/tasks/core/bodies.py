"""Default bodies, sized to their input."""

from collections.abc import Sequence

from funcnet import layers
from funcnet.layers import Layer


def for_vectors() -> list[Layer]:
    return [layers.Dense(128, activation="relu"), layers.Dropout(0.1)] * 2


def for_sequences(steps: int, per_step: bool) -> list[Layer]:
    """A convolution, halving the length while it is long, and a GRU in both directions."""
    convolution = layers.Conv1D(64, 5, padding="same", activation="relu")
    body: list[Layer] = [convolution]
    while steps > 48 and not per_step:
        body, steps = [*body, layers.MaxPool(2, ceil_mode=True), convolution], -(-steps // 2)
    body += [layers.GRU(64, bidirectional=True)]
    if not per_step:
        body.append(layers.Parallel([layers.GlobalAveragePool(), layers.LastStep(bidirectional=True)]))
    return [*body, layers.Dropout(0.1)]


def for_grids(size: Sequence[int]) -> list[Layer]:
    """Blocks of convolution, batch norm and pooling until the grid is small, and a dense layer."""
    body: list[Layer] = []
    side, channels = max(size), 32 if max(size) <= 40 else 16
    while side > 4 or not body:
        block = [layers.Conv2D(channels, 3, padding="same", bias=False), layers.MaxPool(2, ceil_mode=True)]
        body += [*block, layers.BatchNorm(), layers.Activation("relu")]
        side, channels = -(-side // 2), min(2 * channels, 128)
    return [
        *body,
        layers.Flatten(),
        layers.Dropout(0.2),
        layers.Dense(128, activation="relu"),
        layers.Dropout(0.2),
    ]


def for_windows(context: int, season: int) -> list[Layer]:
    """A GRU over stretches of the window: whole seasons if they fit, and otherwise about a dozen."""
    fitting = [n for n in range(1, context + 1) if context % n == 0 and context // n <= 32]
    stretch = (
        season
        if season in fitting and 4 * season <= context
        else min(fitting, key=lambda n: abs(context / n - 12))
    )
    return [
        layers.Conv1D(64, stretch, stride=stretch, activation="relu"),
        layers.GRU(64),
        layers.LastStep(),
        layers.Dropout(0.2),
    ]
