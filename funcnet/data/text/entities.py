"""Tags that mark spans, such as B-PER and I-PER, read as conlleval reads them."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

_TAG = re.compile(r"(?i)(?P<part>[BIESLUMW])(?:[-_](?P<type>.+))?")
_TYPE_FIRST = re.compile(r"(?P<type>.+)[-_](?P<part>[BIES])")
_SYNONYMS = {"L": "E", "U": "S", "M": "I", "W": "S"}
OUTSIDE = "O"


@functools.lru_cache(1 << 14)
def _parts(tag: str) -> tuple[str, str]:
    """Its place in an entity, and the type. A type alone goes on as long as it is repeated."""
    if not (match := _TAG.fullmatch(tag) or _TYPE_FIRST.fullmatch(tag)):
        return (OUTSIDE, "") if tag in ("O", "o", "0") else ("I", tag)
    return _SYNONYMS.get(part := match["part"].upper(), part), match["type"] or "_"


def fits_scheme(tag: str) -> bool:
    return _parts(tag)[1] != tag


def mark_entities(tags: Collection[str]) -> bool:
    return all(map(fits_scheme, tags)) and any(_parts(tag)[0] in "BI" for tag in tags)


def types_of(tags: Iterable[str]) -> Counter[str]:
    """How many tokens are in an entity of each type."""
    return Counter(kind for _, kind in map(_parts, tags) if kind)


def spelt_as(known: Sequence[str], sentences: list[list[str]]) -> list[list[str]]:
    """With each tag under the first of the `known` ones that means the same, as o and O do."""

    def meaning(tag: str) -> tuple[str, str]:
        return _parts(tag)[0], _parts(tag)[1].upper()

    first = {meaning(tag): tag for tag in reversed(known)}
    changed = {tag: first.get(meaning(tag), tag) for tag in set(itertools.chain.from_iterable(sentences))}
    return [[changed[tag] for tag in tags] for tags in sentences]


def entities_in(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """Each one's type, start and stop. An I that continues nothing begins an entity."""
    found, start = set(), 0
    parts = [(OUTSIDE, ""), *map(_parts, tags), (OUTSIDE, "")]
    for place, (before, now) in enumerate(itertools.pairwise(parts)):
        if not _continues(before, now):
            if before[0] != OUTSIDE:
                found.add((before[1], start, place))
            start = place
    return found


def _continues(before: tuple[str, str], now: tuple[str, str]) -> bool:
    return before[0] in "BI" and now[0] in "IE" and before[1] == now[1]


def forbidden_moves(names: Sequence[str], sentences: Sequence[Sequence[str]]) -> list[tuple[int, int]]:
    """Pairs of tags that the scheme rules out and `sentences` never have. `len(names)` is the edge."""
    openers = Counter(_parts(tags[start])[0] for tags in sentences for _, start, _ in entities_in(tags))
    if 2 * openers["I"] > openers.total():  # IOB1, in which an I may follow anything
        return []
    parts = [*map(_parts, names), (OUTSIDE, "")]
    closed = any(part == "E" for part, _ in parts)
    places = {name: place for place, name in enumerate(names)}
    allowed = np.array([
        [_continues(before, now) or not (now[0] in "IE" or (closed and before[0] in "BI")) for now in parts]
        for before in parts
    ])  # fmt: skip
    for tags in sentences:
        path = [-1, *(places[tag] for tag in tags), -1]
        allowed[path[:-1], path[1:]] = True
    return [(before, now) for before, now in np.argwhere(~allowed).tolist()]
