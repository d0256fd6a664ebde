"""Tags that mark spans, such as B-PER and I-PER, read as conlleval reads them."""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

_TAG = re.compile(r"([BIESLU])(?:[-_](.+))?")
_SYNONYMS = {"L": "E", "U": "S"}
OUTSIDE = "O"


def _parts(tag: str) -> tuple[str, str]:
    match = _TAG.fullmatch(tag)
    return (_SYNONYMS.get(match[1], match[1]), match[2] or "_") if match else (OUTSIDE, "")


def fits_scheme(tag: str) -> bool:
    return tag == OUTSIDE or bool(_TAG.fullmatch(tag))


def mark_entities(tags: Collection[str]) -> bool:
    return all(map(fits_scheme, tags)) and any(tag[0] in "BI" for tag in tags)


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


def forbidden_moves(names: Sequence[str], sentences: Iterable[Sequence[str]]) -> list[tuple[int, int]]:
    """Pairs of tags that the scheme rules out and `sentences` never have. `len(names)` is the edge."""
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
