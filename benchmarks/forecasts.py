"""The `forecast` task's defaults beside the naive forecasts: `python -m benchmarks.forecasts`."""

import logging
import tempfile
from pathlib import Path

import numpy as np

import funcnet
from funcnet.run.reading import read_config


def problems():
    """ETTh1, and made-up series of other lengths and kinds."""
    rng = np.random.default_rng(0)
    etth1 = read_config(Path(__file__).parents[1] / "configs/etth1_linear.yaml").data.train.fetch()
    yield "ETTh1, 24 hours", {"train": etth1, "horizon": 24}

    months = np.arange(144)
    growing = 100 * 1.01**months * (1 + 0.2 * np.sin(months * np.pi / 6)) * rng.lognormal(0, 0.03, 144)
    yield (
        "144 months, growing",
        {"train": {"month": months.astype("datetime64[M]").astype(str), "y": growing}},
    )

    days, shops = np.tile(np.arange(400), 30), np.repeat(np.arange(30), 400)
    offer = rng.random(len(days)) < 0.2
    rate = rng.lognormal(3, 1, 30)[shops] * (1 + 0.5 * (days % 7 > 4)) * (1 + 0.6 * offer)
    sales = {"day": days.astype("datetime64[D]"), "shop": shops, "offer": offer, "sold": rng.poisson(rate)}
    yield "30 shops with offers", {"train": sales, "series": "shop", "future": "offer", "horizon": 14}

    walk = {"step": np.arange(1000), "y": rng.normal(size=1000).cumsum()}
    yield "a random walk", {"train": walk, "time": "step", "horizon": 5}


def main() -> None:
    logging.getLogger("funcnet").setLevel("ERROR")
    print(f"{'standardised MSE':<24}{'funcnet':>16}{'repeat last':>16}{'seasonal naive':>16}")
    for name, data in problems():
        with tempfile.TemporaryDirectory() as out:
            run = funcnet.train({"task": "forecast", "data": data | {"test": 0.15}}, out=out, progress=False)
            scores = run.evaluate()
        sides = [scores, *scores["baselines"].values()]
        print(f"{name:<24}" + "".join(f"{side['standardized_mse']:>16.4f}" for side in sides), flush=True)


if __name__ == "__main__":
    main()
