"""Elman, Jordan and LSTM cells.

As for the GRU, `params` holds `input_weights` W, `hidden_weights` U, `input_bias` b and `hidden_bias` c.
The whole-sequence forms take `[B, T, F]`, and return `[B, T, H]` with the last state. Where `mask`,
`[B, T]`, is False, the state stays and the output is 0.
"""

from collections.abc import Callable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from funcnet.ops.activations import ActivationLike, as_activation
from funcnet.ops.arithmetic import dense
from funcnet.ops.checks import check
from funcnet.ops.jitting import jit_if_constant
from funcnet.ops.kernels.dispatch import Kernel
from funcnet.ops.kernels.recurrent.lstm import lstm_scan
from funcnet.ops.lookup import Lookup
from funcnet.ops.recurrence import recur, recur_by_kernels

CellParams = Mapping[str, Array]
LSTMState = tuple[Array, Array]  # the output and the memory


def cell_shapes(width: str, state: str = "H") -> dict[str, str]:
    """The spec of a cell's parameters, for `check`."""
    return {
        "hidden_weights": f"{state} {width}",
        "input_weights": f"F {width}",
        "input_bias": width,
        "hidden_bias": width,
    }


_ELMAN, _LSTM = cell_shapes("H"), cell_shapes("4*H")
_JORDAN = cell_shapes("M") | {"output_weights": "M H", "output_bias": "H"}


def _drive(params: CellParams, h: Array, x: Array) -> Array:
    """`x W + b + h U + c`."""
    from_state = dense(h.astype(x.dtype), params["hidden_weights"], params["hidden_bias"])
    return dense(x, params["input_weights"], params["input_bias"]) + from_state


def first_state(params: CellParams, xs: Array, given: Array | None) -> Array:
    shape = (xs.shape[0], params["hidden_weights"].shape[0])
    return jnp.zeros(shape, xs.dtype) if given is None else given.astype(xs.dtype)


def emitting_state(step: Callable[[Array, Array], Array]) -> Callable[[Array, Array], tuple[Array, Array]]:
    """A step for `recur`, from one whose state is its output."""

    def advance(state: Array, x: Array) -> tuple[Array, Array]:
        state = step(state, x)
        return state, state

    return advance


@jit_if_constant("activation")
@check(_ELMAN, "... H", "... F: float")
def elman_step(params: CellParams, h: Array, x: Array, *, activation: ActivationLike = "tanh") -> Array:
    """The simple recurrent cell: `h' = activation(x W + b + h U + c)`, with W `[F, H]` and U `[H, H]`.

    `activation` is a name or a function of an array.
    """
    return as_activation(activation)(_drive(params, h, x))


@jit_if_constant("activation", "reverse", "fast")
@check(_ELMAN, "B T F: float", "B H")
def elman(
    params: CellParams,
    xs: Array,
    h: Array | None = None,
    *,
    activation: ActivationLike = "tanh",
    mask: Array | None = None,
    reverse: bool = False,
    fast: bool = False,
) -> tuple[Array, Array]:
    """Run `elman_step` along `xs`, from `h` or zeros. `fast` allows kernels, as in `recur`."""
    step = emitting_state(partial(elman_step, params, activation=activation))
    return recur(step, first_state(params, xs, h), xs, mask=mask, reverse=reverse, fast=fast)


@jit_if_constant("activation", "output_activation")
@check(_JORDAN, "... H", "... F: float")
def jordan_step(
    params: CellParams,
    y: Array,
    x: Array,
    *,
    activation: ActivationLike = "tanh",
    output_activation: ActivationLike = "tanh",
) -> Array:
    """A cell that feeds back its output: `y' = output_activation(activation(x W + b + y U + c) V + d)`.

    W is `[F, M]` and U `[H, M]`. `params` also holds `output_weights` V `[M, H]` and `output_bias` d.
    Each activation is a name or a function of an array.
    """
    hidden = as_activation(activation)(_drive(params, y, x))
    output = dense(hidden, params["output_weights"], params["output_bias"])
    return as_activation(output_activation, "output_activation")(output)


@jit_if_constant("activation", "output_activation", "reverse")
@check(_JORDAN, "B T F: float", "B H")
def jordan(
    params: CellParams,
    xs: Array,
    y: Array | None = None,
    *,
    activation: ActivationLike = "tanh",
    output_activation: ActivationLike = "tanh",
    mask: Array | None = None,
    reverse: bool = False,
) -> tuple[Array, Array]:
    """Run `jordan_step` along `xs`, from `y` or zeros."""
    step = partial(jordan_step, params, activation=activation, output_activation=output_activation)
    return recur(emitting_state(step), first_state(params, xs, y), xs, mask=mask, reverse=reverse)


@jax.jit
@check(_LSTM, ("... H", "... H"), "... F: float")
def lstm_step(params: CellParams, state: LSTMState, x: Array) -> LSTMState:
    """Advance `state`, the output h and the memory m, as in cuDNN and PyTorch.

    i, f, g, o = x W + b + h U + c, in four blocks
    m' = σ(f) ⊙ m + σ(i) ⊙ tanh(g)        h' = σ(o) ⊙ tanh(m')
    """
    h, memory = state
    i, f, g, o = jnp.split(_drive(params, h, x), 4, -1)
    memory = jax.nn.sigmoid(f) * memory.astype(x.dtype) + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(memory), memory


@partial(jax.jit, static_argnames=("reverse", "fast"))
@check(_LSTM, "B T F: float", ("B H", "B H"), mask="B T: bool")
def lstm(
    params: CellParams,
    xs: Array,
    state: LSTMState | None = None,
    *,
    mask: Array | None = None,
    reverse: bool = False,
    fast: bool = False,
) -> tuple[Array, LSTMState]:
    """Run `lstm_step` along `xs`, from `state` or zeros. `fast` allows kernels, as in `recur`."""
    h, memory = state or (None, None)
    first = first_state(params, xs, h), first_state(params, xs, memory)
    if fast:
        return _lstm_by_kernels(params, xs, first, mask, reverse)
    return recur(partial(_lstm_emitting, params), first, xs, mask=mask, reverse=reverse)


@partial(jax.jit, static_argnames="reverse")
@check(_LSTM, ("V F: float", "B T: int"), ("B H", "B H"), mask="B T: bool")
def lstm_of_lookup(
    params: CellParams, lookup: Lookup, state: LSTMState, *, mask: Array | None, reverse: bool
) -> tuple[Array, LSTMState]:
    """`lstm(params, embed(*lookup), state, fast=True)`. A CPU does the input product once per table row."""
    return _lstm_by_kernels(params, lookup, state, mask, reverse)


def _lstm_emitting(params: CellParams, state: LSTMState, x: Array) -> tuple[LSTMState, Array]:
    state = lstm_step(params, state, x)
    return state, state[0]


def _lstm_by_kernels(
    params: CellParams, xs: Array | Lookup, state: LSTMState, mask: Array | None, reverse: bool
) -> tuple[Array, LSTMState]:
    on_cpu = Kernel("lstm_scan", partial(lstm_scan, params, reverse))
    return recur_by_kernels(partial(_lstm_emitting, params), state, xs, mask, reverse, on_cpu)
