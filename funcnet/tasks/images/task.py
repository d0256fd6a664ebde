"""The parts of the `image_classification` task, put together."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from funcnet.data import duplicates
from funcnet.data.buckets import BatchIndex
from funcnet.data.encoding import require_encoding
from funcnet.data.images.decoding import Fit, Form, Interpolation
from funcnet.data.images.sets import holds_both_parts, read_images, shifted_and_flipped
from funcnet.data.media import ListOptions
from funcnet.data.scaling import Scale
from funcnet.data.sources import Files, as_files
from funcnet.data.splits import Splits
from funcnet.data.storage import pieces
from funcnet.layers import Sequential
from funcnet.reports.figures import Picture
from funcnet.tasks.core import bodies
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.batchers import Augment, RowBatcher, in_pieces
from funcnet.tasks.core.examples import Examples, Grouped, LabelData, Targets
from funcnet.tasks.core.interface import BATCH, Port, Ports
from funcnet.tasks.core.layers import PoolingHead
from funcnet.tasks.core.objectives import Classes, inherit_scales
from funcnet.tasks.core.options import Inferred, LabelTraining, Threshold, inferred
from funcnet.tasks.core.parts import Inputs
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.setup import Layers, Setup
from funcnet.tasks.core.task import Task, adamw
from funcnet.tasks.core.tuning import Tuning
from funcnet.util.settings import as_tuple, option, require, require_positive, require_whole

_SCALED_IMAGES = 10_000


@dataclasses.dataclass(frozen=True)
class ImageData(ListOptions, LabelData):
    white: float | None = option(None, "in images of more than 8 bits; null goes by their highest value")
    size: int | tuple[int, int] | None = option(
        None, "a side or [height, width]; null is the usual, up to 64"
    )
    channels: Literal[1, 3] | None = option(None, "1 or 3; null is 1 if all images are grey")
    fit: Fit = option("stretch", "stretch, crop or pad an image of other proportions")
    center: float | None = option(None, "with fit: crop, keep only this fraction of the shorter side")
    interpolation: Interpolation = option("bilinear", "bilinear or bicubic")
    crop: Inferred[int] = inferred("train on crops shifted by up to this many pixels; null is size / 16")
    flip: bool = option(False, "train on mirror images too")

    def __post_init__(self) -> None:
        super().__post_init__()
        for side in as_tuple(self.size):
            require_whole("size", side, 1, 4096)
        require_encoding(self.encoding)
        require_positive(self, "white")
        require(self.center is None or 0 < self.center <= 1, "center", "must be above 0 and at most 1.")
        require_whole("crop", self.crop, 0, 4096)

    def files(self, split: str) -> Files:
        packed = split == "train" and self.test == self.train and holds_both_parts(self._find(split))
        return Splits.files(dataclasses.replace(self, test=None) if packed else self, split)

    @property
    def form(self) -> Form:
        return Form(
            (self.size, self.size) if isinstance(self.size, int) else self.size,
            self.channels,
            self.fit,
            self.white,
            self.interpolation,
            self.center,
        )


@dataclasses.dataclass(frozen=True)
class FittedImages:
    objective: Classes
    scale: Scale  # by channel


@dataclasses.dataclass(frozen=True)
class ImageTraining(LabelTraining, Tuning):
    pass


ImageSetup = Setup[ImageData, ImageTraining, Threshold, Layers]


@dataclasses.dataclass(frozen=True)
class LabelledImages(Grouped):
    name: str
    pixels: np.ndarray
    targets: Targets
    paths: list[str] | None
    white: float | None
    groups: np.ndarray | None

    def contents(self) -> list[object]:
        return [self.pixels, self.targets]

    def fingerprints(self, fitted: object = None) -> np.ndarray:
        return duplicates.of_rows(
            self.pixels[rows] for rows in pieces(self.pixels, np.arange(len(self.pixels)))
        )


class ImageInputs(Inputs[Examples[LabelledImages], Targets]):
    noun = "images"

    def __init__(self, data: ImageData, scale: Scale) -> None:
        self.data, self.scale = data, scale
        mean, deviation = (np.array(part, np.float32, ndmin=4) for part in dataclasses.astuple(scale))
        about = "From 0 to 255, grey or RGB. Upright, on white, and resized by fit, center and interpolation."
        port = Port((BATCH, *data.form.shape), "float32", about)
        self.ports = Ports({"pixels": port}, lambda pixels: Batch((pixels - mean) / deviation))

    def _taking(self, pixels: np.ndarray, rows: np.ndarray) -> Callable[[BatchIndex], Batch]:
        return lambda index: Batch(self.scale.apply(pixels[rows[index.rows]]))

    def encode(self, examples: Examples[LabelledImages], where: str) -> Encoded[Targets]:
        raw, rows = examples.raw, examples.rows

        def shown(place: int) -> dict[str, object]:
            named = (
                {"file": Path(raw.paths[rows[place]]).name} if raw.paths else {"example": int(rows[place])}
            )
            return {"image": Picture.of(raw.pixels[rows[place]]), **named}

        return Encoded(len(rows), self._taking(raw.pixels, rows), examples.targets, shown=shown)

    def stream(self, given: object, read: object) -> Iterator[Encoded[Targets]]:
        images = read_images(as_files(given), self.data, self.data.form, labelled=False, training=False)
        paths = [path.encode(errors="replace").decode() for path in images.paths or ()]
        for rows in in_pieces(len(images.pixels)):
            echo = {"file": [paths[row] for row in rows]} if paths else {"example": rows}
            yield Encoded(len(rows), self._taking(images.pixels, rows), np.zeros(0), echo=echo)

    def augmentation(self, train: Encoded[Targets]) -> Augment:
        return lambda x, rng: shifted_and_flipped(x, self.data.crop, self.data.flip, rng)

    def describe(self) -> str:
        height, width, channels = self.data.form.shape
        return f"{height} x {width}, {'grey' if channels == 1 else 'colour'}"


def read(files: Files, setup: ImageSetup, fitted: FittedImages | None) -> Examples[LabelledImages]:
    images = read_images(files, setup.data, setup.data.form, labelled=True, training=fitted is None)
    assert images.targets is not None
    targets = setup.data.labels(images.targets, fitted and fitted.objective)
    return Examples.of(
        LabelledImages(images.name, images.pixels, targets, images.paths, images.white, images.groups)
    )


def fit(setup: ImageSetup, train: Examples[LabelledImages]) -> tuple[ImageSetup, FittedImages]:
    pixels, data = train.raw.pixels, setup.data
    objective, (*size, channels) = Classes.fit(train.targets, data.positive), pixels.shape[1:]
    scale = Scale.fit(
        pixels[part] for part in pieces(pixels, train.rows[:: 1 + len(train) // _SCALED_IMAGES])
    )
    crop = min(size) // 16 if data.crop is None else data.crop
    setup = setup.with_data(size=tuple(size), channels=channels, crop=crop, white=train.raw.white)
    return setup.with_body(lambda: bodies.for_grids(size)), FittedImages(objective, scale)


def plan(setup: ImageSetup, train: Encoded) -> LabelTraining:
    seen = max(min(40 * train.count, 300_000), 2 * train.count, 6400)
    return setup.training.for_rows(
        train.count, batch_size=32 if train.count < 5000 else 64, seen=seen
    ).with_most_folds(2)


def build(setup: ImageSetup, fitted: FittedImages) -> Pipeline:
    objective = fitted.objective.bind(setup)
    model = Sequential([*setup.body, PoolingHead(objective.outputs, name="head")])
    rows = 128 if math.prod(setup.data.form.shape[:2]) < 128**2 else 8
    return Pipeline(setup, ImageInputs(setup.data, fitted.scale), model, objective, RowBatcher(rows, few=1))


TASK = Task(
    name="image_classification",
    read=read,
    fit=fit,
    build=build,
    fitted=FittedImages,
    plan=plan,
    inherit=inherit_scales,
    data=ImageData,
    training=ImageTraining,
    default_optimizer=adamw(3e-3, 0.1),
    unit="images",
    of_one_file=("encoding",),
    overridable=("broken", "rename_labels", "target", "columns", "white"),
    inherited=(
        "data.size",
        "data.channels",
        "data.fit",
        "data.center",
        "data.interpolation",
        "training.members",
    ),
    exported=("fit", "center", "interpolation", "white"),
)
