"""Pairs of texts as a model's input, and texts to answer."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from funcnet.data.buckets import BatchIndex
from funcnet.data.ragged import Ragged
from funcnet.data.sources import Files
from funcnet.data.text.lines import halved, texts_of
from funcnet.data.text.pairs import Pairs, sources_of
from funcnet.data.text.tokenizer import Tokenizer, warn_of_unknown
from funcnet.layers import Masked
from funcnet.tasks.core.batch import TRAINING, VALIDATION, Batch, Encoded, padded
from funcnet.tasks.core.batchers import in_groups
from funcnet.tasks.core.interface import BATCH, LENGTHS, Port, Ports
from funcnet.tasks.core.parts import Inputs
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.core.starting import embedding_axes
from funcnet.tasks.core.words import learned_positions, room_in
from funcnet.tasks.seq2seq.model import EncoderDecoder
from funcnet.tasks.seq2seq.options import PairData
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.types import Plain

SIDES = ("source", "target")
_MOST_VALIDATED = 3000  # pairs, during training


@dataclasses.dataclass(frozen=True)
class Sides:
    source: Tokenizer
    target: Tokenizer
    growth: float = 1.0  # output tokens allowed for each source token


@dataclasses.dataclass(frozen=True)
class PairIds:
    """Ids finish with the end. Texts to answer stand on both sides, and each is so many `pieces`."""

    pairs: Pairs
    source: Ragged
    target: Ragged
    unknown: Counter[str]
    pieces: Sequence[int] = ()

    @classmethod
    def of(cls, pairs: Pairs, sides: Sides) -> "PairIds":
        # Kept with the pairs, as fitting and training both need those of the training split.
        known = vars(pairs).get("_ids")
        if known is None or known[0] is not sides.source or known[1] is not sides.target:
            unknown = Counter[str]()
            ids = (
                sides.source.encode(pairs.sources, unknown, True),
                sides.target.encode(pairs.targets, unknown, True),
            )
            known = vars(pairs)["_ids"] = sides.source, sides.target, *ids, unknown
        return cls(pairs, *known[2:])

    def __getitem__(self, rows: np.ndarray) -> "PairIds":
        return PairIds(self.pairs[rows], self.source[rows], self.target[rows], self.unknown)

    @property
    def lengths(self) -> np.ndarray:
        return np.stack([self.source.lengths, self.target.lengths], 1)

    def short_enough(self, most: int) -> "PairIds":
        if not len(kept := np.flatnonzero(self.lengths.max(1) <= most + 1)):
            raise FuncnetError(
                f"Every pair of {self.pairs.name} has more than {most} tokens. Raise data.max_length."
            )
        return self[kept]

    def encoded(self) -> Encoded["PairIds"]:
        def take(index: BatchIndex) -> Batch:
            source, target = padded(self.source, index), padded(self.target, index, 1)
            return Batch((source, target), target.values)

        return Encoded(len(self.source), take, self, self.lengths)


class PairInputs(Inputs[Pairs, PairIds]):
    noun = "pairs"

    def __init__(self, data: PairData, sides: Sides, model: EncoderDecoder) -> None:
        self.data, self.sides, self.model, arrays = data, sides, model, {}
        self.positions = [
            learned_positions(half, data.max_length + 1) for half in (model.encoder, model.decoder)
        ]
        for side in SIDES:
            arrays[side] = Port((BATCH, f"{side}_time"), "int32", getattr(sides, side).in_words(side))
            arrays[f"{side}_lengths"] = LENGTHS
        most = {f"{side}_time": most for side, most in zip(SIDES, self.positions, strict=True)}
        self.ports = Ports(
            arrays,
            lambda **given: Batch(
                tuple(Masked.from_lengths(given[side], given[f"{side}_lengths"]) for side in SIDES)
            ),
            sizes={"max_length": data.max_length + 1},
            usual={name: min(16, size or 16) for name, size in most.items()},
            most=most,
        )

    def encode(self, examples: Pairs, where: str) -> Encoded[PairIds]:
        note = ""
        if where == VALIDATION and len(examples) > _MOST_VALIDATED:
            examples = examples[np.linspace(0, len(examples) - 1, _MOST_VALIDATED).astype(int)]
            note = f"validating on {_MOST_VALIDATED:,}"
        ids = PairIds.of(examples, self.sides)
        warn_of_unknown(ids.unknown, where)
        if where == TRAINING and len((ids := ids.short_enough(self.data.max_length)).pairs) < len(examples):
            message = "Left out %d training pair(s) of more than %d tokens (data.max_length)."
            log.warning(message, len(examples) - len(ids.pairs), self.data.max_length)
        for lengths, most in zip(ids.lengths.T, self.positions, strict=True):
            if most is not None and (too_long := np.flatnonzero(lengths > most)).size:
                raise FuncnetError(
                    f"Example {too_long[0] + 1} of {where} has {lengths[too_long[0]]} tokens, but the "
                    f"model has learned only {most} positions. Split it, or train with "
                    "sinusoidal or rotary ones."
                )
        return dataclasses.replace(ids.encoded(), note=note)

    def stream(self, given: Plain, read: object) -> Iterator[Encoded[PairIds]]:
        unknown, long = Counter[str](), 0
        for lines in in_groups(texts_of(given, self.data.encoding, "source")):
            parts = self._in_pieces(
                sources_of(lines, given.name, self.data.columns) if isinstance(given, Files) else lines
            )
            texts, counts = [text for pieces in parts for text in pieces], list(map(len, parts))
            ids = self.sides.source.encode(texts, unknown, end=True)
            long = long + sum(count > 1 for count in counts)
            yield PairIds(Pairs("", texts, texts), ids, ids, unknown, counts).encoded()
        warn_of_unknown(unknown, "the input")
        if long:
            log.warning("%d input(s) are longer than data.max_length, and were answered in pieces.", long)

    def _in_pieces(self, texts: list[str]) -> list[list[str]]:
        """Each text, halved until its pieces are as short as training's."""
        most = room_in(self.model.encoder, self.data.max_length + 1)
        lengths = self.sides.source.encode(texts, end=True).lengths
        return [
            [text]
            if length <= most or len(text) < 2
            else list(itertools.chain(*self._in_pieces(halved(text))))
            for text, length in zip(texts, lengths.tolist(), strict=True)
        ]

    def describe(self) -> str:
        source, target = self.sides.source, self.sides.target
        return f"vocabularies {len(source):,} ({source.unit}) and {len(target):,} ({target.unit})"

    def named_axes(self) -> Axes:
        axes = embedding_axes(self.model.encoder, self.sides.source.tokens, ("encoder",))
        return axes | embedding_axes(self.model.decoder, self.sides.target.tokens, ("decoder",))
