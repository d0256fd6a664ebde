"""The optimizers that a config can name."""

import dataclasses
import functools
import inspect

import optax

from funcnet.optim.from_optax import Factory, FromOptax, add_optax_optimizers
from funcnet.optim.graves import graves_rmsprop
from funcnet.optim.section import OPTIMIZERS, FromFunction, Optimizer
from funcnet.util.errors import SettingError, suggest
from funcnet.util.settings import option, require_fraction, require_positive
from funcnet.util.types import Plain

__all__ = ["OPTIMIZERS", "Optimizer", "add_optimizer", "by_name"]


@dataclasses.dataclass(frozen=True)
class _Own(Optimizer):
    """These have their own defaults and meanings, where optax has the same name too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if hasattr(self, "eps"):
            require_positive(self, "eps")
        require_fraction(self, *(key for key in ("decay", "momentum", "b1", "b2") if hasattr(self, key)))


@dataclasses.dataclass(frozen=True)
class Graves(_Own):
    name = "graves_rmsprop"
    learning_rate: float = 5e-4
    decay: float = option(0.95, "of the running means of the gradient and its square")
    momentum: float = 0.9
    eps: float = option(1e-8, "added to the variance; the paper's 1e-4 swamps that of a mean loss")

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return graves_rmsprop(rate, self.decay, self.momentum, eps=self.eps)


@dataclasses.dataclass(frozen=True)
class SGD(_Own):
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
class Adagrad(_Own):
    name = "adagrad"
    learning_rate: float = 0.1
    eps: float = 1e-8

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        # optax adds its ε under the root, so it gets the square of ours.
        return optax.adagrad(rate, initial_accumulator_value=0.0, eps=self.eps**2)


@dataclasses.dataclass(frozen=True)
class RMSProp(_Own):
    name = "rmsprop"
    decay: float = 0.9
    momentum: float = 0.0
    eps: float = 1e-8

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.rmsprop(rate, self.decay, self.eps, eps_in_sqrt=False, momentum=self.momentum)


@dataclasses.dataclass(frozen=True)
class AdaDelta(_Own):
    name = "adadelta"
    learning_rate: float = 1.0
    decay: float = 0.9
    eps: float = 1e-6

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.adadelta(rate, self.decay, self.eps)


@dataclasses.dataclass(frozen=True)
class Adam(_Own):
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


for _own in (Graves, SGD, Momentum, Nesterov, Adagrad, RMSProp, AdaDelta, Adam, AdamW, AdaMax):
    OPTIMIZERS.add(_own.name, _own)
add_optax_optimizers()


def add_optimizer(function: Factory, name: str) -> None:
    """Name `function(learning_rate, **options)`, which gets a schedule for its rate.

    Its first argument's default is the default rate. If it has a `weight_decay`, applying that is left to it.
    """
    signature = inspect.signature(function)
    arguments = list(signature.parameters.values())

    @functools.wraps(function)
    def others() -> None: ...

    kept = [argument for argument in arguments if argument.name != "weight_decay"]
    vars(others)["__signature__"] = signature.replace(parameters=kept)
    base = FromFunction.from_function(others, name, given=1)
    shared = {"learning_rate": arguments[0], "weight_decay": signature.parameters.get("weight_decay")}
    fields = [
        (key, float, a.default) for key, a in shared.items() if a and isinstance(a.default, int | float)
    ]
    own = {"name": name, "function": staticmethod(function), "decays_itself": kept != arguments}
    own["per_member"] = True  # it may look at whole arrays
    section = dataclasses.make_dataclass(
        name, fields, bases=(base,), namespace=own | {"__doc__": function.__doc__}, frozen=True
    )
    # A plugin must keep working when optax adds an optimizer of its name.
    if name in OPTIMIZERS and issubclass(OPTIMIZERS[name], FromOptax):
        del OPTIMIZERS[name]
    OPTIMIZERS.add(name, section, function)


def by_name(
    name: str, learning_rate: optax.ScalarOrSchedule | None = None, **settings: Plain
) -> optax.GradientTransformation:
    """An optimizer with a config's name, settings and defaults, at a constant rate or on a schedule.

    The names are graves_rmsprop, sgd, momentum, nesterov, adagrad, rmsprop, adadelta, adam, adamw and
    adamax; any other of optax or optax.contrib, such as lion or muon; and those that you register. Each takes
    `weight_decay`, `l2`, `clip_value`, `clip_norm` and `frozen`, beside its own settings.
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
    if callable(learning_rate) and not optimizer.scheduled:
        raise SettingError("learning_rate", f"must be a number: {name} reads it only once.")
    rate = optimizer.learning_rate if learning_rate is None else learning_rate
    return optimizer.with_rate(rate if callable(rate) else optax.constant_schedule(rate))
