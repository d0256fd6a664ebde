"""Ways to run `h[t] = a[t] h[t - 1] + b[t]` from zero in PyTorch, on `[batch, time, size]`.

`python -m benchmarks.scans` times each of them in a training step.
"""

import math

import torch
from torch import Tensor


def in_log_space(a: Tensor, b: Tensor) -> Tensor:
    """As in minGRU's paper, which needs `b > 0`. Adding 1 - a to `b` adds 1 to a state that began at 1."""
    lift = 1 + (b / (1 - a)).detach().abs().amax()
    decay = a.log().cumsum(1)
    sums = ((b + lift * (1 - a)).log() - decay).logcumsumexp(1)
    return (decay + sums.logaddexp(lift.log())).exp() - lift


def by_doubling(a: Tensor, b: Tensor) -> Tensor:
    """PyTorch's own associative scan."""
    from torch._higher_order_ops.associative_scan import associative_scan

    def compose(earlier, later):
        return later[0] * earlier[0], later[0] * earlier[1] + later[1]

    return associative_scan(compose, (a, b), 1, combine_mode="generic")[1]


def _loop(a: Tensor, b: Tensor, out: Tensor, reverse: bool, h: Tensor, axis: int = 1) -> None:
    steps = list(zip(a.unbind(axis), b.unbind(axis), out.unbind(axis), strict=True))
    for factor, term, place in reversed(steps) if reverse else steps:
        h = torch.addcmul(term, factor, h, out=place)


def _chunks(a: Tensor, b: Tensor, out: Tensor, reverse: bool, h: Tensor) -> None:
    """About 3 √time calls: what each chunk does to a state, each one's first state, and all states."""
    steps = a.shape[1]
    length = max(1, math.isqrt(steps))
    count = steps // length
    whole, rest = slice(0, count * length), slice(count * length, None)
    if reverse:
        whole, rest = slice(steps - count * length, None), slice(0, steps - count * length)
    factors, terms, places = (x[:, whole].unflatten(1, (count, length)) for x in (a, b, out))
    sums, pairs = (
        h.new_zeros(len(h), count, h.shape[1]),
        list(zip(factors.unbind(2), terms.unbind(2), strict=True)),
    )
    for factor, term in reversed(pairs) if reverse else pairs:
        torch.addcmul(term, factor, sums, out=sums)
    _loop(factors.prod(2), sums, sums, reverse, h)
    firsts = torch.cat([sums[:, 1:], h[:, None]] if reverse else [h[:, None], sums[:, :-1]], 1)
    _loop(factors, terms, places, reverse, firsts, 2)
    _loop(a[:, rest], b[:, rest], out[:, rest], reverse, sums[:, 0 if reverse else -1])


def _with_own_gradient(name: str, fill):
    """The gradient is the reverse scan. As custom ops, the loops stay out of `torch.compile`'s graph."""

    @torch.library.custom_op(f"benchmarks::{name}", mutates_args=())
    def forward(a: Tensor, b: Tensor) -> Tensor:
        fill(a, b, hs := b.new_empty(b.shape), False, torch.zeros_like(b[:, 0]))
        return hs

    @torch.library.custom_op(f"benchmarks::{name}_back", mutates_args=())
    def backward(a: Tensor, d_hs: Tensor) -> Tensor:
        d_b = d_hs.new_empty(d_hs.shape)
        d_b[:, -1] = d_hs[:, -1]
        fill(a[:, 1:], d_hs[:, :-1], d_b[:, :-1], True, d_b[:, -1])
        return d_b

    def gradients(context, d_hs):
        a, hs = context.saved_tensors
        d_b = backward(a, d_hs)
        return d_b * torch.nn.functional.pad(hs[:, :-1], (0, 0, 1, 0)), d_b

    for op in (forward, backward):
        op.register_fake(lambda _, x: x.new_empty(x.shape))
    forward.register_autograd(
        gradients, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0], output)
    )
    return forward


SCANS = {
    "loop": _with_own_gradient("loop", _loop),
    "chunks": _with_own_gradient("chunks", _chunks),
    "log_space": in_log_space,
    "associative": by_doubling,
}
fastest = SCANS["chunks"]
