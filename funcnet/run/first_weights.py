"""Drawing a run's first weights, if there is room for them."""

import math

import jax
import numpy as np

from funcnet.layers import Params, State
from funcnet.optim.selection import check_patterns
from funcnet.run.config import Config
from funcnet.runtime.devices import cpu_compiler_options
from funcnet.runtime.machine import require_memory
from funcnet.runtime.precision import stored_in
from funcnet.tasks import Pipeline
from funcnet.util.errors import FuncnetError, SettingError

_COPIES = 4  # of the weights, at the least: themselves, their gradient, its update, and the best so far


def first_weights(config: Config, pipeline: Pipeline, device: jax.Device) -> tuple[Params, State]:
    def draw(seed: jax.Array) -> tuple[Params, State]:
        with jax.enable_x64(False):  # so that a float64 run starts where a float32 one does
            first = pipeline.init(jax.random.key(seed))
        return stored_in(config.precision, first)

    # It runs once, so optimising it would cost more than it saves.
    options = {"xla_backend_optimization_level": 0, **cpu_compiler_options()}
    init, seed = jax.jit(draw, compiler_options=options), np.uint32(config.seed)
    with jax.default_device(device):
        shapes = init.eval_shape(seed)[0]
        size = sum(math.prod(like.shape) * like.dtype.itemsize for like in jax.tree.leaves(shapes))
        try:
            require_memory(size * (_COPIES if device.platform == "cpu" else 1), "Training this model")
            check_patterns(shapes, config.optimizer.frozen)
        except MemoryError as error:
            fewer = ", or lower data.max_vocabulary" if hasattr(config.data, "max_vocabulary") else ""
            raise FuncnetError(f"Out of memory. {error} Make the model smaller{fewer}.") from error
        except SettingError as error:
            raise SettingError("optimizer.frozen", error.problem) from error
        return init(seed)
