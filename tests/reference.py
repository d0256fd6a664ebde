"""The mathematics in float64 NumPy, a step at a time, with nothing taken from funcnet."""

import itertools

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def gru_params(seed, features, size, dtype=np.float32, gates=3):
    rng = np.random.default_rng(seed)
    shapes = {"input_weights": (features,), "hidden_weights": (size,), "input_bias": (), "hidden_bias": ()}
    return {name: rng.normal(0, 0.5, (*rows, gates * size)).astype(dtype) for name, rows in shapes.items()}


def gru_step(params, h, x):
    names = ("input_weights", "hidden_weights", "input_bias", "hidden_bias")
    w, u, b, c = (np.split(np.asarray(params[name], np.float64), 3, -1) for name in names)
    r = sigmoid(x @ w[0] + b[0] + h @ u[0] + c[0])
    z = sigmoid(x @ w[1] + b[1] + h @ u[1] + c[1])
    n = np.tanh(x @ w[2] + b[2] + r * (h @ u[2] + c[2]))
    return (1 - z) * n + z * h


def gru(params, xs, h, mask=None, reverse=False):
    outputs, last = np.zeros((*xs.shape[:2], h.shape[1])), np.array(h, np.float64)
    for row in range(len(xs)):
        times = [t for t in range(xs.shape[1]) if mask is None or mask[row, t]]
        for t in times[::-1] if reverse else times:
            outputs[row, t] = last[row] = gru_step(params, last[row], xs[row, t])
    return outputs, last


def language_model_losses(params, ids):
    """The loss of each of `ids[1:]` under an embedding, one GRU and a head, read without a break."""
    cell = params["gru"]["0"]
    xs = np.asarray(params["embedding"]["table"], np.float64)[ids[:-1]]
    states, _ = gru(
        {k: np.asarray(v) for k, v in cell.items()}, xs[None], np.zeros((1, len(cell["hidden_weights"])))
    )
    logits = states[0] @ np.asarray(params["head"]["weights"]) + np.asarray(params["head"]["bias"])
    return -np.log(softmax(logits)[np.arange(len(logits)), ids[1:]])


def affine(params, h, x):
    return (
        x @ params["input_weights"]
        + params["input_bias"]
        + h @ params["hidden_weights"]
        + params["hidden_bias"]
    )


def elman_step(params, h, x):
    return np.tanh(affine(params, h, x))


def jordan_step(params, y, x):
    return np.tanh(elman_step(params, y, x) @ params["output_weights"] + params["output_bias"])


def lstm_step(params, state, x):
    i, f, g, o = np.split(affine(params, state[0], x), 4, -1)
    memory = sigmoid(f) * state[1] + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(memory), memory


def unroll(step, params, xs, state):
    outputs = []
    for t in range(xs.shape[1]):
        state = step(params, state, xs[:, t])
        outputs.append(state[0] if isinstance(state, tuple) else state)
    return np.stack(outputs, 1), state


def conv2d(x, kernel, bias, stride=1, pad=0, dilation=1, groups=1):
    x = np.pad(x, ((0, 0), *np.broadcast_to(pad, (2, 2)), (0, 0)))
    height, width, inputs, outputs = kernel.shape
    sizes = [
        (n - (k - 1) * dilation - 1) // stride + 1 for n, k in zip(x.shape[1:3], (height, width), strict=True)
    ]
    y = np.zeros((len(x), *sizes, outputs))
    for i, j, o, u, v, c in np.ndindex(*sizes, outputs, height, width, inputs):
        channel = o // (outputs // groups) * inputs + c
        y[:, i, j, o] += (
            x[:, i * stride + u * dilation, j * stride + v * dilation, channel] * kernel[u, v, c, o]
        )
    return y + bias


def pool(reduce, x, window, stride, pad=0):
    """`reduce` sees only the cells of each window that are inside `x`."""
    rows, columns = (range(-pad, n + pad - window + 1, stride) for n in x.shape[1:3])
    cells = [
        [reduce(x[:, max(i, 0) : i + window, max(j, 0) : j + window], (1, 2)) for j in columns] for i in rows
    ]
    return np.moveaxis(cells, 2, 0)


def windows(shape, size):
    """For each (row, column) of im2col, the cell of an `[H, W, C]` tensor that it holds."""
    starts = np.ndindex(shape[0] - size + 1, shape[1] - size + 1)
    cells = [[(i + u, j + v, c) for c, v, u in np.ndindex(shape[2], size, size)] for i, j in starts]
    return tuple(np.moveaxis(cells, -1, 0))


def col2im(columns, shape, size):
    image = np.zeros(shape)
    np.add.at(image, windows(shape, size), columns)
    return image


def standardise(x, axis, eps=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def attention(queries, keys, values, mask, causal):
    """One query and one head at a time."""
    (rows, steps, heads, size), sources = queries.shape, keys.shape[1]
    summed, weights = np.zeros((rows, steps, heads, values.shape[3])), np.zeros((rows, heads, steps, sources))
    for b, t, h in np.ndindex(rows, steps, heads):
        group = h * keys.shape[2] // heads
        if read := [s for s in range(sources) if mask[b, s] and not (causal and s > sources - steps + t)]:
            weights[b, h, t, read] = softmax(keys[b, read, group] @ queries[b, t, h] / size**0.5)
            summed[b, t, h] = weights[b, h, t, read] @ values[b, read, group]
    return summed, weights


def additive_attention(queries, keys, values, v, mask):
    weights = np.zeros((*queries.shape[:2], keys.shape[1]))
    for b, t in np.ndindex(queries.shape[:2]):
        if mask[b].any():
            weights[b, t, mask[b]] = softmax(np.tanh(queries[b, t] + keys[b, mask[b]]) @ v)
    return weights @ values, weights


def rotate(x, positions):
    """As a product of complex numbers."""
    half = x.shape[-1] // 2
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(
        1j * positions[..., None, None] / 1e4 ** (np.arange(half) / half)
    )
    return np.concatenate([turned.real, turned.imag], -1)


def crf(params, emissions, tags, mask):
    """By enumeration: each row's log-likelihood of `tags`, and its best score and path."""
    found = []
    for steps, own, real in zip(emissions, tags, mask, strict=True):
        scores = {
            path: steps[real][np.arange(len(path)), path].sum()
            + sum(params["transitions"][a, b] for a, b in itertools.pairwise(path))
            + params["first"][path[0]]
            + params["last"][path[-1]]
            if path
            else 0.0
            for path in itertools.product(range(steps.shape[1]), repeat=real.sum())
        }
        best = max(scores, key=scores.get)
        found.append(
            (scores[tuple(own[real])] - np.logaddexp.reduce(list(scores.values())), scores[best], best)
        )
    likelihoods, bests, paths = zip(*found, strict=True)
    return np.array(likelihoods), np.array(bests), paths


def smoothing(params, x, level, trend, seasons, mask, horizon, multiplicative=False):
    """The component form in Hyndman and Athanasopoulos, one series and one model at a time."""
    found = np.zeros((len(x), x.shape[1] + horizon, level.shape[1]))
    for b, k in np.ndindex(level.shape):
        alpha, beta, phi, gamma = (params[name][..., k] for name in ("alpha", "beta", "phi", "gamma"))
        now, slope, cycles = level[b, k], trend[b, k], [list(season[b, :, k]) for season in seasons]
        for t in range(found.shape[1]):
            if mask[b, : t + 1].any():
                now, slope = now + phi * slope, phi * slope
            own = [cycle[t % len(cycle)] for cycle in cycles]
            found[b, t, k] = now * np.prod(own) if multiplicative else now + sum(own)
            if t >= x.shape[1] or not mask[b, t]:
                continue
            for s, cycle in enumerate(cycles):
                others = own[:s] + own[s + 1 :]
                seen = x[b, t] / now / np.prod(others) if multiplicative else x[b, t] - now - sum(others)
                cycle[t % len(cycle)] = gamma[s] * seen + (1 - gamma[s]) * own[s]
            seen = x[b, t] / np.prod(own) if multiplicative else x[b, t] - sum(own)
            now, slope = alpha * seen + (1 - alpha) * now, slope + beta * (seen - now)
    return found


def ctc_texts(chances):
    """The probability of each text, summed over all its alignments. 0 is the blank."""
    texts = {}
    for path in itertools.product(range(chances.shape[1]), repeat=len(chances)):
        text = tuple(token for token, _ in itertools.groupby(path) if token)
        texts[text] = texts.get(text, 0) + chances[range(len(path)), path].prod()
    return texts
