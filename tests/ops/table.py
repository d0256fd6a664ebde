"""A row for every exported op: a call, its float inputs, and the same mathematics in float64 NumPy."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from funcnet import ops
from tests import reference as ref
from tests.support import normal


@dataclass
class Row:
    call: object
    inputs: tuple
    oracle: object
    wide: bool = False  # the result is at least float32
    any_dtype: bool = False  # it takes booleans, so there is no wrong dtype
    misfit: tuple | None = None  # inputs of a wrong shape; by default, the first with two more axes
    any_shape: bool = False


def n(*shape):
    return normal(math.prod(shape) + len(shape), *shape, dtype=float)


def cell(gates):
    return ref.gru_params(0, 2, 4, float, gates)


X, Y, IMAGE, SEQUENCE = n(3, 4), n(4, 3).T, n(2, 5, 4, 2), n(3, 5, 2)
IDS, P, Q = np.array([2, 0, 3]), ref.softmax(X), ref.softmax(Y)
MASK, KEY = np.arange(5) < np.array([[5], [2], [1]]), jax.random.key(0)
JORDAN = cell(1) | {"output_weights": n(4, 4), "output_bias": n(4)}
WEIGHTS = np.array([1, 2, 0.5, 3])
QUERIES, KEYS = n(3, 2, 4, 2), np.arange(5) < np.array([[5], [3], [0]])
CHAIN, TAGS = {"transitions": n(2, 2), "first": n(2), "last": n(3)[1:]}, (n(3, 4) > 0).astype(int)
GAPS = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
HIDE = partial(ops.spec_augment, KEY, bands=1, band_masks=1, steps=2, time_fraction=0.3)
ERF = np.vectorize(math.erf)


def gates(a, b):
    r, z = np.split(ref.sigmoid(a + b)[:, :4], 2, 1)
    return r, z, np.tanh(a[:, 4:] + r * b[:, 4:])


def by_column(x):
    return np.concatenate([x[b, :, :, c].ravel("F") for b in range(len(x)) for c in range(x.shape[-1])])


def from_columns(vector):
    return np.stack([block.reshape((5, 4, 2), order="F") for block in np.split(vector, 2)])


def bce(p, y):
    return -(y * np.log(p) + (1 - y) * np.log(1 - p)).mean()


def spread(x, kernel, stride):
    """A whole transposed convolution: each pixel adds a copy of the kernel."""
    (rows, height, width, _), (high, broad, _, outputs) = x.shape, kernel.shape
    y = np.zeros((rows, (height - 1) * stride + high, (width - 1) * stride + broad, outputs))
    for i, j in np.ndindex(height, width):
        y[:, i * stride :, j * stride :][:, :high, :broad] += np.einsum("bc,uvco->buvo", x[:, i, j], kernel)
    return y


def interpolated(x, axis, factor):
    centres = np.arange(x.shape[axis])
    places = (np.arange(len(centres) * factor) + 0.5) / factor - 0.5
    return np.apply_along_axis(lambda values: np.interp(places, centres, values), axis, x)


def linear(a, b, h):
    steps = [h := np.where(MASK[:, [t]], a[:, t] * h + b[:, t], h) for t in range(b.shape[1])]
    return np.stack(steps, 1) * MASK[..., None], h


def power(x):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (5, 0)]), 6, 1)[:, ::2]
    return np.abs(np.fft.rfft(frames * np.hanning(7)[:6])) ** 2


def mixture(logits, means, logs, y):
    each = np.exp(-(((y[:, None] - means) / np.exp(logs)) ** 2) / 2 - logs) / (2 * np.pi) ** 0.5
    return -np.log((ref.softmax(logits) * each.prod(-1)).sum(-1)).mean()


ACTIVATIONS = {
    "identity": lambda x: x,
    "sigmoid": ref.sigmoid,
    "tanh": np.tanh,
    "lecun_tanh": lambda x: 1.7159 * np.tanh(2 * x / 3),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "absolute": np.abs,
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "gelu": lambda x: x * (1 + ERF(x / 2**0.5)) / 2,
    "silu": lambda x: x * ref.sigmoid(x),
}

# Each initialiser's bound, if uniform, or deviation, for n inputs and m outputs.
INITIALIZERS = {
    "lecun_uniform": lambda n, m: (3 / n) ** 0.5,
    "glorot_uniform": lambda n, m: (6 / (n + m)) ** 0.5,
    "he_uniform": lambda n, m: (6 / n) ** 0.5,
    "glorot_normal": lambda n, m: (2 / (n + m)) ** 0.5,
    "he_normal": lambda n, m: (2 / n) ** 0.5,
    "orthogonal": lambda n, m: n**-0.5,
    "gaussian": lambda n, m: 1,
    "zeros": lambda n, m: 0,
}

# fmt: off
OPS = {name: Row(getattr(ops, name), (X,), oracle, any_shape=True) for name, oracle in ACTIVATIONS.items()} | {
    "add_mul": Row(ops.add_mul, (X, Y, n()), lambda a, b, v: a + v * b),
    "mul": Row(ops.mul, (X, n()), lambda x, v: v * x, misfit=(X, X)),
    "dot": Row(partial(ops.dot, transpose_y=True), (X, n(2, 4)), lambda x, y: x @ y.T, misfit=(X, n(2, 3))),
    "norm2": Row(ops.norm2, (X,), lambda x: (x * x).sum(), any_shape=True),
    "clamp": Row(ops.clamp, (X, np.array(-0.5), np.array(0.5)), np.clip, misfit=(X, X, X)),
    "dense": Row(ops.dense, (X, n(4, 2), n(2)), lambda x, w, b: x @ w + b),
    "softmax": Row(lambda x, t: ops.softmax(x, None, temperature=t), (X, np.array(0.7)),
                   lambda x, t: ref.softmax(x / t, None), misfit=(X, X)),
    "log_softmax": Row(lambda x, t: ops.log_softmax(x, temperature=t), (X, np.array(0.7)),
                       lambda x, t: np.log(ref.softmax(x / t)), misfit=(X, X)),
    "embed": Row(lambda table: ops.embed(table, IDS), (n(4, 2),), lambda table: table[IDS]),
    "dropout": Row(lambda x: ops.dropout(KEY, x, 0.25), (X,),
                   lambda x: x * (np.asarray(ops.dropout(KEY, np.ones((3, 4), "f"), 0.25)) > 0) / 0.75,
                   misfit=(n(),)),
    "cross_entropy": Row(lambda x: ops.cross_entropy(x, IDS, label_smoothing=0.2, class_weights=WEIGHTS), (X,),
                         lambda x: -(WEIGHTS * (0.8 * np.eye(4)[IDS] + 0.05) * np.log(ref.softmax(x))).sum() / 3,
                         wide=True),
    "cross_entropy_of_probabilities": Row(ops.cross_entropy_of_probabilities, (P, Q),
                                          lambda p, y: -(y * np.log(p)).sum() / 3, wide=True),
    "cross_entropy_signal": Row(ops.cross_entropy_signal, (P, Q), lambda p, y: (p - y) / 3, wide=True),
    "binary_cross_entropy": Row(ops.binary_cross_entropy, (X, Q), lambda x, y: bce(ref.sigmoid(x), y), wide=True),
    "binary_cross_entropy_of_probabilities": Row(ops.binary_cross_entropy_of_probabilities, (P, Q), bce, wide=True),
    "squared_error": Row(ops.squared_error, (X, P), lambda x, y: ((x - y) ** 2).mean() / 2, wide=True),
    "huber_loss": Row(partial(ops.huber_loss, delta=0.5), (X, P),
                 lambda x, y: np.where(abs(x - y) < 0.5, (x - y) ** 2 / 2, 0.5 * (abs(x - y) - 0.25)).mean(),
                 wide=True),
    "quantile_loss": Row(partial(ops.quantile_loss, quantiles=WEIGHTS / 4), (X, n(3)),
                         lambda x, y: np.maximum(*[(y[:, None] - x) * (WEIGHTS / 4 - k) for k in (0, 1)]).mean(),
                         wide=True),
    "scan": Row(lambda init, xs: ops.scan(lambda s, x: ops.mul(s, 0.5) + x, init, xs), (n(4), X),
                lambda s, xs: np.stack([s := s / 2 + x for x in xs]), misfit=(n(4), n())),
    "recur": Row(lambda h, xs: ops.recur(lambda h, x: (ops.tanh(h) + x, h), h, xs, mask=MASK)[1], (n(3, 2), SEQUENCE),
                 lambda h, xs: [h := np.where(MASK[:, [t]], np.tanh(h) + xs[:, t], h) for t in range(5)][-1],
                 misfit=(n(3, 2), n(3, 4, 2))),
    "gru_gates": Row(ops.gru_gates, (n(3, 6), n(6, 3).T[::-1]), gates),
    "gru_interpolate": Row(ops.gru_interpolate, (P, X, Q), lambda z, n, h: (1 - z) * n + z * h),
    "gru_step": Row(ops.gru_step, (cell(3), X, n(3, 2)), ref.gru_step),
    "gru": Row(partial(ops.gru, mask=MASK), (cell(3), SEQUENCE, X), partial(ref.gru, mask=MASK)),
    "elman_step": Row(ops.elman_step, (cell(1), X, n(3, 2)), ref.elman_step),
    "elman": Row(ops.elman, (cell(1), SEQUENCE, X), partial(ref.unroll, ref.elman_step)),
    "jordan_step": Row(ops.jordan_step, (JORDAN, X, n(3, 2)), ref.jordan_step),
    "jordan": Row(ops.jordan, (JORDAN, SEQUENCE, X), partial(ref.unroll, ref.jordan_step)),
    "lstm_step": Row(ops.lstm_step, (cell(4), (X, P), n(3, 2)), ref.lstm_step),
    "lstm": Row(ops.lstm, (cell(4), SEQUENCE, (X, P)), partial(ref.unroll, ref.lstm_step)),
    "conv2d": Row(partial(ops.conv2d, stride=2, padding=1, dilation=2, groups=2, flip=True),
                  (IMAGE, n(2, 3, 1, 4), n(4)), lambda x, k, b: ref.conv2d(x, k[::-1, ::-1], b, 2, 1, 2, 2)),
    "conv1d": Row(partial(ops.conv1d, padding="same"), (SEQUENCE, n(4, 2, 3), n(3)),
                  lambda x, k, b: ref.conv2d(x[:, None], k[None], b, pad=((0, 0), (1, 2)))[:, 0]),
    "conv_transpose2d": Row(partial(ops.conv_transpose2d, stride=2), (n(1, 3, 2, 2), n(4, 2, 2, 1), n(1)),
                            lambda x, k, b: spread(x, k, 2)[:, 1:-1] + b),
    "conv_transpose1d": Row(partial(ops.conv_transpose1d, stride=3, padding=1), (SEQUENCE, n(4, 2, 3), n(3)),
                            lambda x, k, b: spread(x[:, None], k[None], 3)[:, 0, 1:-1] + b),
    "upsample": Row(lambda x: [ops.upsample(x, (2, 3), method=how) for how in ("nearest", "linear")], (n(1, 3, 2, 2),),
                    lambda x: [x.repeat(2, 1).repeat(3, 2), interpolated(interpolated(x, 1, 2), 2, 3)]),
    "group_norm": Row(partial(ops.group_norm, groups=2), (n(2, 3, 4), n(4), WEIGHTS),
                      lambda x, s, b: ref.standardise(x.reshape(2, 3, 2, 2), (1, 3)).reshape(x.shape) * s + b),
    "mixture_density_loss": Row(ops.mixture_density_loss, (X, n(3, 4, 2), n(2, 3, 4).reshape(3, 4, 2)[::-1] / 2, n(3, 2)),
                                mixture, wide=True),
    "max_pool": Row(partial(ops.max_pool, window=3, stride=2, padding=1), (IMAGE,),
                    lambda x: ref.pool(np.max, x, 3, 2, 1)),
    "average_pool": Row(lambda x: [ops.average_pool(x, 3, stride=2, padding=1, count_padding=c) for c in (False, True)],
                        (IMAGE,), lambda x: [ref.pool(np.mean, x, 3, 2, 1), ref.pool(np.sum, x, 3, 2, 1) / 9]),
    "global_max_pool": Row(ops.global_max_pool, (IMAGE,), lambda x: x.max((1, 2))),
    "global_average_pool": Row(partial(ops.global_average_pool, mask=MASK), (SEQUENCE,),
                               lambda x: x.mean(1, where=MASK[..., None])),
    "batch_moments": Row(partial(ops.batch_moments, mask=MASK), (SEQUENCE,),
                         lambda x: (x[MASK].mean(0), x[MASK].var(0), np.full(2, 8)), wide=True, misfit=(n(3),)),
    "batch_norm": Row(ops.batch_norm, (X, n(4), WEIGHTS, Y[0], P[0]),
                      lambda x, m, v, s, b: (x - m) / np.sqrt(v + 1e-5) * s + b),
    "layer_norm": Row(ops.layer_norm, (X, n(4), WEIGHTS), lambda x, s, b: ref.standardise(x, -1) * s + b),
    "rms_norm": Row(ops.rms_norm, (X, n(4)), lambda x, s: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * s),
    "to_vector": Row(ops.to_vector, (IMAGE,), by_column, any_dtype=True),
    "from_vector": Row(partial(ops.from_vector, shape=IMAGE.shape), (n(80),), from_columns, any_dtype=True),
    "to_matrix": Row(ops.to_matrix, (IMAGE,), lambda x: by_column(x).reshape(2, 40).T, any_dtype=True),
    "from_matrix": Row(partial(ops.from_matrix, shape=IMAGE.shape), (n(40, 2),),
                       lambda m: from_columns(m.ravel("F")), any_dtype=True),
    "sub_matrices": Row(ops.sub_matrices, (IMAGE,),
                        lambda x: np.stack([x[b, :, :, c] for b, c in np.ndindex(2, 2)]), any_dtype=True),
    "split": Row(partial(ops.split, blocks=2), (n(6),), lambda x: np.stack([x[:3], x[3:]]),
                 any_dtype=True, misfit=(n(5),)),
    "im2col": Row(partial(ops.im2col, window=2), (IMAGE[0],), lambda x: x[ref.windows(x.shape, 2)], any_dtype=True),
    "col2im": Row(partial(ops.col2im, shape=(5, 4, 2), window=2), (n(12, 8),), lambda c: ref.col2im(c, (5, 4, 2), 2)),
    "sum_column_groups": Row(partial(ops.sum_column_groups, group_size=2), (X,), lambda x: x[:, ::2] + x[:, 1::2]),
    "group_means": Row(partial(ops.group_means, groups=2), (X.T,), lambda x: (x[::2] + x[1::2]) / 2),
    "attention_weights": Row(partial(ops.attention_weights, mask=KEYS, causal=True), (QUERIES, n(3, 5, 2, 2)),
                             lambda q, k: ref.attention(q, k, k, KEYS, True)[1]),
    "attention": Row(partial(ops.attention, mask=KEYS), (QUERIES, n(3, 5, 2, 2), n(3, 5, 2, 1)),
                     lambda q, k, v: ref.attention(q, k, v, KEYS, False)[0]),
    "additive_attention": Row(partial(ops.additive_attention, mask=KEYS), (n(3, 2, 2), SEQUENCE, n(3, 5, 1), n(2)),
                              lambda q, k, x, v: ref.additive_attention(q, k, x, v, KEYS)),
    "sinusoidal_positions": Row(partial(ops.sinusoidal_positions, size=4), (WEIGHTS,), wide=True, any_shape=True,
                                oracle=lambda p: np.stack([np.sin(p), np.cos(p), np.sin(p / 100), np.cos(p / 100)], 1)),
    "rotary_positions": Row(ops.rotary_positions, (n(2, 2, 3, 4), WEIGHTS.reshape(2, 2)), ref.rotate),
    "linear_scan": Row(partial(ops.linear_scan, mask=MASK), (n(1, 5, 2), SEQUENCE, n(3, 2)), linear),
    "spectrogram": Row(partial(ops.spectrogram, window=6, hop=2), (n(2, 7),), power, wide=True),
    "log_mel": Row(partial(ops.log_mel, rate=600, window=6, hop=2, bands=1, floor=0.01), (n(2, 7),),
                   lambda x: np.log(power(x) @ np.array([[0], [2], [2], [0]]) / 450 + 0.01), wide=True),
    "spec_augment": Row(HIDE, (SEQUENCE,), lambda x: x * np.asarray(HIDE(np.ones(x.shape, "f")))),
    "ctc_loss": Row(lambda x: ops.ctc_loss(x, np.array([[1, 2], [2, -1]])), (n(2, 3, 3),), wide=True,
                    oracle=lambda x: -np.log([ref.ctc_texts(ref.softmax(x[0]))[1, 2], ref.ctc_texts(ref.softmax(x[1]))[2,]]).mean()),
    "crf_log_likelihood": Row(partial(ops.crf_log_likelihood, tags=TAGS, mask=GAPS), (CHAIN, n(3, 4, 2)), wide=True,
                              oracle=lambda p, e: ref.crf(p, e, TAGS, GAPS)[0]),
    "crf_decode": Row(lambda p, e: ops.crf_decode(p, e, mask=GAPS)[1], (CHAIN, n(3, 4, 2)), wide=True,
                      oracle=lambda p, e: ref.crf(p, e, TAGS, GAPS)[1]),
    "exponential_smoothing": Row(partial(ops.exponential_smoothing, mask=GAPS[:2], horizon=2),
                                 ({"alpha": P[0, :1], "beta": P[1, :1], "phi": P[2, :1], "gamma": Q[:1, :1]},
                                  X[:2], Y[:2, :1], Y[:2, 1:2], [n(2, 3, 1)]),
                                 partial(ref.smoothing, mask=GAPS[:2], horizon=2)),
}
# fmt: on
