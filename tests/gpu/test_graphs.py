"""The tuned path gives the reference's answers, or gives way to the eager path and says why."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from harness import Checkpoint, CustomHead, Device, Predictor, new_linear
from harness.models.families import FAMILIES
from harness.models.predictor import CustomStage
from harness.runtime import buckets, graphs
from harness.runtime.buckets import Bucket, BucketLayout, Indices
from harness.runtime.capture import REPLAYING, Recorder
from harness.runtime.runner import Runner
from methods.berxit import DoubtingHead
from methods.fastbert import AttentionHead
from methods.right_tool import MixingHead

CPU = Device(torch.device("cpu"))
TOLERANCE = {"fp32": 1e-4, "fp16": 0.02, "bf16": 0.15}
HEADS = {
    "first token": lambda layer: DoubtingHead(32, 3),
    "each layer's": lambda layer: MixingHead(32, 3, layer),
    "all tokens": lambda layer: AttentionHead(32, 3),
}


def assert_answers_as_reference(runner, predictor, exits, precision, batches=None):
    oracle, draw = Runner(predictor, CPU, "reference"), np.random.default_rng(0)
    for rows in batches or [draw.permutation(60)[:size] for size in (1, 1, 1, 3, 4, 9, 9, 33, 60, 2, 1)]:
        found, expected = (one.run_batch(exits.inputs, rows, exits.policy) for one in (runner, oracle))
        assert found.exits.tolist() == expected.exits.tolist()
        scale = max(1, np.nanmax(np.abs(expected.stage_logits)))
        np.testing.assert_allclose(found.stage_logits, expected.stage_logits, atol=scale * TOLERANCE[precision], rtol=0)


@given(st.lists(st.integers(1, 512), min_size=1, max_size=300))
def test_a_bucket_holds_its_batch_with_little_to_spare(lengths):
    tokens, examples, longest = Bucket.of(np.array(lengths))
    assert len(lengths) <= examples < min(2 * len(lengths), tokens)
    assert max(lengths) <= longest <= max(32, 2 * max(lengths) - 1)
    assert sum(lengths) <= tokens <= max(sum(lengths), examples + 1) + max(127, sum(lengths) / 8)


def test_buckets_are_few():
    sizes = sorted({Bucket.of(np.array([tokens])).tokens for tokens in range(1, 4097)})
    assert sizes == [32, 64, *range(128, 2048, 128), *range(2048, 4097, 256)]


@pytest.mark.gpu
def test_offsets_repeat_the_last_and_keep_nothing_of_an_earlier_batch(cuda):
    indices = Indices(Bucket(32, 4, 32), cuda("fp32").where)
    indices.fill(np.array([5, 8, 3, 6]))
    torch.cuda.synchronize(indices.first.device)
    indices.fill(np.array([2, 3]))
    layout = BucketLayout(indices)
    assert indices.offsets.tolist() == [[0, 2, 5, 5, 5], [0, 1, 2, 2, 2]]
    assert layout.first.tolist() == [0, 2, 0, 0]
    assert layout.grid[:, :4].tolist() == [[0, 1, 1, 1], [2, 3, 4, 4], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert layout.mask.sum(1).tolist() == [2, 3, 1, 1]
    assert layout.slots[:5].tolist() == [0, 1, 32, 33, 34]
    assert 0 <= layout.slots.min() <= layout.slots.max() < 4 * 32


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("reads", ["standard", *HEADS])
def test_graphs_give_the_references_logits_and_exits_in_any_order_of_batches(cuda, exits, precision, reads):
    predictor = exits.predictor(HEADS[reads]) if reads in HEADS else exits.predictor()
    runner = Runner(predictor, cuda(precision))
    assert_answers_as_reference(runner, predictor, exits, precision)
    captures = Recorder.captures
    assert_answers_as_reference(runner, predictor, exits, precision)
    assert (runner.gpu_path, runner.eager_reason, Recorder.captures) == ("graphs", "", captures)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_exits_from_layers_with_windows_run_as_graphs(cuda, exits, models, precision, pooling):
    torch.manual_seed(0)
    model = replace(Checkpoint.find(models.modern, 128), pooling=pooling).load(3, depth=len(exits.policy.leaving))
    predictor = Predictor.with_exits(model.encoder, [model.head.sibling() for _ in model.encoder.layers]).eval()
    runner = Runner(predictor, cuda(precision))
    assert_answers_as_reference(runner, predictor, exits, precision)
    assert (runner.gpu_path, runner.eager_reason) == ("graphs", "")


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_runs_as_graphs_with_pruned_layers_too(cuda, exits, models, tmp_path, family):
    tokenizer = transformers.AutoTokenizer.from_pretrained(models.four)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "embedding_size": 16}
    sizes |= {FAMILIES[family].feed_forward: 24, "initializer_range": 0.2, "pad_token_id": 0, "local_attention": 4}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    whole, pruned = (Checkpoint.find(str(tmp_path), 128).load(3) for _ in range(2))
    pruned.encoder.narrow(0, [1], range(13))
    for model in (whole, pruned):
        model.head.linear.weight.data *= 10
    runner = Runner(cascade := Predictor([pruned, whole]), cuda("fp16"))
    assert_answers_as_reference(runner, cascade, exits, "fp16")
    assert (runner.gpu_path, runner.eager_reason) == ("graphs", "")


@pytest.mark.parametrize(
    ("capability", "precision", "varlen"),
    [((9, 0), "bf16", True), ((8, 6), "fp16", True), ((8, 0), "fp32", False), ((7, 5), "fp16", False)],
)
def test_attention_is_unpadded_where_the_card_allows(pretend_gpu, exits, capability, precision, varlen):
    pretend_gpu.capabilities = [capability]
    runner = Runner(exits.predictor(), Device.choose("cuda", precision))
    assert (runner.gpu_path, pretend_gpu.counts["varlen"] > 0) == ("graphs", varlen)


def test_a_stage_costs_the_host_one_launch_one_copy_and_one_wait(pretend_gpu, exits):
    runner, rows = Runner(exits.predictor(), Device.choose("cuda", "bf16")), np.array([30])
    runner.run_batch(exits.inputs, rows, None)
    pretend_gpu.counts.clear()
    runner.run_batch(exits.inputs, rows, None)
    counted = [pretend_gpu.counts[name] for name in ("uploads", "replays", "downloads", "waits", "launches")]
    assert counted == [1, 4, 4, 4, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("path", ["graphs", "eager"])
def test_the_host_waits_once_a_stage_while_examples_leave(cuda, exits, path):
    runner, rows = Runner(exits.predictor(), cuda("fp16")), np.arange(32)
    if path == "eager":
        runner.go_eager("For the test.")
    runner.run_batch(exits.inputs, rows, exits.policy)
    with pytest.warns(UserWarning) as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            answers = runner.run_batch(exits.inputs, rows, exits.policy)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert set(answers.exits) == {0, 1, 2, 3}
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 4


class Pooling(CustomHead):
    """A linear layer on the mean of an example's tokens."""

    kind, reads = "test-pooling", "tokens"

    def __init__(self):
        super().__init__()
        self.linear = new_linear(32, 3)

    def forward(self, states, layout):
        return self.linear((layout.pad(states) * layout.mask[..., None]).sum(1) / self.lengths(layout))

    def lengths(self, layout):
        return layout.mask.sum(1, keepdim=True)

    def flops(self, lengths):
        return 0


class ReadsLengths(Pooling):
    def lengths(self, layout):
        return torch.tensor(layout.lengths, device=layout.device)[:, None]


class ReadsTheDevice(Pooling):
    def lengths(self, layout):
        return layout.mask.sum(1, keepdim=True).clamp(max=layout.mask.sum().item())


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("head", "reason"), [(Pooling, ""), (ReadsLengths, "lengths on the host"), (ReadsTheDevice, "synchronizing")]
)
def test_a_plugins_head_runs_as_a_graph_unless_it_needs_the_host(cuda, exits, head, reason):
    predictor, device = exits.predictor(lambda layer: head()), cuda("fp16")
    runner = Runner(predictor, device)
    assert runner.gpu_path == ("eager" if reason else "graphs")
    assert reason in runner.eager_reason
    assert_answers_as_reference(runner, predictor, exits, "fp16")


class ByLength(CustomStage):
    """A linear layer on the logarithm of an example's length."""

    kind = "test-by-length"

    def __init__(self, tokenizer, outputs):
        super().__init__(tokenizer, outputs)
        self.linear = nn.Linear(1, outputs)

    def forward(self, batch):
        lengths = torch.from_numpy(batch.tokens(self.tokenizer).lengths).float()
        return self.linear(lengths.log()[:, None].to(self.linear.weight.device))

    def flops(self, inputs):
        return np.full(len(inputs), 2 * self.outputs)


@pytest.mark.gpu
def test_a_model_with_a_custom_stage_runs_on_the_eager_path_and_says_why(cuda, exits):
    stages = exits.predictor().stages[:3]
    predictor = Predictor([ByLength(stages[0].tokenizer, 3), *stages])
    runner = Runner(predictor, cuda("fp16"))
    assert runner.gpu_path == "eager"
    assert "stage 'test-by-length' is not an encoder's" in runner.eager_reason
    assert_answers_as_reference(runner, predictor, exits, "fp16", [np.arange(0, 60, 3)])


def bake_a_length(monkeypatch):
    """A stage's output depends, a little, on a number that Python knew at the capture."""
    fill, work, known = Indices.fill, graphs.GraphedStage._work, {}

    def noting(indices, lengths, *inputs):
        known["tokens"] = int(lengths.sum())
        fill(indices, lengths, *inputs)

    monkeypatch.setattr(Indices, "fill", noting)
    monkeypatch.setattr(graphs.GraphedStage, "_work", lambda *given: work(*given) + known["tokens"] / 1000)


def leave_offsets_stale(monkeypatch):
    fill, first_lengths = Indices.fill, {}
    monkeypatch.setattr(
        Indices, "fill", lambda self, lengths, *inputs: fill(self, first_lengths.setdefault(self, lengths), *inputs)
    )


def derive_the_layout_outside_the_graph(monkeypatch):
    monkeypatch.setattr(graphs, "BucketLayout", cache(BucketLayout))
    monkeypatch.setattr(buckets, "has_varlen", lambda *_: False)


def attend_across_examples(monkeypatch):
    def attend(layout, query, key, value, heads, dropout, window):
        return buckets.attend_padded(query, key.roll(1, 0), value, layout, heads, dropout, window)

    monkeypatch.setattr(BucketLayout, "attend", attend)


def keep_the_wrong_examples(monkeypatch):
    keep = graphs.BufferedState.keep
    monkeypatch.setattr(graphs.BufferedState, "keep", lambda state, examples: keep(state, examples - 1))


def read_on_the_host(monkeypatch):
    work = graphs.GraphedStage._work
    monkeypatch.setattr(graphs.GraphedStage, "_work", lambda *given: (out := work(*given)) + 0 * out[0, 0].item())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (bake_a_length, "differ by"),
        (leave_offsets_stale, "differ by"),
        (derive_the_layout_outside_the_graph, "differ by"),
        (attend_across_examples, "attention in a bucket"),
        (keep_the_wrong_examples, "graphs and the eager path"),
        (read_on_the_host, "capture failed"),
    ],
)
def test_a_fault_in_the_tuned_path_is_caught_before_any_answer(
    pretend_gpu, exits, monkeypatch, caplog, precision, fault, reason
):
    fault(monkeypatch)
    runner = Runner(predictor := exits.predictor(), Device.choose("cuda", precision))
    assert runner.gpu_path == "eager"
    assert reason in runner.eager_reason
    assert runner.eager_reason in caplog.text
    assert_answers_as_reference(runner, predictor, exits, precision, [np.arange(0, 60, 7)])


@pytest.mark.gpu
def test_a_capture_that_fails_later_costs_no_answer(cuda, exits, monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    runner = Runner(predictor := exits.predictor(), cuda("fp32"))
    monkeypatch.setattr(runner.graphed[2], "_work", out_of_memory)
    assert_answers_as_reference(runner, predictor, exits, "fp32", [np.arange(60)])
    assert (runner.gpu_path, runner.eager_reason[:13]) == ("eager", "Out of memory")


@pytest.mark.gpu
def test_models_that_take_turns_in_one_pool_keep_their_answers(cuda, exits):
    predictors = [exits.predictor(head) for head in HEADS.values()]
    runners = [Runner(predictor, cuda("fp32")) for predictor in predictors]
    for rows in 2 * [np.arange(20), np.array([59]), np.arange(0, 60, 2)]:
        for runner, predictor in zip(runners, predictors, strict=True):
            assert_answers_as_reference(runner, predictor, exits, "fp32", [rows])
    del runners[0], runner
    torch.cuda.empty_cache()
    assert_answers_as_reference(runners[0], predictors[1], exits, "fp32", [np.arange(20)])


@pytest.mark.gpu
def test_no_other_thread_can_fill_the_buffers_during_a_batch(cuda, exits, monkeypatch):
    runner, fill, held = Runner(exits.predictor(), cuda("fp32")), Indices.fill, []
    monkeypatch.setattr(Indices, "fill", lambda *given: held.append(REPLAYING.locked()) or fill(*given))
    runner.run_batch(exits.inputs, np.arange(32), exits.policy)
    assert (held, REPLAYING.locked()) == ([True] * 4, False)


@pytest.mark.gpu
def test_a_spoilt_capture_harms_no_later_training_or_model(cuda, exits, monkeypatch):
    """It comes last, so that on a real GPU its own failure takes no other test along."""
    device = cuda("fp32")
    with monkeypatch.context() as faulty:
        read_on_the_host(faulty)
        assert Runner(exits.predictor(), device).gpu_path == "eager"
    assert nn.functional.dropout(torch.ones(999, device=device.where)).count_nonzero() < 999
    assert Runner(exits.predictor(), device).gpu_path == "graphs"
