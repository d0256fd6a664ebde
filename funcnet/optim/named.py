"""The optimizers that a config can name."""

import dataclasses
from typing import ClassVar

import optax

from funcnet.optim.graves import graves_rmsprop
from funcnet.optim.schedules import Cosine, Schedule
from funcnet.optim.selection import add_l2, decay_weights, freeze
from funcnet.util.errors import SettingError, suggest
from funcnet.util.settings import option, require_fraction, require_not_negative, require_positive
from funcnet.util.types import Plain

_COSINE = Cosine()
_FRACTIONS = ("decay", "momentum", "b1", "b2")


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The `optimizer` section of a config. A subclass adds its rule's settings."""

    name: ClassVar[str]
    learning_rate: float = 1e-3
    schedule: Schedule = option(_COSINE, "cosine, constant or inverse_time")
    weight_decay: float = option(0.0, "each step takes learning rate * this off all but biases and norms")
    l2: float = option(0.0, "adds this * the same weights to their clipped gradient")
    clip_value: float | None = option(None, "clamp each element of the gradient to ± this")
    clip_norm: float | None = option(None, "then scale the whole gradient down to this norm")
    frozen: tuple[str, ...] = option((), "paths of parameters that stay as they are, such as embedding")

    def __post_init__(self) -> None:
        require_not_negative(self, "learning_rate", "weight_decay", "l2")
        require_positive(self, *(key for key in ("clip_value", "clip_norm", "eps") if hasattr(self, key)))
        require_fraction(self, *(key for key in _FRACTIONS if hasattr(self, key)))

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        raise NotImplementedError

    def rate(self, steps: int) -> optax.Schedule:
        """The learning rate at each step of a run of `steps`."""
        return self.schedule.build(self.learning_rate, steps)

    def build(self, steps: int) -> optax.GradientTransformation:
        return self.with_rate(self.rate(steps))

    def with_rate(self, rate: optax.Schedule) -> optax.GradientTransformation:
        # Stages are named, and always there, so that a resumed run may change clipping and decay.
        stages = optax.named_chain(
            ("clip_value", optax.clip(self.clip_value) if self.clip_value else optax.identity()),
            ("clip_norm", optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()),
            ("l2", add_l2(self.l2)),
            ("rule", self.rule(rate)),
            ("weight_decay", decay_weights(rate, self.weight_decay)),
        )
        return freeze(stages, self.frozen)


@dataclasses.dataclass(frozen=True)
class Graves(Optimizer):
    name = "graves_rmsprop"
    learning_rate: float = 5e-4
    decay: float = option(0.95, "of the running means of the gradient and its square")
    momentum: float = 0.9
    eps: float = option(1e-8, "added to the variance; the paper's 1e-4 swamps that of a mean loss")

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return graves_rmsprop(rate, self.decay, self.momentum, eps=self.eps)


@dataclasses.dataclass(frozen=True)
class SGD(Optimizer):
    name = "sgd"
    learning_rate: float = 0.1
    momentum: float = 0.0

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.sgd(rate, self.momentum, nesterov=isinstance(self, Nesterov))


@dataclasses.dataclass(frozen=True)
class Momentum(SGD):
    name = "momentum"
    momentum: float = 0.9


@dataclasses.dataclass(frozen=True)
class Nesterov(Momentum):
    name = "nesterov"


@dataclasses.dataclass(frozen=True)
class Adagrad(Optimizer):
    name = "adagrad"
    learning_rate: float = 0.1
    eps: float = 1e-8

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        # optax adds its ε under the root, so it gets the square of ours.
        return optax.adagrad(rate, initial_accumulator_value=0.0, eps=self.eps**2)


@dataclasses.dataclass(frozen=True)
class RMSProp(Optimizer):
    name = "rmsprop"
    decay: float = 0.9
    momentum: float = 0.0
    eps: float = 1e-8

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.rmsprop(rate, self.decay, self.eps, eps_in_sqrt=False, momentum=self.momentum)


@dataclasses.dataclass(frozen=True)
class AdaDelta(Optimizer):
    name = "adadelta"
    learning_rate: float = 1.0
    decay: float = 0.9
    eps: float = 1e-6

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.adadelta(rate, self.decay, self.eps)


@dataclasses.dataclass(frozen=True)
class Adam(Optimizer):
    name = "adam"
    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-8

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.adam(rate, self.b1, self.b2, self.eps)


@dataclasses.dataclass(frozen=True)
class AdamW(Adam):
    name = "adamw"
    weight_decay: float = 0.01


@dataclasses.dataclass(frozen=True)
class AdaMax(Adam):
    name = "adamax"
    learning_rate: float = 2e-3

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.adamax(rate, self.b1, self.b2, self.eps)


OPTIMIZERS: dict[str, type[Optimizer]] = {
    optimizer.name: optimizer
    for optimizer in (Graves, SGD, Momentum, Nesterov, Adagrad, RMSProp, AdaDelta, Adam, AdamW, AdaMax)
}


def by_name(
    name: str, learning_rate: optax.ScalarOrSchedule | None = None, **settings: Plain
) -> optax.GradientTransformation:
    """An optimizer with a config's name, settings and defaults, at a constant rate or on a schedule.

    The names are graves_rmsprop, sgd, momentum, nesterov, adagrad, rmsprop, adadelta, adam, adamw and
    adamax. Each takes `weight_decay`, `l2`, `clip_value`, `clip_norm` and `frozen`, beside its own settings.
    """
    if name not in OPTIMIZERS:
        raise SettingError("name", f"unknown optimizer {name!r}. {suggest(name, OPTIMIZERS)}")
    known = [field.name for field in dataclasses.fields(OPTIMIZERS[name]) if field.name != "schedule"]
    for key in settings:
        if key not in known:
            raise SettingError(key, f"is not a setting of {name}. {suggest(key, known)}")
    if isinstance(learning_rate, int | float):  # an array may be traced, so it cannot be checked
        settings["learning_rate"] = learning_rate
    optimizer = OPTIMIZERS[name](**settings)
    rate = optimizer.learning_rate if learning_rate is None else learning_rate
    return optimizer.with_rate(rate if callable(rate) else optax.constant_schedule(rate))
