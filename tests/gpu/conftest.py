"""Tests marked `gpu` run on this machine's CUDA device, or without one on the pretend GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pretend_gpu import pretending

import harness
from harness import Checkpoint, Device, Evidence, ExitRule, Head, Inputs, Knob, Predictor, new_linear
from harness.clock import energy
from harness.commands import time_synthetic
from harness.runtime.exits import Policy
from harness.tasks import demo

REAL_GPU = torch.cuda.is_available()


@pytest.fixture
def pretend_gpu():
    """Two pretend cards, in this process and in those that it starts, whatever the machine has."""
    with pretending() as driver:
        yield driver


@pytest.fixture(autouse=True)
def _some_gpu(request, monkeypatch):
    monkeypatch.setattr(energy, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(energy, "SECONDS", 0)
    if request.node.get_closest_marker("gpu") and not REAL_GPU:
        request.getfixturevalue("pretend_gpu")


@pytest.fixture
def real_gpu():
    if not REAL_GPU:
        pytest.skip("no CUDA device")


@pytest.fixture
def cuda(_some_gpu):
    """The last card in a precision, so that with several it is not torch's current one."""

    def device(precision):
        if precision == "bf16" and torch.cuda.get_device_capability() < (8, 0):
            pytest.skip("this card has no bf16")
        return Device.choose(f"cuda:{torch.cuda.device_count() - 1}", precision)

    return device


@pytest.fixture(scope="session")
def tiny(configure, models):
    """Makes the configuration of a run of a few updates on four layers."""
    usual = {"backbone": models.four, "max_train": 32, "max_eval": 12, "timed_rows": 4, "speedups": [2]}
    options = {"bert-small": {"checkpoints": {"2": models.small}}}
    return lambda **settings: configure(**usual | {"options": options} | settings)


@pytest.fixture(scope="session")
def cpu_run(tiny):
    config = tiny(methods=["deebert", "int8"], max_train=256, max_eval=64)
    harness.run(config)
    return config.out


@pytest.fixture
def small_synthetic(monkeypatch):
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 8}
    monkeypatch.setattr(time_synthetic, "SHAPE", shape | {"vocab_size": 500, "initializer_range": 0.1})


class ByChance(ExitRule):
    """An example's exit follows from its text alone, so that rounding moves none."""

    knob = Knob(name="share", exit_when="<", low=0, high=1)

    def measure(self, seen: Evidence):
        return seen.hashes / len(seen.logits)


@pytest.fixture(scope="session")
def exits(models):
    """A model with four exits, of the standard head or another; texts of 3 to 100 tokens; and a policy."""
    encoder = Checkpoint.find(models.four, 128).load(2).encoder
    words = " ".join(text for (text,) in demo.generate()["train"].inputs.texts[:50]).split()
    draw = np.random.default_rng(0)
    texts = [(" ".join(draw.choice(words, length)),) for length in np.geomspace(1, 98, 60).astype(int)]

    def predictor(head=lambda layer: Head(new_linear(32, 32), 3)):
        torch.manual_seed(0)
        heads = [head(layer) for layer in range(1, 5)]
        for weight in (weight for one in heads for weight in one.parameters()):
            weight.data.normal_(std=0.2)  # logits of a trained model's size
        return Predictor.with_exits(encoder, heads)

    policy = Policy(ByChance(), 0.25, (0.25, 1 / 3, 0.5, 1))
    return SimpleNamespace(predictor=predictor, inputs=Inputs(texts), policy=policy)
