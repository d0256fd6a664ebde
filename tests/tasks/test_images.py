import csv
import io

import jax
import numpy as np
import pytest
from PIL import Image

from funcnet.layers import Context
from funcnet.run.reading import read_config
from funcnet.tasks.core.fitted import prepare
from tests.support import ROOT, assert_close
from tests.tasks.support import trained


def test_from_folders_to_a_predictions_file(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(48):
        name, size = ["=red", "blue"][index % 2], rng.integers(8, 20, 2)
        (folder := tmp_path / "photos" / name).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(100, size=(*size, 3)) + [[150, 0, 0], [0, 0, 150]][index % 2]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index:02}.{['png', 'jpg'][index % 3 > 0]}")
    body = [{"conv2d": {"channels": 4}}, "batch_norm"]
    data = {"train": tmp_path / "photos", "size": 6, "crop": 1, "flip": True}
    run = trained(tmp_path / "run", "image_classification", data, body, {"steps": 40})
    assert run.evaluate()["accuracy"] == 1
    run.write_predictions(tmp_path / "photos", out := io.BytesIO(), batch_size=8)
    rows = list(csv.DictReader(io.StringIO(out.getvalue().decode())))
    assert [row["prediction"] for row in rows] == ["'=red"] * 24 + ["blue"] * 24
    assert rows[0]["file"].endswith("00.png")
    [alone] = run.predict(np.array(Image.open(rows[0]["file"]))[None])
    assert_close(alone["probability_blue"], float(rows[0]["probability_blue"]))


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/fashion_*.yaml")), ids=lambda path: path.stem)
def test_each_shipped_net_fits_its_images(path, tmp_path):
    np.savez(tmp_path / "set.npz", x=np.zeros((8, 28, 28), np.uint8), y=np.arange(8) % 2)
    config = read_config(path, [f"data.train={tmp_path / 'set.npz'}", "data.test=null", "data.valid=null"])
    task, dataset = prepare(config.parts, config.setup)
    model, context = (
        jax.eval_shape(task.pipeline.init, jax.random.key(0)),
        Context(key=jax.random.key(0), train=True),
    )
    assert jax.eval_shape(task.pipeline.loss, *model, next(iter(dataset.batches.starting_at(0))), context)[
        0
    ].shape == (8,)
