"""What tasks need in order to start from earlier weights: the same tokens, and names for rows and columns."""

from collections import Counter
from collections.abc import Sequence

from funcnet.data.text.pretrained_tokenizer import PretrainedTokenizer
from funcnet.data.text.tokenizer import MOST_WORDS, Tokenizer
from funcnet.layers import Embedding, Layer
from funcnet.layers.container import walk
from funcnet.tasks.core.setup import Axes, Setup
from funcnet.util.settings import require


class Words(tuple[str, ...]):
    """Names of rows that word vectors may fill."""


def embedding_axes(
    model: Layer, tokens: Sequence[str], under: tuple[str, ...] = (), words: bool = True
) -> Axes:
    names = Words(tokens) if words else tuple(tokens)
    tables = (path for path, layer in walk(model, under) if isinstance(layer, Embedding))
    return {"/".join([*path, "table"]): {-2: names} for path in tables}


def head_axes(names: Sequence[str], path: str = "head") -> Axes:
    return {f"{path}/{part}": {-1: names} for part in ("weights", "bias")}


def embedding_size(setup: Setup, usual: int) -> int:
    return setup.start.vectors.size if setup.start and setup.start.vectors else usual


def pretrained_tokenizer(setup: Setup) -> PretrainedTokenizer | None:
    """That of the model that a run starts from, which must stay as it is."""
    words = getattr(setup.start.fitted, "words", None) if setup.start else None
    if not isinstance(words, PretrainedTokenizer):
        return None
    own = getattr(setup.data, "tokens", None) in (None, "subword")
    require(own, "data.tokens", "must be subword, as a pretrained model has a tokenizer of its own.")
    require(setup.body is not None, "model", "must be given, to take a pretrained encoder to another task.")
    return words


def fit_tokenizer(
    setup: Setup,
    role: str,
    blank: Tokenizer,
    texts: Sequence[str] | Counter[str],
    most: int | None,
    min_count: int,
) -> Tokenizer:
    """Learn from `texts` or counted tokens, on top of an earlier run's tokenizer in that `role`."""
    start = setup.start
    earlier = getattr(start.fitted, role, None) if start else None
    if (
        start
        and isinstance(earlier, Tokenizer)
        and (earlier.unit, earlier.lowercase) == (blank.unit, blank.lowercase)
    ):
        if start.resumed:
            return earlier
        blank, most = earlier, most and max(most, len(earlier))
    own = (
        blank.with_tokens(texts, most, min_count)
        if isinstance(texts, Counter)
        else blank.fit(texts, most, min_count)
    )
    if start and start.vectors and role == "words" and own.unit == "word":
        # Common words that training lacks may come later, and their vectors tell what they are like.
        room = most or MOST_WORDS
        common = list(map(own.normalized, start.vectors.first_words(room)))
        return own.with_tokens(Counter(dict(zip(common[::-1], range(1, room + 1), strict=False))), room, 1)
    return own
