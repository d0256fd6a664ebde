"""Layers for sound: log-mel features, and SpecAugment."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.layers.base import Carry, Layer, Maskable, Params, Shaped, State, Stats, register
from funcnet.layers.basic import require_numbers
from funcnet.layers.context import Context
from funcnet.layers.convolution import slide_over, with_recent
from funcnet.layers.positions import require_sequence
from funcnet.ops.masks import choose, remask, unmask
from funcnet.ops.sliding import slides
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require_counts, require_fraction, require_positive, require_whole


@register
@dataclasses.dataclass(frozen=True, kw_only=True)
class LogMel(Layer):
    """`ops.log_mel`, of `[batch, samples]` or `[batch, samples, 1]`. No frame reads a later sample."""

    rate: int = option(16_000, "samples in a second")
    window: int = option(400, "samples in a frame")
    hop: int = option(160, "samples from one frame to the next")
    bands: int = 40
    floor: float = option(1e-6, "added to the power before the logarithm")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "rate", "window", "hop", "bands")
        require_positive(self, "floor")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_numbers(x)
        if len(x.shape) < 2 or x.shape[2:] not in ((), (1,)):
            raise FuncnetError("needs sound in one channel, [batch, samples] or [batch, samples, 1].")
        return {}, {}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        return {"recent": jnp.zeros((batch_size, self.window - 1, 1))}

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        x, mask = unmask(x)
        x, padding = choose(mask, x).reshape(*x.shape[:2], 1), "causal"
        if state["carry"]:
            (x, state), padding = with_recent(x, mask, state, self.hop), "valid"
        x, _, mask = slide_over(x, mask, slides(x.shape[1:2], self.window, self.hop, padding), padding)
        how = {key: getattr(self, key) for key in ("rate", "window", "hop", "bands", "floor")}
        return remask(
            choose(mask, ops.log_mel(x[..., 0], padding=padding, **how).astype(x.dtype)), mask
        ), state


@register
@dataclasses.dataclass(frozen=True, kw_only=True)
class SpecAugment(Layer):
    """`ops.spec_augment` while training. Put it after a normalisation, so that 0 is the mean."""

    bands: int = option(8, "the most bands in a stretch")
    band_masks: int = option(2, "stretches of bands in each example")
    steps: int = option(10, "the most steps in a stretch")
    time_fraction: float = option(0.1, "of the steps that are zeroed")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("bands", self.bands, 0)
        require_whole("band_masks", self.band_masks, 0)
        require_counts(self, "steps")
        require_fraction(self, "time_fraction")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_sequence(x)
        return {}, {}

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        if not context.train:
            return x, state
        if context.key is None:
            raise FuncnetError("needs a key when train=True: pass key=... to apply.")
        x, mask = unmask(x)
        how = {key: getattr(self, key) for key in ("bands", "band_masks", "steps", "time_fraction")}
        y = ops.spec_augment(context.key, x, mask=mask, first_row=context.first_row(x.shape[0]), **how)
        return remask(y, mask), state
