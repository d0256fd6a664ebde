"""What `training.remat` saves and costs, and what bfloat16 does to a step: `python -m benchmarks.memory`."""

import tempfile
import time
from pathlib import Path

import jax

from benchmarks import cases
from benchmarks.problem import task_of
from funcnet.runtime import devices
from funcnet.training.sharding import BatchSharding, count_rows
from funcnet.training.state import TrainState
from funcnet.training.step import Stepper

MODELS = {
    "gru": lambda steps: cases.recurrent("gru", 256, 16, steps),
    "transformer": lambda steps: cases.transformer(4, steps),
}


def measure(case: cases.Case, **how) -> str:
    with tempfile.TemporaryDirectory() as folder:
        config, task, dataset = task_of(
            case.config | {"data": case.data(Path(folder)), "optimizer": cases.ADAM}
        )
        batch, optimizer = next(dataset.batches.starting_at(0)), config.optimizer.build(1)
    params, rows = task.pipeline.init(jax.random.key(0))[0], count_rows(batch)
    stepper = Stepper(task.pipeline.loss, optimizer, BatchSharding(devices.select("cpu"), rows), **how)
    carried = task.pipeline.model.with_carry(params, {}, rows) if task.pipeline.carries else {}
    state = stepper.to_devices(TrainState.first(params, carried, optimizer, 0))
    placed, seconds = stepper.place(batch), []
    for _ in range(4):
        began = time.perf_counter()
        state = jax.block_until_ready(stepper(state, [placed]))[0]
        seconds.append(time.perf_counter() - began)
    program = stepper.program_for(state.params, state.step_state, placed, None)
    megabytes = len(stepper.sharding.devices) * program.memory_analysis().temp_size_in_bytes / 2**20
    return f"{megabytes:,.0f} MB, {min(seconds) * 1e3:,.0f} ms"


def main() -> None:
    devices.setup()
    for name, case_of in MODELS.items():
        for steps, how in [(256, {}), (256, {"precision": "bfloat16"}), (2560, {}), (2560, {"remat": True})]:
            print(f"{name}, {steps} steps, {how}: {measure(case_of(steps), **how)}", flush=True)


if __name__ == "__main__":
    main()
