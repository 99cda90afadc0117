import numpy as np
import pytest
import torch

import harness
from harness.runtime.trace import Trace


@pytest.fixture
def toy_logits():
    """Four exits' logits for one example whose gold label is 1."""
    return torch.tensor([[[0.2, 0.0]], [[0.0, 1.0]], [[0.0, 3.0]], [[0.0, 4.0]]])


@pytest.fixture
def trace_of():
    """A trace from logits [stages, examples, outputs] and each stage's own layers (by default 1)."""

    def make(logits, depths=None):
        logits = np.asarray(logits, float)
        layers = np.cumsum(depths or [1] * len(logits))[:, None].repeat(logits.shape[1], axis=1)
        lengths, hashes = np.ones(logits.shape[1], int), np.arange(logits.shape[1]) / logits.shape[1]
        return Trace(logits=logits, layers=layers, flops=layers, lengths=lengths, hashes=hashes)

    return make


@pytest.fixture
def trained_model(configure):
    """A method's predictor at 2x, after one update."""

    def train(method):
        work = harness.plan(configure(methods=[method], speedups=[2], max_train=16))
        [(_, entry)] = work.entries.values()
        for node in entry.node.lineage():
            node.train(work.store)
        return work.evaluation(entry, "dev").predictor()

    return train
