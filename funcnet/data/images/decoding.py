"""Decoding PNG and JPEG files into one array."""

import concurrent.futures
import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from funcnet.data.media import report_broken
from funcnet.data.sources import InputFile
from funcnet.data.storage import head_of, new_array
from funcnet.runtime.machine import usable_cores
from funcnet.util import limits
from funcnet.util.errors import FuncnetError

if TYPE_CHECKING:  # Pillow is imported on use
    from PIL.Image import Image as Picture

T = TypeVar("T")
Fit = Literal["stretch", "crop", "pad"]
Interpolation = Literal["bilinear", "bicubic"]
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_DEPTHS = range(8, 33, 2)  # bits
OVERSHOOT = 1.1  # of floats from 0 to 1, as resizing leaves
_SAMPLE_FORMAT, _SIGNED = 339, (2,)  # in a TIFF file
_LARGEST_DEFAULT = 64
_TURNED = 0x0112  # EXIF's orientation, which from 5 on swaps the sides


@dataclasses.dataclass(frozen=True)
class Form:
    """What every image is brought to. None goes by the images."""

    size: tuple[int, int] | None
    channels: int | None
    fit: Fit
    white: float | None = None  # in images of more than 8 bits
    interpolation: Interpolation = "bilinear"
    center: float | None = None  # the part of the shorter side that a crop keeps

    def inferred(self, sizes: np.ndarray, channels: int) -> "Form":
        """The images' usual size, made smaller if it is large."""
        usual = np.median(sizes, 0)
        height, width = (
            np.maximum(np.round(usual * min(1, _LARGEST_DEFAULT / usual.max())), 1).astype(int).tolist()
        )
        return dataclasses.replace(
            self, size=self.size or (height, width), channels=self.channels or channels
        )

    def with_white(self, highest: np.ndarray) -> "Form":
        """By the deep images' highest values: 1, or the most that an even number of bits holds."""
        if self.white or not len(highest := highest[highest > 0]):
            return self
        top = float(highest.max())
        white = 1.0 if top <= OVERSHOOT else next((2.0**bits - 1 for bits in _DEPTHS if top < 2**bits), top)
        if 32 * (usual := np.quantile(highest, 0.1)) < white:
            raise FuncnetError(
                f"The images' values go up to {top:g}, but in many only to {usual:g}, and those would be "
                f"all but black. Say which value is white, as in data.white={usual:.3g}."
            )
        return dataclasses.replace(self, white=white)

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.size is not None and self.channels is not None
        return (*self.size, self.channels)


def is_image(file: InputFile) -> bool:
    return file.name.lower().endswith(_SUFFIXES) or head_of(file).startswith((b"\x89PNG", b"\xff\xd8\xff"))


@contextlib.contextmanager
def opened(file: InputFile) -> Iterator["Picture"]:
    """Whatever goes wrong while it is open is a `ValueError`."""
    from PIL import Image

    try:
        with file.open() as raw, Image.open(raw, formats=_FORMATS) as image:
            # Even if a program has lifted Pillow's own limit.
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise ValueError(f"it exceeds the limit of {limits.IMAGE_PIXELS} pixels")
            yield image
    except Exception as error:  # the decoders have no error class of their own
        unknown = isinstance(error, Image.UnidentifiedImageError)
        raise ValueError("it is no image that can be read" if unknown else str(error)) from error


def decode_files(
    files: Sequence[InputFile], form: Form, skip_broken: bool, training: bool
) -> tuple[np.ndarray, list[int], float | None]:
    """The pixels, `[images, height, width, channels]`, which files they are from, and the value of white."""
    broken: dict[int, str] = {}

    def each(action: Callable[[int, "Picture"], T | None]) -> list[T]:
        def attempt(index: int) -> T | None:
            try:
                with opened(files[index]) as image:
                    return action(index, image)
            except ValueError as error:
                broken[index] = str(error)
                return None

        with (
            warnings.catch_warnings(action="ignore"),
            concurrent.futures.ThreadPoolExecutor(usable_cores()) as pool,
        ):
            return [result for result in pool.map(attempt, range(len(files))) if result is not None]

    if training:
        facts = np.array(each(lambda _, image: _facts(image)) or [(1, 1, 1, 0)])
        form = form.inferred(facts[:, :2], int(facts[:, 2].max()))
        form = form.with_white(facts[:, 3])
    pixels = new_array((len(files), *form.shape), np.uint8)
    each(lambda index, image: pixels.__setitem__(index, conform(image, form)))
    kept = [index for index in range(len(files)) if index not in broken]
    if broken:
        report_broken(files, broken, "image", skip_broken)
        for place, index in enumerate(kept):
            pixels[place] = pixels[index]
    return pixels[: len(kept)], kept, form.white


def decode_line(file: InputFile, height: int) -> np.ndarray:
    """A line of text in its own proportions, as grey columns: `[width, height]`."""
    with opened(file) as image:
        down, across, *_ = _facts(image)
        if (width := max(round(across * height / down), 1)) * height > limits.IMAGE_PIXELS:
            raise ValueError(f"it is {across} pixels wide and only {down} high")
        return conform(image, Form((height, width), 1, "stretch"))[..., 0].T


def _facts(image: "Picture") -> tuple[int, int, int, float]:
    """Its height and width when upright, its channels and, if it has more than 8 bits, its highest value."""
    # Pillow turns a TIFF itself.
    turned = image.format != "TIFF" and image.getexif().get(_TURNED) in (5, 6, 7, 8)
    width, height = image.size[::-1] if turned else image.size
    deep = _deep_values(image)
    return height, width, 1 if image.mode in _GREY_MODES else 3, 0 if deep is None else float(deep.max())


def _deep_values(image: "Picture", original: "Picture | None" = None) -> np.ndarray | None:
    """Those of an image with more than 8 bits, which Pillow would clip and not scale."""
    if not image.mode.startswith(("I", "F")):
        return None
    values, tags = np.asarray(image), getattr(original or image, "tag_v2", {})
    values = (
        values.view(np.uint32) if values.dtype == np.int32 and tags.get(_SAMPLE_FORMAT) != _SIGNED else values
    )
    if not values.min() >= 1 - OVERSHOOT or np.isinf(values.max()):
        raise ValueError(f"its values are from {values.min()} to {values.max()}: use task=arrays")
    return values


def conform(image: "Picture", form: Form) -> np.ndarray:
    """Upright, on white where it is transparent, in 8 bits, and of that form."""
    from PIL import Image, ImageOps

    height, width, channels = form.shape
    # A large JPEG decodes far faster at a fraction of its size.
    image.draft(None, (2 * max(height, width),) * 2)
    image, original = ImageOps.exif_transpose(image), image
    if (values := _deep_values(image, original)) is not None:
        high = float(values.max())
        white = form.white or (65535 if image.mode != "F" and (high == 0 or 4096 <= high < 65536) else None)
        if white is None or np.median(values) > white * OVERSHOOT:
            raise ValueError(f"its values go up to {high:g}: say which is white, with data.white")
        steps = white + 1 if white > 1 else white
        image = Image.fromarray(np.clip(values * (256 / steps), 0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    resampling = Image.Resampling[form.interpolation.upper()]
    if form.fit == "crop" and form.center:  # in whole pixels, as pretrained models' own libraries do it
        factor = max(
            int(height / form.center + 1e-6) / image.height, int(width / form.center + 1e-6) / image.width
        )
        across, down = (int(side * factor + 1e-6) for side in image.size)
        left, top = (across - width) // 2, (down - height) // 2
        box = left * image.width / across, top * image.height / down
        far = (left + width) * image.width / across, (top + height) * image.height / down
        image = image.resize((width, height), resampling, (*box, *far))
    elif image.size != (width, height):
        resize = (
            Image.Image.resize
            if form.fit == "stretch"
            else ImageOps.fit
            if form.fit == "crop"
            else ImageOps.pad
        )
        image = resize(image, (width, height), resampling)
    return np.asarray(image).reshape(form.shape)
