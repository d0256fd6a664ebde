"""Learning-rate schedules."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import optax
from jax import Array

from funcnet.util.errors import FuncnetError
from funcnet.util.registry import Named, Registry
from funcnet.util.settings import option, require, require_not_negative

SCHEDULES: Registry[type] = Registry("schedule")
_WARMUP = "steps of linear rise; at most half of the run is used"


def inverse_time_decay(learning_rate: float, decay: float) -> optax.Schedule:
    """`learning_rate / (1 + k * decay)` at step k, counted from 0."""
    return lambda count: learning_rate / (1 + count * decay)


@dataclasses.dataclass(frozen=True)
class Schedule(Named):
    """The `optimizer.schedule` section of a config."""

    registry = SCHEDULES

    def build(self, learning_rate: float, steps: int) -> optax.Schedule:
        if not callable(made := self.call(learning_rate, steps)):
            raise FuncnetError(
                f"The schedule '{self.name}' must return a function of the step, not {made!r}."
            )
        return made


def _after_warmup(learning_rate: float, warmup: int, then: optax.Schedule) -> optax.Schedule:
    def rate(count: Array) -> Array:
        # The rise starts above 0, so that the first step is not wasted.
        rise = learning_rate * (count + 1) / (warmup + 1)
        return jnp.where(count < warmup, rise, then(count - warmup))

    return rate


@dataclasses.dataclass(frozen=True)
class Constant(Schedule):
    name = "constant"
    warmup_steps: int = option(0, _WARMUP)

    def __post_init__(self) -> None:
        require_not_negative(self, "warmup_steps")

    def build(self, learning_rate: float, steps: int) -> optax.Schedule:
        warmup, level = min(self.warmup_steps, steps // 2), optax.constant_schedule(learning_rate)
        return _after_warmup(learning_rate, warmup, level) if warmup else level


@dataclasses.dataclass(frozen=True)
class Cosine(Schedule):
    name = "cosine"
    warmup_steps: int = option(100, _WARMUP)
    final_share: float = option(0.01, "the fraction of the learning rate left at the end")

    def __post_init__(self) -> None:
        require_not_negative(self, "warmup_steps")
        require(0 <= self.final_share <= 1, "final_share", f"must be from 0 to 1, but is {self.final_share}.")

    def build(self, learning_rate: float, steps: int) -> optax.Schedule:
        warmup = min(self.warmup_steps, steps // 2)
        fall = optax.cosine_decay_schedule(learning_rate, steps - warmup, self.final_share)
        return _after_warmup(learning_rate, warmup, fall)


@dataclasses.dataclass(frozen=True)
class InverseTime(Schedule):
    name = "inverse_time"
    decay: float = option(9.9e-5, "c in learning_rate / (1 + step * c)")

    def __post_init__(self) -> None:
        require_not_negative(self, "decay")

    def build(self, learning_rate: float, steps: int) -> optax.Schedule:
        return inverse_time_decay(learning_rate, self.decay)


for _own in (Cosine, Constant, InverseTime):
    SCHEDULES.add(_own.name, _own)


def add_schedule(function: Callable[..., optax.Schedule], name: str) -> None:
    """Name `function(learning_rate, steps, **options)`, which returns the rate as a function of the step."""
    SCHEDULES.add(name, Schedule.from_function(function, name, given=2), function)
