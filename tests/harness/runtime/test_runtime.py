from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness import Checkpoint, Device, Predictor
from harness.models.attention import attend
from harness.models.encoder import Encoder
from harness.runtime import packed
from harness.runtime.batches import token_batches
from harness.runtime.runner import Runner

CPU = Device(torch.device("cpu"))


@given(st.lists(st.integers(2, 128), min_size=1, max_size=200), st.integers(1, 64))
def test_batches_hold_every_row_once_and_about_equal_tokens(lengths, batch_size):
    lengths = np.array([999, *lengths])
    rows = np.arange(1, len(lengths))
    batches, count = token_batches(lengths, rows, batch_size), np.ceil(len(rows) / batch_size)
    assert sorted(np.concatenate(batches)) == rows.tolist()
    assert (np.diff(lengths[np.concatenate(batches)]) >= 0).all()
    assert len(batches) == len(rows) if batch_size == 1 else len(batches) <= count
    for batch in batches:
        assert 0 < lengths[batch].sum() <= lengths[rows].sum() / count + lengths[rows].max()


def test_a_cpu_multiplies_few_shapes_and_few_spare_rows():
    rows = {tokens: packed.kernel_rows(tokens) for tokens in range(1, 2049)}
    assert len(set(rows.values())) == 112
    assert all(rows[count] == count and 0 <= count - tokens <= max(3, tokens / 16) for tokens, count in rows.items())


@pytest.fixture
def early_exit(sweep):
    evaluation = sweep.evaluation("deebert")
    outcome = evaluation.at_target()
    return evaluation, outcome, evaluation.trace().policy(evaluation.rule, outcome.knob)


@pytest.mark.parametrize("leaving", [(0,) * 12, (1,) * 12, (0, 1) * 6])
def test_no_answer_depends_on_which_examples_are_expected_to_leave(early_exit, leaving):
    evaluation, outcome, policy = early_exit
    answers = Runner(evaluation.predictor(), CPU).run(evaluation.inputs, 16, replace(policy, leaving=leaving))
    assert answers.exits.tolist() == outcome.exits.tolist()
    np.testing.assert_allclose(answers.logits, outcome.logits, atol=1e-4, rtol=0)


def finished_tokens(runner, *arguments):
    sizes = []
    with patch.object(
        packed, "attend", lambda query, *others, **more: sizes.append(len(query)) or attend(query, *others, **more)
    ):
        runner.run(*arguments)
    return sum(sizes)


def test_the_layer_at_which_an_example_stops_is_finished_for_its_first_token_alone(sweep, early_exit):
    evaluation, outcome, policy = early_exit
    lengths, inputs = evaluation.trace().lengths, evaluation.inputs
    assert finished_tokens(Runner(sweep.predictor("baseline"), CPU), inputs, 32) == (11 * lengths + 1).sum()
    tokens = finished_tokens(Runner(evaluation.predictor(), CPU), inputs, 32, replace(policy, leaving=(1,) * 12))
    assert tokens == ((outcome.layers - 1) * lengths + outcome.layers).sum()


@pytest.mark.parametrize(
    ("leaving", "examples", "pays"), [(0, 32, False), (0.1, 32, True), (0.1, 1, False), (0.6, 1, True)]
)
def test_a_second_pass_is_made_only_where_it_saves_more_than_it_costs(leaving, examples, pays):
    assert packed.first_tokens_pay(leaving, 40 * examples, examples, 24) == pays


@pytest.mark.parametrize("activation", ["gelu_new", "relu", "silu", "mish"])
def test_other_activations_are_fused_rightly_or_not_at_all(sweep, models, activation):
    model, inputs = Checkpoint.find(models.four, 24).load(2), sweep.evaluation("baseline").inputs
    config = model.encoder.model.config
    config.hidden_act, config.initializer_range = activation, 0.4
    torch.manual_seed(0)
    model.encoder = Encoder(type(model.encoder.model)(config), model.encoder.tokenizer)

    def logits(runtime):
        return Runner(Predictor([model]), CPU, runtime).run(inputs, 8, rows=np.arange(16)).logits

    np.testing.assert_allclose(logits("packed"), logits("reference"), atol=2e-6)
    for runtime in ("native", "onnx"):
        if activation == "mish":
            with pytest.raises(NotImplementedError, match="'mish'"):
                logits(runtime)
        else:
            np.testing.assert_allclose(logits(runtime), logits("reference"), atol=2e-6)


@pytest.mark.parametrize("leaving", [0, 0.5, 1])
def test_a_stage_reads_nothing_back_from_its_device(early_exit, monkeypatch, leaving):
    """The meta device takes the GPU's code path, and has no values to read."""
    evaluation, *_ = early_exit
    monkeypatch.setitem(packed.PASS_TOKENS, "meta", 1)
    runner = Runner(evaluation.predictor(), Device(torch.device("meta"), "fp16"))
    state = runner.stages[0].begin(runner.tokenizers[0].encode(evaluation.inputs).take(np.arange(16)))
    for examples, stage in zip(range(16, 0, -1), runner.stages, strict=False):
        first, state = replace(stage, head=torch.nn.Identity()).run(state, leaving)  # meta has no autocast
        assert (first.shape, first.dtype) == ((examples, 32), torch.float16)
        state = state.keep(np.arange(1, examples))
