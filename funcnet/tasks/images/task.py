"""The `image_classification` task."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import jax
import numpy as np
from jax import Array

from funcnet.data.duplicates import of_rows
from funcnet.data.encoding import ENCODING, require_encoding
from funcnet.data.images.decoding import Fit, Form
from funcnet.data.images.sets import Images, holds_both_parts, read_images, shifted_and_flipped
from funcnet.data.scaling import Scale
from funcnet.data.sources import Files
from funcnet.data.splits import Splits
from funcnet.data.storage import pieces
from funcnet.layers import Layer, Params, Sequential, State
from funcnet.reports.figures import (
    Picture,
)
from funcnet.tasks.core import bodies
from funcnet.tasks.core.interface import BATCH, Interface, Port
from funcnet.tasks.core.labelled import Labelled, LabelOptions
from funcnet.tasks.core.layers import PoolingHead
from funcnet.tasks.core.objectives import Classes
from funcnet.tasks.core.task import Setup, Weights
from funcnet.util.settings import as_tuple, option, require_positive, require_whole

if TYPE_CHECKING:
    from funcnet.data.tables.writing import Answers

_SCALED_IMAGES = 10_000


@dataclasses.dataclass(frozen=True)
class ImageData(LabelOptions, Splits):
    target: str | None = option(None, "the column of labels, in a table that lists the images")
    columns: tuple[str, ...] | None = option(None, "that table's names, if it has no header")
    encoding: str | None = option(None, ENCODING)
    white: float | None = option(None, "in images of more than 8 bits; null goes by their highest value")
    size: int | tuple[int, int] | None = option(
        None, "a side or [height, width]; null is the usual, up to 64"
    )
    channels: Literal[1, 3] | None = option(None, "1 or 3; null is 1 if all images are grey")
    fit: Fit = option("stretch", "stretch, crop or pad an image of other proportions")
    crop: int | None = option(None, "train on crops shifted by up to this many pixels; null is size / 16")
    flip: bool = option(False, "train on mirror images too")
    broken: Literal["error", "skip"] = option("error", "error or skip, for an image that cannot be read")

    def __post_init__(self) -> None:
        super().__post_init__()
        for side in as_tuple(self.size):
            require_whole("size", side, 1, 4096)
        require_encoding(self.encoding)
        require_positive(self, "white")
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
        )


@dataclasses.dataclass(frozen=True)
class FittedImages:
    objective: Classes
    scale: Scale  # by channel


class ImageTask(Labelled):
    Data = ImageData
    Fitted = FittedImages
    default_optimizer: ClassVar[dict[str, Any]] = {
        "name": "adamw",
        "learning_rate": 3e-3,
        "weight_decay": 0.1,
    }
    of_one_file = ("encoding",)
    overridable = ("broken", "rename_labels", "target", "columns", "white")
    inherited = ("data.size", "data.channels", "data.fit", "training.members")
    preprocessing_keys = ("fit", "white")
    answer_rows = 128
    unit = "images"

    @classmethod
    def read(cls, files: Files, data: ImageData, fitted: FittedImages | None) -> Images:
        images = read_images(files, data, labelled=True, training=fitted is None)
        return dataclasses.replace(images, targets=data.labels(images.targets, fitted))

    @classmethod
    def fingerprints(cls, raw: Images, fitted: FittedImages | None) -> np.ndarray:
        return of_rows(raw.pixels[rows] for rows in pieces(raw.pixels, np.arange(len(raw.pixels))))

    @classmethod
    def fit(cls, setup: Setup, raw: Images, rows: np.ndarray) -> tuple[Setup, FittedImages]:
        objective = Classes.fit(raw.targets[rows], setup.data.positive)
        count = len(rows)
        *size, channels = raw.pixels.shape[1:]
        scale = Scale.fit(
            raw.pixels[part] for part in pieces(raw.pixels, rows[:: 1 + count // _SCALED_IMAGES])
        )
        crop = min(size) // 16 if setup.data.crop is None else setup.data.crop
        data = dataclasses.replace(
            setup.data, size=tuple(size), channels=channels, crop=crop, white=raw.white
        )
        training = setup.training.settled(
            count,
            objective.monitors(setup.training),
            batch_size=32 if count < 5000 else 64,
            seen=max(min(40 * count, 300_000), 2 * count, 6400),
        )
        body = bodies.for_grids(size) if setup.body is None else setup.body
        return dataclasses.replace(setup, body=body, data=data, training=training), FittedImages(
            objective, scale
        )

    def assemble(self, body: list[Layer]) -> Layer:
        return Sequential([*body, PoolingHead(self.objective.outputs, name="head")])

    def init(self, key: Array) -> tuple[Params, State]:
        x = jax.ShapeDtypeStruct((2, *self.data.form.shape), np.float32)
        return self.model.init(key, x, inputs={"outputs": self.objective.outputs})

    def interface(self) -> Interface:
        mean, deviation = (
            np.array(part, np.float32, ndmin=4) for part in dataclasses.astuple(self.fitted.scale)
        )
        about = (
            "From 0 to 255, grey or RGB. The image is upright, on white, and resized bilinearly as fit says."
        )
        inputs = {"pixels": Port((BATCH, *self.data.form.shape), "float32", about)}
        return self._interface(inputs, lambda pixels: (pixels - mean) / deviation)

    def show(self, raw: Images, row: int) -> dict[str, Any]:
        return {"image": Picture.of(raw.pixels[row])} | (
            {"file": Path(raw.paths[row]).name} if raw.paths else {"example": row}
        )

    def describe(self) -> str:
        height, width, channels = self.data.form.shape
        return f"{height} x {width}, {'grey' if channels == 1 else 'colour'}; {self.objective.describe()}"

    def encoder(self, raw: Images, rows: np.ndarray, where: str | None) -> Any:
        return lambda places: self.fitted.scale.apply(raw.pixels[rows[places]])

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return shifted_and_flipped(x, self.data.crop, self.data.flip, rng)

    def tables(self, weights: Weights, files: Files, batch_size: int | None) -> Iterator["Answers"]:
        from funcnet.data.tables.writing import Answers

        images = read_images(files, self.data, labelled=False, training=False)
        paths = [path.encode(errors="replace").decode() for path in images.paths or ()]
        for rows, columns in self.predictions_in_pieces(weights, images, len(images.pixels), batch_size):
            yield Answers.of(
                ({"file": [paths[row] for row in rows]} if paths else {"example": rows}) | columns
            )
