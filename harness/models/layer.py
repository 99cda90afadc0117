"""A transformer layer, described once: its steps as data, and the one place that runs them in order.

Training, the tuned runtimes and the ONNX graphs each supply only `Operations`. A step names a module by its field
of `LayerParts`, and a rate of dropout by its setting in transformers' configuration.

Shapes: T tokens in all, B examples, width D.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

Value = TypeVar("Value")
"""A back end's states: a tensor, or the name of a value in a graph."""


class LayerParts(NamedTuple):
    """The modules of one transformer layer."""

    query: Any
    key: Any
    value: Any
    attention_output: Any
    attention_norm: Any
    expand: Any
    contract: Any
    output_norm: Any
    gate: Any = None

    @property
    def matrices(self) -> list[list[Any]]:
        """Its four products, each as the linear layers that read one input."""
        units = [self.expand, self.gate] if self.gate else [self.expand]
        return [[self.query, self.key, self.value], [self.attention_output], units, [self.contract]]


@dataclass(frozen=True)
class Sight:
    """How one layer's attention sees the other tokens."""

    rotary_base: float | None = None
    """Where queries and keys are rotated by their position."""
    window: int | None = None
    """Where a token sees only so many others on each side."""


@dataclass(frozen=True)
class Attention:
    """The projections to queries, keys and values, and attention within each example, with dropout on its weights."""

    dropout: str


@dataclass(frozen=True)
class Activate:
    """x = dropout(activation(linear(x)) * gate(x))"""

    part: str
    gate: str | None = None
    dropout: str | None = None


@dataclass(frozen=True)
class Norm:
    """x = norm(x)"""

    part: str


@dataclass(frozen=True)
class AddBack:
    """x = the block's input + dropout(linear(x))"""

    part: str
    dropout: str | None


Step = Activate | Norm | AddBack


@dataclass(frozen=True, kw_only=True)
class LayerSteps:
    """Two blocks: attention with what comes before and after it, and then the feed-forward one.

    Only attention mixes tokens. So where the first tokens' output alone is wanted, the rest can skip the others.
    """

    before: tuple[Norm, ...] = ()
    attention: Attention | None
    after: tuple[Step, ...]
    feed_forward: tuple[Step, ...]

    def for_parts(self, parts: LayerParts) -> "LayerSteps":
        """A block that is pruned to nothing adds nothing to its input. Only a norm at its end is left of it."""
        steps = self
        if not parts.query.out_features:
            steps = replace(steps, before=(), attention=None, after=_after_adding_back(self.after))
        if not parts.expand.out_features:
            steps = replace(steps, feed_forward=_after_adding_back(self.feed_forward))
        return steps


def _after_adding_back(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    return steps[[type(step) for step in steps].index(AddBack) + 1 :]


def post_norm(
    attention_dropout: str = "attention_probs_dropout_prob",
    attention_output_dropout: str | None = "hidden_dropout_prob",
    output_dropout: str | None = "hidden_dropout_prob",
) -> LayerSteps:
    """BERT's layer. Its relatives differ in their dropout alone."""
    return LayerSteps(
        attention=Attention(attention_dropout),
        after=(AddBack("attention_output", attention_output_dropout), Norm("attention_norm")),
        feed_forward=(Activate("expand"), AddBack("contract", output_dropout), Norm("output_norm")),
    )


class Operations(ABC, Generic[Value]):
    """How a back end computes with one layer's weights. Each method gives the function that does a step."""

    parts: LayerParts

    @abstractmethod
    def project(self, step: Attention) -> Callable[[Value, Value | None, Any], Any]:
        """From all tokens, the first tokens where they alone ask, and the layout, to whatever `attend` takes."""

    @abstractmethod
    def attend(self, step: Attention) -> Callable[[Any, Any, bool], Value]:
        """From the projections, the layout, and whether the first tokens alone ask, to the heads side by side."""

    @abstractmethod
    def activate(self, step: Activate) -> Callable[[Value], Value]: ...

    @abstractmethod
    def norm(self, step: Norm) -> Callable[[Value], Value]: ...

    @abstractmethod
    def add_back(self, step: AddBack) -> Callable[[Value, Value], Value]:
        """From the residual and x."""


class Layer(Generic[Value]):
    """A layer's steps on one back end. They are looked up here, once, and not at each call."""

    def __init__(self, steps: LayerSteps, operations: Operations[Value]) -> None:
        steps = steps.for_parts(operations.parts)
        self._before = [operations.norm(step) for step in steps.before]
        self._project = operations.project(steps.attention) if steps.attention else None
        self._attend = operations.attend(steps.attention) if steps.attention else None
        self._after = _Sequence(steps.after, operations)
        self._feed_forward = _Sequence(steps.feed_forward, operations)

    @property
    def attends(self) -> bool:
        """Whether it has any head left."""
        return self._attend is not None

    def __call__(self, hidden: Value, layout: Any) -> Value:
        """[T, D] to [T, D]."""
        return self.finish(hidden, self.project(hidden, layout), layout)

    def for_first_tokens(self, hidden: Value, firsts: Value, layout: Any) -> Value:
        """[B, D] the output for the first tokens [B, D] among `hidden`. The others give only their keys and values."""
        return self.finish(firsts, self.project(hidden, layout, firsts), layout, first_only=True)

    def project(self, hidden: Value, layout: Any, firsts: Value | None = None) -> Any:
        """The steps that every token takes, whichever outputs are wanted."""
        for norm in self._before:
            hidden = norm(hidden)
            firsts = None if firsts is None else norm(firsts)
        return self._project(hidden, firsts, layout) if self._project else hidden

    def finish(self, residual: Value, projected: Any, layout: Any, *, first_only: bool = False) -> Value:
        """The remaining steps. `residual` is the layer's input: [T, D], or [B, D] with `first_only`."""
        return self.feed_forward(self.finish_attention(residual, projected, layout, first_only=first_only))

    def finish_attention(self, residual: Value, projected: Any, layout: Any, *, first_only: bool = False) -> Value:
        """Those of the first block."""
        return self._after(residual, self._attend(projected, layout, first_only) if self._attend else residual)

    def feed_forward(self, hidden: Value) -> Value:
        """The second block."""
        return self._feed_forward(hidden, hidden)


class _Sequence(Generic[Value]):
    """Steps that treat all tokens alike."""

    def __init__(self, steps: tuple[Step, ...], operations: Operations[Value]) -> None:
        self.operations = [(isinstance(step, AddBack), _operation(step, operations)) for step in steps]

    def __call__(self, residual: Value, value: Value) -> Value:
        for adds_back, operation in self.operations:
            value = operation(residual, value) if adds_back else operation(value)
        return value


def _operation(step: Step, operations: Operations[Value]) -> Any:
    match step:
        case Activate():
            return operations.activate(step)
        case Norm():
            return operations.norm(step)
        case AddBack():
            return operations.add_back(step)
