"""`funcnet doctor`: the source systems' parity cases in float32 on a device, against float64 on the CPU."""

import dataclasses
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from funcnet import layers, ops, optim
from funcnet.ops.kernels import trial
from funcnet.ops.kernels.cpu.library import compiler, library_of
from funcnet.ops.kernels.dispatch import kernels_are_on
from funcnet.runtime import devices
from funcnet.runtime.versions import versions
from funcnet.util.types import PyTree

# Of the largest expected value. Right float32 results stay below a tenth of it, and TF32 ones do not pass.
TOLERANCE = 1e-4

Case = tuple[Callable[..., object], tuple[PyTree, ...]]


@dataclasses.dataclass(frozen=True)
class Parity:
    name: str
    forward: float
    backward: float

    @property
    def agrees(self) -> bool:
        return self.forward <= TOLERANCE and self.backward <= TOLERANCE  # False for NaN


def describe_machine() -> list[str]:
    found = [devices.select(name) for name in ("auto", "cpu")]
    return [
        "Versions: " + ", ".join(f"{name} {version}" for name, version in versions().items()),
        "Devices: " + ", ".join(dict.fromkeys(map(devices.describe, found))),
    ]


def describe_kernels() -> list[str]:
    """What kernels need, and the verdict of each trial so far."""
    if not kernels_are_on():
        return ["Kernels: off, by FUNCNET_KERNELS"]
    built = f"built by {compiler()}" if compiler() else "none, for want of a C++ compiler such as g++"
    if compiler() and not library_of("graves.cc", "step").load():
        built = f"none, as {compiler()} cannot build them"
    found = [
        f"  {kernel}, on the {card}: {'used' if used else 'not used'}, as {reason}"
        for kernel, card, used, reason in trial.verdicts()
    ]
    return [f"Native kernels for the CPU: {built}", f"Trials on a GPU: {len(found) or 'none so far'}", *found]


def check_parity(device: jax.Device) -> Iterator[Parity]:
    """Each case's largest error, relative to the largest value of the array that it is in."""
    for name, case in _cases().items():
        with jax.default_matmul_precision("highest"):
            actual = _both_ways(case, device, np.float32)
            with jax.enable_x64(True):
                expected = _both_ways(case, devices.select("cpu")[0], np.float64)
        yield Parity(name, *map(_largest_error, actual, expected))


def _both_ways(case: Case, device: jax.Device, dtype: DTypeLike) -> tuple[PyTree, PyTree]:
    function, inputs = case

    def run(*inputs: PyTree) -> tuple[PyTree, PyTree]:
        outputs, pull_back = jax.vjp(function, *inputs)
        rng = np.random.default_rng(1)
        signal = jax.tree.map(
            lambda y: np.asarray(rng.normal(size=y.shape), np.float32).astype(y.dtype), outputs
        )
        return outputs, pull_back(signal)

    return jax.device_get(
        jax.jit(run)(*jax.device_put(jax.tree.map(lambda x: x.astype(dtype), inputs), device))
    )


def _largest_error(actual: PyTree, expected: PyTree) -> float:
    errors = jax.tree.map(lambda a, b: np.abs(a - b).max() / (np.abs(b).max() or 1), actual, expected)
    return float(np.max(jax.tree.leaves(errors)))


def _cases() -> dict[str, Case]:
    rng = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
        return rng.normal(0, scale, shape).astype(np.float32)

    def of_layer(layer: layers.Layer, x: np.ndarray) -> Case:
        shapes, state = jax.eval_shape(lambda: layer.init(jax.random.key(0), x))
        params = jax.tree.map(lambda spec: normal(*spec.shape, scale=0.2), shapes)
        return lambda params, x: layer.apply(params, state, x)[0], (params, x)

    def softmax_layer(weights: Array, bias: Array, x: Array) -> tuple[Array, Array]:
        p, _ = layers.SoftmaxOutput(127).apply({"weights": weights, "bias": bias}, {}, x)
        return p, ops.cross_entropy_of_probabilities(p, np.arange(400) % 127, reduction="sum")

    def three_runs(params: dict[str, Array], runs: Array, fast: bool) -> list[Array]:
        h, outputs = None, []
        for xs in runs:
            ys, h = ops.gru(params, xs, h, fast=fast)
            outputs.append(ys)
        return outputs

    def graves(weights: Array, gradients: Array) -> tuple[Array, ...]:
        optimizer = optim.graves_rmsprop(5e-4, decay=0.5, momentum=0.5, weight_decay=0.5)

        def step(carried: tuple[Array, PyTree], gradient: Array) -> tuple[tuple[Array, PyTree], None]:
            updates, state = optimizer.update(gradient, carried[1], carried[0])
            return (carried[0] + updates, state), None

        weights, state = jax.lax.scan(step, (weights, optimizer.init(weights)), gradients)[0]
        return weights, state.mean_square, state.mean, state.delta

    def pools(x: Array) -> tuple[Array, list[Array]]:
        averages = [ops.average_pool(x, 3, stride=2, padding=1, count_padding=both) for both in (False, True)]
        return ops.max_pool(x, ceil_mode=True), averages

    gru = (of_layer(layers.GRU(32), normal(4, 10, 16))[1][0]["0"], normal(3, 4, 10, 16))
    return {
        "softmax layer 400x250 to 127": (
            softmax_layer,
            (normal(250, 127, scale=(2 / 377) ** 0.5), normal(127), normal(400, 250)),
        ),
        "GRU, three runs": (lambda params, runs: three_runs(params, runs, False), gru),
        "GRU, three runs, by a kernel": (lambda params, runs: three_runs(params, runs, True), gru),
        "Graves RMSProp, 100 steps": (
            graves,
            (normal(10, 10), rng.uniform(-1, 1, (100, 10, 10)).astype("f")),
        ),
        "cross-entropy": (lambda logits: ops.cross_entropy(logits, jnp.arange(64) % 10), (normal(64, 10),)),
        "clamp": (lambda x: ops.clamp(x, -4, 4), (normal(20, 20, scale=4),)),
        "convolution": of_layer(layers.Conv2D(8, 5, flip=True, padding=1), normal(4, 14, 14, 3)),
        "pooling": (pools, (normal(4, 7, 7, 3),)),
        "inception": of_layer(layers.Inception(4, 3, 5, 2, 3, 2), normal(2, 8, 8, 3)),
    }
