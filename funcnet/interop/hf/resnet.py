"""ResNets, from timm and from Transformers."""

import dataclasses
from collections.abc import Callable, Sequence

from funcnet import layers
from funcnet.interop.hf import images
from funcnet.interop.hf.description import Description, Head, is_for
from funcnet.interop.hf.hub import Settings, Source
from funcnet.interop.hf.weights import Weights
from funcnet.layers.container import walk

# Blocks in each stage, and whether they are bottlenecks.
_IN_TIMM = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet26": ((2, 2, 2, 2), True),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}
_Names = Callable[[tuple[str, ...]], tuple[str, str]]
"""From a unit's path among the stages, or none for the stem, to the names of its convolution and norm."""


def describe_timm(source: Source, config: Settings) -> Description:
    depths, bottleneck = config.among("architecture", "", _IN_TIMM)
    config.require(model_args=None, global_pool="avg")
    widths = [(256 if bottleneck else 64) << n for n in range(4)]
    named = config("label_names", None) or range(config("num_classes", 0))
    labels = Settings(config.owner, {"id2label": {str(n): name for n, name in enumerate(named)}})
    head = Head.of(labels, "image_classification", [layers.GlobalAveragePool()]) if named else None

    def names(path: tuple[str, ...]) -> tuple[str, str]:
        if not path:
            return "conv1", "bn1"
        block = f"layer{int(path[0]) + 1}.{path[1]}"
        if path[2] == "shortcut":
            return f"{block}.downsample.0", f"{block}.downsample.1"
        return f"{block}.conv{int(path[2]) + 1}", f"{block}.bn{int(path[2]) + 1}"

    form, scale = images.from_timm(config)
    return dataclasses.replace(
        _resnet(64, widths, depths, bottleneck, head, names, "fc"), form=form, scale=scale
    )


def describe(source: Source, config: Settings) -> Description:
    config.require(
        hidden_act="relu", num_channels=3, downsample_in_first_stage=False, downsample_in_bottleneck=False
    )
    bottleneck = config.among("layer_type", "bottleneck", {"basic": False, "bottleneck": True})
    sizes = config("embedding_size", 64), config("hidden_sizes", [256, 512, 1024, 2048])
    head = None
    if is_for(config, "ImageClassification"):
        head = Head.of(config, "image_classification", [layers.GlobalAveragePool()])

    def names(path: tuple[str, ...]) -> tuple[str, str]:
        unit = "embedder.embedder"
        if path:
            unit = f"encoder.stages.{path[0]}.layers.{path[1]}."
            unit += "shortcut" if path[2] == "shortcut" else f"layer.{path[2]}"
        return f"{unit}.convolution", f"{unit}.normalization"

    described = _resnet(*sizes, config("depths", [3, 4, 6, 3]), bottleneck, head, names, "classifier.1")
    form, scale = images.from_transformers(source)
    return dataclasses.replace(described, form=form, scale=scale)


def _unit(name: str, channels: int, size: int, stride: int = 1, relu: bool = True) -> layers.Layer:
    convolution = layers.Conv2D(channels, size, stride=stride, padding=size // 2, bias=False)
    # Small batches of other images would spoil the statistics.
    parts = [convolution, layers.BatchNorm(frozen=True), *([layers.Activation()] if relu else [])]
    return layers.Sequential(parts, name=name)


def _resnet(
    stem: int,
    widths: Sequence[int],
    depths: Sequence[int],
    bottleneck: bool,
    head: Head | None,
    names: _Names,
    head_name: str,
) -> Description:
    front, stages, before = [_unit("stem", stem, 7, 2), layers.MaxPool(3, stride=2, padding=1)], [], stem
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        blocks: list[layers.Layer] = []
        for n in range(depth):
            stride = 2 if stage and not n else 1
            units = [_unit("0", width, 3, stride), _unit("1", width, 3, relu=False)]
            if bottleneck:
                inner = width // 4
                units = [_unit("0", inner, 1), _unit("1", inner, 3, stride), _unit("2", width, 1, relu=False)]
            shortcut = (
                _unit("shortcut", width, 1, stride, relu=False) if (before, stride) != (width, 1) else None
            )
            blocks += [layers.Residual(units, shortcut=shortcut, name=str(n)), layers.Activation()]
            before = width
        stages.append(layers.Sequential(blocks, name=str(stage)))
    encoder = [*front, layers.Sequential(stages, name="stages")]

    def load(weights: Weights) -> None:
        for (*unit, _), layer in list(walk(layers.Sequential(encoder)))[1:]:
            if isinstance(layer, layers.Conv2D):
                convolution, norm = names(tuple(unit[1:]))
                weights.convolution("/".join([*unit, "conv2d"]), convolution)
                weights.batch_norm("/".join([*unit, "batch_norm"]), norm)
        if head:
            weights.dense("head", head_name)

    return Description(
        reads="images",
        encoder=encoder,
        pooling=[layers.GlobalAveragePool()],
        head=head,
        # Earlier stages keep the textures that the last has no use for in ImageNet.
        for_transfer=[*front, layers.PooledStages(stages, name="stages")],
        load=load,
        spare=r".*num_batches_tracked",
        learning_rate=1e-4,
    )
