from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import Device, Predictor, quantise
from harness.clock.stand_ins import random_classifier, random_texts
from harness.device import has_int8
from harness.runtime import native, native_library
from harness.runtime.exits import Policy
from harness.runtime.native_program import ACTIVATIONS, HIDDEN, SAID, Value, Writer, addresses
from harness.runtime.runner import Runner
from methods.cascadebert import Confident
from methods.pabee import MixedPatience

CPU = Device(torch.device("cpu"))
BUILDS = {"this processor": (), "AVX2": ("-march=haswell",)}
INPUTS, TOKENIZER = random_texts(24, 50)


@pytest.fixture(scope="module", params=BUILDS)
def kernels(request):
    return native_library.library(*BUILDS[request.param])


def on_rows(kernels, values, width, write, dtype=torch.float32, threads=1):
    """What the steps that `write` adds make of those rows, as the tokens of one example."""
    writer = Writer(kernels, dtype)
    writer.step("write", write(writer, writer.step("read", Value(values.shape[1], by_token=True), HIDDEN)), SAID)
    program, lengths, said = writer.finish(), np.array([len(values)]), np.empty((len(values), width), np.float32)
    assert kernels.run(program.address, 1, threads, addresses(lengths, None, None, None, values.numpy(), said))
    return torch.from_numpy(said)


def layer_and_rows(rows, inputs, outputs):
    torch.manual_seed(0)
    return torch.nn.Linear(inputs, outputs).requires_grad_(False), torch.randn(rows, inputs)


SIZES = st.integers(1, 60), st.integers(1, 200), st.integers(1, 200)


@given(*SIZES, st.sampled_from([torch.float32, torch.bfloat16]))
def test_a_product_is_exact_but_for_the_rounding_of_its_factors(kernels, rows, inputs, outputs, dtype):
    layer, values = layer_and_rows(rows, inputs, outputs)
    found = on_rows(kernels, values, outputs, lambda writer, value: writer.product(value, layer), dtype)
    expected = values.to(dtype).double() @ layer.weight.to(dtype).double().T + layer.bias
    np.testing.assert_allclose(found, expected, atol=3e-6, rtol=0)


@given(*SIZES, st.sampled_from([None, 1.5]))
def test_a_product_in_int8_sums_whole_numbers_without_overflow(kernels, rows, inputs, outputs, limit):
    layer, values = layer_and_rows(rows, inputs, outputs)
    layer.weight[0], values[0] = 0.1, 1.5  # all at their limits
    quantise(layer, layer.weight.abs().amax(1, keepdim=True), limit and torch.tensor(limit))
    found = on_rows(kernels, values, outputs, lambda writer, value: writer.product(value, layer))
    levels = 127 if has_int8() and kernels is native_library.library() else 63
    reach, middle = torch.tensor(limit) if limit else values.abs().amax(1, keepdim=True), 0
    if levels == 63 and not limit:  # the zero moves
        lowest, highest = values.amin(1, keepdim=True).clamp(max=0), values.amax(1, keepdim=True).clamp(min=0)
        reach, middle = (highest - lowest) / 2, (highest + lowest) / 2
    step = reach / levels
    shift = (middle / step).round()
    rounded = (values * (1 / step)).round().clamp(shift - levels, shift + levels) * step
    np.testing.assert_allclose(found, rounded @ layer.weight.T + layer.bias, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ACTIVATIONS[1:])
def test_an_activation_is_transformers_to_within_rounding(kernels, name):
    from transformers.activations import get_activation

    values = torch.cat([torch.linspace(-12, 12, 4000), torch.tensor([-1e4, -200, 200, 1e4])])[None]

    def activate(writer, value):
        return writer.step("activation", value.like(), value, ACTIVATIONS.index(name))

    expected = get_activation(name)(values.double())
    np.testing.assert_allclose(on_rows(kernels, values, 4004, activate), expected, atol=3e-7, rtol=3e-7)


def classifier(heads=3, head_size=20, units=70):
    torch.manual_seed(0)
    sizes = {"hidden_size": heads * head_size, "num_attention_heads": heads, "intermediate_size": units}
    return random_classifier(TOKENIZER, vocab_size=50, num_hidden_layers=2, initializer_range=0.2, **sizes).eval()


@settings(max_examples=10)
@given(st.integers(1, 4), st.integers(2, 70), st.integers(1, 130), st.sampled_from(["first", "mean"]))
def test_a_model_of_any_sizes_gives_the_references_logits(kernels, heads, head_size, units, pooling):
    model = classifier(heads, head_size, units)
    model.encoder.pooling = pooling
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "library", lambda: kernels)
        ours, theirs = (Runner(Predictor([model]), CPU, name).run(INPUTS, 24) for name in ("native", "reference"))
    np.testing.assert_allclose(ours.logits, theirs.logits, atol=1e-5, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_no_bit_of_an_answer_depends_on_its_batch_or_the_threads(precision, monkeypatch):
    model = classifier(4, 64, 512)
    for linear in model.encoder.linears if precision == "int8" else ():
        quantise(linear, linear.weight.abs().amax(1, keepdim=True))
    runner = Runner(Predictor([model]), replace(CPU, precision=precision.replace("int8", "fp32")), "native")
    expected = runner.run(INPUTS, 1).logits
    assert runner.run(INPUTS, 7).logits.tolist() == expected.tolist()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert runner.run(INPUTS, 24, rows=np.arange(4)).logits.tolist() == expected[:4].tolist()


@pytest.mark.parametrize("batch_size", [1, 8])
def test_a_token_beyond_the_embeddings_is_an_error_and_is_not_read(batch_size):
    model = classifier()
    model.encoder.word_table.weight.data = model.encoder.word_table.weight.data[:10]
    with pytest.raises(IndexError, match="not in the model's embeddings"):
        Runner(Predictor([model]), CPU, "native").run(INPUTS, batch_size)


def policies(sweep, method, make_rule=None):
    evaluation = sweep.evaluation(method)
    trace, rule = evaluation.trace(), make_rule() if make_rule else evaluation.rule
    knobs = trace.settings(rule)
    return evaluation, [trace.policy(rule, knob) for knob in [0, *knobs[:: max(len(knobs) // 4, 1)], knobs[-1]]]


def exits_alone(runner, inputs, policy, *, in_one_call=True):
    """They are those in batches, with the same logits."""
    together = runner.run(inputs, 32, policy)
    with pytest.MonkeyPatch.context() as patch:
        if in_one_call:
            patch.delattr(native.NativeStage, "run")
        alone = runner.run(inputs, 1, policy)
    assert alone.exits.tolist() == together.exits.tolist()
    np.testing.assert_array_equal(alone.stage_logits, together.stage_logits)
    return set(alone.exits)


@pytest.mark.parametrize(
    ("method", "make_rule"), [("deebert", None), ("pabee", None), ("pabee", partial(MixedPatience, 12, 0.1))]
)
def test_a_lone_example_takes_one_call_and_leaves_where_the_rule_says(sweep, method, make_rule):
    evaluation, at_each_knob = policies(sweep, method, make_rule)
    runner = Runner(evaluation.predictor(), CPU, "native")
    assert len(set().union(*(exits_alone(runner, evaluation.inputs, policy) for policy in at_each_knob))) > 1


@pytest.mark.parametrize(("first", "one_vocabulary"), [("bert-nl", True), ("cascadebert", False)])
def test_a_cascade_takes_one_call_where_its_models_read_the_same_tokens(sweep, first, one_vocabulary):
    inputs, stages = sweep.evaluation(first).inputs, [sweep.predictor(name).stages[0] for name in (first, "baseline")]
    runner = Runner(Predictor(stages), CPU, "native")
    confidences = torch.tensor(runner.run(inputs, 32).stage_logits[0]).softmax(-1).amax(-1)
    policy = Policy(Confident(), confidences.mean().item(), leaving=(0.5, 0))
    assert exits_alone(runner, inputs, policy, in_one_call=one_vocabulary) == {0, 1}


@pytest.mark.parametrize("overridden", ["measure", "exits"])
def test_a_subclass_of_a_rule_is_not_run_as_its_parent(sweep, overridden):
    evaluation, [*_, at_once] = policies(sweep, "deebert")
    never = {"measure": lambda _, seen: np.full(len(seen.lengths), 9), "exits": lambda _, seen, knob: seen.lengths < 0}
    rule = type("Own", (type(at_once.rule),), {overridden: never[overridden]})(2)
    runner = Runner(evaluation.predictor(), CPU, "native")
    assert set(runner.run(evaluation.inputs, 1, at_once).exits) == {0}
    assert set(runner.run(evaluation.inputs, 1, replace(at_once, rule=rule)).exits) == {11}
