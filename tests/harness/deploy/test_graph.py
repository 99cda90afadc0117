"""One ONNX graph with the exit rule inside, held to the exit loop in torch."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from harness import Checkpoint, CustomStage, Device, ExitRule, Knob, Predictor, Shape, Stage, TaskKind, quantise
from harness.deploy.graph import serve, write_proven_graph
from harness.errors import NoOnnxForm
from harness.models.blend import Blend
from harness.runtime.exits import Policy
from harness.runtime.onnx_rule import prove_rule
from harness.runtime.onnx_whole import whole_model
from harness.runtime.runner import Runner
from harness.runtime.trace import Trace
from harness.tasks import demo
from methods.berxit import LowDoubt
from methods.cascadebert import Confident
from methods.deebert import LowEntropy
from methods.fastbert import LowUncertainty
from methods.pabee import MixedPatience, Patience
from methods.relay import NotWorthIt

CPU = Device(torch.device("cpu"))
INPUTS = demo.generate()["dev"].take(np.arange(24)).inputs
SHAPE = Shape(depth=2, width=8, feed_forward=8, heads=2, windows=(None, 4))


class Measuring(ExitRule):
    knob = Knob(name="any", exit_when="<", low=-100, high=100)

    def __init__(self, measure):
        self.function = measure

    def measure(self, seen):
        return self.function(seen)


class Bag(CustomStage):
    """The sum of its tokens' rows, with one signal."""

    kind, signals = "test-bag", 1

    def __init__(self, tokenizer, outputs):
        super().__init__(tokenizer, outputs)
        self.table = nn.Parameter(torch.randn(tokenizer.size, outputs + 1) / 4)

    def forward(self, batch):
        ids, _, mask = torch.from_numpy(batch.tokens(self.tokenizer).padded())
        return (self.table[ids] * mask[..., None]).sum(1)

    def flops(self, inputs):
        return np.ones(len(inputs))

    def to_onnx(self, graph, ids, types, mask):
        weights = graph.node("Cast", graph.reshape(mask, 0, 1, -1), to=onnx.TensorProto.FLOAT)
        return graph.reshape(
            graph.node("MatMul", weights, graph.node("Gather", graph.constant(self.table), ids)), 0, -1
        )


def doubt_per_price(seen):
    return (1 - seen.kind.confidence(seen.logits[-1])) / seen.signals[-1, :, -1]


def counted_in_place(seen):
    total = np.zeros(len(seen.lengths))
    for logits in seen.logits[::-1]:
        total += np.clip(logits, -1, 1).std(-1) + (logits > 0).any(axis=1) * np.log1p(seen.lengths)
    return total


RULES = {
    "confidence": (Confident(), 0.8),
    "entropy": (LowEntropy(3), 0.4),
    "uncertainty": (LowUncertainty(), 0.4),
    "patience": (Patience(4, 0.1), 2),
    "doubt per FLOP": (NotWorthIt([SHAPE] * 3, 3), 50),
    "doubt per price": (Measuring(doubt_per_price), 0.3),
    "margin": (Measuring(lambda seen: np.sort(seen.logits[-1])[:, -1] - np.sort(seen.logits[-1])[..., -2]), 1),
    "whole answer": (Measuring(lambda seen: seen.kind.probability(np.mean(seen.logits, axis=0))), 0.5),
    "in place": (Measuring(counted_in_place), 9),
}


@pytest.mark.parametrize("several_labels", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_a_rule_in_numpy_is_recorded_as_a_graph(name, several_labels):
    prove_rule(Policy(*RULES[name], (), several_labels), stages=4, outputs=3, signals=2)


def test_patience_with_scores_is_recorded_too():
    prove_rule(Policy(Patience(4, 0.1), 1, ()), stages=4, outputs=1, signals=0)


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (MixedPatience(4, 0.1), "reads a hash of the text"),
        (LowDoubt(), "np.asarray"),
        (Measuring(lambda seen: np.median(seen.logits[-1], axis=1)), "NumPy's median"),
        (Measuring(lambda seen: seen.lengths * (2 if (seen.lengths > 3).any() else 1)), "branches in Python"),
        (Measuring(lambda seen: seen.lengths + np.arange(len(seen.lengths))), "place in the batch"),
        (Measuring(lambda seen: seen.lengths / len(seen.lengths)), "gives other values than in NumPy"),
        (Measuring(lambda seen: seen.lengths.tolist()), "can't be recorded as a graph .AttributeError"),
    ],
)
def test_a_rule_without_a_graph_says_why(rule, reason):
    with pytest.raises(NoOnnxForm, match=reason):
        prove_rule(Policy(rule, 1.5, ()), stages=4, outputs=3, signals=1)


@pytest.fixture(scope="module")
def ladder(models):
    """A custom stage, an encoder with an exit half way, and another encoder that cuts shorter, all blended."""
    torch.manual_seed(0)
    four, small = Checkpoint.find(models.four, 24).load(3), Checkpoint.find(models.small, 8).load(3)
    halves = Stage(four.encoder, four.head.sibling(), 0, 2), Stage(four.encoder, four.head, 2, 4)
    draw = np.random.default_rng(0)
    blend = Blend(np.tril(draw.uniform(0.5, 2, (4, 4))), draw.normal(size=(4, 3)), np.array([1, 1.1, 1.2, 1]))
    return Predictor([Bag(four.tokenizer, 3), *halves, small], blend).eval()


def policy_with_every_exit(predictor, rule):
    runner = Runner(predictor, CPU, "reference")
    trace = Trace.record(predictor, runner, INPUTS, 8, "trace", several_labels=False)
    knob = max(trace.settings(rule), key=lambda knob: np.bincount(trace.exits(rule, knob), minlength=4).min())
    assert len(set(trace.exits(rule, knob))) == len(predictor.stages)
    return trace, trace.policy(rule, knob)


@pytest.mark.parametrize("int8", [False, True])
def test_the_graph_gives_the_exit_loops_answers_at_any_batch_size(ladder, int8):
    predictor = deepcopy(ladder)
    for linear in predictor.encoders[0].linears if int8 else ():
        quantise(linear, linear.weight.abs().max())
    rule = Measuring(lambda seen: doubt_per_price(seen) + seen.signals[0, :, 0] + seen.lengths - 3 * len(seen.logits))
    trace, policy = policy_with_every_exit(predictor, rule)
    exits = trace.exits(rule, policy.knob)
    served = serve(predictor, policy)
    assert {"input_ids", "attention_mask", "input_ids_2", "attention_mask_2"} <= set(served.inputs)
    for size in (1, 5, 24):
        parts = [served.answer(INPUTS.texts[start : start + size]) for start in range(0, 24, size)]
        found_logits, found_exits = map(np.concatenate, zip(*parts, strict=True))
        assert found_exits.tolist() == exits.tolist()
        np.testing.assert_allclose(found_logits, trace.logits[exits, np.arange(24)], atol=0.02 if int8 else 1e-5)
    cut = [predictor.stages[stage].cut(INPUTS)[row] for row, stage in enumerate(exits)]
    assert served.run(INPUTS.texts, 5)[1].tolist() == [served.run_one(text)[1] for text in INPUTS.texts] == cut


def test_a_stage_whose_onnx_form_is_wrong_leaves_no_graph(ladder, tmp_path):
    class Careless(Bag):
        def to_onnx(self, graph, ids, types, mask):
            return super().to_onnx(graph, ids, types, graph.node("Max", mask, graph.integer(1)))

    manifest = SimpleNamespace(several_labels=False, temperatures=(), scale=None, text_columns=("a", "b"))
    with pytest.raises(NoOnnxForm, match="other answers than its stages do in torch"):
        write_proven_graph(Predictor([Careless(ladder.tokenizer, 3)]), None, tmp_path, manifest)
    assert not list(tmp_path.iterdir())
    write_proven_graph(Predictor([Bag(ladder.tokenizer, 3)]), None, tmp_path, manifest)
    assert {file.name for file in tmp_path.iterdir()} == {"model.onnx", "tokenizer.json"}


def test_an_example_that_leaves_at_once_meets_few_nodes_and_weights_are_stored_once(ladder):
    policy = Policy(Measuring(doubt_per_price), 0.3, ())
    model = whole_model(ladder, policy, TaskKind.ONE_LABEL)
    onnx.checker.check_model(model)
    operators = [node.op_type for node in model.graph.node]
    assert len(operators) < 32 and "LayerNormalization" not in operators
    twice = whole_model(Predictor([ladder.stages[-1]] * 2), Policy(Confident(), 0.5, ()), TaskKind.ONE_LABEL)
    once = whole_model(Predictor([ladder.stages[-1]]), None, TaskKind.ONE_LABEL)
    [branches] = [node.attribute for node in twice.graph.node if node.op_type == "If"]
    assert max(len(weight.raw_data) for branch in branches for weight in branch.g.initializer) < 256
    assert max(len(weight.raw_data) for weight in once.graph.initializer) > 1000
