"""A small builder for ONNX graphs, in which a value is its name."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tabmkit._version import __version__

OPSET = 20  # the first with StringSplit and StringConcat
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 2
IR_VERSION = 9
BATCH = "rows"

Value = str
# By the parts of a `TypedTable`, a value for each of their columns: "numbers" as double (rows),
# "codes" as int64 (rows) and "texts" as float (rows, tokens).
Typed = dict[str, list[Value]]


class Graph:
    def __init__(self, input_names: Iterable[str]) -> None:
        self.taken = set(input_names)
        self.counter = count()
        self.model = helper.make_model(
            helper.make_graph([], "tabmkit", [], []),
            opset_imports=[
                helper.make_opsetid("", OPSET),
                helper.make_opsetid(ML_DOMAIN, ML_OPSET),
            ],
            ir_version=IR_VERSION,
            producer_name="tabmkit",
            producer_version=__version__,
        )

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        """Adds a node. An input that is not a value's name becomes a constant."""
        return self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, n_outputs: int, *inputs: Any, **attributes: Any) -> list[Value]:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        outputs = [self._fresh(f"{op}_{next(self.counter)}") for _ in range(n_outputs)]
        self.model.graph.node.append(helper.make_node(op, names, outputs, **attributes))
        return outputs

    def input(self, name: str, dtype: Any, doc: str, *shape: int) -> Value:
        self.model.graph.input.append(
            helper.make_tensor_value_info(name, _element_type(dtype), [BATCH, *shape], doc)
        )
        return name

    def output(self, name: str, value: Value, dtype: Any, *shape: int) -> None:
        name = self._fresh(name)
        self.model.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.model.graph.output.append(
            helper.make_tensor_value_info(name, _element_type(dtype), [BATCH, *shape])
        )

    def cast(self, value: Value, dtype: Any) -> Value:
        return self("Cast", value, to=_element_type(dtype))

    def zeros(self, shape: Value, dtype: Any) -> Value:
        return self("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1, dtype)))

    def if_any(self, flags: Value, build: Callable[[], Value], otherwise: Value) -> Value:
        """The nodes that `build` adds run only for a batch in which some flag is true."""
        nodes, branches = self.model.graph.node, {}
        for name, add in (("then_branch", build), ("else_branch", lambda: otherwise)):
            start = len(nodes)
            result = helper.make_empty_tensor_value_info(self("Identity", add()))
            branches[name] = helper.make_graph(nodes[start:], name, [], [result])
            del nodes[start:]
        return self(
            "If", self.cast(self("ReduceMax", self.cast(flags, np.int32)), bool), **branches
        )

    def stack(self, columns: list[Value]) -> Value:
        """(rows) each -> (rows, columns)."""
        return self("Concat", *(self("Unsqueeze", column, [1]) for column in columns), axis=1)

    def look_up(self, value: Value, keys: list[Any], found: list[int], default: int) -> Value:
        kind = {str: "strings", float: "floats"}.get(type(keys[0]), "int64s")
        mapping = {f"keys_{kind}": keys, "values_int64s": found, "default_int64": default}
        return self("LabelEncoder", value, domain=ML_DOMAIN, **mapping)

    def search(self, lists: list[np.ndarray], x: Value) -> Value:
        """For x (rows, lists), how many entries of each column's sorted list are at or below it."""
        n_steps = max(1, max(map(len, lists)).bit_length())
        padded = np.full((len(lists), 2**n_steps), np.inf, lists[0].dtype)
        for row, entries in zip(padded, lists, strict=True):
            row[1 : 1 + len(entries)] = entries
        entries_at = self._constant(padded.ravel())
        position = starts = self._constant(np.arange(len(lists)) * 2**n_steps)
        for step in reversed(range(n_steps)):
            trial = self("Add", position, 2**step)
            is_passed = self("LessOrEqual", self("Gather", entries_at, trial), x)
            position = self("Where", is_passed, trial, position)
        return self("Sub", position, starts)

    def _constant(self, value: Any) -> Value:
        name = self._fresh(f"constant_{next(self.counter)}")
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _fresh(self, name: str) -> str:
        """Columns keep their names, whatever they are, so any other value gives way."""
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def _element_type(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
