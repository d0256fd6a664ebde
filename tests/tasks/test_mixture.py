"""`training.mixture`, on targets whose density is known."""

import jax
import numpy as np
import pytest
from scipy import stats

import funcnet
from funcnet import FuncnetError
from funcnet.tasks.core.objectives.gaussians import Gaussians
from tests.support import assert_close, normal
from tests.tasks.support import prepared, trained
from tests.test_export import by_onnx

BODY = [{"dense": {"size": 16, "activation": "tanh"}}]


def two_modes(seed, count):
    """Seven in ten lie 20 above a line, and the others 20 below."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (count, 1))
    return x, 100 + 10 * x[:, 0] + np.where(rng.random(count) < 0.7, 20, -20) + rng.normal(0, 3, count)


def column(records, name):
    return np.array([record[name] for record in records])


def components(records, count):
    return (
        np.stack([column(records, f"{part}_{n}") for n in range(count)], 1)
        for part in ("weight", "mean", "deviation")
    )


def test_the_mode_is_the_highest_peak_and_quantiles_are_the_mixtures():
    # The heaviest component is not at the peak, nor is any mean.
    weights, means, deviations = np.array([[0.3, 0.4, 0.3], [-0.4, 5, 0.5], [1, 1, 0.9]])
    found, grid = Gaussians(np.log(weights), means[:, None], deviations[:, None]), np.linspace(-2, 7, 90_001)
    each = stats.norm(means, deviations)
    assert found.mode()[0] == pytest.approx(grid[(each.pdf(grid[:, None]) @ weights).argmax()], abs=1e-3)
    assert each.cdf(found.quantile(0.65)) @ weights == pytest.approx(0.65)
    assert found.heaviest_first().means[:, 0].tolist() == [5, -0.4, 0.5]


@pytest.mark.slow
def test_it_finds_both_modes_and_the_true_likelihood(tmp_path):
    training = {"mixture": 2, "steps": 600, "batch_size": 256, "validate_every": 600}
    trained(tmp_path / "run", "arrays", {"train": two_modes(0, 4000)}, BODY, training)
    run, (x, y) = funcnet.load(tmp_path / "run"), two_modes(1, 2000)
    line = 100 + 10 * x[:, 0]
    true = -np.log(0.7 * stats.norm.pdf(y, line + 20, 3) + 0.3 * stats.norm.pdf(y, line - 20, 3)).mean()
    scores, records = run.evaluate(x, y), run.predict(x)
    assert scores["nll"] == pytest.approx(true, abs=0.03)
    one = -stats.norm.logpdf(y, line + 8, (9 + 0.21 * 40**2) ** 0.5).mean()
    assert scores["baselines"]["gaussian"]["nll"] == pytest.approx(one, abs=0.03)
    weights, means, deviations = components(records, 2)
    assert np.abs(weights - [0.7, 0.3]).max() < 0.06 and np.abs(deviations - 3).max() < 0.5
    assert np.abs(means - line[:, None] - [20, -20]).max() < 1.5
    assert np.abs(column(records, "prediction") - line - 20).max() < 1.5
    inside = (column(records, "lower") <= y) & (y <= column(records, "upper"))
    assert inside.mean() == pytest.approx(scores["coverage"], abs=1e-3) == pytest.approx(0.8, abs=0.03)


@pytest.mark.slow
def test_a_tables_ensemble_is_cross_validated_explained_and_exported(tmp_path, caplog):
    x, y = two_modes(0, 200)
    table, training = {"x": x[:, 0], "y": y}, {"mixture": 2, "members": 2, "folds": 2, "report": True}
    run = trained(tmp_path / "run", "table", {"train": table, "target": "y"}, BODY, training)
    assert "not complete" not in caplog.text and "nll" in run.evaluate()["per_fold"]["mean"]
    weights, means, deviations = components(records := run.predict(table), 4)
    density = (weights * stats.norm.pdf(y[:, None], means, deviations)).sum(1)
    assert run.evaluate(table)["nll"] == pytest.approx(-np.log(density).mean(), abs=1e-4)
    run.export(tmp_path / "m.onnx")
    found = by_onnx((tmp_path / "m.onnx").read_bytes(), x=x[:, 0])
    assert_close(found["predictions"][:, 0], column(records, "prediction"), 1e-4)
    assert_close([found["weights"], found["deviations"][..., 0]], [weights, deviations], 1e-3)
    [[output]] = (record["outputs"] for record in run.explain(table, stop=1))
    explained = output["baseline"] + sum(part["contribution"] for part in output["contributions"])
    assert (output["output"], explained) == ("y", pytest.approx(records[0]["prediction"], abs=1e-2))


def test_an_ensembles_density_is_the_mean_of_its_members():
    data, y = {"train": (normal(0, 30, 4, 2), normal(1, 30, 4, 2))}, normal(2, 5, 4, 2)
    objective = prepared("arrays", data, training={"mixture": 3})[0].pipeline.objective
    members = normal(3, 2, 5, 4, objective.outputs)

    @jax.jit
    def densities(members):
        each = jax.vmap(lambda own: objective.losses({}, own, y).values)(members)
        return -each, -objective.losses({}, objective.combine(members), y).values

    each, together = densities(members)
    assert_close(np.exp(together), np.exp(each).mean(0))


@pytest.mark.parametrize(
    ("y", "training", "words"),
    [
        (np.arange(30) % 2, {}, "training.mixture.* does not apply, as the target is 2 classes"),
        (normal(0, 30, 3) > 0, {}, "training.mixture.* does not apply, as the target is 3 labels"),
        (normal(0, 30), {"loss": "huber"}, "training.loss.* cannot be set together with training.mixture"),
    ],
)
def test_it_is_refused_where_it_does_not_apply(y, training, words):
    with pytest.raises(FuncnetError, match=words):
        prepared("arrays", {"train": (normal(1, 30, 2), y)}, training={"mixture": 2} | training)


def test_text_that_only_a_linear_path_would_read_is_not_lost(tmp_path):
    table = {"note": [f"the word {n}" for n in range(30)], "y": normal(0, 30)}
    with pytest.raises(FuncnetError, match="note is free text"):
        prepared("table", {"train": table, "target": "y", "types": {"note": "text"}}, training={"mixture": 2})
