"""A whole predictor as one ONNX graph, with its exit rule inside.

Each later stage lies in a branch of the one before it. The branch runs only if some example stays, and on those alone.

Shapes: B examples that have not left, padded to S tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, TensorProto, numpy_helper

from harness.errors import NoOnnxForm
from harness.models.predictor import CustomStage, Predictor
from harness.models.tokens import Tokenizer
from harness.runtime.exits import Policy
from harness.runtime.onnx_export import TOKENS, PaddedGraph
from harness.runtime.onnx_graph import Output, Signature, fits_a_file, obstacle_to_stage
from harness.runtime.onnx_rule import Seen, leaving, prove_rule
from reports.kinds import TaskKind
from reports.records import Scale

MAX_STAGES = 30
"""Protocol buffers nest 100 deep, and each branch takes three of those."""


def suffixes(predictor: Predictor) -> list[str]:
    """For each stage, what follows the names of its inputs: nothing for the first tokenizer, then `_2`, `_3`, ..."""
    descriptions = [stage.tokenizer.description for stage in predictor.stages]
    numbers = [list(dict.fromkeys(descriptions)).index(description) + 1 for description in descriptions]
    return [f"_{number}" if number > 1 else "" for number in numbers]


def check_form(predictor: Predictor, policy: Policy | None) -> None:
    """Raises NoOnnxForm, with the reason, unless it can be one graph."""
    for stage in predictor.stages:
        if obstacle := obstacle_to_stage(stage):
            raise NoOnnxForm(obstacle)
    if not fits_a_file(predictor):
        raise NoOnnxForm("its weights are over the 2 GB that an ONNX file holds")
    if len(predictor.stages) > MAX_STAGES:
        raise NoOnnxForm(f"it has more than the {MAX_STAGES} stages that an ONNX file can nest")
    if policy and len(predictor.stages) > 1:
        prove_rule(policy, len(predictor.stages), predictor.outputs, predictor.signals)


@dataclass(frozen=True)
class Rows:
    """All that is known of the examples that have not left. Each value's first axis is B."""

    tokens: dict[str, str]
    """By the name of the graph's input."""
    hidden: str = ""
    own_logits: tuple[str, ...] = ()
    """By stage, before any blend."""
    logits: tuple[str, ...] = ()
    signals: tuple[tuple[str, ...], ...] = ()


class WholeGraph(PaddedGraph):
    """Values that nothing reads are dropped at the end, so it may offer a rule all the evidence."""

    def __init__(self, predictor: Predictor, policy: Policy | None) -> None:
        super().__init__()
        self.predictor, self.policy, self.suffixes = predictor, policy, suffixes(predictor)

    def answers(self, rows: Rows) -> Sequence[str]:
        """Logits [B, outputs] and exits [B], from the next stage or a later one."""
        rows = self._after_next_stage(rows)
        logits, number = rows.logits[-1], len(rows.logits)
        exits = self._filled(logits, np.int64(number))
        if number == len(self.predictor.stages):
            return logits, exits
        if self.policy is None:
            return self.answers(rows)
        lengths = self.node("ReduceSum", rows.tokens["attention_mask"], self.constant(np.array([1])), keepdims=0)
        leaves = leaving(self, self.policy, Seen(rows.logits, rows.signals, lengths), self.predictor.outputs)

        def stop() -> list[str]:
            return [self.node("Identity", value) for value in (logits, exits)]

        def go_on() -> list[str]:
            stays = self.node("Not", leaves)
            places = self.transpose(self.node("NonZero", stays), 1, 0)
            later = zip((logits, exits), self.answers(self._kept(rows, stays)), strict=True)
            return [self.node("ScatterND", of_all, places, of_those) for of_all, of_those in later]

        all_leave = self.node("ReduceMin", leaves, keepdims=0)
        return self.either(all_leave, stop, go_on, TensorProto.FLOAT, TensorProto.INT64)

    def _after_next_stage(self, rows: Rows) -> Rows:
        index, predictor = len(rows.logits), self.predictor
        stage, continued = predictor.stages[index], predictor.continued[index]
        tokens = [rows.tokens[name + self.suffixes[index]] for name in TOKENS]
        signals: list[str] = []
        hidden = ""
        if isinstance(stage, CustomStage):
            own, signals = self._custom(stage, stage.tokenizer, *tokens)
        else:
            own, hidden = self.stage(stage, tokens, rows.hidden, continued)
        signals += [self._filled(own, np.float64(np.nan)) for _ in range(predictor.signals - len(signals))]
        own_logits, logits = (*rows.own_logits, own), own
        if blend := predictor.blend:
            logits = self._blended(own_logits, blend.weights[index], blend.offsets[index])
            signals[-1] = self._filled(own, np.float64(blend.prices[index]))
        return Rows(rows.tokens, hidden * continued, own_logits, (*rows.logits, logits), (*rows.signals, (*signals,)))

    def _custom(self, stage: Any, tokenizer: Tokenizer, ids: str, mask: str, types: str) -> tuple[str, list[str]]:
        """Its logits, and each of its signals."""
        said = stage.to_onnx(self, ids, self.types(tokenizer, ids, types), mask)
        if not stage.signals:
            return said, []
        logits, *signals = self.split(said, stage.outputs, *[1] * stage.signals)
        return logits, [self.node("Cast", self.reshape(signal, -1), to=TensorProto.DOUBLE) for signal in signals]

    def _blended(self, own_logits: Sequence[str], weights: np.ndarray, offsets: np.ndarray) -> str:
        terms = [
            logits if weight == 1 else self.node("Mul", logits, self.number(weight))
            for logits, weight in zip(own_logits, weights, strict=False)
        ]
        if offsets.any():
            terms.append(self.constant(offsets.astype(np.float32)))
        return reduce(lambda total, term: self.node("Add", total, term), terms)

    def _filled(self, like: str, number: np.generic) -> str:
        """[B]"""
        value = numpy_helper.from_array(np.array([number]))
        return self.node("ConstantOfShape", self.node("Shape", like, end=1), value=value)

    def _kept(self, rows: Rows, stays: str) -> Rows:
        def kept(values: Sequence[str]) -> tuple[str, ...]:
            return tuple(value and self.node("Compress", value, stays, axis=0) for value in values)

        return replace(
            rows,
            tokens=dict(zip(rows.tokens, kept(list(rows.tokens.values())), strict=True)),
            hidden=kept([rows.hidden])[0],
            own_logits=kept(rows.own_logits),
            logits=kept(rows.logits),
            signals=tuple(map(kept, rows.signals)),
        )

    def label(self, logits: str, kind: TaskKind, scale: Scale | None) -> Output:
        match kind:
            case TaskKind.ONE_LABEL:
                return Output(self.node("ArgMax", logits, axis=1, keepdims=0), ["B"], TensorProto.INT64)
            case TaskKind.SEVERAL_LABELS:
                return Output(
                    self.node("Greater", logits, self.number(0)), ["B", self.predictor.outputs], TensorProto.BOOL
                )
            case TaskKind.SCORE:
                score = self.node("Cast", self.reshape(logits, -1), to=TensorProto.DOUBLE)
                if scale:
                    spread, offset = (self.constant(np.array(number)) for number in (scale.spread, scale.offset))
                    score = self.node("Add", self.node("Mul", score, spread), offset)
                return Output(score, ["B"], TensorProto.DOUBLE)

    def confidence(self, logits: str, exits: str, kind: TaskKind, temperatures: Sequence[float]) -> str:
        """[B] as `TaskKind.confidence`, at the temperature of each example's exit."""
        if temperatures:
            by_exit = self.constant(np.array([1, *temperatures], np.float32)[:, None])  # exits count from 1
            logits = self.node("Div", logits, self.node("Gather", by_exit, exits))
        labels = self.constant(np.array([1]))
        if kind is TaskKind.SEVERAL_LABELS:
            return self.node("Sigmoid", self.node("ReduceMin", self.node("Abs", logits), labels, keepdims=0))
        return self.node("ReduceMax", self.node("Softmax", logits), labels, keepdims=0)


@torch.no_grad()
def whole_model(
    predictor: Predictor,
    policy: Policy | None,
    kind: TaskKind,
    temperatures: Sequence[float] = (),
    scale: Scale | None = None,
) -> ModelProto:
    """Gives `logits`, `label`, `exit` (from 1) and, but for a score, `confidence`.

    Raises:
        NoOnnxForm: With the reason.
    """
    check_form(predictor, policy)
    graph = WholeGraph(predictor, policy)
    inputs: dict[str, Signature] = {
        name + suffix: (TensorProto.INT64, ["B", f"S{suffix}"]) for suffix in graph.suffixes for name in TOKENS
    }
    logits, exits = graph.answers(Rows({name: name for name in inputs}))
    outputs: dict[str, Output] = {
        "logits": Output(logits, ["B", predictor.outputs]),
        "label": graph.label(logits, kind, scale),
        "exit": Output(exits, ["B"], TensorProto.INT64),
    }
    if kind is not TaskKind.SCORE:
        outputs["confidence"] = Output(graph.confidence(logits, exits, kind, temperatures), ["B"])
    return graph.finish(inputs, outputs, *(name for name in inputs if not name.startswith("token_type_ids")))
