"""Arrays that write NumPy's calls into an ONNX graph, so that an exit rule is written once, in NumPy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, partialmethod
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper

from harness.errors import NoOnnxForm
from harness.runtime.onnx_graph import Graph

ARITHMETIC = {
    "absolute": "Abs",
    "add": "Add",
    "ceil": "Ceil",
    "divide": "Div",
    "exp": "Exp",
    "floor": "Floor",
    "log": "Log",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "sign": "Sign",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "tanh": "Tanh",
}
COMPARISONS = {
    "equal": "Equal",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
}
LOGIC = {
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "bitwise_xor": "Xor",
    "invert": "Not",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "logical_xor": "Xor",
}
COMPOSED: dict[str, Callable[..., Any]] = {
    "expm1": lambda x: np.exp(x) - 1,
    "log1p": lambda x: np.log(x + 1),
    "log2": lambda x: np.log(x) / np.log(2),
    "logaddexp": lambda x, y: np.maximum(x, y) + np.log1p(np.exp(-np.abs(x - y))),
    "not_equal": lambda x, y: ~(x == y),
    "square": lambda x: x * x,
}
REDUCTIONS = {
    "add": "ReduceSum",
    "logaddexp": "ReduceLogSumExp",
    "logical_and": "ReduceMin",
    "logical_or": "ReduceMax",
    "maximum": "ReduceMax",
    "minimum": "ReduceMin",
    "multiply": "ReduceProd",
}
METHODS = {"all", "any", "argmax", "argmin", "clip", "cumsum", "max", "mean", "min", "prod", "std", "sum", "var"}
"""NumPy's functions that a `Symbol` has as methods."""


@dataclass(frozen=True)
class Recorder:
    """Where symbols write."""

    graph: Graph
    examples: int
    """The length of the samples' axis of examples, which no other axis has. In the graph it may have any."""

    def value(self, operand: Any, dtype: Any) -> str:
        """Of a symbol, an array or a number, in that type."""
        if isinstance(operand, Symbol):
            return operand.astype(dtype).name
        array = np.asarray(operand, dtype)
        for axis, length in enumerate(array.shape):
            if length == self.examples:  # as from np.zeros(len(seen.lengths)): it must fit any batch
                if np.diff(array, axis=axis).any():
                    raise NoOnnxForm("its exit rule uses an example's place in the batch")
                array = array.take([0], axis)
        return self.graph.constant(array)

    def symbol(self, sample: Any, operator: str, *inputs: str, **attributes: Any) -> "Symbol":
        return Symbol(self, self.graph.node(operator, *inputs, **attributes), np.asarray(sample))

    def stack(self, parts: Sequence["Symbol"], axis: int = 0) -> "Symbol":
        """As np.stack. To take one of them out again costs the graph nothing."""
        axis %= parts[0].ndim + 1
        whole = _concatenate(self, [part.along(axis, None) for part in parts], axis)
        whole.stacked = {axis: parts}
        return whole


class Symbol(NDArrayOperatorsMixin):
    """A value in a graph. Each call is also done on a sample array, from which NumPy tells the shape and the type."""

    def __init__(self, recorder: Recorder, name: str, sample: np.ndarray) -> None:
        self.recorder, self._name, self.sample = recorder, name, sample
        self.shape, self.ndim, self.dtype = sample.shape, sample.ndim, sample.dtype
        self.stacked: dict[int, Sequence[Symbol]] = {}

    @property
    def name(self) -> str:
        return self._name

    def __len__(self) -> int:
        return len(self.sample)

    def __iter__(self) -> Iterator["Symbol"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        raise NoOnnxForm("its exit rule branches in Python on what the stages say")

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        raise NoOnnxForm("its exit rule turns what it is given into a plain array, as np.asarray does")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None, **options: Any) -> Any:
        """`out` is that of `x += y`, which then binds the result to x."""
        name, recorder = ufunc.__name__, self.recorder
        if method == "reduce" and name in REDUCTIONS:
            return self._reduced(ufunc, options.pop("axis", 0), **options)
        if method != "__call__" or options:
            raise _unknown(f"{name}.{method}")
        if name in COMPOSED:
            return COMPOSED[name](*operands)
        samples = list(map(_sample, operands))
        result = ufunc(*samples)
        if name in ARITHMETIC:
            operator, dtype = ARITHMETIC[name], result.dtype
        elif name in COMPARISONS:
            operator, dtype = COMPARISONS[name], np.result_type(*samples)
        elif name in LOGIC and result.dtype == bool:
            operator, dtype = LOGIC[name], result.dtype
        else:
            raise _unknown(name)
        return recorder.symbol(result, operator, *(recorder.value(operand, dtype) for operand in operands))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        name = function.__name__
        if name in METHODS and arguments[0] is self:
            return getattr(self, name)(*arguments[1:], **options)
        if name not in FUNCTIONS:
            raise _unknown(name)
        return FUNCTIONS[name](self.recorder, *arguments, **options)

    def __getitem__(self, key: Any) -> "Symbol":
        """By whole numbers, slices, None and `...`."""
        keys = list(key) if isinstance(key, tuple) else [key]
        if not all(part is None or part is ... or isinstance(part, int | np.integer | slice) for part in keys):
            raise NoOnnxForm("its exit rule indexes by an array, where np.take_along_axis would do")
        if ... in keys:
            skipped = self.ndim - sum(part is not None and part is not ... for part in keys)
            keys[keys.index(...) : keys.index(...) + 1] = [slice(None)] * skipped
        result, axis = self, 0
        for part in keys:
            result = result.along(axis, part)
            axis += part is None or isinstance(part, slice)
        return result

    def along(self, axis: int, key: Any) -> "Symbol":
        """Indexed on one axis."""
        if axis in self.stacked and isinstance(key, int):
            return self.stacked[axis][key]
        recorder, sample = self.recorder, self.sample[(*[slice(None)] * axis, key)]
        if key is None:
            return recorder.symbol(sample, "Unsqueeze", self.name, recorder.value([axis], np.int64))
        if key == slice(None):
            return self
        if self.shape[axis] == recorder.examples:
            raise NoOnnxForm("its exit rule takes the examples of a batch apart")
        places = recorder.value(np.arange(self.shape[axis])[key], np.int64)
        return recorder.symbol(sample, "Gather", self.name, places, axis=axis)

    def astype(self, dtype: Any) -> "Symbol":
        if self.dtype == dtype:
            return self
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.recorder.symbol(self.sample.astype(dtype), "Cast", self.name, to=kind)

    def _reduced(self, ufunc: np.ufunc, axis: Any = None, *, keepdims: bool = False) -> "Symbol":
        recorder, result = self.recorder, ufunc.reduce(self.sample, axis, keepdims=keepdims)
        axes = recorder.value(np.arange(self.ndim)[... if axis is None else np.ravel(axis)], np.int64)
        values = recorder.value(self, result.dtype)
        return recorder.symbol(result, REDUCTIONS[ufunc.__name__], values, axes, keepdims=int(keepdims))

    sum = partialmethod(_reduced, np.add)
    prod = partialmethod(_reduced, np.multiply)
    max = partialmethod(_reduced, np.maximum)
    min = partialmethod(_reduced, np.minimum)
    any = partialmethod(_reduced, np.logical_or)
    all = partialmethod(_reduced, np.logical_and)

    def mean(self, axis: Any, *, keepdims: bool = False) -> "Symbol":
        total = self.sum(axis, keepdims=keepdims)
        return total / (self.sample.size // total.sample.size)

    def var(self, axis: Any, *, keepdims: bool = False) -> "Symbol":
        return ((self - self.mean(axis, keepdims=True)) ** 2).mean(axis, keepdims=keepdims)

    def std(self, axis: Any, *, keepdims: bool = False) -> "Symbol":
        return self.var(axis, keepdims=keepdims) ** 0.5

    def _place(self, function: Any, operator: str, axis: int, *, keepdims: bool = False) -> "Symbol":
        result = function(self.sample, axis, keepdims=keepdims)
        return self.recorder.symbol(result, operator, self.name, axis=axis, keepdims=int(keepdims))

    argmax = partialmethod(_place, np.argmax, "ArgMax")
    argmin = partialmethod(_place, np.argmin, "ArgMin")

    def cumsum(self, axis: int) -> "Symbol":
        recorder, result = self.recorder, self.sample.cumsum(axis)
        return recorder.symbol(result, "CumSum", recorder.value(self, result.dtype), recorder.value(axis, np.int64))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        raised = self if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)


def _sample(operand: Any) -> Any:
    return operand.sample if isinstance(operand, Symbol) else operand


def _unknown(function: str) -> NoOnnxForm:
    return NoOnnxForm(f"its exit rule calls NumPy's {function}, for which no ONNX form is known")


def _where(recorder: Recorder, condition: Any, chosen: Any, other: Any) -> Symbol:
    result = np.where(_sample(condition), _sample(chosen), _sample(other))
    dtype = np.result_type(result, np.int32)  # ONNX Runtime chooses among no booleans
    inputs = recorder.value(condition, bool), recorder.value(chosen, dtype), recorder.value(other, dtype)
    return recorder.symbol(result.astype(dtype), "Where", *inputs).astype(result.dtype)


def _concatenate(recorder: Recorder, parts: Sequence[Any], axis: int = 0) -> Symbol:
    result = np.concatenate(list(map(_sample, parts)), axis)
    return recorder.symbol(result, "Concat", *(recorder.value(part, result.dtype) for part in parts), axis=axis)


def _take_along_axis(recorder: Recorder, values: Symbol, indices: Symbol, axis: int = -1) -> Symbol:
    result = np.take_along_axis(values.sample, indices.sample, axis)
    return recorder.symbol(result, "GatherElements", values.name, indices.name, axis=axis)


def _sort(recorder: Recorder, values: Symbol, axis: int = -1) -> Symbol:
    count = recorder.value([values.shape[axis]], np.int64)
    ranked, _ = recorder.graph.node_of_several(2, "TopK", values.name, count, axis=axis, largest=0)
    return Symbol(recorder, ranked, np.sort(values.sample, axis))


def _full_like(recorder: Recorder, like: Symbol, fill_value: float, dtype: Any = None) -> Symbol:
    result = np.full_like(like.sample, fill_value, dtype)
    shape = recorder.graph.node("Shape", like.name)
    return recorder.symbol(result, "Expand", recorder.value(fill_value, result.dtype), shape)


FUNCTIONS: dict[str, Callable[..., Symbol]] = {
    "concatenate": _concatenate,
    "full_like": _full_like,
    "ones_like": partial(_full_like, fill_value=1),
    "sort": _sort,
    "stack": Recorder.stack,
    "take_along_axis": _take_along_axis,
    "where": _where,
    "zeros_like": partial(_full_like, fill_value=0),
}
