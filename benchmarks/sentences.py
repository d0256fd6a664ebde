"""Untuned defaults of `tagging` and `seq2seq`: `python -m benchmarks.sentences [CASE ...]`.

The texts are the translated messages of the programs on a Debian system. A tenth of each is the test part.
"""

import random
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict

import sacrebleu
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors

import funcnet
from benchmarks.text_sets import messages


def by_commonest_tag(train, test):
    seen = defaultdict(Counter)
    for word, tag in (pair for row in train for pair in zip(*row, strict=True)):
        seen[word][tag] += 1
        seen[None][tag] += 1
    right = [
        (seen.get(word) or seen[None]).most_common(1)[0][0] == tag
        for row in test
        for word, tag in zip(*row, strict=True)
    ]
    return sum(right) / len(right)


def by_nearest_source(train, test):
    vectors = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4))
    index = NearestNeighbors(n_neighbors=1).fit(vectors.fit_transform([source for source, _ in train]))
    nearest = index.kneighbors(vectors.transform([source for source, _ in test]))[1][:, 0]
    return sacrebleu.corpus_chrf([train[n][1] for n in nearest], [[target for _, target in test]]).score


def translations(language: str, *programs: str):
    return "seq2seq", [row[1:] for row in messages(language, *programs)], "chrf", by_nearest_source


def capitals():
    rows = [re.findall(r"\w+|\S", text) for _, _, text in messages("de", "coreutils", "gnupg2")]
    tagged = [
        ([w.lower() for w in row], ["capital" if w.istitle() else "other" for w in row]) for row in rows
    ]
    return "tagging", tagged, "accuracy", by_commonest_tag


CASES = {
    "german_capitals": capitals,
    "russian_places": lambda: translations("ru", "iso_3166-1", "iso_3166-2"),
}


def main(names: list[str]) -> None:
    for name in names or CASES:
        task, rows, metric, baseline = CASES[name]()
        random.Random(0).shuffle(rows)
        test, train, began = rows[: len(rows) // 10], rows[len(rows) // 10 :], time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            run = funcnet.train({"task": task, "data": {"train": train}}, out=folder, progress=False)
            ours, seconds = run.evaluate(test)[metric], time.perf_counter() - began
        theirs = f"{baseline.__name__} {baseline(train, test):.3f}"
        print(
            f"{name}: {len(train):,} examples, {metric} {ours:.3f} in {seconds:.0f} s; {theirs}", flush=True
        )


if __name__ == "__main__":
    main(sys.argv[1:])
