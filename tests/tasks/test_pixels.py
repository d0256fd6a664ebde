"""The `arrays` task with a target for each pixel, and as an autoencoder."""

import io

import jax
import numpy as np
import pytest

import funcnet
from funcnet import FuncnetError
from funcnet.layers import Context
from funcnet.reports import inspect
from tests.support import assert_close, normal
from tests.tasks.support import prepared, trained
from tests.test_export import by_onnx

X = normal(0, 40, 7, 5, 2)
MASKS = np.digitize(X[..., 0], [0, 1])


def shapes_of(data):
    task, dataset = prepared("arrays", data)
    batch = next(iter(dataset.batches.starting_at(0)))
    model, context = (
        jax.eval_shape(task.pipeline.init, key := jax.random.key(0)),
        Context(key=key, train=True),
    )
    return task, jax.eval_shape(task.pipeline.loss, *model, batch, context)[0].shape[1:]


def table_of(run, x):
    run.write_predictions(x, out := io.BytesIO())
    return [line.split(",") for line in out.getvalue().decode().split()]


def exported(run, folder, x):
    run.export(folder / "m.onnx")
    return by_onnx((folder / "m.onnx").read_bytes(), x=run._task.fitted.scale.apply(x))


@pytest.mark.parametrize(
    ("data", "objective", "losses"),
    [
        ({"train": (X[..., 0], MASKS), "per_pixel": True}, "classification", (7, 5)),
        ({"train": (X, X[..., ::-1])}, "regression", (7, 5, 2)),
        ({"train": (X, np.arange(1400).reshape(40, 7, 5) % 256)}, "regression", (7, 5, 1)),
        ({"train": (X, np.where(X[..., 0] > 1, -100.0, MASKS))}, "classification", (7, 5)),
        ({"train": (X, X > 0)}, "multilabel", (7, 5, 2)),
        ({"train": (X, X.copy()), "objective": "reconstruction"}, "reconstruction", (7, 5, 2)),
        ({"train": (X[:, :, 0], MASKS), "objective": "reconstruction"}, "reconstruction", (7, 2)),
        ({"train": {"x": X[:, :, 0, 0]}, "objective": "reconstruction"}, "reconstruction", (7,)),
    ],
)
def test_the_objective_and_the_default_body_go_by_the_arrays(data, objective, losses):
    task, shape = shapes_of(data)
    assert (task.setup.data.objective, shape) == (objective, losses)


@pytest.mark.parametrize("shape", [(2,), (40,), (9, 1), (3, 3, 1), (28, 28, 1)])
def test_an_autoencoder_has_a_bottleneck(shape):
    task = prepared("arrays", {"train": {"x": normal(0, 9, *shape)}, "objective": "reconstruction"})[0]
    rows = inspect(task.pipeline.model, (1, *shape)).rows
    [code] = (row.output for row in rows if row.path.endswith("code"))
    assert np.prod([int(size) for size in code.strip("[]").split(",")]) <= np.prod(shape) / 2
    assert not {"residual", "parallel"} & {row.kind for row in rows}


@pytest.mark.parametrize(
    ("data", "sections", "words"),
    [
        ({"train": (np.moveaxis(X, -1, 1), MASKS)}, {}, "Channels come last"),
        ({"train": (X[:, 0, 0], MASKS), "per_pixel": True}, {}, "With data.per_pixel, x .* must be"),
        (
            {"train": (X, X), "objective": "reconstruction"},
            {"training": {"mixture": 2}},
            "does not apply, as the target is x itself",
        ),
        ({"train": {"x": X[..., None]}, "objective": "reconstruction"}, {}, "only vectors, sequences and"),
    ],
)
def test_what_does_not_fit_is_refused(data, sections, words):
    with pytest.raises(FuncnetError, match=words):
        prepared("arrays", data, **sections)


@pytest.mark.slow
def test_a_u_net_labels_the_pixels_of_any_size(tmp_path, caplog):
    y = np.where(X[..., 1] > 1, -100, MASKS)
    run = trained(tmp_path / "run", "arrays", {"train": (X, y)}, None, {"report": True, "batch_size": 8})
    assert "not complete" not in caplog.text
    assert "wrong pixels" in (tmp_path / "run/report.html").read_text()
    x = normal(1, 3, 10, 13, 2)
    y = np.where(x[..., 1] > 1, -100, np.digitize(x[..., 0], [0, 1]))
    run.write_predictions(x, tmp_path / "out.npz")
    found, scores = np.load(tmp_path / "out.npz"), run.evaluate(x, y)
    chosen, true = found["prediction"][y >= 0], y[y >= 0]
    overlaps = [((chosen == n) & (true == n)).sum() / ((chosen == n) | (true == n)).sum() for n in range(3)]
    assert scores["count"] == len(true) and scores["mean_iou"] == pytest.approx(np.mean(overlaps))
    assert scores["mean_iou"] > 0.6 > scores["baselines"]["majority"]["mean_iou"]
    header, *rows = table_of(run, x)
    assert header[:4] == ["example", "row", "column", "prediction"]
    assert table_of(run, x[:0]) == [header]
    assert rows[130 + 13 + 4][:4] == ["1", "1", "4", str(found["prediction"][1, 1, 4])]
    assert_close(run.predict(x)[2]["probability_1"], found["probability_1"][2])
    assert_close(exported(run, tmp_path, x)["probabilities"][..., 1], found["probability_1"], 1e-4)


@pytest.mark.slow
def test_an_autoencoder_gives_back_what_is_usual_and_not_the_rest(tmp_path):
    def sequences(seed):
        return 50 + normal(seed, 200, 1, 1) * np.float32([[[10, -1]]]) + np.zeros((1, 9, 1), "f")

    x, lengths = sequences(0), np.arange(200) % 5 + 5
    np.savez(
        tmp_path / "x.npz",
        x=np.where(np.arange(9)[:, None] < lengths[:, None, None], x, np.inf),
        lengths=lengths,
    )
    data = {"train": tmp_path / "x.npz", "objective": "reconstruction"}
    trained(tmp_path / "run", "arrays", data, None, {"steps": 200})
    run, new = funcnet.load(tmp_path / "run"), {"x": sequences(1)[:20], "lengths": lengths[:20]}
    assert run.evaluate()["rmse"] < run.evaluate()["baselines"]["mean"]["rmse"] / 5
    new["x"][3, :, 1] += 4
    records, deviation = run.predict(new), run._task.fitted.objective.scale.deviation
    errors = [
        np.mean(((record["reconstruction"] - given[:length]) / deviation) ** 2)
        for record, given, length in zip(records, *new.values(), strict=True)
    ]
    assert_close(np.array([record["error"] for record in records]), np.array(errors), 1e-4)
    assert errors[3] > 10 * np.median(errors)
    header, *rows = table_of(run, new)
    assert (header, len(rows)) == (["example", "error"], 20)
    with pytest.raises(FuncnetError, match="reconstruction cannot be explained"):
        run.explain()
