"""The `table` task's defaults beside boosted trees and TF-IDF: `python -m benchmarks.tables [NAME ...]`.

Each side gives numbers, or the probabilities of the classes in sorted order.
"""

from collections import defaultdict

import catboost
import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from benchmarks import table_sets, texts
from benchmarks.defaults import chosen_sets, show, trained


def answers(model, x, y, new):
    model.fit(x, y)
    return model.predict(new) if y.dtype == float else model.predict_proba(new)


def with_trees(x, y, new, text_columns):
    words = [name for name in x.select_dtypes(exclude="number") if name not in text_columns]
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=250)
    columns = make_column_transformer((encoder, words), ("drop", text_columns), remainder="passthrough")
    kind = (
        ensemble.HistGradientBoostingRegressor
        if y.dtype == float
        else ensemble.HistGradientBoostingClassifier
    )
    model = kind(categorical_features=list(range(len(words))) or None, random_state=0)
    return answers(make_pipeline(columns, model), x, y, new)


def with_catboost(x, y, new, text_columns):
    words = [name for name in x.select_dtypes(exclude="number") if name not in text_columns]
    kind = catboost.CatBoostRegressor if y.dtype == float else catboost.CatBoostClassifier
    model = kind(
        cat_features=words, text_features=text_columns or None, silent=True, allow_writing_files=False
    )
    return answers(model, x, y, new)


def with_tfidf(x, y, new, text_columns):
    """The strength of its regularisation is cross-validated."""
    words = [name for name in x.select_dtypes(exclude="number") if name not in text_columns]
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), words),
        *((texts.both(), name) for name in text_columns),
    )
    if y.dtype == float:
        model = linear_model.RidgeCV([0.3, 1, 3, 10], cv=3)
    else:
        model = linear_model.LogisticRegressionCV(Cs=[0.3, 1, 3, 10], cv=3, scoring="neg_log_loss")
    return answers(make_pipeline(columns, model), x, y, new)


def for_peers(frame: pd.DataFrame) -> pd.DataFrame:
    x = frame.drop(columns="y")
    return x.assign(**{name: x[name].fillna("").astype(str) for name in x.select_dtypes(exclude="number")})


def errors(given: np.ndarray, true: np.ndarray) -> dict[str, float]:
    if true.dtype == float:
        return {"RMSE": metrics.root_mean_squared_error(true, given)}
    loss = metrics.log_loss(true, given, labels=range(given.shape[1]))
    return {"log loss": loss, "error rate": np.mean(given.argmax(1) != true)}


def peers(train, test, text_columns):
    """The true targets, the classes if there are any, and each peer's answers."""
    numbers = pd.api.types.is_numeric_dtype(train.y) and train.y.dtype != bool
    classes = None if numbers else np.unique(train.y)
    y, true = (f.y.to_numpy(float) if numbers else np.searchsorted(classes, f.y) for f in (train, test))
    sides = [with_trees, with_catboost, *([with_tfidf] if text_columns else [])]
    return true, classes, [side(for_peers(train), y, for_peers(test), text_columns) for side in sides]


def main() -> None:
    sets, ratios = chosen_sets(table_sets, __doc__), defaultdict(list)
    show("", ["rows", "seconds", "coverage", "funcnet", "HistGB", "CatBoost", "TF-IDF"])
    for name, train, test in sets:
        true, classes, theirs = peers(train, test, table_sets.TEXTS.get(name, []))
        objective = "regression" if classes is None else "classification"
        run, seconds = trained("table", train=train, target="y", objective=objective)
        rows = pd.DataFrame(run.predict(test.drop(columns="y"))).rename(columns=str.lower)
        if classes is None:
            ours, coverage = rows.prediction, round(np.mean((rows.lower <= true) & (true <= rows.upper)), 3)
        else:
            ours, coverage = rows[[f"probability_{label}".lower() for label in classes]], ""
        found = pd.DataFrame([errors(given, true) for given in (ours.to_numpy(float), *theirs)])
        for metric, each in found.items():
            show(f"{name}, {metric}", [len(train), round(seconds), coverage, *each])
            ratios[metric].append(each[:3] / each[1])
    for metric, each in ratios.items():
        show(f"{metric}, over HistGB's", ["", "", "", *np.exp(np.log(each).mean(0)).round(3)])


if __name__ == "__main__":
    main()
