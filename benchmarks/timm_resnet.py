"""timm's ResNet-18 in the modules of Transformers, which unlike timm needs no torchvision."""

import re

import huggingface_hub
import safetensors.torch
import transformers

from benchmarks.cases import RESNET

_RENAMED = {
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    r"^fc": "classifier.1",
}


def resnet18():
    weights = safetensors.torch.load_file(huggingface_hub.hf_hub_download(RESNET, "model.safetensors"))
    for old, new in _RENAMED.items():
        weights = {re.sub(old, new, name): array for name, array in weights.items()}
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes))
    model.load_state_dict(weights)
    return model.eval()
