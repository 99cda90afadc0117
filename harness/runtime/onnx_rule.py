"""An exit rule as nodes of a graph, and the proof that they say what the rule does.

Shapes: K stages so far, B examples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto

from harness.errors import NoOnnxForm, describe
from harness.runtime.exits import Evidence, Policy
from harness.runtime.onnx_graph import Graph, Output, Signature
from harness.runtime.symbols import Recorder, Symbol

PROBE_BATCHES = (1, 5, 200)
ROUNDING = 1e-11
"""Of a measure in float64, as a share of the largest in its batch."""
SILENT = 4
"""ONNX Runtime's level of logging at which an error is only raised."""


@dataclass(frozen=True)
class Seen:
    """`Evidence`, as values in a graph."""

    logits: Sequence[str]
    """K of [B, outputs], in float32."""
    signals: Sequence[Sequence[str]]
    """For each stage and signal, [B] in float64."""
    lengths: str
    """[B]"""


class Hashes(Symbol):
    """A graph is given tokens, and never the text."""

    @property
    def name(self) -> str:
        raise NoOnnxForm("its exit rule reads a hash of the text, and a graph is given only tokens")


def leaving(graph: Graph, policy: Policy, seen: Seen, outputs: int) -> str:
    """[B] whether each example stops at the last of the stages so far."""
    evidence, recorder = _evidence(graph, policy, seen, outputs)
    with np.errstate(all="ignore"):
        return _for_each(recorder, policy.rule.exits(evidence, policy.knob), bool, seen)


def _evidence(graph: Graph, policy: Policy, seen: Seen, outputs: int) -> tuple[Evidence, Recorder]:
    examples = 2 * (outputs + len(seen.logits) + len(seen.signals[0])) + 1  # the length of no other axis
    recorder, ones = Recorder(graph, examples), np.ones(examples)
    logits = [Symbol(recorder, name, np.ones((examples, outputs), np.float32)).astype(float) for name in seen.logits]
    columns = [[Symbol(recorder, name, ones) for name in stage] for stage in seen.signals]
    signals = recorder.stack([recorder.stack(stage, axis=1) for stage in columns]) if columns[0] else None
    lengths, hashes = Symbol(recorder, seen.lengths, ones.astype(np.int64)), Hashes(recorder, "", ones)
    fields: list[Any] = [recorder.stack(logits), lengths, hashes, signals, policy.several_labels]
    return Evidence(*fields), recorder


def _for_each(recorder: Recorder, result: Any, dtype: type, seen: Seen) -> str:
    """[B], also where the rule says the same of all examples without a look at them."""
    graph, value = recorder.graph, recorder.value(result, dtype)
    if isinstance(result, Symbol):
        return value
    return graph.node("Expand", value, graph.node("Shape", seen.logits[-1], end=1))


def prove_rule(policy: Policy, stages: int, outputs: int, signals: int) -> None:
    """Hold the nodes' measures and exits to NumPy's, after each stage but the last, on made-up examples.

    Raises:
        NoOnnxForm: If they differ, or the rule does what can't be recorded.
    """
    try:
        session = _session(policy, stages, outputs, signals)
        agrees = all(
            _agrees(session, policy, _made_up(policy, stages, size, outputs, signals)) for size in PROBE_BATCHES
        )
    except NoOnnxForm:
        raise
    except Exception as error:  # a rule may ask anything of an array, and ONNX Runtime's errors share no base class
        raise NoOnnxForm(f"its exit rule can't be recorded as a graph ({describe(error)})") from error
    if not agrees:
        raise NoOnnxForm("its exit rule, recorded as a graph, gives other values than in NumPy")


def _session(policy: Policy, stages: int, outputs: int, signals: int) -> onnxruntime.InferenceSession:
    """From `Evidence`'s arrays for all stages, to a measure and the exits after each."""
    graph = Graph()

    def part(value: str, index: int, axis: int) -> str:
        return graph.node("Gather", value, graph.integer(index), axis=axis)

    logits = [part("logits", stage, 0) for stage in range(stages)]
    columns = [[part(part("signals", stage, 0), index, 1) for index in range(signals)] for stage in range(stages)]
    said: dict[str, Output] = {}
    for count in range(1, stages):
        seen = Seen(logits[:count], columns[:count], "lengths")
        evidence, recorder = _evidence(graph, policy, seen, outputs)
        with np.errstate(all="ignore"):
            measure = _for_each(recorder, policy.rule.measure(evidence), float, seen)
        said[f"measure{count}"] = Output(measure, ["B"], TensorProto.DOUBLE)
        said[f"exits{count}"] = Output(leaving(graph, policy, seen, outputs), ["B"], TensorProto.BOOL)
    inputs: dict[str, Signature] = {
        "logits": (TensorProto.FLOAT, [stages, "B", outputs]),
        "signals": (TensorProto.DOUBLE, [stages, "B", signals]),
        "lengths": (TensorProto.INT64, ["B"]),
    }
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, SILENT
    model = graph.finish(inputs, said).SerializeToString()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _made_up(policy: Policy, stages: int, examples: int, outputs: int, signals: int) -> Evidence:
    """From unsure to sure."""
    draw = np.random.default_rng(examples)
    steps = draw.standard_normal((stages, examples, outputs)) * np.geomspace(0.02, 8, examples)[:, None]
    logits = steps.cumsum(0).astype(np.float32).astype(float)
    stage_signals = draw.uniform(0.01, 1, (stages, examples, signals)) if signals else None
    return Evidence(
        logits, draw.integers(1, 512, examples), draw.random(examples), stage_signals, policy.several_labels
    )


def _agrees(session: onnxruntime.InferenceSession, policy: Policy, whole: Evidence) -> bool:
    arrays = {"logits": whole.logits.astype(np.float32), "signals": whole.signals, "lengths": whole.lengths}
    said = session.run(None, {value.name: arrays[value.name] for value in session.get_inputs()})
    for seen, measure, exits in zip(whole.so_far(), said[::2], said[1::2], strict=True):
        expected = policy.rule.measure(seen)
        rounding = ROUNDING * np.abs(expected[np.isfinite(expected)], dtype=float).max(initial=0)
        if measure.shape != expected.shape or not np.allclose(measure, expected, 0, rounding, equal_nan=True):
            return False
        on_the_knob = (np.abs(measure - policy.knob) <= rounding) & (measure != expected)
        if exits.shape != expected.shape or ((exits != policy.rule.exits(seen, policy.knob)) & ~on_the_knob).any():
            return False
    return True
