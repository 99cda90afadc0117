"""Building ONNX graphs of standard operators: what the onnx runtime's and the exported ones have in common."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from hashlib import sha256
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from harness.device import has_int8
from harness.models.encoder import Encoder
from harness.models.heads import Head
from harness.models.int8 import LEVELS, TINY, is_int8, weight_integers
from harness.models.layer import Activate, AddBack, Norm, Operations, Sight
from harness.models.low_rank import reducer_of
from harness.models.pooling import Readout
from harness.models.predictor import CustomStage, Stage
from harness.models.rotary import frequencies

Axes = Sequence[int | str]
Signature = tuple[int, Axes]
"""An input's type and axes."""
Projections = tuple[str, str, str]
"""Queries, keys and values."""

OPSET, IR_VERSION = 20, 9
MAX_BYTES = 2 * 10**9
UNSIGNED_ZERO = 128
SHARED_BYTES = 256
"""Equal constants of this size or more are stored once. Smaller ones stay in their branch, for inferring shapes."""
ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu": ("Gelu", {}),
    "gelu_new": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
    "tanh": ("Tanh", {}),
    "silu": ("Sigmoid", {}),  # times its input
}


class Output(NamedTuple):
    value: str
    axes: Axes
    type: int = TensorProto.FLOAT


def obstacle_to_stage(stage: Stage | CustomStage) -> str:
    """Why it has no ONNX form, if it has none."""
    if isinstance(stage, CustomStage):
        if stage.reads_logits or not hasattr(stage, "to_onnx"):
            return f"its stage {stage.kind!r} is run whole, in torch, and has no ONNX form"
        return ""
    encoder = stage.encoder
    if not isinstance(stage.head, Head):
        return f"its head {stage.head.kind!r} has no ONNX form"
    if encoder.activation_name not in ACTIVATIONS:
        return f"its activation {encoder.activation_name!r} has no ONNX form"
    parts = nn.ModuleList(encoder.layers[stage.start : stage.stop])
    if not stage.continues:
        parts.append(encoder.model.embeddings)
    return "" if fits_a_file(parts) else "a stage's weights are over the 2 GB that an ONNX file holds"


def fits_a_file(model: nn.Module) -> bool:
    return sum(map(_graph_bytes, model.modules())) < MAX_BYTES


def _graph_bytes(module: nn.Module) -> int:
    weights = sum(weight.numel() for weight in module.parameters(recurse=False))
    return weights if isinstance(module, nn.Linear) and is_int8(module) else 4 * weights


class Graph:
    """Collects nodes and weights. Each method gives the name of the value that it computes."""

    portable = False
    """Whether it may run on another CPU. int8 weights are then unsigned, which ONNX Runtime never lets overflow."""

    def __init__(self) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "stage", [], []),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
        self._scope: GraphProto = self.model.graph
        self._numbers = count()
        self._stored: dict[tuple[object, ...], str] = {}
        self.use_mask("mask")

    def use_mask(self, mask: str) -> None:
        """From now on attention adds that value [examples, 1, 1, tokens] to its scores."""
        self.mask = mask
        self._places, self._rotation = cache(self._new_places), cache(self._new_rotation)
        self._mask = cache(self._new_mask)

    def constant(self, values: Tensor | np.ndarray) -> str:
        array = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
        key = array.dtype, array.shape, sha256(array.tobytes()).digest()
        if key in self._stored:
            return self._stored[key]
        name = f"constant{next(self._numbers)}"
        self._scope.initializer.append(numpy_helper.from_array(array, name))
        if array.nbytes >= SHARED_BYTES:
            self._stored[key] = name
        return name

    def node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"value{next(self._numbers)}"
        self._scope.node.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def node_of_several(self, outputs: int, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        """For an operator with that many outputs."""
        names = [f"value{next(self._numbers)}" for _ in range(outputs)]
        self._scope.node.append(helper.make_node(operator, inputs, names, **attributes))
        return names

    def either(
        self, condition: str, then: Callable[[], Sequence[str]], otherwise: Callable[[], Sequence[str]], *types: int
    ) -> list[str]:
        """Values of those types, from one of two branches. The other's nodes are not run."""
        names = self.node_of_several(len(types), "If", condition)
        choice = self._scope.node[-1]
        for name, build in (("then_branch", then), ("else_branch", otherwise)):
            with self._branch(choice, name) as branch:
                for value, kind in zip(build(), types, strict=True):
                    branch.output.append(helper.make_tensor_value_info(value, kind, None))
        return names

    @contextmanager
    def _branch(self, choice: NodeProto, name: str) -> Iterator[GraphProto]:
        """Built in place, as to hand a finished one to its node would copy its weights at each depth."""
        outer = self._scope, self._stored
        self._scope, self._stored = choice.attribute.add(name=name, type=AttributeProto.GRAPH).g, dict(self._stored)
        self._scope.name = name
        yield self._scope
        self._scope, self._stored = outer

    def split(self, value: str, *sizes: int) -> list[str]:
        """Along the last axis."""
        return self.node_of_several(len(sizes), "Split", value, self.constant(np.array(sizes, np.int64)), axis=-1)

    def reshape(self, value: str, *shape: int) -> str:
        return self.node("Reshape", value, self.constant(np.array(shape, np.int64)))

    def transpose(self, value: str, *axes: int) -> str:
        return self.node("Transpose", value, perm=axes)

    def product(self, value: str, weight: Tensor) -> str:
        return self.node("MatMul", value, self.constant(weight))

    def products(self, value: str, *layers: nn.Linear) -> str:
        """The layers' outputs side by side, without their biases."""
        if reducer := reducer_of(layers[0]):
            value = self.products(value, reducer)
        if is_int8(layers[0]):
            return self._int8_products(value, layers)
        return self.product(value, torch.cat([layer.weight for layer in layers]).T)

    def _int8_products(self, value: str, layers: Sequence[nn.Linear]) -> str:
        factors = layers[0].get_buffer("input_factors")
        if factors is not None:
            value = self.node("Mul", value, self.constant(factors.float()))
        inputs, input_zero, input_step = self._quantised(value, layers[0].get_buffer("input_limit"))
        signed = torch.cat([weight_integers(layer) for layer in layers]).T
        if self.portable:
            matrix = self.constant((signed.int() + UNSIGNED_ZERO).to(torch.uint8))
            matrix_zero = self.constant(np.array(UNSIGNED_ZERO, np.uint8))
            sums = self.node("MatMulInteger", inputs, matrix, input_zero, matrix_zero)
        else:
            sums = self.node("MatMulInteger", inputs, self.constant(signed), input_zero)
        sums = self.node("Cast", sums, to=TensorProto.FLOAT)
        weight_steps = torch.cat([layer.get_buffer("weight_limit")[:, 0] for layer in layers]) / LEVELS
        return self.node("Mul", self.node("Mul", sums, self.constant(weight_steps)), input_step)

    def _quantised(self, value: str, limit: Tensor | None) -> tuple[str, str, str]:
        """Unsigned integers, the one that stands for 0, and their step. Without a limit, each token has its own."""
        levels = LEVELS if has_int8() or self.portable else LEVELS // 2  # as in the packed runtime
        if limit is None:
            reach = self.node("ReduceMax", self.node("Abs", value), self.constant(np.array([-1])))
        else:
            value = self.node("Clip", value, self.constant(-limit), self.constant(limit))
            reach = self.constant(limit)
        step = self.node("Div", self.node("Max", reach, self.number(TINY)), self.number(levels))
        zero = self.constant(np.array(levels + 1, np.uint8))
        return self.node("QuantizeLinear", self.node("Div", value, step), self.number(1), zero), zero, step

    def number(self, value: float) -> str:
        return self.constant(np.array(value, np.float32))

    def integer(self, number: int) -> str:
        return self.constant(np.array(number, np.int64))

    def plus(self, value: str, bias: Tensor | None) -> str:
        return value if bias is None else self.node("Add", value, self.constant(bias))

    def linear(self, layer: nn.Linear, value: str) -> str:
        return self.plus(self.products(value, layer), layer.bias)

    def norm(self, norm: nn.Module | None, value: str) -> str:
        """Where a layer or a head does without one, the value as it is."""
        if not isinstance(norm, nn.LayerNorm):
            return value
        weights = map(self.constant, norm.parameters())
        return self.node("LayerNormalization", value, *weights, epsilon=norm.eps)

    def activation(self, name: str, value: str) -> str:
        if name not in ACTIVATIONS:
            raise NotImplementedError(f"The onnx runtime has no activation {name!r}. Use --runtime packed.")
        operator, attributes = ACTIVATIONS[name]
        result = self.node(operator, value, **attributes)
        return self.node("Mul", result, value) if name == "silu" else result

    def embeddings(self, encoder: Encoder, ids: str, types: str, positions: str) -> str:
        tables, projection = encoder.model.embeddings, encoder.family.projection_of(encoder.model)

        def look_up(table: nn.Embedding, index: str) -> str:
            return self.node("Gather", self.constant(table.weight), index)

        total = look_up(encoder.word_table, ids)
        if encoder.family.token_types:
            total = self.node("Add", total, look_up(tables.token_type_embeddings, types))
        if encoder.family.position_table:
            total = self.node("Add", total, look_up(tables.position_embeddings, positions))
        total = self.norm(encoder.model.get_submodule(encoder.family.embedding_norm), total)
        return self.linear(projection, total) if projection else total

    def weigh(self, query: str, key: str, value: str, size: int, sight: Sight) -> str:
        """Attention with heads of that size, on [examples, heads, tokens, ...]. See `use_mask`."""
        if sight.rotary_base:
            query, key = (self._rotated(part, sight.rotary_base, size) for part in (query, key))
        scores = self.node("MatMul", query, self.transpose(key, 0, 1, 3, 2))
        scaled = self.node("Mul", scores, self.number(size**-0.5))
        return self.node("MatMul", self.node("Softmax", self.node("Add", scaled, self._mask(sight.window))), value)

    def _new_places(self) -> str:
        """[tokens, 1] each one's position in a padded batch, as a float."""
        longest = self.node("Gather", self.node("Shape", self.mask), self.integer(3))
        counted = self.node("Range", self.integer(0), longest, self.integer(1))
        return self.reshape(self.node("Cast", counted, to=TensorProto.FLOAT), -1, 1)

    def _new_mask(self, window: int | None) -> str:
        if window is None:
            return self.mask
        distances = self.node("Abs", self.node("Sub", self._places(), self.transpose(self._places(), 1, 0)))
        near = self.node("LessOrEqual", distances, self.number(window))
        return self.node("Where", near, self.mask, self.number(float(np.finfo(np.float32).min)))

    def _new_rotation(self, base: float, size: int) -> tuple[str, str]:
        """Cosines and sines [tokens, size]. The first half turns the other way, which gives its sines their sign."""
        steps = frequencies(base, size)
        angles = self.node("Mul", self._places(), self.constant(torch.cat([-steps, steps])))
        return self.node("Cos", angles), self.node("Sin", angles)

    def _rotated(self, heads: str, base: float, size: int) -> str:
        cosines, sines = self._rotation(base, size)
        first, second = (self._columns(heads, start, start + size // 2) for start in (0, size // 2))
        swapped = self.node("Concat", second, first, axis=-1)
        return self.node("Add", self.node("Mul", heads, cosines), self.node("Mul", swapped, sines))

    def _columns(self, value: str, start: int, stop: int) -> str:
        return self.node("Slice", value, *(self.constant(np.array([number])) for number in (start, stop, -1)))

    def mean(self, readout: Readout, padded: str) -> str:
        """[examples, tokens, width] to [examples, width]. The mask's softmax weighs an example's tokens alike."""
        weights = self.node("Squeeze", self.node("Softmax", self.mask), self.constant(np.array([1])))
        means = self.node("MatMul", weights, self.norm(readout.norm, padded))
        return self.node("Squeeze", means, self.constant(np.array([1])))

    def logits(self, head: Head, state: str) -> str:
        pooled = self.linear(head.pooler, state)
        for name in head.activation_name.split("+"):
            pooled = self.activation(name, pooled)
        return self.linear(head.linear, self.norm(head.norm, pooled))

    def finish(self, inputs: Mapping[str, Signature], outputs: Mapping[str, Output], *needed: str) -> ModelProto:
        """Declare the outputs, drop what they don't depend on, and declare the inputs that are used or `needed`."""
        built = self.model.graph
        for name, (value, axes, kind) in outputs.items():
            output = self.node("Identity", value, output=name)
            built.output.append(helper.make_tensor_value_info(output, kind, axes))
        used = _prune(built).union(needed)
        built.input.extend(helper.make_tensor_value_info(name, *inputs[name]) for name in inputs if name in used)
        return self.model


def _prune(graph: GraphProto) -> set[str]:
    """Gives the values that the rest reads. ONNX Runtime would run every node, whether or not it is of use."""
    used = {output.name for output in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if used.isdisjoint(node.output):
            del graph.node[index]
        else:
            used.update(node.input, *(_prune(part.g) for part in node.attribute if part.type == AttributeProto.GRAPH))
    for index, constant in reversed(list(enumerate(graph.initializer))):
        if constant.name not in used:
            del graph.initializer[index]
    return used


class GraphOperations(Operations[str]):
    """The steps that treat all tokens alike, and so are the same in any layout. The layout is in the graph's inputs.

    A lone query can take on the keys' weights, and its result the values', which spares all other tokens both
    products. That is called folding here. It needs whole weights in floating point, and keys that are not rotated.
    """

    def __init__(self, graph: Graph, encoder: Encoder, layer: nn.Module) -> None:
        self.graph, self.parts = graph, encoder.family.parts_of(layer)
        self.activation_name, self.sight = encoder.activation_name, encoder.sight(layer)
        self.width, self.head_size = encoder.shape.width, encoder.head_size
        self.heads = self.parts.query.out_features // self.head_size

    @property
    def can_fold(self) -> bool:
        return not (is_int8(self.parts.key) or reducer_of(self.parts.key) or self.sight.rotary_base)

    def folded_queries(self, firsts: str) -> str:
        """[examples, 1, heads, width] to be met by the states themselves, in place of keys."""
        graph, parts = self.graph, self.parts
        query = graph.reshape(graph.linear(parts.query, firsts), -1, self.heads, self.head_size)
        query = self._by_head(query, parts.key.weight.view(self.heads, self.head_size, self.width))
        return graph.reshape(query, -1, 1, self.heads, self.width)

    def unfolded(self, weighed: str) -> str:
        """From each head's weighted mean of the states, the heads' values side by side, without their bias."""
        graph, value = self.graph, self.parts.value
        mean_states = graph.reshape(weighed, -1, self.heads, self.width)
        attended = self._by_head(mean_states, value.weight.view(self.heads, self.head_size, self.width).mT)
        return graph.reshape(attended, -1, value.out_features)

    def _by_head(self, value: str, weights: Tensor) -> str:
        """[examples, heads, inputs] times each head's own matrix [heads, inputs, outputs]."""
        graph = self.graph
        return graph.transpose(graph.product(graph.transpose(value, 1, 0, 2), weights), 1, 0, 2)

    def activate(self, step: Activate) -> Callable[[str], str]:
        def operation(value: str) -> str:
            graph = self.graph
            units = graph.activation(self.activation_name, graph.linear(getattr(self.parts, step.part), value))
            return graph.node("Mul", units, graph.linear(getattr(self.parts, step.gate), value)) if step.gate else units

        return operation

    def norm(self, step: Norm) -> Callable[[str], str]:
        return partial(self.graph.norm, getattr(self.parts, step.part))

    def add_back(self, step: AddBack) -> Callable[[str, str], str]:
        graph, linear = self.graph, getattr(self.parts, step.part)
        return lambda residual, value: graph.node("Add", graph.linear(linear, value), residual)
