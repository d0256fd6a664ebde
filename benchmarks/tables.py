"""The `table` task's defaults beside scikit-learn: `python -m benchmarks.tables [NAME ...]`.

It needs the dev extra. Public files come as in the shipped configs, from funcnet_DATA or their URLs.
"""

import argparse
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import funcnet
from funcnet.run.reading import read_config

CONFIGS = Path(__file__).parents[1] / "configs"
NAMES = ("adult", "red_wine", "penguins", "iris", "wine", "breast_cancer", "digits", "diabetes")
REGRESSIONS = ("red_wine", "diabetes")


def splits_of(name: str, repeats: int):
    """Pairs of training and test rows, with the target in `y`."""
    if not (CONFIGS / f"{name}.yaml").exists():
        frame = getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "y"})
    else:
        data = read_config(CONFIGS / f"{name}.yaml").data

        def read(source):
            how = (
                {"sep": ";"}
                if name == "red_wine"
                else {"skipinitialspace": True, "na_values": "?", "comment": "|"}
            )
            frame = pd.read_csv(source.fetch(), names=data.columns, **how).rename(columns={data.target: "y"})
            return frame.replace({"y": data.rename_labels or {}})

        if name == "adult":
            return [(read(data.train), read(data.test))]
        frame = read(data.train)
    folds = RepeatedKFold(n_splits=5, n_repeats=repeats, random_state=0).split(frame)
    return [(frame.iloc[train], frame.iloc[test]) for train, test in folds]


def with_funcnet(train, test, numbers: bool):
    with tempfile.TemporaryDirectory() as out:
        run = funcnet.train(
            {"task": "table", "data": {"train": train, "target": "y"}}, out=out, progress=False
        )
    return np.array([row["prediction"] for row in run.predict(test.drop(columns="y"))])


def with_trees(train, test, numbers: bool):
    words = {
        name: pd.CategoricalDtype(train[name].dropna().unique())
        for name in train.select_dtypes(exclude="number")
    }
    x, new = (frame.astype(words).drop(columns="y") for frame in (train, test))
    model = ensemble.HistGradientBoostingRegressor if numbers else ensemble.HistGradientBoostingClassifier
    return model(random_state=0).fit(x, train.y).predict(new)


def with_mlp(train, test, numbers: bool, early_stopping: bool = False):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    kind = neural_network.MLPRegressor if numbers else neural_network.MLPClassifier
    model = make_pipeline(columns, kind(random_state=0, early_stopping=early_stopping))
    if numbers:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    labels, y = (None, train.y) if numbers else np.unique(train.y, return_inverse=True)
    answers = model.fit(train.drop(columns="y"), y).predict(test.drop(columns="y"))
    return answers if numbers else labels[answers]


SIDES = {
    "funcnet": with_funcnet,
    "MLP": with_mlp,
    "MLP, stopped early": lambda *problem: with_mlp(*problem, early_stopping=True),
    "boosted trees": with_trees,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--repeats", type=int, default=2, help="of five-fold cross-validation")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("funcnet").setLevel("ERROR")
    print(f"{'':<24}" + "".join(f"{side:>20}" for side in SIDES))
    for name in arguments.names:
        numbers, scores = name in REGRESSIONS, []
        for train, test in splits_of(name, arguments.repeats):
            answers, true = [side(train, test, numbers) for side in SIDES.values()], test.y.to_numpy()
            scores.append(
                [np.mean((a - true) ** 2) ** 0.5 if numbers else np.mean(a == true) for a in answers]
            )
        label = f"{name} ({'RMSE' if numbers else 'accuracy'})"
        print(f"{label:<24}" + "".join(f"{score:>20.4f}" for score in np.mean(scores, 0)), flush=True)


if __name__ == "__main__":
    main()
