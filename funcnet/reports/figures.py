"""What a task shows of a model in its report, as plain values that are saved as JSON."""

import base64
import dataclasses
import io
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import pydantic

SHOWN = 10  # examples
_MOST_CONFUSED = 20  # classes
_LONGEST_TEXT = 400


@dataclasses.dataclass(frozen=True)
class Picture:
    png: str  # in base 64

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Picture":
        from PIL import Image

        image, out = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), io.BytesIO()
        image.thumbnail((96, 96))
        image.save(out, "PNG")
        return cls(base64.b64encode(out.getvalue()).decode())


@dataclasses.dataclass(frozen=True)
class Passage:
    title: str
    text: str
    kind: Literal["passage"] = "passage"


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str | Picture]]
    kind: Literal["table"] = "table"


@dataclasses.dataclass(frozen=True)
class Matrix:
    """Each cell is shaded by its fraction of its row. `counts` are written out too."""

    title: str
    rows: list[str]
    columns: list[str]
    values: list[list[float]]
    counts: bool
    kind: Literal["matrix"] = "matrix"


@dataclasses.dataclass(frozen=True)
class Line:
    name: str
    x: list[float]
    y: list[float | None]


@dataclasses.dataclass(frozen=True)
class Chart:
    title: str
    x_name: str
    lines: list[Line]
    kind: Literal["chart"] = "chart"


@dataclasses.dataclass(frozen=True)
class Bar:
    label: str
    value: pydantic.FiniteFloat
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Bars:
    title: str
    notes: list[str]
    bars: list[Bar]
    signed: bool
    kind: Literal["bars"] = "bars"

    @property
    def _largest(self) -> float:
        return max((abs(bar.value) for bar in self.bars), default=0) or 1

    @property
    def shares(self) -> list[float]:
        """Each bar's length, as a fraction of the longest."""
        return [abs(bar.value) / self._largest for bar in self.bars]

    @property
    def numbers(self) -> list[str]:
        """The values, with the decimals that give the largest three digits."""
        decimals = max(2 - math.floor(math.log10(self._largest)), 0)
        style = f",.{decimals}f" if 1e-6 < self._largest < 1e12 else ".2e"
        return [format(bar.value, f"+z{style}" if self.signed else style) for bar in self.bars]


Figure = Annotated[Passage | Table | Matrix | Chart | Bars, pydantic.Field(discriminator="kind")]


def shortened(value: object) -> str:
    text = f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def confusion(names: Sequence[str], true: np.ndarray, chosen: np.ndarray) -> Matrix:
    """Of many classes, those that are in the most mistakes."""
    wrong = true != chosen
    mistakes = np.bincount(np.concatenate([true[wrong], chosen[wrong]]), minlength=len(names))
    kept = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CONFUSED])
    counts = [np.bincount(chosen[true == row], minlength=len(names))[kept].tolist() for row in kept]
    part = f", for {len(kept)} of {len(names)} classes" if len(kept) < len(names) else ""
    shown = [names[n] for n in kept]
    return Matrix(f"Confusion: a row for each true class{part}", shown, shown, counts, counts=True)


def worst(errors: np.ndarray) -> list[int]:
    """The places of the largest errors above 0, the largest first."""
    return [int(n) for n in np.argsort(-errors, kind="stable")[:SHOWN] if errors[n] > 0]
