"""A trial's own process. It reads a `Contest`, and its last line says whether the kernel won, and why."""

import json
import pickle
import sys
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array

from funcnet.ops.kernels.cuda import cards
from funcnet.ops.kernels.cuda.launching import Module, load
from funcnet.ops.kernels.trial import BEGUN, Contest, Entrant

_ROUNDS, _CALLS = 5, 4


def _both_ways(function: Entrant, arguments: Sequence[np.ndarray]) -> Callable[[], object]:
    """Its results by themselves, as in inference, and then with their gradient."""
    rng = np.random.default_rng(0)
    signal = jax.tree.map(
        lambda y: rng.normal(size=y.shape).astype(y.dtype), jax.eval_shape(function, *arguments)
    )

    def run(arguments: Sequence[Array], signal: Array | list[Array]) -> object:
        return function(*arguments), jax.vjp(function, *arguments)[1](signal)

    given = jax.device_put((arguments, signal), jax.local_devices(backend=cards.PLATFORM)[0])
    program = jax.jit(run, compiler_options=cards.COMPILER_OPTIONS).lower(*given).compile()
    return lambda: program(*given)


def _arrays(run: Callable[[], object]) -> list[np.ndarray]:
    return [np.asarray(array, np.float64) for array in jax.tree.leaves(run())]


def _seconds(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    jax.block_until_ready([run() for _ in range(_CALLS)])
    return time.perf_counter() - began


def judge(module: Module | None, contest: Contest) -> tuple[bool, str]:
    wanted = _arrays(_both_ways(contest.plain, contest.arguments))
    if not all(np.isfinite(array).all() for array in wanted):
        return False, "it cannot be checked, as the plain op is not finite on random numbers"
    rival = _both_ways(contest.rival, contest.arguments)
    jax.block_until_ready(rival())
    print(BEGUN, flush=True)
    if module is not None:
        load(module)
    kernel = _both_ways(contest.kernel, contest.arguments)
    found = _arrays(kernel)
    errors = [np.linalg.norm(x - y) / (np.linalg.norm(y) or 1) for x, y in zip(found, wanted, strict=True)]
    if not (error := np.max(errors)) <= contest.tolerance:
        return False, f"it was wrong, by {error:.1e} of the right result"
    ours, theirs = np.min([(_seconds(kernel), _seconds(rival)) for _ in range(_ROUNDS)], 0)
    # That finds races, and a CUDA graph that replays wrongly. A resumed run needs it too.
    if not all(map(np.array_equal, found, _arrays(kernel))):
        return False, "it gave other results when it was run again"
    if ours > theirs:
        return False, f"it was slower, taking {ours / theirs:.2f} times as long"
    return True, f"it was right to {error:.0e}, and {theirs / ours:.1f} times as fast"


def main() -> None:
    ordinal, module, contest = pickle.load(sys.stdin.buffer)
    jax.config.update("jax_cuda_visible_devices", str(ordinal))
    jax.config.update("jax_traceback_filtering", "off")  # its notice would be an error's last line
    print(json.dumps(judge(module, contest)), flush=True)


if __name__ == "__main__":
    main()
