"""Cross-entropy against ids. A large vocabulary's logits are most of a step's memory."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.kernels.dispatch import Kernel
from funcnet.ops.kernels.fusion import barrier_for


def cross_entropy_kernels(smoothing: float, platform: str) -> Iterator[Kernel]:
    yield Kernel("one_pass", partial(_losses, platform, smoothing))


def _parts(platform: str, smoothing: float, logits: Array, ids: Array) -> tuple[Array, Array, Array]:
    """The losses, with the exponentials that they are made of and their sum."""

    def read(logits: Array, largest: Array, ids: Array) -> tuple[Array, Array]:
        gap = largest - jnp.take_along_axis(logits, ids[..., None], -1, mode="clip")
        if smoothing:
            gap = (1 - smoothing) * gap + smoothing * (largest - logits).mean(-1, keepdims=True)
        return gap, jnp.exp(logits - largest)

    # After this, the logits' memory is free.
    gap, powers = barrier_for(platform)(read, logits, logits.max(-1, keepdims=True), ids)
    total = powers.sum(-1, keepdims=True)
    return (gap + jnp.log(total))[..., 0], powers, total


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _losses(platform: str, smoothing: float, logits: Array, ids: Array) -> Array:
    return _parts(platform, smoothing, logits, ids)[0]


@_losses.defjvp
def _tangent(
    platform: str, smoothing: float, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    losses, powers, total = _parts(platform, smoothing, *primals)

    @partial(jax.checkpoint, prevent_cse=False)
    def along(powers: Array, scale: Array, ids: Array, d_logits: Array) -> Array:
        named = lax.broadcasted_iota(ids.dtype, powers.shape, ids.ndim) == ids[..., None]
        slopes = powers * scale - smoothing / powers.shape[-1]
        return (lax.select(named, slopes - (1 - smoothing), slopes) * d_logits).sum(-1)

    return losses, barrier_for(platform)(along, powers, 1 / total, primals[1], tangents[0])
