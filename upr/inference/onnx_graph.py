"""Translating a traced JAX function to an ONNX graph, primitive by primitive, so that each network is written once."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

from upr.errors import InputError

Value = Any  # The name of a tensor of the graph, or else an array that is known now.
_SAME = {
    "abs": "Abs", "add": "Add", "and": "And", "ceil": "Ceil", "copy": "Identity", "cos": "Cos", "div": "Div",
    "eq": "Equal", "erf": "Erf", "exp": "Exp", "floor": "Floor", "ge": "GreaterOrEqual", "gt": "Greater",
    "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less", "max": "Max", "min": "Min", "mul": "Mul",
    "neg": "Neg", "not": "Not", "or": "Or", "pow": "Pow", "round": "Round", "sign": "Sign", "sin": "Sin",
    "sqrt": "Sqrt", "stop_gradient": "Identity", "sub": "Sub", "tanh": "Tanh",
}  # fmt: skip
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat", "checkpoint")


class Graph:
    """Nodes and constants, as they are added. `sizes` has the tensor [1] of each symbolic size, by name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.sizes: dict[str, str] = {}

    def name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(self, count: int, kind: str, *inputs: Value, **attributes: Any) -> list[str]:
        """A node with `count` outputs."""
        outputs = [f"value{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(kind, [self.name(each) for each in inputs], outputs, **attributes))
        return outputs

    def cast(self, x: Value, dtype: Any) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        return self.op("Transpose", x, perm=list(map(int, order))) if isinstance(x, str) else np.transpose(x, order)

    def shape(self, sizes: Sequence[Any]) -> Value:
        if all(isinstance(size, int) for size in sizes):
            return _ints(sizes)
        return self.op("Concat", *(self.sizes.get(str(size)) or _ints([size]) for size in sizes), axis=0)

    def reshape(self, x: Value, sizes: Sequence[Any]) -> str:
        return self.op("Reshape", x, self.shape(sizes))

    def call(self, program: core.Jaxpr, constants: Sequence[Any], inputs: Sequence[Value]) -> list[Value]:
        """Adds a program's equations. Those whose inputs are all known are computed here instead."""
        values = dict(zip([*program.constvars, *program.invars], [*constants, *inputs], strict=True))

        def read(variable: Any) -> Value:
            return np.asarray(variable.val, variable.aval.dtype) if hasattr(variable, "val") else values[variable]

        for equation in program.eqns:
            arguments = [read(variable) for variable in equation.invars]
            values.update(zip(equation.outvars, self._equation(equation, arguments), strict=True))
        return [read(variable) for variable in program.outvars]

    def _equation(self, equation: Any, arguments: list[Value]) -> list[Value]:
        name, settings, result = equation.primitive.name, equation.params, equation.outvars[0].aval
        if name in _CALLS:
            inner = settings.get("jaxpr") or settings["call_jaxpr"]
            return self.call(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), arguments)
        is_static = name != "dim_as_value" and all(isinstance(size, int) for size in result.shape)
        if is_static and not any(isinstance(each, str) for each in arguments) and len(equation.outvars) == 1:
            return [np.asarray(equation.primitive.bind(*arguments, **settings))]
        if name in _SAME:
            return [self.op(_SAME[name], *arguments)]
        if name in _REDUCTIONS:
            axes = _ints(settings["axes"])
            return [self.op(_REDUCTIONS[name], *arguments, axes, keepdims=0, noop_with_empty_axes=1)]
        if name == "top_k":
            largest, places = self.ops(2, "TopK", *arguments, _ints([settings["k"]]), axis=settings["axis"])
            return [largest, self.cast(places, equation.outvars[1].aval.dtype)]
        if name not in _RULES:
            raise _unsupported(name)
        return [_RULES[name](self, equation, *arguments)]


def _unsupported(what: str) -> InputError:
    return InputError(f"The network uses JAX's {what}, which upr cannot write as ONNX; export to a .jax file.")


def _ints(values: Any) -> np.ndarray:
    return np.array(list(values), np.int64)


def _result(equation: Any) -> Any:
    return equation.outvars[0].aval


def _reshape(graph: Graph, equation: Any, x: Value) -> Value:
    return graph.reshape(graph.transpose(x, equation.params.get("dimensions") or ()), _result(equation).shape)


def _broadcast(graph: Graph, equation: Any, x: Value) -> Value:
    shape = _result(equation).shape
    sizes = dict(zip(equation.params["broadcast_dimensions"], equation.invars[0].aval.shape, strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    x = graph.reshape(x, aligned)
    return x if aligned == shape else graph.op("Expand", x, graph.shape(shape))


def _iota(graph: Graph, equation: Any) -> Value:
    shape, axis = _result(equation).shape, equation.params["dimension"]
    line = graph.op("Range", np.int64(0), graph.reshape(graph.shape([shape[axis]]), ()), np.int64(1))
    line = graph.reshape(line, [size if index == axis else 1 for index, size in enumerate(shape)])
    return graph.cast(graph.op("Expand", line, graph.shape(shape)), _result(equation).dtype)


def _dot(graph: Graph, equation: Any, a: Value, b: Value) -> Value:
    (a_summed, b_summed), (a_batch, b_batch) = equation.params["dimension_numbers"]
    a_free, b_free = (
        [axis for axis in range(variable.aval.ndim) if axis not in (*summed, *batch)]
        for variable, summed, batch in zip(equation.invars, (a_summed, b_summed), (a_batch, b_batch), strict=True)
    )
    if len(a_summed) == len(b_free) == 1 and (len(a_free) == 1 or not a_batch):
        a, b = graph.transpose(a, [*a_batch, *a_free, *a_summed]), graph.transpose(b, [*b_batch, *b_summed, *b_free])
        return graph.op("MatMul", a, b)
    left = string.ascii_lowercase[: equation.invars[0].aval.ndim]
    shared = dict(zip((*b_summed, *b_batch), (left[axis] for axis in (*a_summed, *a_batch)), strict=True))
    right = [shared.get(axis, string.ascii_lowercase[-1 - axis]) for axis in range(equation.invars[1].aval.ndim)]
    result = [left[axis] for axis in (*a_batch, *a_free)] + [right[axis] for axis in b_free]
    return graph.op("Einsum", a, b, equation=f"{left},{''.join(right)}->{''.join(result)}")


def _pads(padding: Sequence[tuple[int, int]]) -> list[int]:
    return [int(pair[end]) for end in range(2) for pair in padding]


def _convolution(graph: Graph, equation: Any, x: Value, kernel: Value) -> Value:
    settings, (x_order, kernel_order, result_order) = equation.params, equation.params["dimension_numbers"]
    if set(settings["lhs_dilation"]) != {1}:
        raise _unsupported("transposed convolution")
    y = graph.op(
        "Conv",
        graph.transpose(x, x_order),
        graph.transpose(kernel, kernel_order),
        strides=settings["window_strides"],
        pads=_pads(settings["padding"]),
        dilations=settings["rhs_dilation"],
        group=settings["feature_group_count"],
    )
    return graph.transpose(y, np.argsort(result_order).tolist())


def _pool(graph: Graph, equation: Any, x: Value) -> Value:
    settings, window = equation.params, equation.params["window_dimensions"]
    if len(window) != 4 or window[0] != 1 or window[3] != 1 or set(settings["window_dilation"]) != {1}:
        raise _unsupported(f"pooling over the window {window}")
    x = graph.transpose(x, (0, 3, 1, 2))
    shape = {
        "kernel_shape": window[1:3],
        "strides": settings["window_strides"][1:3],
        "pads": _pads(settings["padding"][1:3]),
    }
    if equation.primitive.name == "reduce_window_max":
        return graph.transpose(graph.op("MaxPool", x, **shape), (0, 2, 3, 1))
    means = graph.op("AveragePool", x, count_include_pad=1, **shape)
    return graph.transpose(graph.op("Mul", means, np.float32(math.prod(window))), (0, 2, 3, 1))


def _slice(graph: Graph, equation: Any, x: Value) -> Value:
    starts, ends, steps = (equation.params[name] for name in ("start_indices", "limit_indices", "strides"))
    return graph.op(
        "Slice", x, _ints(starts), graph.shape(ends), _ints(range(len(ends))), _ints(steps or [1] * len(ends))
    )


def _pad(graph: Graph, equation: Any, x: Value, fill: Value) -> Value:
    if any(between for _, _, between in equation.params["padding_config"]):
        raise _unsupported("interior padding")
    return graph.op("Pad", x, _ints(_pads(equation.params["padding_config"])), fill)


def _gather(graph: Graph, equation: Any, x: Value, places: Value) -> Value:
    """Only `take_along_axis` of a matrix's rows, with places that are in bounds."""
    of_each_row = jax.lax.GatherDimensionNumbers((), (1,), (1,), (0,), (0,))
    of_only_row = jax.lax.GatherDimensionNumbers((0,), (1,), (1,))
    settings, result = equation.params, _result(equation)
    if (
        settings["dimension_numbers"] not in (of_each_row, of_only_row)
        or (settings["slice_sizes"], settings["mode"]) != ((1, 1), jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS)
        or result.ndim != 2
    ):
        raise _unsupported("gather")
    return graph.op("GatherElements", x, graph.reshape(places, result.shape), axis=1)


def _argmax(graph: Graph, equation: Any, x: Value) -> Value:
    return graph.cast(graph.op("ArgMax", x, axis=equation.params["axes"][0], keepdims=0), _result(equation).dtype)


def _select(graph: Graph, equation: Any, which: Value, if_false: Value, if_true: Value) -> Value:
    if _result(equation).dtype != bool:
        return graph.op("Where", which, if_true, if_false)
    return graph.op("Or", graph.op("And", which, if_true), graph.op("And", graph.op("Not", which), if_false))


_RULES: dict[str, Callable[..., Value]] = {
    "argmax": _argmax,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda g, e, *parts: g.op("Concat", *parts, axis=e.params["dimension"]),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda g, e, x: g.cast(x, _result(e).dtype),
    "dim_as_value": lambda g, e: g.cast(g.reshape(g.shape([e.params["dim"]]), ()), _result(e).dtype),
    "dot_general": _dot,
    "erfc": lambda g, e, x: g.op("Sub", np.float32(1), g.op("Erf", x)),
    "expm1": lambda g, e, x: g.op("Sub", g.op("Exp", x), np.float32(1)),
    "gather": _gather,
    "integer_pow": lambda g, e, x: g.op("Pow", x, np.float32(e.params["y"])),
    "iota": _iota,
    "is_finite": lambda g, e, x: g.op("Less", g.op("Abs", x), np.float32(np.inf)),
    "log1p": lambda g, e, x: g.op("Log", g.op("Add", x, np.float32(1))),
    "ne": lambda g, e, a, b: g.op("Not", g.op("Equal", a, b)),
    "pad": _pad,
    "reduce_window_max": _pool,
    "reduce_window_sum": _pool,
    "reshape": _reshape,
    "rsqrt": lambda g, e, x: g.op("Reciprocal", g.op("Sqrt", x)),
    "select_n": _select,
    "slice": _slice,
    "square": lambda g, e, x: g.op("Mul", x, x),
    "squeeze": lambda g, e, x: g.op("Squeeze", x, _ints(e.params["dimensions"])),
    "transpose": lambda g, e, x: g.transpose(x, e.params["permutation"]),
}
