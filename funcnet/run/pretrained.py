"""A pretrained language model, in the parts that a run is made of."""

from pathlib import Path

from funcnet.data.text.subword_vocabulary import PretrainedSubwords
from funcnet.interop.hf.gpt2 import HUB_PREFIX, from_gpt2, gpt2_folder
from funcnet.layers import Params
from funcnet.run.config import Config
from funcnet.run.reading import read_config
from funcnet.serialization.formats import MANIFEST_FILE
from funcnet.serialization.settings import to_values
from funcnet.tasks.core.fitted import FittedTask
from funcnet.util.types import Plain


def fine_tuning(config: Config) -> dict[str, Plain]:
    """Weights that are good already need small steps, and a large model small batches."""
    length = min(to_values(config.training)["sequence_length"], 128)
    return {
        "data": {"tokens": "subword", "max_valid_tokens": 8192},
        "optimizer": {
            "name": "adamw",
            "learning_rate": 1e-4,
            "clip_norm": 1.0,
            "schedule": {"warmup_steps": 10},
        },
        "training": {"steps": 100, "batch_size": 4, "sequence_length": length, "log_every": 10},
    }


def is_pretrained(name: str) -> bool:
    folder = Path(name)
    return name.startswith(HUB_PREFIX) or (
        (folder / "config.json").exists() and not (folder / MANIFEST_FILE).exists()
    )


def open_pretrained(name: str, device: str) -> tuple[Path, Config, FittedTask, Params]:
    folder = gpt2_folder(name)
    model, params, _ = from_gpt2(folder)
    context = len(params["positions"]["table"])
    config = read_config({
        "device": device,
        "data": {"tokens": "subword", "valid": None},
        "model": to_values(model.layers),
        "training": {"batch_size": 2, "sequence_length": context},
    })  # fmt: skip
    return (
        folder,
        config,
        FittedTask(config.parts, config.setup, PretrainedSubwords.from_folder(folder)),
        params,
    )
