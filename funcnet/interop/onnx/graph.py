"""Building an ONNX graph. As in JAX, a size that is typed `int` may be symbolic."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax import ShapeDtypeStruct
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from funcnet.runtime.symbols import evaluate


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def described(name: str, dtype: DTypeLike, shape: Sequence[int]) -> ValueInfoProto:
    """Only a plain symbol keeps its name, as a runtime takes sizes of one name to be equal."""
    sizes = [
        size if isinstance(size, int) else str(size) if str(size).isidentifier() else None for size in shape
    ]
    return helper.make_tensor_value_info(name, element_type(dtype), sizes)


class Graph:
    """Values are known by their names. A loop's body is a graph that may read its `outer` one's."""

    def __init__(self, outer: "Graph | None" = None) -> None:
        self.nodes: list[NodeProto] = []
        self.root: Graph = self if outer is None else outer.root
        self.inputs: list[ValueInfoProto] = []
        self.constants: list[TensorProto] = []
        self.symbols: dict[str, str] = {}
        self._numbers: Iterator[int] = itertools.count()
        self._known: dict[Hashable, str] = {}

    def new_name(self, hint: str = "value") -> str:
        return f"{hint}.{next(self.root._numbers)}"

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.add_with_outputs(1, operator, *inputs, **attributes)[0]

    def add_with_outputs(self, count: int, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.new_name(operator) for _ in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> str:
        array, root = np.asarray(value, dtype), self.root
        key = name or (array.dtype, array.shape, array.tobytes())
        if key not in root._known:
            root._known[key] = name or self.new_name("constant")
            root.constants.append(numpy_helper.from_array(array, root._known[key]))
        return root._known[key]

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.add("Cast", value, to=element_type(dtype))

    def sizes(self, sizes: Sequence[int]) -> str:
        """A vector of int64. What is symbolic is worked out once, in the outermost graph."""
        if all(isinstance(size, int | np.integer) for size in sizes):
            return self.constant(list(sizes), np.int64)
        root, key = self.root, tuple(map(str, sizes))
        if key not in root._known:
            parts = (root._operand(evaluate(size, root.symbols, root._arithmetic)) for size in sizes)
            root._known[key] = root.add("Concat", *parts, axis=0)
        return root._known[key]

    def size(self, size: int) -> str:
        """As a scalar."""
        return self.reshape(self.sizes([size]), ())

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", value, self.sizes(shape), allowzero=1)

    def transpose(self, value: str, order: Sequence[int]) -> str:
        axes = list(map(int, order))
        return value if axes == sorted(axes) else self.add("Transpose", value, perm=axes)

    def _operand(self, size: int | str) -> str:
        return size if isinstance(size, str) else self.constant([size], np.int64)

    def _arithmetic(self, name: str, *sizes: int | str) -> str:
        operands = list(map(self._operand, sizes))
        if name == "floordiv":  # Div rounds towards 0
            return self.add("Div", self.add("Sub", operands[0], self.add("Mod", *operands)), operands[1])
        return self.add(name.capitalize(), *operands)

    def name_symbols(self, inputs: Mapping[str, ShapeDtypeStruct]) -> None:
        for name, spec in inputs.items():
            for axis, size in enumerate(spec.shape):
                if not isinstance(size, int) and str(size) not in self.symbols:
                    self.symbols[str(size)] = self.add("Shape", name, start=axis, end=axis + 1)
