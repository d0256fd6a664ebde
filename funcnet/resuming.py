"""What may change when a run is resumed."""

from pathlib import Path

from funcnet.config.schema import Config
from funcnet.config.writing import differences
from funcnet.errors import FuncnetError

# Data paths are free because the data is compared by its hash.
_FREE_ON_RESUME = (
    "device", "init_from", "data.train", "data.valid", "data.test", "optimizer", "decoding",
    "training.steps", "training.epochs", "training.log_every", "training.validate_every",
    "training.checkpoint_every", "training.keep_checkpoints", "training.patience", "training.min_improvement",
    "training.average_checkpoints", "training.remat",
)  # fmt: skip


def allowed_changes(saved: Config, config: Config, folder: Path, settled: bool = True) -> list[str]:
    """Before the config is `settled` from the data, a null in it may yet become the saved value."""
    free_keys = (*_FREE_ON_RESUME, *(f"data.{key}" for key in config.task_class.of_one_file))
    allowed: list[str] = []
    refused: list[str] = []
    for key, (old, new) in differences(saved, config).items():
        if new is None and not settled:
            continue
        free = key != "optimizer.name" and any(f"{key}.".startswith(f"{name}.") for name in free_keys)
        moves_split = key in ("data.valid", "data.test") and bool({int, float} & {type(old), type(new)})
        (allowed if free and not moves_split else refused).append(f"{key} was {old}, and is now {new}")
    if refused:
        raise FuncnetError(f"Cannot resume {folder}: {'; '.join(refused)}. Undo that, or start a new run.")
    return allowed


def check_same_data(saved: dict[str, str], hashes: dict[str, str], config: Config, folder: Path) -> None:
    for split in ("train", "valid"):
        if saved.get(split) != hashes.get(split):
            old, new = (str(known.get(split))[:12] for known in (saved, hashes))
            raise FuncnetError(
                f"Cannot resume {folder}: the data has changed. data.{split} ({getattr(config.data, split)}) "
                f"had the SHA-256 {old}, and now has {new}. Put the old data back, or start a new run."
            )
