"""A training's records, and the file that logs them as lines of JSON."""

import contextlib
import json
import math
from pathlib import Path

from funcnet.serialization.formats import METRICS_FILE
from funcnet.util.errors import FuncnetError
from funcnet.util.files import write_atomically
from funcnet.util.types import Plain

Record = dict[str, Plain]
PLACE_KEYS = ("step", "epoch", "split", "seconds")
OWN_KEYS = (*PLACE_KEYS, "loss", "gradient_norm", "learning_rate")  # of a training record


def to_json(record: Record) -> str:
    """One line of strict JSON, in which a number that is not finite is null."""
    return json.dumps(_finite(record))


def _finite(value: Plain) -> Plain:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def append_record(folder: Path, record: Record) -> None:
    try:
        with (folder / METRICS_FILE).open("a") as file:
            file.write(to_json(record) + "\n")
    except OSError as error:
        raise FuncnetError(f"Cannot write {folder / METRICS_FILE}: {error.strerror}.") from error


def read_records(folder: Path) -> list[Record]:
    records = []
    # A killed process may have left half a line.
    with contextlib.suppress(FileNotFoundError, ValueError), (folder / METRICS_FILE).open() as file:
        for line in file:
            if isinstance(record := json.loads(line), dict):
                records.append(record)
    return records


def truncate_records(folder: Path, count: int) -> list[Record]:
    """Keep the first `count`, so that those after a checkpoint are not there twice."""
    records = read_records(folder)[:count]
    write_atomically(folder / METRICS_FILE, "".join(to_json(record) + "\n" for record in records))
    return records
