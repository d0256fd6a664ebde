"""Every optimizer of the installed optax, under its name there."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import KeyPath

from funcnet.optim.schedules import Constant, Schedule
from funcnet.optim.section import OPTIMIZERS, FromFunction, Optimizer
from funcnet.optim.selection import decay_mask, is_spared, path_name
from funcnet.optim.signatures import as_option, check_option
from funcnet.util.errors import SettingError
from funcnet.util.settings import option, require
from funcnet.util.types import Plain, PyTree

Factory = Callable[..., optax.GradientTransformation]

_REFUSED = {
    "lbfgs": "needs the loss as a function of the weights, for its line search",
    "sophia": "needs the loss as a function of the weights, to estimate the Hessian",
    "dpsgd": "needs a gradient for each example, and a step has only their mean",
    "sam": "needs two other optimizers, and two gradients of each batch",
    "lookahead": "needs another optimizer, and two sets of weights",
    "mechanize": "needs another optimizer, which only training.fit or a plugin can give it",
    "schedule_free": "needs another optimizer, as in schedule_free_adamw and schedule_free_sgd",
}
# Where optax has no default and Adam's does not suit.
_RATES = {
    "adafactor": 1e-2, "fromage": 1e-2, "lamb": 1e-2, "lars": 1.0, "lion": 3e-4, "madgrad": 1e-2,
    "muon": 5e-3, "noisy_sgd": 0.1, "novograd": 1e-2, "optimistic_gradient_descent": 0.1, "sign_sgd": 3e-4,
    "signum": 3e-4, "simplified_ademamix": 1e-5, "sm3": 0.1, "yogi": 1e-2,
}  # fmt: skip
_PER_MEMBER = ("adafactor", "fromage", "galore", "lamb", "lars", "muon", "novograd", "sm3")


@dataclasses.dataclass(frozen=True)
class FromOptax(FromFunction):
    def __post_init__(self) -> None:
        require(self.refusal is None, "name", f"{self.name} cannot be used by name: it {self.refusal}.")
        for field in dataclasses.fields(self):
            if field.name not in ("schedule", "frozen"):
                check_option(field.name, getattr(self, field.name), field.type, field.default)
        Optimizer.__post_init__(self)
        constant = f"must be constant: {self.name} reads its learning rate only once."
        require(self.scheduled or self.schedule == Constant(), "schedule", constant)
        if self.weight_decay and getattr(self, "weight_decay_rate", None):
            raise SettingError("weight_decay_rate", "cannot go with weight_decay, which would decay twice.")
        if self.name.startswith("schedule_free"):
            require(self._arguments().get("b1") != 0, "b1", "must be above 0, but is 0.")
        try:
            jax.eval_shape(self._trial_step)
        except (TypeError, ValueError) as error:  # optax's own checks, or a rule that needs more than we give
            raise SettingError("name", f"optax refuses this {self.name}: {error}") from error

    def _trial_step(self) -> PyTree:
        rule = optax.with_extra_args_support(self.rule(optax.constant_schedule(self.learning_rate)))
        params = {"weights": jnp.ones((2, 2))}
        return rule.update(params, rule.init(params), params, value=jnp.ones(()))

    def build(self, steps: int, members: int = 1) -> optax.GradientTransformation:
        if isinstance(own := getattr(self, "adam_learning_rate", None), int | float):  # muon's second rate
            scheduled: dict[str, Plain] = {"adam_learning_rate": self.schedule.build(own, steps)}
            return dataclasses.replace(self, **scheduled).build(steps, members)
        return super().build(steps, members)

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        function = type(self).function
        signature = inspect.signature(function).parameters
        trees = {key: tree for key, tree in _TREES.items() if key in signature}
        make = functools.partial(function, **self._arguments(), **trees)
        if "Callable" in str(next(iter(signature.values())).annotation):
            return make(rate)
        # It takes only a number, so it is made again at each step's rate.
        return optax.inject_hyperparams(lambda learning_rate: make(learning_rate))(rate)


def _muon_matrices(params: PyTree) -> PyTree:
    """As in Jordan et al. (2024): a kernel is a matrix with a column for each output channel.

    Embeddings, the head, biases and norms are left to Adam.
    """

    def axes(path: KeyPath, weights: Array) -> object:
        if is_spared(path, weights) or re.search(r"(^|/)(table$|embedding$|head/)", path_name(path)):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(weights.ndim - 1)), weights.ndim - 1)

    return jax.tree.map_with_path(axes, params)


_TREES = {
    "mask": decay_mask,
    "weight_decay_mask": decay_mask,
    "muon_weight_dimension_numbers": _muon_matrices,
}


@functools.cache
def _section(name: str, function: Factory) -> type:
    first, *arguments = inspect.signature(function).parameters.values()
    names = [argument.name for argument in arguments]
    rate = first.default if isinstance(first.default, float) else _RATES.get(name, Optimizer.learning_rate)
    fields: list[tuple[str, object, object]] = [("learning_rate", float, rate)]
    if name.startswith("schedule_free"):
        fields.append(("schedule", Schedule, option(Constant(warmup_steps=100), "it needs no decay")))
    elif name in ("cocob", "dog", "dowg", "rprop"):  # they find their own step sizes
        fields.append(("schedule", Schedule, Constant()))
    for argument in arguments:
        key, found = argument.name, as_option(argument)
        if key == "weight_decay":  # never None, so that the state has the same arrays at any strength
            strength = argument.default if isinstance(argument.default, float) else 0.0
            fields.append((key, float, option(strength, "applied inside the rule, as optax defines it")))
        elif found and not hasattr(FromOptax, key) and not _is_said_otherwise(key, names):
            hint, default = found
            if default is not argument.empty:
                fields.append((key, hint, default))
            elif name in _REFUSED:  # so that it is the refusal that is shown
                fields.append((key, hint, None))
            else:
                fields.append((key, hint, dataclasses.field(kw_only=True)))
    namespace = {
        "name": name,
        "function": staticmethod(function),
        "refusal": _REFUSED.get(name),
        "scheduled": name != "rprop",
        "decays_itself": "weight_decay" in names,
        "per_member": name in _PER_MEMBER,
        "__doc__": (function.__doc__ or name).strip().partition("\n")[0],
    }
    return dataclasses.make_dataclass(name, fields, bases=(FromOptax,), namespace=namespace, frozen=True)


def _is_said_otherwise(key: str, names: list[str]) -> bool:
    """A warm-up is the schedule's, and `scaling` is a second learning rate."""
    return key in ("warmup_steps", "scaling") or (key == "seed" and "key" in names)


def add_optax_optimizers() -> None:
    """Those whose first argument is a learning rate. Only their names are read until one is asked for."""
    for name, function in sorted((vars(optax.contrib) | vars(optax)).items()):
        if name in OPTIMIZERS or name.startswith(("_", "scale_by_")):
            continue
        plain = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
        if not inspect.isfunction(plain):
            continue
        if name in _REFUSED or plain.__code__.co_varnames[:1] in (("learning_rate",), ("max_learning_rate",)):
            OPTIMIZERS.add_lazily(name, functools.partial(_section, name, function), f"optax.{name}")
