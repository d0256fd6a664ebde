"""The gated recurrent unit, as cuDNN and PyTorch define it."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from funcnet.ops.arithmetic import dense
from funcnet.ops.cells import CellParams, cell_shapes, emitting_state, first_state
from funcnet.ops.checks import check
from funcnet.ops.kernels.dispatch import Kernel
from funcnet.ops.kernels.recurrent.gru import gru_scan
from funcnet.ops.lookup import Lookup
from funcnet.ops.recurrence import recur, recur_by_kernels

_GRU = cell_shapes("3*H")


@jax.jit
@check("... 3*H: float", "... 3*H: float")
def gru_gates(from_input: Array, from_state: Array) -> tuple[Array, Array, Array]:
    """The r, z and n of `gru_step`, each `[..., H]`, from `x W + b` and `h U + c`, each `[..., 3H]`."""
    (x_r, x_z, x_n), (h_r, h_z, h_n) = jnp.split(from_input, 3, -1), jnp.split(from_state, 3, -1)
    r, z = jax.nn.sigmoid(x_r + h_r), jax.nn.sigmoid(x_z + h_z)
    return r, z, jnp.tanh(x_n + r * h_n)


@jax.jit
@check("...: float", "...: float", "...: float")
def gru_interpolate(z: Array, n: Array, h: Array) -> Array:
    """Return `(1 - z) ⊙ n + z ⊙ h`."""
    return (1 - z) * n + z * h


@jax.jit
@check(_GRU, "... H", "... F: float")
def gru_step(params: CellParams, h: Array, x: Array) -> Array:
    """Advance the state `h`, `[..., H]`, by one input `x`, `[..., F]`.

        r = σ(x W_r + b_r + h U_r + c_r)        z = σ(x W_z + b_z + h U_z + c_z)
        n = tanh(x W_n + b_n + r ⊙ (h U_n + c_n))        h' = (1 - z) ⊙ n + z ⊙ h

    `params` holds `input_weights` W `[F, 3H]`, `hidden_weights` U `[H, 3H]`, `input_bias` b `[3H]`
    and `hidden_bias` c `[3H]`, each in the order r, z, n.
    """
    h = h.astype(x.dtype)
    from_input = dense(x, params["input_weights"], params["input_bias"])
    _, z, n = gru_gates(from_input, dense(h, params["hidden_weights"], params["hidden_bias"]))
    return gru_interpolate(z, n, h)


@partial(jax.jit, static_argnames=("reverse", "fast"))
@check(_GRU, "B T F: float", "B H", mask="B T: bool")
def gru(
    params: CellParams,
    xs: Array,
    h: Array | None = None,
    *,
    mask: Array | None = None,
    reverse: bool = False,
    fast: bool = False,
) -> tuple[Array, Array]:
    """Run `gru_step` along `xs`, `[B, T, F]`, from `h` or zeros. Return `[B, T, H]` and the last state.

    Where `mask`, `[B, T]`, is False, the state stays and the output is 0. `fast` allows kernels, which may
    round differently.
    """
    h = first_state(params, xs, h)
    if fast:
        return _by_kernels(params, xs, h, mask, reverse)
    return recur(emitting_state(partial(gru_step, params)), h, xs, mask=mask, reverse=reverse)


@partial(jax.jit, static_argnames="reverse")
@check(_GRU, ("V F: float", "B T: int"), "B H", mask="B T: bool")
def gru_of_lookup(
    params: CellParams, lookup: Lookup, h: Array, *, mask: Array | None, reverse: bool
) -> tuple[Array, Array]:
    """`gru(params, embed(*lookup), h, fast=True)`. A CPU does the input product once per table row."""
    return _by_kernels(params, lookup, h.astype(lookup.table.dtype), mask, reverse)


def _by_kernels(
    params: CellParams, xs: Array | Lookup, h: Array, mask: Array | None, reverse: bool
) -> tuple[Array, Array]:
    on_cpu = Kernel("gru_scan", partial(gru_scan, params, reverse))
    return recur_by_kernels(emitting_state(partial(gru_step, params)), h, xs, mask, reverse, on_cpu)
