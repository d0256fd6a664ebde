"""How a model wants its images resized and scaled."""

from funcnet.data.images.decoding import Form, Interpolation
from funcnet.data.scaling import Scale
from funcnet.interop.hf.hub import Settings, Source
from funcnet.util.errors import FuncnetError

_RESAMPLING: dict[int | str, Interpolation] = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_UNCROPPED_FROM = 384  # ConvNeXt's processor stretches images of this size


def from_transformers(source: Source) -> tuple[Form, Scale]:
    own = source.settings("preprocessor_config.json", needed=True)
    own.require(do_resize=True, do_rescale=True, do_normalize=True, rescale_factor=1 / 255)
    size, crop = own("size", 224), own("crop_size", None) if own("do_center_crop", True) else None
    resampling, fraction = own.among("resample", 2, _RESAMPLING), own("crop_pct", None)
    shortest = size.get("shortest_edge") if isinstance(size, dict) else size if crop or fraction else None
    if shortest and crop:
        form = Form(_sides(crop), 3, "crop", None, resampling, min(_sides(crop)) / shortest)
    elif shortest and fraction and shortest < _UNCROPPED_FROM:
        form = Form(_sides(shortest), 3, "crop", None, resampling, fraction)
    elif not crop and (fraction or not shortest):
        form = Form(_sides(shortest or size), 3, "stretch", None, resampling)
    else:
        raise FuncnetError(f"{source.name} has size: {size} with crop_size: {crop}, which cannot be loaded.")
    return form, _scale(own("image_mean", [0.5] * 3), own("image_std", [0.5] * 3))


def from_timm(config: Settings) -> tuple[Form, Scale]:
    own = Settings(config.owner, config("pretrained_cfg", config.values))
    own.require(crop_mode="center")
    resampling = own.among("interpolation", "bicubic", {name: name for name in _RESAMPLING.values()})
    _, height, width = own("input_size", [3, 224, 224])
    form = Form((height, width), 3, "crop", None, resampling, own("crop_pct", 0.875))
    return form, _scale(own("mean", [0.485, 0.456, 0.406]), own("std", [0.229, 0.224, 0.225]))


def _sides(size: int | dict[str, int]) -> tuple[int, int]:
    return (size["height"], size["width"]) if isinstance(size, dict) else (size, size)


def _scale(mean: list[float], deviation: list[float]) -> Scale:
    return Scale([255 * each for each in mean], [255 * each for each in deviation])
