"""The `optimizer` section of a config: a rule, and the stages that every rule gets around it."""

import dataclasses
import inspect
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import jax
import optax
from jax.tree_util import KeyPath

from funcnet.optim.members import for_each_member
from funcnet.optim.schedules import Cosine, Schedule
from funcnet.optim.selection import add_l2, decay_weights, freeze, is_frozen
from funcnet.util.errors import FuncnetError
from funcnet.util.registry import Named, Registry
from funcnet.util.settings import option, require_not_negative, require_positive
from funcnet.util.types import Plain

OPTIMIZERS: Registry[type] = Registry("optimizer")
_COSINE = Cosine()


@dataclasses.dataclass(frozen=True)
class Optimizer(Named):
    """The `optimizer` section of a config. A subclass adds its rule's settings."""

    registry = OPTIMIZERS
    refusal: ClassVar[str | None] = None  # why it cannot be used, if so
    scheduled: ClassVar[bool] = True  # whether the rule reads its rate at every step
    decays_itself: ClassVar[bool] = False  # whether `weight_decay` is the rule's to apply
    per_member: ClassVar[bool] = False  # whether the rule must see an ensemble's members one by one

    learning_rate: float = 1e-3
    schedule: Schedule = option(_COSINE, "cosine, constant or inverse_time")
    weight_decay: float = option(0.0, "each step takes learning rate * this off all but biases and norms")
    l2: float = option(0.0, "adds this * the same weights to their clipped gradient")
    clip_value: float | None = option(None, "clamp each element of the gradient to ± this")
    clip_norm: float | None = option(None, "then scale the whole gradient down to this norm")
    frozen: tuple[str, ...] = option((), "paths of parameters that stay as they are, such as embedding")

    def __post_init__(self) -> None:
        require_not_negative(self, "learning_rate", "weight_decay", "l2")
        require_positive(self, "clip_value", "clip_norm")

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        raise NotImplementedError

    def rate(self, steps: int) -> optax.Schedule:
        """The learning rate at each step of a run of `steps`."""
        return self.schedule.build(self.learning_rate, steps)

    def build(self, steps: int, members: int = 1) -> optax.GradientTransformation:
        """With several `members`, every array of weights has them on its first axis."""
        return self.with_rate(self.rate(steps), members)

    def for_tuning(
        self, steps: int, members: int, untrained: Sequence[str], head: Sequence[str], head_speed: float
    ) -> optax.GradientTransformation:
        """With no state for the `untrained` arrays, and `head_speed` times the rate for the `head`."""
        plain = dataclasses.replace(self, frozen=())
        quick = dataclasses.replace(plain, learning_rate=self.learning_rate * head_speed)

        def group(path: KeyPath, _: object) -> str:
            return "untrained" if is_frozen(path, untrained) else "head" if is_frozen(path, head) else "body"

        rules = {"body": plain.build(steps, members), "head": quick.build(steps, members)}
        parted = optax.multi_transform(
            rules | {"untrained": optax.set_to_zero()}, partial(jax.tree.map_with_path, group)
        )
        return freeze(parted, [*untrained, *self.frozen])

    def with_rate(self, rate: optax.Schedule, members: int = 1) -> optax.GradientTransformation:
        rule = self.rule(rate)
        # Stages are named, and always there, so that a resumed run may change clipping and decay.
        stages = optax.named_chain(
            ("clip_value", optax.clip(self.clip_value) if self.clip_value else optax.identity()),
            ("clip_norm", optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()),
            ("l2", add_l2(self.l2)),
            ("rule", for_each_member(rule, members) if self.per_member and members > 1 else rule),
            ("weight_decay", decay_weights(rate, 0.0 if self.decays_itself else self.weight_decay)),
        )
        return freeze(stages, self.frozen)


@dataclasses.dataclass(frozen=True)
class FromFunction(Optimizer):
    """Its rule is `function(rate, **options)`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rule(optax.constant_schedule(self.learning_rate))  # for the function's own checks

    def _arguments(self) -> dict[str, Plain]:
        keys = list(inspect.signature(type(self).function).parameters)[1:]
        return {
            field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.name in keys
        }

    def rule(self, rate: optax.Schedule) -> optax.GradientTransformation:
        made = type(self).function(rate, **self._arguments())
        if not (hasattr(made, "init") and hasattr(made, "update")):
            raise FuncnetError(
                f"The optimizer '{self.name}' must return an optax.GradientTransformation, but gave {made!r}."
            )
        return made
