"""Text classification's defaults beside TF-IDF with a linear SVM: `python -m benchmarks.texts [NAME ...]`."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from benchmarks import text_sets
from benchmarks.defaults import chosen_sets, show, trained


def words():
    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)


def characters():
    return TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True)


def both():
    return make_union(words(), characters())


def main() -> None:
    sets, leads = chosen_sets(text_sets, __doc__), []
    show("accuracy, %", ["texts", "funcnet", "words", "characters", "both", "over best", "seconds"])
    for name, train, test in sets:
        run, seconds = trained("text_classification", train=train)
        scores = [run.evaluate(test)["accuracy"]]
        for features in (words, characters, both):
            model = make_pipeline(features(), LinearSVC(random_state=0)).fit(*zip(*train, strict=True))
            scores.append(model.score(*zip(*test, strict=True)))
        leads.append(100 * np.array([*scores, scores[0] - max(scores[1:])]))
        show(name, [len(train), *leads[-1].round(1), round(seconds)])
    show("mean", ["", *np.mean(leads, 0).round(1)])


if __name__ == "__main__":
    main()
