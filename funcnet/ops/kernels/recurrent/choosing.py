"""Which kernels suit a recurrence."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cache, partial

import jax
from jax import Array

from funcnet.ops.kernels.cuda import cards
from funcnet.ops.kernels.dispatch import Kernel, Kernels
from funcnet.ops.kernels.recurrent import native, scan
from funcnet.ops.kernels.recurrent.cell import Cell, Engine, Step, UnsuitedError
from funcnet.ops.kernels.recurrent.persistent import persistent
from funcnet.ops.lookup import Lookup
from funcnet.util.types import PyTree

_SHORTEST = 4  # steps; for fewer, a generated kernel's loading of the weights does not pay


def kernels_for(
    step: Step,
    embedded: Callable[[Array | Lookup, Array | None], Array],
    carry: PyTree,
    xs: Array | Lookup,
    reverse: bool,
    on_cpu: Kernel | None = None,
) -> Kernels:
    """Each takes `(carry, xs, mask)`, where `embedded(xs, mask)` is the input of the `step`."""
    rows, steps = jax.tree.leaves(xs)[-1].shape[:2]

    @cache
    def cell(projected: bool = False) -> Cell:
        like = jax.eval_shape(embedded, xs, None)
        return Cell(step, carry, jax.ShapeDtypeStruct((rows, *like.shape[2:]), like.dtype), projected)

    def by(
        cell: Cell, engine: Engine, axis: int, carry: PyTree, xs: Array | Lookup, mask: Array | None
    ) -> tuple[Array, PyTree]:
        return cell.recur(engine, axis, carry, embedded(xs, mask), mask)

    def on_a_card() -> Kernel:
        engine, trial = persistent(cell().core, cards.local_cards(), steps, reverse)
        return Kernel("persistent", partial(by, cell(), engine, 1), trial.passes, foreign=True)

    def natively() -> Kernel:
        engine, library = native.native(cell(True).core, cell(True).features, reverse, isinstance(xs, Lookup))

        def recur(carry: PyTree, xs: Array | Lookup, mask: Array | None) -> tuple[Array, PyTree]:
            own = partial(engine, lookup=xs) if isinstance(xs, Lookup) else engine
            return by(cell(True), own, 1, carry, xs, mask)

        return library.as_kernel("native", recur)

    def unrolled() -> Kernel:
        engine = partial(scan.scan, scan.Loop(steps, reverse, scan.UNROLL))
        return Kernel("unrolled_scan", partial(by, cell(), engine, 0))

    def candidates(platform: str) -> Iterator[Callable[[], Kernel]]:
        if platform == "cuda" and steps >= _SHORTEST and cards.local_cards():
            yield on_a_card
        if platform != "cpu" and steps > 1:
            yield unrolled
        if platform == "cpu" and steps >= _SHORTEST and native.may_suit(carry):
            yield natively
        if platform == "cpu" and on_cpu is not None:
            yield lambda: on_cpu

    def kernels(platform: str) -> Iterator[Kernel]:
        if not rows:
            return
        for candidate in candidates(platform):
            with contextlib.suppress(UnsuitedError):
                yield candidate()

    return kernels
