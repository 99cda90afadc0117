"""Stages without an encoder, by themselves and among those with one."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from harness import (
    Batch,
    Blend,
    Checkpoint,
    CustomStage,
    Device,
    ExitRule,
    InputError,
    Knob,
    Predictor,
    Stage,
    quantise,
)
from harness.models.storage import load_predictor, save_predictor
from harness.models.to_transformers import is_plain
from harness.runtime.exits import Policy
from harness.runtime.onnx_export import save_onnx
from harness.runtime.runner import Runner
from harness.runtime.trace import Trace
from harness.tasks import demo

CPU = Device(torch.device("cpu"))
INPUTS = demo.generate()["dev"].take(np.arange(24)).inputs
EVERY_ROW = Batch(INPUTS, np.arange(24))


class MeanVector(CustomStage):
    """Weighted token vectors under a linear layer, with one signal."""

    kind, signals = "test-mean-vector", 1

    def __init__(self, tokenizer, outputs, width):
        super().__init__(tokenizer, outputs, width=width)
        self.table = nn.EmbeddingBag(tokenizer.size, width, mode="sum")
        self.linear = nn.Linear(width, outputs + 1)
        self.register_buffer("importance", torch.rand(tokenizer.size))

    def forward(self, batch):
        tokens = batch.tokens(self.tokenizer)
        ids = torch.from_numpy(tokens.ids)
        return self.linear(self.table(ids, torch.from_numpy(tokens.starts), self.importance[ids]))

    def flops(self, inputs):
        return 2 * self.table.embedding_dim * self.tokenizer.encode(inputs).lengths


class Vote(CustomStage):
    """The sum of all earlier logits."""

    kind, reads_logits = "test-vote", True

    def forward(self, batch, earlier):
        return earlier.sum(0)

    def flops(self, inputs):
        return np.full(len(inputs), 7)


class Foreign(CustomStage):
    """A whole classifier of a family that has no adapter."""

    kind = "test-foreign"

    def __init__(self, tokenizer, outputs, config):
        super().__init__(tokenizer, outputs, config=config)
        config = transformers.AutoConfig.for_model(**config, num_labels=outputs, vocab_size=tokenizer.size)
        self.model = transformers.AutoModelForSequenceClassification.from_config(config)
        self.layer_count = config.num_hidden_layers

    def forward(self, batch):
        ids, _, mask = torch.from_numpy(batch.tokens(self.tokenizer).padded())
        return self.model(input_ids=ids, attention_mask=mask).logits

    def flops(self, inputs):
        return np.full(len(inputs), 1000)


class ByChance(ExitRule):
    knob = Knob(name="share", exit_when="<", low=0, high=1)

    def measure(self, seen):
        return seen.hashes / len(seen.logits)


@pytest.fixture(scope="module")
def tokenizer(models):
    return Checkpoint.find(models.four, 24).tokenizer


@pytest.fixture(scope="module")
def mixed(models, tokenizer):
    """Custom stages before, between and after two encoders, of which one has an exit half way."""
    torch.manual_seed(0)
    small, four = (Checkpoint.find(name, 24).load(2) for name in (models.small, models.four))
    sizes = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 8}
    stages = [
        MeanVector(tokenizer, 2, width=4),
        Stage(four.encoder, four.head.sibling(), 0, 2),
        Stage(four.encoder, four.head, 2, 4),
        Vote(tokenizer, 2),
        small,
        Foreign(small.tokenizer, 2, config=sizes | {"model_type": "mpnet", "initializer_range": 0.3}),
    ]
    return Predictor(stages).eval()


@pytest.fixture(scope="module")
def trace(mixed):
    return Trace.record(mixed, Runner(mixed, CPU, "reference"), INPUTS, 8, "trace", several_labels=False)


@torch.no_grad()
def test_a_trace_has_each_stages_own_answers_and_costs(mixed, trace):
    vectors, *_, small, foreign = mixed.stages
    np.testing.assert_allclose(np.hstack([trace.logits[0], trace.signals[0]]), vectors(EVERY_ROW), atol=1e-5)
    np.testing.assert_allclose(trace.logits[3], trace.logits[:3].sum(0), atol=1e-5)
    np.testing.assert_allclose(trace.logits[4:], np.stack([small(EVERY_ROW), foreign(EVERY_ROW)]), atol=1e-5)
    assert trace.layers[:, 0].tolist() == [0, 2, 4, 4, 6, 9]
    assert trace.flops[0].tolist() == (8 * trace.lengths).tolist()
    assert np.diff(trace.flops, axis=0)[[2, 4], 0].tolist() == [7, 1000]


@pytest.mark.parametrize("runtime", ["native", "packed", "reference", "onnx"])
def test_stored_and_run_on_any_runtime_it_gives_the_traced_answers_as_examples_leave(mixed, trace, tmp_path, runtime):
    save_predictor(mixed, tmp_path)
    runner, policy = Runner(load_predictor(tmp_path), CPU, runtime), trace.policy(ByChance(), 0.17)
    exits = trace.exits(policy.rule, policy.knob)
    assert set(exits) == set(range(6))
    for batch_size in (1, 24):
        answers = runner.run(INPUTS, batch_size, policy)
        assert answers.exits.tolist() == exits.tolist()
        np.testing.assert_allclose(answers.logits, trace.logits[exits, np.arange(24)], atol=1e-4)


@pytest.mark.parametrize("runtime", ["native", "packed", "reference", "onnx", "transformers"])
def test_a_predictor_needs_no_encoder_and_keeps_its_int8(mixed, tmp_path, runtime):
    stage = deepcopy(mixed.stages[0])
    quantise(stage.linear, stage.linear.weight.abs().max(), torch.tensor(2.0))
    save_predictor(Predictor([stage]), tmp_path)
    loaded = load_predictor(tmp_path)
    assert (loaded.encoders, loaded.widths, loaded.int8, is_plain(loaded)) == ([], [0], True, False)
    answers = Runner(loaded, CPU, runtime).run(INPUTS, 5)
    np.testing.assert_allclose(answers.logits, stage(EVERY_ROW)[:, :2].detach(), atol=1e-5)


def test_weights_that_a_stage_ties_itself_come_back_tied(tokenizer, tmp_path):
    class Tied(Vote):
        kind = "test-tied"

        def __init__(self, tokenizer, outputs):
            super().__init__(tokenizer, outputs)
            self.one, self.other = nn.Linear(2, 2), nn.Linear(2, 2)
            self.other.weight = self.one.weight

    stage = Tied(tokenizer, 2)
    save_predictor(Predictor([stage]), tmp_path)
    [loaded] = load_predictor(tmp_path).stages
    assert loaded.other.weight is loaded.one.weight
    assert torch.equal(loaded.other.weight, stage.one.weight)


def test_the_onnx_export_names_the_stage_and_writes_nothing(mixed, tmp_path):
    with pytest.raises(InputError, match="stage 'test-mean-vector' is run whole"):
        save_onnx(mixed, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_stages_that_do_not_fit_together_are_refused(mixed, tokenizer):
    vectors, lower, upper, *_ = mixed.stages
    with pytest.raises(ValueError, match="Stage 3 continues from layer 2"):
        Predictor([lower, vectors, upper])
    with pytest.raises(ValueError, match=r"different numbers of logits: \[3, 2\]"):
        Predictor([Vote(tokenizer, 3), lower])


def test_one_answer_is_not_spread_over_a_batch(mixed, tokenizer):
    class Careless(Vote):
        def forward(self, batch, earlier):
            return earlier.sum(0)[:1]

    with pytest.raises(ValueError, match=r"gave the shape \[1, 2\], not \[24, 2\]"):
        Runner(Predictor([mixed.stages[0], Careless(tokenizer, 2)]), CPU).run(INPUTS, 24)


def test_a_stage_is_never_stored_as_its_base_class_or_loaded_without_its_own(tokenizer, tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="needs a `kind` of its own"):
        save_predictor(Predictor([type("Heir", (Vote,), {})(tokenizer, 2)]), tmp_path)
    save_predictor(Predictor([Vote(tokenizer, 2)]), tmp_path)
    monkeypatch.delitem(CustomStage.KINDS, "test-vote")
    with pytest.raises(LookupError, match="defines the stage 'test-vote'"):
        load_predictor(tmp_path)


def test_a_blend_adds_earlier_logits_as_examples_leave_and_comes_back_from_the_store(mixed, tmp_path):
    stages = [stage for stage in mixed.stages if not getattr(stage, "reads_logits", False)]
    count, draw = len(stages), np.random.default_rng(0)
    blend = Blend(np.tril(draw.random((count, count))), draw.random((count, 2)), np.arange(count) + 1.0)
    own = Runner(Predictor(stages), CPU).run(INPUTS, 8).stage_logits
    expected = np.tensordot(blend.weights, own, 1) + blend.offsets[:, None]
    save_predictor(Predictor(stages, blend), tmp_path)
    answers = Runner(load_predictor(tmp_path), CPU).run(INPUTS, 8, Policy(ByChance(), 0.3, (0.5,) * count))
    assert len(set(answers.exits)) > 2
    np.testing.assert_allclose(answers.logits, expected[answers.exits, np.arange(24)], atol=1e-5)
    assert answers.stage_signals[answers.exits, np.arange(24), -1].tolist() == (answers.exits + 1).tolist()
