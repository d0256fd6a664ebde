"""Running out of memory, as an error that names the keys to change."""

import contextlib
from collections.abc import Iterator

from funcnet.run.config import Config
from funcnet.util.errors import FuncnetError, is_out_of_memory


@contextlib.contextmanager
def naming_the_keys_for_memory(config: Config) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        counts = ("batch_size", "batch_tokens", "sequence_length", "members")
        keys = [f"training.{key}" for key in counts if (getattr(config.training, key, 1) or 1) > 1]
        keys += [f"data.{key}" for key in ("max_vocabulary", "size") if hasattr(config.data, key)]
        fixes = [f"lower {' or '.join(keys)}"] if keys else []
        fixes += (
            ["or make the model smaller"]
            if config.training.remat
            else ["set training.remat=true, or make the model smaller"]
        )
        cause = f" {str(error).rstrip('.')}." if isinstance(error, MemoryError) and error.args else ""
        advice = f"To need less, {', '.join(fixes)}. training.accumulate makes up for a smaller batch."
        raise FuncnetError(f"Out of memory.{cause} {advice}") from error
