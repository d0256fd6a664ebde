import jax
import numpy as np
import pytest

from funcnet import layers, ops
from funcnet.layers import Attention, LayerError, Masked, Positions, Sequential, Transformer
from tests.support import assert_close, assert_identical, normal

KEY, X, MEMORY = jax.random.key(0), normal(0, 2, 5, 8), normal(1, 2, 3, 8)


def made(model, **inputs):
    shapes, state = jax.eval_shape(lambda: model.init(KEY, X, inputs=inputs))
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda w: rng.normal(0, 0.4, w.shape).astype("f"), shapes), state


def test_a_decoder_block_is_pytorchs(torch):
    model = Transformer(8, layers=1, heads=2, hidden_size=6, causal=True, memory="source")
    real = np.arange(3) < np.array([[3], [2]])
    params, state = made(model, source=MEMORY)
    block, weights = params["0"], {}
    for index, (ours, theirs) in enumerate(
        {"self": "self_attn", "cross": "multihead_attn", "feed_forward": None}.items(), 1
    ):
        weights |= {
            f"norm{index}.weight": block[ours]["norm"]["scale"],
            f"norm{index}.bias": block[ours]["norm"]["bias"],
        }
        dense = {"linear1.": block[ours].get("up"), "linear2.": block[ours].get("down")}
        if theirs:
            parts = block[ours]["attention"]
            packed = jax.tree.map(
                lambda *a: np.concatenate(a, -1), parts["query"], parts["key"], parts["value"]
            )
            dense = {f"{theirs}.in_proj_": packed, f"{theirs}.out_proj.": parts["output"]}
        for name, own in dense.items():
            weights |= {f"{name}weight": own["weights"].T, f"{name}bias": own["bias"]}
    peer = torch.nn.TransformerDecoderLayer(8, 2, 6, 0.0, "gelu", batch_first=True, norm_first=True)
    peer.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    later = torch.ones(5, 5, dtype=bool).triu(1)
    y = peer(torch.tensor(X), torch.tensor(MEMORY), later, memory_key_padding_mask=torch.tensor(~real))
    y = torch.nn.functional.layer_norm(y, [8], *(torch.tensor(params["norm"][k]) for k in ("scale", "bias")))
    padded = Masked(np.where(real[..., None], MEMORY, np.nan), real)
    assert_close(
        jax.jit(model.apply)(params, state, X, inputs={"source": padded})[0], y.detach().numpy(), 1e-4
    )


def test_cached_decoding_equals_recomputing_and_no_later_step_changes_an_earlier_one():
    block = Transformer(
        8, layers=2, heads=2, key_heads=1, causal=True, rotary=True, memory="source", max_length=5
    )
    model = Sequential([Positions("sinusoidal"), block])
    inputs = {"source": Masked.from_lengths(MEMORY, [3, 0])}
    params, state = made(model, **inputs)

    @jax.jit
    def apply(state, x):
        return model.apply(params, state, x, inputs=inputs)

    whole = apply(state, X)[0]
    assert_identical(apply(state, np.concatenate([X[:, :3], -9 * X[:, 3:]], 1))[0][:, :3], whole[:, :3])
    # The second row's prompt is a step shorter.
    _, carried = apply(
        model.with_carry(params, state, 2, inputs=inputs), Masked.from_lengths(X[:, :3], [3, 2])
    )
    for steps in ([3, 2], [4, 3]):
        y, carried = apply({"carry": carried["carry"]}, X[[0, 1], steps][:, None])
        assert_close(y[:, 0], np.asarray(whole)[[0, 1], steps], 1e-4)
    full = apply({"carry": carried["carry"]}, X[:, 4:])[0]
    assert np.isnan(full[0]).all()
    assert_close(full[1], whole[1, 4:], 1e-4)


def test_with_nothing_to_attend_to_the_context_is_zero_and_gradients_are_finite():
    mask, queries = np.arange(3) < np.array([[3], [0]]), X[:, :, None]
    keys = np.where(mask[..., None], MEMORY, np.nan)[:, :, None]

    def both(queries, keys, mask):
        added = ops.additive_attention(queries[:, :, 0], keys[:, :, 0], keys[:, :, 0], X[0, 0], mask=mask)[0]
        return ops.attention(queries, keys, keys, mask=mask)[:, :, 0] + added

    y, pull_back = jax.vjp(lambda q, k: both(q, k, mask), queries, keys)
    assert not y[1].any()
    assert_close(y[:1], both(queries[:1], keys[:1], None))
    assert all(np.isfinite(gradient).all() for gradient in pull_back(np.ones_like(y)))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (Attention(heads=3), "its 3 heads divide"),
        (Attention(memory="source"), "finds no 'source'"),
        (Transformer(16), r"needs \[batch, time, 16\]"),
        (Positions(), "needs max_length"),
        (Positions(max_length=4), "only 4 positions"),
        (Sequential([layers.TiedOutput()]), "no earlier layer has"),
    ],
)
def test_a_misfit_is_named(model, words):
    with pytest.raises(LayerError, match=words):
        model.init(KEY, X)
