"""Random changes to recordings that leave what is said as it is."""

import numpy as np


def perturbed(
    x: np.ndarray,
    lengths: np.ndarray,
    speed: float,
    gain: float,
    noise: float | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Padded rows and their lengths, faster or slower by up to `speed`, and louder or softer by `gain` dB.

    They also get silence at their ends, where there is room, and white noise at least `noise` dB softer.
    Each change is made to half of the rows, so that pitch and loudness can still be learnt.
    """
    (rows, width), out, after = x.shape, np.zeros_like(x), np.zeros_like(lengths)
    hiss = (rng.random(2 * width, np.float32) - 0.5) * 12**0.5
    for row in np.flatnonzero(lengths):
        own = x[row, : lengths[row]]
        if speed and rng.random() < 0.5:
            count = int(np.clip(round(len(own) / (1 + rng.uniform(-speed, speed))), 1, width))
            own = np.interp(np.arange(count) * (len(own) / count), np.arange(len(own)), own)
        room = (width - len(own)) * rng.integers(2)
        start, after[row] = np.sort(rng.integers(room + 1, size=2)) + np.array([0, len(own)])
        out[row, start : start + len(own)] = own
        if noise is not None and rng.random() < 0.5:
            level = own.std() * 10 ** (-(noise + rng.uniform(0, 30)) / 20)
            out[row, : after[row]] += level * hiss[rng.integers(width) :][: after[row]]
    decibels = rng.uniform(-gain, gain, (rows, 1)) * rng.integers(2, size=(rows, 1))
    return out * (10 ** (decibels / 20)).astype(x.dtype), after
