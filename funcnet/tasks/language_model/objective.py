"""The next token: its loss, the scores of a text, and writing on."""

import math
from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet.data.encoding import clean
from funcnet.data.text.subword_vocabulary import PretrainedSubwords
from funcnet.layers import Layer, LayerError, Masked, Params, State
from funcnet.layers.container import walk
from funcnet.reports.figures import Figure, Passage
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.losses import for_labels, id_losses
from funcnet.tasks.core.parts import Objective
from funcnet.tasks.core.predictor import Predictor, Weights
from funcnet.tasks.core.scores import Scores
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.core.starting import head_axes
from funcnet.tasks.core.words import loss_and_perplexity
from funcnet.tasks.language_model.inputs import Passages, TokenInputs
from funcnet.tasks.language_model.options import TextSetup
from funcnet.tasks.language_model.sampling import sample_ids
from funcnet.training import Record
from funcnet.util.errors import FuncnetError


class NextToken(Objective[Passages, list[Record]]):
    """The answers are each token's cross-entropy. A `windowed` model reads only so many tokens."""

    monitors = ("loss", "perplexity", "bits_per_character")
    exports = {"logits": "Of the token after each."}  # noqa: RUF012

    def __init__(self, setup: TextSetup, inputs: TokenInputs, windowed: bool) -> None:
        self.inputs, self.vocabulary, self.outputs = inputs, inputs.vocabulary, len(inputs.vocabulary)
        self.loss, context = for_labels(setup.training.loss), inputs.window
        if isinstance(self.vocabulary, PretrainedSubwords):  # it has learnt all its positions
            own = (getattr(layer, "max_length", None) for _, layer in walk(inputs.model))
            context = min(filter(None, own), default=context)
        sample = partial(sample_ids, inputs.model, context if windowed else None, self.vocabulary)
        self._sample = jax.jit(sample, static_argnames=("top_k", "top_p"))

    def losses(self, params: Params, outputs: Array, y: Array) -> Masked:
        return id_losses(self.loss, outputs, y)

    def answer(self, params: Params, outputs: Array, y: Array) -> Array:
        return id_losses(None, outputs, y, y >= 0).values

    def exported(self, params: Params, outputs: Array) -> dict[str, Array]:
        return {"logits": outputs[..., : self.outputs]}

    def rehearse(self, model: Layer, params: Params, state: State) -> None:
        ids = jnp.zeros((2, self.inputs.window), jnp.int32)
        logits, _ = model.apply(
            params, model.with_carry(params, state, 2, inputs={"max_length": ids.shape[1]}), ids
        )
        if logits.shape[:-1] != ids.shape:
            raise LayerError("head", f"needs [batch, time, features], but gets {list(logits.shape[:-1])}.")

    def score(self, predictor: Predictor, split: Encoded[Passages]) -> Scores:
        total = math.fsum(losses.sum(dtype=float) for piece in predictor(split) for losses in piece)
        counts = split.source.corpus.counts()
        characters = sum(self.vocabulary.characters_in(piece) * count for piece, count in counts)
        return {
            "count": split.count,
            **loss_and_perplexity(total, split.count),
            "bits_per_character": total / max(characters, 1) / math.log(2),
            "unknown": self.inputs.unknown(counts).total(),
        }

    def compare(self, predictor: Predictor, split: Encoded[Passages]) -> tuple[np.ndarray, np.ndarray]:
        corpus = split.source.corpus
        return -np.concatenate(predictor.each(split)), self.vocabulary.ids_of(corpus.pieces)[corpus.numbers]

    def predict(self, predictor: Predictor, piece: Encoded[Passages]) -> list[Record]:
        return [
            {**loss_and_perplexity(float(own.sum(dtype=float)), len(own)), "count": len(own)}
            for own in predictor.each(piece)
        ]

    def generate(
        self, weights: Weights, prompt: str, length: int, seed: int, **sampling: float | None
    ) -> str:
        pieces = self.vocabulary.pieces(clean(prompt))
        self.inputs.warn_of_unknown(Counter(pieces).items(), "the prompt")
        known = [*self.vocabulary.before(prompt), *self.vocabulary.ids_of(pieces)]
        start, stop = len(known), len(known) + length
        ids = np.zeros((1, max(1024, 1 << (stop - 1).bit_length())), np.int32)  # one program, many lengths
        ids[0, :start] = known
        model = jax.device_put((weights.params, weights.state["stats"]), weights.devices[0])
        drawn = np.asarray(self._sample(model, np.uint32(seed), ids, start, stop, **sampling))[0, start:stop]
        if (drawn < 0).any():
            raise FuncnetError("The model's outputs are not finite, so there is nothing to sample from.")
        return prompt + self.vocabulary.decode(drawn.tolist(), after=prompt)

    def preview(self, weights: Weights, seed: int) -> str:
        return self.generate(
            weights, "", 400 if self.vocabulary.unit == "char" else 80, seed, temperature=0.8
        )

    def figures(self, predictor: Predictor, valid: object) -> list[Figure]:
        return [Passage("A sample, at temperature 0.8", self.preview(predictor.weights, 0))]

    def named_axes(self) -> Axes:
        return head_axes(self.vocabulary.tokens)
