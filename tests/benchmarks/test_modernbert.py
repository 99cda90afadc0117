"""ModernBERT-base on the packed runtime against transformers: one process, the same MNLI pairs, in turns."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers

from harness import Checkpoint, Predictor
from harness.clock.interleave import Arm, Interleaving
from harness.runtime.runner import Runner

NAME = "answerdotai/ModernBERT-base"
ROUNDS = 4


@pytest.fixture(scope="module")
def models(device, data):
    """Ours and theirs, each from rows to logits, and the rows' lengths. Both are handed their tokens."""
    inputs, ours = data.scored["matched"].inputs, Checkpoint.find(NAME, 128).load(3).eval()
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=3, use_kernels=False)
    theirs.classifier.load_state_dict(ours.head.linear.state_dict())
    theirs.to(device.where, device.dtype)
    runner, tokens = Runner(Predictor([ours]), device), ours.tokenizer.encode(inputs)
    padded = torch.from_numpy(tokens.take(np.arange(len(inputs))).padded())

    @torch.inference_mode()
    def plain(rows):
        ids, _, mask = padded[:, rows, : tokens.lengths[rows].max()].to(device.where)
        return theirs(input_ids=ids, attention_mask=mask).logits.float().cpu().numpy()

    return (
        (lambda rows: runner.run_batch(inputs, rows, None).logits),
        plain,
        partial(runner.batches, inputs),
        tokens.lengths,
    )


@pytest.fixture
def speedup(benchmark, device, models, figure):
    """Over transformers at its best batch size."""

    def run(title, rows, size, peer_sizes):
        packed, plain, batches, _ = models
        ours = Arm(packed, batches(rows, size))
        peers = [Arm(plain, np.split(rows, len(rows) // peer_size)) for peer_size in peer_sizes]
        interleaving = Interleaving([ours, *peers], device, title)
        interleaving.run_round(warm_up=True)
        benchmark.pedantic(interleaving.run_round, rounds=ROUNDS)
        logits = [np.concatenate(arm.answers)[np.concatenate(arm.batches).argsort()] for arm in (ours, peers[0])]
        np.testing.assert_allclose(*logits, atol=1e-4 if device.precision == "fp32" else 0.3)
        ratio = interleaving.speedup(ours, over=min(peers, key=lambda arm: arm.seconds_per_example))
        figure(f"ModernBERT, {title}: ms per example", 1000 * ours.seconds_per_example)
        return figure(f"ModernBERT, {title}: over transformers", ratio.value, f"[{ratio.low:.2f}, {ratio.high:.2f}]")

    return run


def test_batch_1(speedup):
    assert speedup("batch 1", np.arange(48), 1, [1]) >= 1.4


def test_batches_sorted_by_length(speedup, models):
    # Four stretches of the whole sorted dev set, so that transformers pads as little as it would on all of it.
    order = models[-1].argsort(kind="stable")
    rows = np.concatenate([quarter[len(quarter) // 2 :][:32] for quarter in np.array_split(order, 4)])
    assert speedup("sorted", rows, 32, [16, 32]) >= 1.1
