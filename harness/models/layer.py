"""A transformer layer, described once: its steps as data, and the one place that runs them in order.

Training, the packed runtime and the ONNX graphs each supply only `Operations`. A step names a module by its field
of `LayerParts`, and a rate of dropout by its setting in transformers' configuration.

Shapes: T tokens in all, B examples, width D.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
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
class Branch:
    """residual = x. Until the first of these, the residual is the layer's input."""


@dataclass(frozen=True)
class AddBack:
    """x = residual + dropout(linear(x))"""

    part: str
    dropout: str | None


@dataclass(frozen=True, kw_only=True)
class LayerSteps:
    """Only attention mixes tokens. So where the first tokens' output alone is wanted, the rest can skip the others."""

    before: tuple[Norm, ...] = ()
    attention: Attention
    after: tuple[Activate | Norm | Branch | AddBack, ...]


def post_norm(
    attention_dropout: str = "attention_probs_dropout_prob",
    attention_output_dropout: str | None = "hidden_dropout_prob",
    output_dropout: str | None = "hidden_dropout_prob",
) -> LayerSteps:
    """BERT's layer. Its relatives differ in their dropout alone."""
    return LayerSteps(
        attention=Attention(attention_dropout),
        after=(
            AddBack("attention_output", attention_output_dropout),
            Norm("attention_norm"),
            Branch(),
            Activate("expand"),
            AddBack("contract", output_dropout),
            Norm("output_norm"),
        ),
    )


class Operations(ABC, Generic[Value]):
    """How a back end computes with one layer's weights. Each method gives the function that does a step."""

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
        self._before = [operations.norm(step) for step in steps.before]
        self._project = operations.project(steps.attention)
        self._attend = operations.attend(steps.attention)
        self._after = [(type(step), _operation(step, operations)) for step in steps.after]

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
        return self._project(hidden, firsts, layout)

    def finish(self, residual: Value, projected: Any, layout: Any, *, first_only: bool = False) -> Value:
        """The remaining steps. `residual` is the layer's input: [T, D], or [B, D] with `first_only`."""
        value = self._attend(projected, layout, first_only)
        for kind, operation in self._after:
            if kind is Branch:
                residual = value
            elif kind is AddBack:
                value = operation(residual, value)
            else:
                value = operation(value)
        return value


def _operation(step: Activate | Norm | Branch | AddBack, operations: Operations[Value]) -> Any:
    match step:
        case Activate():
            return operations.activate(step)
        case Norm():
            return operations.norm(step)
        case AddBack():
            return operations.add_back(step)
        case Branch():
            return None
