"""The names that a config can use for layers, optimizers, schedules, losses, metrics and tasks."""

import dataclasses
import inspect
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, TypeVar

from funcnet.util.errors import FuncnetError
from funcnet.util.types import Plain

T = TypeVar("T")
N = TypeVar("N", bound="Named")


class Registry(Mapping[str, T]):
    """The entries of one kind, by name. A user's stand beside funcnet's own."""

    def __init__(self, noun: str) -> None:
        self.noun = noun
        self._loaders: dict[str, Callable[[], T]] = {}
        self._origins: dict[str, str] = {}

    def add(self, name: str, entry: T, source: object = None) -> None:
        """`source` is the class or function that defines `entry`, if that is not `entry` itself."""
        source = source or entry
        self.add_lazily(name, lambda: entry, f"{source.__module__}.{getattr(source, '__qualname__', name)}")

    def add_lazily(self, name: str, load: Callable[[], T], origin: str) -> None:
        """For an entry that takes time to import. `load` must give the same one each time."""
        if not re.fullmatch(r"[\w-]+", name):
            raise FuncnetError(f"{name!r} cannot name a {self.noun}. Give a name of letters, digits and '_'.")
        # The same definition again, as when a notebook cell is run twice, takes the old one's place.
        if self._origins.setdefault(name, origin) != origin:
            raise FuncnetError(f"The {self.noun} '{name}' is taken by {self._origins[name]}.")
        self._loaders[name] = load

    def __getitem__(self, name: str) -> T:
        return self._loaders[name]()

    def __delitem__(self, name: str) -> None:
        del self._loaders[name], self._origins[name]

    def __contains__(self, name: object) -> bool:
        return name in self._loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


@dataclasses.dataclass(frozen=True)
class Named:
    """A config section whose `name` picks its class from `registry`, and whose fields are its options.

    A config gives it as `{name: cosine, warmup_steps: 10}`, or as the name alone.
    """

    name: ClassVar[str]
    registry: ClassVar[Registry[type]]
    function: ClassVar[Callable[..., Plain]]  # of a class that `from_function` made
    _options: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_function(cls: type[N], function: Callable[..., object], name: str, given: int) -> type[N]:
        """A subclass whose further fields are the arguments of `function` after the first `given`."""
        parameters = list(inspect.signature(function).parameters.values())
        if len(parameters) < given:
            raise FuncnetError(f"The {cls.registry.noun} '{name}' must take {given} argument(s).")
        try:
            hints = typing.get_type_hints(function, include_extras=True)
        except (NameError, TypeError):  # a type that only checkers know, or no plain function
            hints = {}
        fields = []
        for p in parameters[given:]:
            if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                continue
            if p.name == "name" or hasattr(cls, p.name):
                raise FuncnetError(f"The {cls.registry.noun} '{name}' cannot have an option named {p.name}.")
            by_default = {bool: bool, int: float | int, float: float, str: str}.get(type(p.default), Plain)
            field = dataclasses.field() if p.default is p.empty else dataclasses.field(default=p.default)
            fields.append((p.name, hints.get(p.name, by_default), field))
        own = {"name": name, "function": staticmethod(function), "_options": tuple(f[0] for f in fields)}
        own |= {"__doc__": function.__doc__}
        return dataclasses.make_dataclass(
            name, fields, bases=(cls,), namespace=own, frozen=True, kw_only=True
        )

    def call(self, *arguments: object) -> Plain:
        """The function of `from_function`, with this section's options."""
        try:
            return type(self).function(*arguments, **{key: getattr(self, key) for key in self._options})
        except FuncnetError:
            raise
        except (TypeError, ValueError, IndexError, AssertionError) as error:
            shapes = [list(each.shape) for each in arguments if hasattr(each, "shape")]
            given = f" on arrays of {' and '.join(map(str, shapes))}" if shapes else ""
            raise FuncnetError(f"The {self.registry.noun} '{self.name}' failed{given}: {error}") from error
