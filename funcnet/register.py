"""Decorators that let configs name parts of your own.

Each names its entry after the function or class, or as in `@register.loss("my_name")`. A function's further
arguments are its options in a config, and their annotations are checked.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from funcnet import layers
from funcnet.optim.named import add_optimizer
from funcnet.optim.schedules import add_schedule
from funcnet.tasks import Task
from funcnet.tasks.core.losses import add_loss
from funcnet.tasks.core.metrics import add_metric
from funcnet.tasks.core.task import TASKS
from funcnet.util.errors import FuncnetError

__all__ = ["layer", "loss", "metric", "optimizer", "schedule", "task"]

F = TypeVar("F", bound=Callable[..., object])
layer = layers.register


def _decorate(add: Callable[[F, str], None], function_or_name: F | str | None) -> F | Callable[[F], F]:
    def decorate(function: F) -> F:
        if not callable(function):
            raise FuncnetError(f"Expected a function to register, but got {function!r}.")
        add(
            function,
            function_or_name if isinstance(function_or_name, str) else getattr(function, "__name__", ""),
        )
        return function

    return (
        decorate
        if function_or_name is None or isinstance(function_or_name, str)
        else decorate(function_or_name)
    )


def loss(function_or_name: F | str, /) -> F | Callable[[F], F]:
    """For `training.loss`: `function(outputs, targets, **options)`, in JAX, with a loss for each target."""
    return _decorate(add_loss, function_or_name)  # type: ignore[arg-type]


def metric(function_or_name: F | str | None = None, /, *, maximize: bool) -> F | Callable[[F], F]:
    """For `training.metrics` and `training.monitor`: `function(predictions, targets, **options)`, a number.

    It gets a whole split, on the host. `maximize` says whether higher is better.
    """
    return _decorate(partial(add_metric, maximize=maximize), function_or_name)  # type: ignore[arg-type]


def schedule(function_or_name: F | str, /) -> F | Callable[[F], F]:
    """For `optimizer.schedule`: `function(learning_rate, steps, **options)`, giving an optax schedule."""
    return _decorate(add_schedule, function_or_name)  # type: ignore[arg-type]


def optimizer(function_or_name: F | str, /) -> F | Callable[[F], F]:
    """For `optimizer.name`: `function(learning_rate, **options)`, which gives an optax transformation.

    `learning_rate` is a schedule. Clipping, weight decay and freezing are added around it.
    """
    return _decorate(add_optimizer, function_or_name)  # type: ignore[arg-type]


def task(task: Task, /) -> Task:
    """For `task`, under its `name`."""
    if not isinstance(task, Task):
        raise FuncnetError(f"Expected a funcnet.tasks.Task to register, but got {task!r}.")
    task.file  # noqa: B018  # it raises if what is fitted cannot be saved
    TASKS.add(task.name, task, task.build)
    return task
