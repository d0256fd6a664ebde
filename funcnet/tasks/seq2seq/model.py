"""An encoder and a decoder as one layer, its search for outputs, and the default ones."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from funcnet import decoding, layers
from funcnet.data.text.tokenizer import END_ID
from funcnet.data.text.tokens import UNKNOWN_ID
from funcnet.layers import Context, Layer, Masked, Params, Sequential, State
from funcnet.layers.container import Container, Wiring, branch_at, walk
from funcnet.layers.key_value_cache import BEAMS
from funcnet.tasks.core.batch import Batch
from funcnet.tasks.core.layers import with_token_head
from funcnet.tasks.seq2seq.options import Halves, Search
from funcnet.util.errors import SettingError
from funcnet.util.types import PyTree

MEMORY = "encoder"


@dataclasses.dataclass(frozen=True)
class EncoderDecoder(Container):
    """From `(source, target)` ids, each `Masked`, to each target token's logits given those before it."""

    encoder: Layer
    decoder: Layer
    source_tokens: int
    target_tokens: int

    @classmethod
    def of(cls, halves: Halves, source_tokens: int, target_tokens: int) -> "EncoderDecoder":
        decoder = with_token_head(halves.decoder, target_tokens)
        model = cls(Sequential(halves.encoder), decoder, source_tokens, target_tokens)
        if not model._readers():
            raise SettingError(
                "model",
                "the decoder never reads the encoder. Give it an attention_decoder, or a transformer with "
                f"{{causal: true, memory: {MEMORY}}}.",
            )
        return model

    def parts(self, context: Context) -> dict[str, Layer]:
        return {"encoder": self.encoder, "decoder": self.decoder}

    def connect(self, wiring: Wiring, x: PyTree) -> PyTree:
        source, target = x
        memory = wiring.run("encoder", source, vocabulary_size=self.source_tokens)
        sizes = dict.fromkeys(("vocabulary_size", "outputs"), self.target_tokens)
        return wiring.run("decoder", wiring.call(_shifted, target), **{MEMORY: memory}, **sizes)

    def _readers(self) -> list[tuple[str, ...]]:
        return [path for path, layer in walk(self.decoder) if getattr(layer, "memory", None) == MEMORY]

    def alignment(self, params: Params, state: State, batch: Batch) -> tuple[Array, State]:
        """`[batch, target, source]`: the last attention to the encoder, as the mean of its heads."""
        side = self.apply(params, state, batch.x, fast=True)[1]["side"]["decoder"]
        return branch_at(side, self._readers()[-1])["weights"].mean(1), state

    def search(
        self,
        params: Params,
        state: State,
        source: Masked,
        limits: Array,
        seeds: Array,
        room: int,
        how: Search,
    ) -> decoding.Hypotheses:
        """Outputs of up to `limits` tokens, none above `room`. Draws go by each row's own seed."""
        own = {name: {"stats": state["stats"].get(name, {})} for name in ("encoder", "decoder")}
        memory, _ = self.encoder.apply(params["encoder"], own["encoder"], source, fast=True)
        first = jnp.full(source.shape[0], END_ID)
        inputs = {MEMORY: memory, "max_length": room + 1, BEAMS: 1 if how.samples else how.beam}
        try:
            fresh = self.decoder.with_carry(params["decoder"], {}, len(first), inputs=inputs)["carry"]
        except layers.LayerError as error:
            raise layers.LayerError(f"decoder/{error.key}", error.problem) from error

        def step(carried: PyTree, last: Array) -> tuple[Array, PyTree]:
            before = {**own["decoder"], "carry": carried[0]}
            logits, after = self.decoder.apply(
                params["decoder"], before, last[:, None], inputs={MEMORY: carried[1]}
            )
            return logits[:, 0].at[:, UNKNOWN_ID].set(-jnp.inf), (after["carry"], carried[1])

        common: dict[str, PyTree] = {
            "end": END_ID,
            "max_length": room,
            "limits": limits,
            "length_penalty": how.length_penalty,
        }
        if not how.samples:
            return decoding.beam_search(step, (fresh, memory), first, beam=how.beam, **common)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(jnp.uint32(how.seed)), seeds)
        common |= {
            "temperature": 1.0 if how.temperature is None else how.temperature,
            "top_k": how.top_k,
            "top_p": how.top_p,
        }
        return decoding.sample_to_end(step, (fresh, memory), keys, first, count=how.n_best, **common)


def _shifted(target: Masked) -> Masked:
    return Masked(jnp.pad(target.values[:, :-1], ((0, 0), (1, 0)), constant_values=END_ID), target.mask)


def default_halves(tokens: int, spelt: bool, vector_size: int) -> Halves:
    """For that many target `tokens`. A recurrent net learns sooner from little text, or letter by letter."""
    if spelt or vector_size or tokens < 150_000:
        size, rate = (128 if tokens < 50_000 else 256), layers.Dropout(0.1 if spelt else 0.3)
        embedding = layers.Embedding(size=vector_size or (64 if spelt else 128), init_scale=0.3)
        return Halves(
            (embedding, rate, layers.LSTM(size // 2, bidirectional=True), rate),
            (
                embedding,
                rate,
                layers.AttentionDecoder(size),
                layers.Dense(embedding.size, activation="tanh"),
                rate,
                layers.TiedOutput(),
            ),
        )
    size, dropout = 128 if tokens < 3_000_000 else 256, 0.1
    front = (
        layers.Embedding(size=size, init_scale=0.05),
        layers.LayerNorm(),
        layers.Positions("sinusoidal"),
        layers.Dropout(dropout),
    )
    blocks = layers.Transformer(size, layers=3, hidden_size=3 * size, activation="relu", dropout=dropout)
    return Halves(
        (*front, blocks),
        (*front, dataclasses.replace(blocks, causal=True, memory=MEMORY), layers.TiedOutput()),
    )
