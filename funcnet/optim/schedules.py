"""Learning-rate schedules."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import optax
from jax import Array

from funcnet.util.settings import option, require, require_not_negative


def inverse_time_decay(learning_rate: float, decay: float) -> optax.Schedule:
    """`learning_rate / (1 + k * decay)` at step k, counted from 0."""
    return lambda count: learning_rate / (1 + count * decay)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The `optimizer.schedule` section of a config."""

    name: ClassVar[str]

    def build(self, learning_rate: float, steps: int) -> optax.Schedule:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Constant(Schedule):
    name = "constant"

    def build(self, learning_rate: float, steps: int) -> optax.Schedule:
        return optax.constant_schedule(learning_rate)


@dataclasses.dataclass(frozen=True)
class Cosine(Schedule):
    name = "cosine"
    warmup_steps: int = option(100, "steps of linear rise; at most half of the run is used")
    final_share: float = option(0.01, "the fraction of the learning rate left at the end")

    def __post_init__(self) -> None:
        require_not_negative(self, "warmup_steps")
        require(0 <= self.final_share <= 1, "final_share", f"must be from 0 to 1, but is {self.final_share}.")

    def build(self, learning_rate: float, steps: int) -> optax.Schedule:
        warmup = min(self.warmup_steps, steps // 2)
        fall = optax.cosine_decay_schedule(learning_rate, steps - warmup, self.final_share)

        def rate(count: Array) -> Array:
            # The rise starts above 0, so that the first step is not wasted.
            rise = learning_rate * (count + 1) / (warmup + 1)
            return jnp.where(count < warmup, rise, fall(count - warmup))

        return rate


@dataclasses.dataclass(frozen=True)
class InverseTime(Schedule):
    name = "inverse_time"
    decay: float = option(9.9e-5, "c in learning_rate / (1 + step * c)")

    def __post_init__(self) -> None:
        require_not_negative(self, "decay")

    def build(self, learning_rate: float, steps: int) -> optax.Schedule:
        return inverse_time_decay(learning_rate, self.decay)


SCHEDULES = {schedule.name: schedule for schedule in (Cosine, Constant, InverseTime)}
