"""Cells as users write them, and a way to compare a layer's kernels with its plain scan."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from funcnet import layers, ops
from funcnet.layers import Masked
from funcnet.ops.kernels.dispatch import kernels_taken
from funcnet.runtime import devices
from tests.support import normal


@dataclasses.dataclass(frozen=True)
class Own(layers.Recurrent):
    """`rule(params, carry, x, context)` is its step. `shapes` are in terms of F features and H units."""

    rule: Callable = None
    shapes: tuple = ()
    carried: int = 1

    def cell_params(self, key, features, dtype):
        sizes = {"F": features, "H": self.size, "2H": 2 * self.size, "3H": 3 * self.size}
        sizes["F+H"] = features + self.size
        shapes = {name: [sizes[size] for size in shape.split()] for name, shape in self.shapes}
        return {name: jnp.zeros(shape, dtype) for name, shape in shapes.items()}

    def cell_carry(self, params, batch_size, dtype, context):
        zeros = jnp.zeros((batch_size, self.size), dtype)
        return zeros if self.carried == 1 else (zeros,) * self.carried

    def step(self, params, carry, x, context):
        after = self.rule(params, carry, x, context)
        return after if isinstance(after, tuple) else (after, after)


def own(carried=1, **shapes):
    return lambda rule: lambda size, **more: Own(size, rule, tuple(shapes.items()), carried, **more)


@own(w="F+H H")
def joined(p, h, x, _):
    return jnp.tanh(ops.dense(jnp.concatenate([x, h], -1), p["w"]))


@own(wz="F H", wn="F H", uz="H H", un="H H", b="H", rate="")
def light_gru(p, h, x, _):
    z = jax.nn.sigmoid(x @ p["wz"] + h @ p["uz"] + p["b"][None])
    n = jax.nn.relu(x @ p["wn"] + jnp.einsum("bh,gh->bg", h, p["un"]))
    return z * h + (1 - z) * n * jnp.exp(p["rate"])


@own(2, w="F 3H", u="H 3H", peep="H")
def peephole(p, carry, x, _):
    """It multiplies its second state, and puts out neither."""
    (memory, h), size = carry, len(p["peep"])
    gates = ops.dense(x, p["w"]) + ops.dense(h, p["u"])
    f = jax.nn.sigmoid(gates[:, :size] + p["peep"][None] * memory)
    memory = f * memory + (1 - f) * jax.nn.elu(gates[:, size : 2 * size])
    h = jax.nn.hard_sigmoid(gates[:, 2 * size :]) * jnp.clip(memory, -0.7, 0.7)
    return (memory, h), jax.nn.softplus(h) + jnp.where(memory > 0, memory**2, ops.gelu(h))


@own(w="F H", u="H H")
def variational(p, h, x, context):
    dropped = layers.Dropout(0.3).apply({}, {}, h, context=context)[0]
    return jnp.tanh(ops.dense(x, p["w"]) + ops.dense(dropped, p["u"]))


@own(w="F 2H")
def min_gru(p, h, x, _):
    z, n = jnp.split(ops.dense(x, p["w"]), 2, -1)
    return h + jax.nn.sigmoid(z) * (n - h)


@jax.custom_vjp
def spike(v):
    return (v > 0).astype(v.dtype)


spike.defvjp(lambda v: (spike(v), v), lambda v, d: (d / (1 + jnp.abs(v)) ** 2,))


@own(w="F H", u="H H")
def spiking(p, v, x, _):
    """Its gradient is its own rule's, and not its arithmetic's."""
    return 0.5 * v + ops.dense(x, p["w"]) + ops.dense(spike(v - 0.3), p["u"]) - 0.2 * spike(v - 0.6)


@own(w="F H", u="H H")
def normalised(p, h, x, _):
    drive = ops.dense(x, p["w"]) + ops.dense(h, p["u"])
    return jnp.tanh(drive - drive.mean(1, keepdims=True))


@own(w="F 2H", ur="H H", un="H H")
def reset_first(p, h, x, _):
    r, n = jnp.split(ops.dense(x, p["w"]), 2, -1)
    return jnp.tanh(n + ops.dense(jax.nn.sigmoid(r + ops.dense(h, p["ur"])) * h, p["un"]))


@own(w="F H", u="H H")
def shifted(p, h, x, _):
    return jnp.tanh(ops.dense(x, p["w"]) + ops.dense(h, p["u"]) + 0.5 * jnp.roll(h, 1, 1))


@own(w="F H", u="H H")
def rounded(p, h, x, _):
    return jnp.tanh(ops.dense(x, p["w"]) + ops.dense(h, p["u"])).astype(jnp.bfloat16).astype(h.dtype)


ELEMENTWISE = {"gru": layers.GRU, "lstm": layers.LSTM, "elman": layers.Elman, "joined": joined}
ELEMENTWISE |= {"light_gru": light_gru, "peephole": peephole, "variational": variational}
ELEMENTWISE |= {"min_gru": min_gru, "spiking": spiking}
OTHERS = {"jordan": layers.Jordan, "normalised": normalised, "reset_first": reset_first, "shifted": shifted}


def weights_for(layer, x, dtype="float32"):
    shapes, seeds = jax.eval_shape(lambda: layer.init(jax.random.key(0), x)[0]), iter(range(1, 99))
    scale = 0.7 / np.sqrt(layer.size) if hasattr(layer, "size") else 0.2
    return jax.tree.map(lambda like: np.asarray(scale * normal(next(seeds), *like.shape), dtype), shapes)


def both_ways(layer, rows=3, steps=6, masked=True, carried=False, dtype="float32"):
    """For `fast`, the layer's outputs and their gradient; and the names of the kernels that it takes."""
    x = normal(0, rows, steps, 5).astype(dtype)
    params, mask = weights_for(layer, x, dtype), normal(1, rows, steps) > -0.6
    mask[0] = rows == 1
    carry = layer.with_carry(params, {}, rows)["carry"] if carried else {}
    carry = jax.tree.map(lambda like: normal(2, *like.shape).astype(dtype), carry)

    def apply(fast, params, x, carry):
        x = Masked(jnp.where(mask[..., None], x, jnp.nan), mask) if masked else x
        y, state = layer.apply(params, {"carry": carry}, x, fast=fast, train=True, key=jax.random.key(0))
        return layers.unmask(y)[0], state["carry"]

    def run(fast, *arguments):
        results, pull_back = jax.vjp(lambda *arguments: apply(fast, *arguments), *arguments)
        signal = jax.tree.map(lambda y: normal(3, *y.shape).astype(y.dtype), results)
        return apply(fast, *arguments), results, pull_back(signal)

    program = jax.jit(run, static_argnums=0)
    traced = program.trace(True, params, x, carry).jaxpr
    platform = devices.platform_of(jax.config.values["jax_default_device"] or jax.devices()[0])
    names = {name for found in kernels_taken(traced, platform).values() for name in found}
    return program(True, params, x, carry), program(False, params, x, carry), names


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, d: (jnp.clip(d, -0.1, 0.1),))


@own(w="F H", u="H H")
def clipped_state(p, h, x, _):
    h = clipped(h)
    return jnp.tanh(x @ p["w"] + h @ p["u"]) + 0.5 * h


@own(w="F H", u="H H")
def clipped_weights(p, h, x, _):
    return jnp.tanh(x @ p["w"] + h @ clipped(p["u"]))


@own(w="F H", u="H H")
def clipped_output(p, h, x, _):
    return clipped(jnp.tanh(clipped(x @ p["w"]) + h @ p["u"]) + 0.5 * h)
