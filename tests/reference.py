"""The mathematics in float64 NumPy, a step at a time, with nothing taken from funcnet."""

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
