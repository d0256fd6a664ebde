"""Spectrograms, log-mel features and SpecAugment. Sound is `[batch, samples]`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from funcnet.ops.checks import check
from funcnet.ops.kernels.dispatch import Kernel, dispatch
from funcnet.ops.masks import choose, widen
from funcnet.ops.sliding import Padding, slides

_EXACT = lax.Precision.HIGHEST  # a band may be a millionth of its neighbour
_KNEE, _KNEE_MEL, _MELS_PER_NEPER = 1000, 15, 27 / np.log(6.4)  # of Slaney's scale


@partial(jax.jit, static_argnames=("window", "hop", "padding"))
@check("B N: float")
def spectrogram(x: Array, *, window: int = 400, hop: int = 160, padding: Padding = "causal") -> Array:
    """The power `|Σ w[n] x[t hop + n] exp(-2πi k n / window)|²`, `[B, frames, window // 2 + 1]`.

    w is the periodic Hann window. `padding` is as for `conv1d`, with zeros. With `causal`, frame t ends at
    the sample `t hop`, and there are `⌈N / hop⌉`. The result is float32 or wider.
    """
    frames = _frames(widen(x), window, hop, padding)
    angles = 2 * np.pi * np.arange(window) / window
    hann = 0.5 - 0.5 * np.cos(angles)

    def by_product(frames: Array) -> Array:  # ONNX has no complex numbers
        turns = np.outer(angles, np.arange(window // 2 + 1))
        waves = (jnp.asarray(hann[:, None] * wave(turns), frames.dtype) for wave in (np.cos, np.sin))
        real, imaginary = (jnp.dot(frames, wave, precision=_EXACT) for wave in waves)
        return real**2 + imaginary**2

    def by_fft(frames: Array) -> Array:
        spectrum = jnp.fft.rfft(frames * jnp.asarray(hann[None, None], frames.dtype))
        return spectrum.real**2 + spectrum.imag**2

    return dispatch(by_product, lambda platform: [Kernel("fft", by_fft)], frames)


def _frames(x: Array, window: int, hop: int, padding: Padding) -> Array:
    """`[B, frames, window]`, as shifted views of rows of `hop` samples, which needs no gather."""
    [slide] = slides(x.shape[1:], window, hop, padding)
    count, rows = slide.count(x.shape[1]), -(-window // hop)
    x = jnp.pad(x, [(0, 0), (slide.before, slide.after + hop)])[:, : (count + rows - 1) * hop]
    blocks = x.reshape(x.shape[0], count + rows - 1, hop)
    return jnp.concatenate([blocks[:, n : n + count, : window - n * hop] for n in range(rows)], 2)


def mel_filters(rate: int, window: int, bands: int) -> np.ndarray:
    """Those of `log_mel`, `[window // 2 + 1, bands]`."""
    top = rate / 2 / _KNEE
    mels = np.linspace(0, _KNEE_MEL * min(top, 1) + _MELS_PER_NEPER * np.log(max(top, 1)), bands + 2)
    corners = _KNEE * np.where(
        mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp((mels - _KNEE_MEL) / _MELS_PER_NEPER)
    )
    low, middle, high = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.fft.rfftfreq(window, 1 / rate)[:, None]
    filters = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(0)
    if not filters.any(0).all():
        raise ValueError(f"A window of {window} samples is too short for {bands} bands: some would be empty.")
    return filters * 2 / (high - low)


@partial(jax.jit, static_argnames=("rate", "window", "hop", "bands", "padding"))
@check("B N: float", floor="")
def log_mel(
    x: Array,
    *,
    rate: int = 16_000,
    window: int = 400,
    hop: int = 160,
    bands: int = 40,
    floor: ArrayLike = 1e-6,
    padding: Padding = "causal",
) -> Array:
    """Return `ln(spectrogram(x) M + floor)`, `[B, frames, bands]`. Silence gives `ln floor`.

    M holds triangles of equal area on Slaney's mel scale, from 0 to half the `rate`, as in librosa.
    """
    power = spectrogram(x, window=window, hop=hop, padding=padding)
    filters = jnp.asarray(mel_filters(rate, window, bands), power.dtype)
    return jnp.log(jnp.dot(power, filters, precision=_EXACT) + jnp.asarray(floor, power.dtype))


@partial(jax.jit, static_argnames=("bands", "band_masks", "steps", "time_fraction"))
@check("", "B T F: float", mask="B T: bool", first_row="")
def spec_augment(
    key: Array,
    x: Array,
    *,
    bands: int = 8,
    band_masks: int = 2,
    steps: int = 10,
    time_fraction: float = 0.1,
    mask: Array | None = None,
    first_row: ArrayLike = 0,
) -> Array:
    """Zero stretches of standardised features `[B, T, F]` (Park et al. 2019).

    Each row loses `band_masks` stretches of 0 to `bands` bands, and stretches of 1 to `steps` steps that
    cover about `time_fraction` of it, whatever its length. Draws go by the row, as for `dropout`.
    """
    if not 0 <= time_fraction < 1 or min(bands, band_masks, steps - 1) < 0:
        raise ValueError("time_fraction must be at least 0 and below 1, steps above 0, and no count below 0.")
    (time, features), most = x.shape[1:], min(bands, x.shape[2])

    def kept(row: Array) -> Array:
        draws = jax.random.uniform(jax.random.fold_in(key, row), (band_masks + time, 2), jnp.float32).T
        widths = jnp.floor(draws[0, :band_masks, None] * (most + 1))
        places = jnp.arange(features)[None] - jnp.floor(draws[1, :band_masks, None] * (features - widths + 1))
        lost_bands = ((places >= 0) & (places < widths)).any(0)
        # Each step may begin a stretch.
        begins = draws[0, band_masks:] < -np.log1p(-time_fraction) / ((steps + 1) / 2)
        ends = jnp.where(begins, jnp.arange(time) + jnp.floor(draws[1, band_masks:] * steps), -1)
        return (lax.cummax(ends) < jnp.arange(time))[:, None] & ~lost_bands[None]

    return choose(mask, choose(jax.vmap(kept)(jnp.arange(x.shape[0]) + first_row), x))
