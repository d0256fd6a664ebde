"""Sets of images: a folder per class, a table that lists them, IDX, CIFAR's binary files, or NumPy arrays."""

import dataclasses
import struct
from pathlib import Path

import numpy as np

from funcnet.data.arrays import joined, read_arrays
from funcnet.data.compression import open_bytes
from funcnet.data.encoding import read_text
from funcnet.data.finding import find_media
from funcnet.data.images.decoding import OVERSHOOT, Form, conform, decode_files, is_image
from funcnet.data.labels import Categories
from funcnet.data.media import ListOptions, Medium
from funcnet.data.sources import Files, InputFile
from funcnet.data.splits import splits_named_in
from funcnet.data.storage import NPY_MAGIC, ZIP_MAGIC, head_of, new_array, pieces, read_into_array
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

_IDX_IMAGES, _IDX_LABELS = b"\0\0\x08\x03", b"\0\0\x08\x01"
_CIFAR_PIXELS = 3 * 32 * 32
IMAGES = Medium("image", is_image)


@dataclasses.dataclass(frozen=True)
class Images:
    name: str
    pixels: np.ndarray  # uint8, [images, height, width, channels]
    targets: Categories | None = None
    paths: list[str] | None = None
    white: float | None = None
    groups: np.ndarray | None = None

    def contents(self) -> list[np.ndarray | Categories | None]:
        return [self.pixels, self.targets]


def read_images(files: Files, data: ListOptions, form: Form, *, labelled: bool, training: bool) -> Images:
    """Of a folder with both parts of a packed set, `training` takes the one, and otherwise the test part."""
    if found := find_media(files, data, IMAGES, labelled=labelled, training=training):
        pixels, kept, white = decode_files(found.files, form, data.broken == "skip", training)
        found = found.at(np.array(kept))
        return Images(files.name, pixels, found.labels, [f.name for f in found.files], white, found.groups)
    if files.given is not None:
        return _arrays(files, form, labelled)
    kinds = {file.name: _kind(file) for file in files.items}
    packed = [file for file in files.items if kinds[file.name]]
    if not packed:
        raise FuncnetError(
            f"{files.name} holds no images. Give a folder with a folder of PNG or JPEG files for each class, "
            "a table of their names and labels, IDX or CIFAR's binary files, or an .npz with x and y."
        )
    part = [f for f in packed if not f.found or _is_test(f) != training]
    if part and part != packed:
        log.info("Of %s, reading %s.", files.name, ", ".join(Path(file.name).name for file in part))
    packed = part or packed
    if {kinds[file.name] for file in packed} == {"numpy"}:
        return _arrays(Files(files.name, packed), form, labelled)
    labels = [file for file in packed if kinds[file.name] == "labels"]
    images = [file for file in packed if kinds[file.name] in ("idx", "cifar")]
    if not images or len(images) + len(labels) < len(packed):
        raise FuncnetError(f"{files.name} must be one kind of image file, but is labels alone, or a mixture.")
    read = [
        _cifar(file)
        if kinds[file.name] == "cifar"
        else _idx(file, labels if len(images) == 1 else [], labelled)
        for file in images
    ]
    targets = Categories.of(np.concatenate([y for _, y in read])) if labelled else None
    return Images(files.name, _conformed(joined([x for x, _ in read], files.name), form), targets)


def holds_both_parts(files: Files) -> bool:
    """Whether this is a folder as MNIST and CIFAR unpack to, with a training and a test part."""
    if any(map(is_image, files.items)):
        return False
    return len({_is_test(file) for file in files.items if file.found and _kind(file)}) == 2


def _is_test(file: InputFile) -> bool:
    return "test" in splits_named_in(Path(file.name).name)


def _kind(file: InputFile) -> str | None:
    if head_of(file).startswith((NPY_MAGIC, ZIP_MAGIC)):
        return "numpy" if not file.found or file.name.endswith((".npy", ".npz")) else None
    if file.name.endswith(".bin"):
        return "cifar"
    with open_bytes(file) as raw:
        return {_IDX_IMAGES: "idx", _IDX_LABELS: "labels"}.get(raw.read(4))


def _read_idx(file: InputFile, magic: bytes) -> np.ndarray:
    with open_bytes(file) as raw:
        found, sizes = raw.read(4), raw.read(4 * magic[3])
        if found != magic or len(sizes) < 4 * magic[3]:
            raise FuncnetError(
                f"{file.name} is not an IDX file of bytes with {magic[3]} axes, or is cut short."
            )
        return read_into_array(raw, struct.unpack(f">{magic[3]}I", sizes), np.uint8, file.name, file.size())


def _idx(file: InputFile, named: list[InputFile], labelled: bool) -> tuple[np.ndarray, np.ndarray]:
    pixels = _read_idx(file, _IDX_IMAGES)[..., None]
    if not pixels.size:
        raise FuncnetError(f"{file.name} is empty: its shape is {pixels.shape[:-1]}.")
    if not labelled:
        return pixels, np.zeros(0)
    beside = Path(file.name).with_name(
        Path(file.name).name.replace("images", "labels").replace("idx3", "idx1")
    )
    source = named[0] if len(named) == 1 else InputFile(str(beside))
    if source.name == file.name or not (named or beside.exists()):
        raise FuncnetError(f"Cannot find the labels of {file.name}. Give both files: [images, labels].")
    labels = _read_idx(source, _IDX_LABELS)
    if len(labels) != len(pixels):
        raise FuncnetError(
            f"{file.name} has {len(pixels):,} images, but {source.name} {len(labels):,} labels."
        )
    return pixels, labels


def _cifar(file: InputFile) -> tuple[np.ndarray, np.ndarray]:
    """A record is its label, or CIFAR-100's coarse and fine ones, and then the red, green and blue planes."""
    folder, size = Path(file.name).parent, file.size()
    fitting = [labels for labels in (1, 2) if size and size % (labels + _CIFAR_PIXELS) == 0]
    if not fitting:
        raise FuncnetError(
            f"{file.name} is cut short or not CIFAR's: its {size:,} bytes are not whole records."
        )
    labels = fitting[-1] if (folder / "fine_label_names.txt").exists() else fitting[0]
    records = np.memmap(file.path, np.uint8, "r").reshape(-1, labels + _CIFAR_PIXELS)
    pixels = records[:, labels:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    ids = np.array(records[:, labels - 1])
    listed = folder / ("batches.meta.txt", "fine_label_names.txt")[labels - 1]
    names = "".join(read_text(InputFile(str(listed)))).split() if listed.exists() else None
    if (wrong := ids >= (len(names) if names else 10**labels)).any():
        raise FuncnetError(
            f"{file.name}, record {wrong.argmax() + 1}: there is no class {ids[wrong.argmax()]}."
        )
    return pixels, np.array(names)[ids] if names else ids


def _arrays(files: Files, form: Form, labelled: bool) -> Images:
    arrays = read_arrays(files, labelled)
    x, y = arrays["x"], arrays.get("y")
    x = x[..., None] if x.ndim == 3 and x.shape[-1] not in (1, 3) else x
    if x.ndim == 4 and x.shape[3] not in (1, 3, 4) and x.shape[1] in (1, 3):
        x = x.transpose(0, 2, 3, 1)
    if x.ndim != 4 or x.shape[3] not in (1, 3, 4):
        raise FuncnetError(
            f"x in {files.name} must be [images, height, width] or [images, height, width, 1 or 3], but is "
            f"{list(arrays['x'].shape)}. For other grids, use task=arrays."
        )
    if y is not None and y.ndim > 1:
        one_hot = (
            y.ndim == 2 and y.dtype.kind not in "US" and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all()
        )
        if y[:1].size > 1 and not one_hot:
            raise FuncnetError(f"y in {files.name} must be a class for each image, but is {list(y.shape)}.")
        y = y.argmax(1) if y[:1].size > 1 else y.reshape(-1)
    return Images(
        files.name, _conformed(_as_bytes(x, files.name), form), None if y is None else Categories.of(y)
    )


def _as_bytes(x: np.ndarray, name: str) -> np.ndarray:
    if x.dtype == np.uint8 or not len(x):
        return x.astype(np.uint8, copy=False)
    low, high = x.min(), x.max()
    fractions = x.dtype.kind in "fb" and 1 - OVERSHOOT <= low <= high <= OVERSHOOT
    coarse = high < 16 and x.dtype.kind == "f" and bool((x[:1000] % 1).any())  # rounding would leave little
    if not fractions and (coarse or not 0 <= low <= high <= 255):
        raise FuncnetError(
            f"Pixels are from 0 to 255, or floats from 0 to 1, but x in {name} is from {low} to {high}. For "
            "other numbers, use task=arrays."
        )
    pixels, factor = new_array(x.shape, np.uint8), 255 if fractions else 1
    for rows in pieces(x, np.arange(len(x))):
        pixels[rows] = np.rint(x[rows].astype(np.float32) * factor).clip(0, 255)
    return pixels


def _conformed(x: np.ndarray, form: Form) -> np.ndarray:
    form = form.inferred(np.array([x.shape[1:3]]), min(x.shape[3], 3))
    if x.shape[1:] == form.shape and not (form.fit == "crop" and form.center):
        return x
    from PIL import Image

    pixels = new_array((len(x), *form.shape), np.uint8)
    for index, image in enumerate(x):
        pixels[index] = conform(Image.fromarray(image[..., 0] if x.shape[3] == 1 else image), form)
    return pixels


def shifted_and_flipped(x: np.ndarray, shift: int, flip: bool, rng: np.random.Generator) -> np.ndarray:
    """Each image cropped from itself with `shift` edge pixels added all round, and half of them mirrored."""
    if shift:
        padded = np.pad(x, [(0, 0), (shift, shift), (shift, shift), (0, 0)], "edge")
        crops = np.lib.stride_tricks.sliding_window_view(padded, x.shape[1:], (1, 2, 3))  # type: ignore[call-overload]
        x = crops[np.arange(len(x)), *rng.integers(2 * shift + 1, size=(2, len(x))), 0]
    return np.where(rng.random((len(x), 1, 1, 1)) < 0.5, x[:, :, ::-1], x) if flip else x
